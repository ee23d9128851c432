-- How far a loop has read files under other paths and globs. Its present ones take those offsets over, so that moving
-- a folder or widening a glob has nothing counted twice. The former row is then removed, or it could be used again
-- when it is out of date.
local ffi = require "ffi"
local glob = require "eddy.connectors.file.glob"
local json = require "eddy.json"
local store = require "eddy.store"
local stored = require "eddy.connectors.file.stored"
local C = require("eddy.base.host").bind "stream/file_search"

local sighting = ffi.new "struct file_sighting" --[[@as any]]
local search = C.file_search_new()

---@class eddy.FormerPlace
---@field space string of its row
---@field key string
---@field address string the absolute path or glob
---@field path string of its file
---@field file string its mark
---@field position eddy.MemberPosition
---@field row? table a followed path's, if this is its current file

---@class eddy.FormerOffsets
---@field private places eddy.FormerPlace[] the furthest first
---@field private by_identity table<string, eddy.FormerPlace[]>
local FormerOffsets = {}
FormerOffsets.__index = FormerOffsets

---@param path string
---@return string
local function name_of(path) return path:match "[^/]*$" end

---@param space string
---@param key string
---@param row table
---@param places eddy.FormerPlace[] gains those of the row
local function add_places(space, key, row, places)
  local address = key:match "%z(%Z*)"
  for _, file in ipairs(row.file and { row, unpack(row.retired or {}) } or {}) do
    local place = { space = space, key = key, address = address, path = row.path or address, file = file.file }
    place.position, place.row = row.position or { offset = file.offset, line = file.line }, file == row and row or nil
    places[#places + 1] = place
  end
end

---Waits for the store.
---@param loop string
---@param own_key string the start of the keys of the rows that are not former ones
---@return eddy.FormerOffsets
function FormerOffsets.load(loop, own_key)
  local places, by_identity = {}, {}
  for _, space in ipairs { stored.PATHS, stored.GLOBS } do
    for key, value in pairs(store.list(space, loop .. "\0", loop .. "\1")) do
      if (key .. "\0"):sub(1, #own_key) ~= own_key then add_places(space, key, json.decode(value), places) end
    end
  end
  table.sort(places, function(one, other) return one.position.offset > other.position.offset end)
  for _, place in ipairs(places) do
    local identity = stored.identity_of(place.file)
    by_identity[identity] = by_identity[identity] or {}
    table.insert(by_identity[identity], place)
  end
  return setmetatable({ places = places, by_identity = by_identity }, FormerOffsets)
end

---@param path string
---@param mark string
---@return boolean # whether the marked file itself is in the path's folder, and still begins with the same text
local function is_near(path, mark)
  local code = C.file_search_locate(search, glob.absolute(path), mark, 0, sighting)
  C.file_search_forget(search)
  return code == 0 and stored.identity_of(ffi.string(sighting.mark)) == stored.identity_of(mark)
end

---@private
---@param path string
---@return eddy.FormerPlace[] # in the file that is there now, whatever it holds
function FormerOffsets:places_at(path)
  local is_there = self.places[1] and C.file_search_inspect(path, sighting)
  return is_there and self.by_identity[stored.identity_of(ffi.string(sighting.mark))] or {}
end

---@param path string
---@return eddy.FormerPlace? # in the text that is there now
function FormerOffsets:find_in(path)
  for _, place in ipairs(self:places_at(path)) do
    if is_near(path, place.file) then return place end
  end
end

---@param path string
---@return eddy.FormerPlace? # from which a follower of the path can go on, through any rotations since
function FormerOffsets:find_for(path)
  local found = self:find_in(path) or self:places_at(path)[1]
  for _, place in ipairs(found and {} or self.places) do
    if place.row and name_of(place.path) == name_of(path) and is_near(path, place.file) then return place end
  end
  return found
end

---`start = "end"` must skip nothing that was written while the loop was down, to a path that it had followed before.
---@param pattern string a glob that is followed for the first time
---@param files eddy.SeenFile[] all that it finds
---@return fun(path: string): boolean was_followed true for all, if the glob was followed before its folder was moved
function FormerOffsets:judge_followed(pattern, files)
  local followed, has_moved = {}, false
  for _, place in ipairs(self.places) do
    followed[glob.absolute(place.path)] = true
  end
  for _, file in ipairs(files) do
    local place = self:places_at(file.path)[1]
    has_moved = has_moved or place ~= nil and place.space == stored.GLOBS and name_of(place.address) == name_of(pattern)
  end
  return function(path) return has_moved or followed[glob.absolute(path)] or false end
end

---Removes its row in the store's open transaction, in which the caller must put its own.
---@param place eddy.FormerPlace
function FormerOffsets.take_over(place) store.put(place.space, place.key, nil) end

return FormerOffsets
