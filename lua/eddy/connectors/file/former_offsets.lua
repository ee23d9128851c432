-- How far a loop has read files under other paths and globs. A path or a glob that it follows for the first time goes
-- on from there, so that moving a folder or widening a glob has nothing counted twice.
local ffi = require "ffi"
local glob = require "eddy.connectors.file.glob"
local json = require "eddy.json"
local stored = require "eddy.connectors.file.stored"
local store = require "eddy.store"
local C = require("eddy.base.host").bind "stream/file_search"

local sighting = ffi.new "struct file_sighting" --[[@as any]]
local search = C.file_search_new()

---@class eddy.FormerPlace
---@field file string its mark
---@field offset number
---@field line number
---@field read? eddy.FileStamp

---@class eddy.FormerOffsets
---@field private places table<string, eddy.FormerPlace> the furthest in each file, by its identity
---@field private rows table<string, table> those of followed paths, by the absolute path
local FormerOffsets = {}
FormerOffsets.__index = FormerOffsets

---@private
---@param place eddy.FormerPlace
function FormerOffsets:add(place)
  local identity = stored.identity_of(place.file)
  local known = self.places[identity]
  if place.offset > (known and known.offset or 0) then self.places[identity] = place end
end

---Waits for the store.
---@param loop string
---@return eddy.FormerOffsets
function FormerOffsets.load(loop)
  local self, first, last = setmetatable({ places = {}, rows = {} }, FormerOffsets), loop .. "\0", loop .. "\1"
  for key, value in pairs(store.list(stored.PATHS, first, last)) do
    local row = json.decode(value)
    self.rows[key:sub(#first + 1)] = row
    for _, place in ipairs { row, unpack(row.retired or {}) } do
      self:add(place)
    end
  end
  for _, value in pairs(store.list(stored.GLOBS, first, last)) do
    local row = json.decode(value)
    local position = row.position
    if position then
      self:add { file = row.file, offset = position.offset, line = position.line, read = position.read }
    end
  end
  return self
end

---@param path string
---@param mark string
---@return boolean # whether the marked file itself is in the path's folder, and still begins with the same text
local function is_near(path, mark)
  local code = C.file_search_locate(search, glob.absolute(path), mark, 0, sighting)
  C.file_search_forget(search)
  return code == 0 and stored.identity_of(ffi.string(sighting.mark)) == stored.identity_of(mark)
end

---@param path string
---@return eddy.FormerPlace? # in the file that is there now
function FormerOffsets:place_in(path)
  local place = C.file_search_inspect(path, sighting) and self.places[stored.identity_of(ffi.string(sighting.mark))]
  return place and is_near(path, place.file) and place or nil
end

---@param path string
---@return table? # the row that it had before its folder was moved, which also leads to its rotations
function FormerOffsets:row_before_move(path)
  for former, row in pairs(self.rows) do
    if former:match "[^/]*$" == path:match "[^/]*$" and is_near(path, row.file) then return row end
  end
end

return FormerOffsets
