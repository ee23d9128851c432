-- The rows that say which version of the app each log needs, and that hold those versions' sources:
--
--   "rule/logs/" an id                        the rule's name, and after a zero byte the id of the version
--   "rule/sources/" that id "/" a number      a piece of the version's sources
--
-- The rules and shards of a loop share the sources. Each puts them in its cut along with its first log of a version.
-- The checkpoint's reviewer drops them if they are stored already, and removes them with the version's last log.
local snapshot = require "eddy.runtime.snapshot"

local INDEX, SOURCES, MOST_PIECE_BYTES = "rule/logs/", "rule/sources/", 256 * 1024

local stored = { INDEX = INDEX }

---@param log number
---@return string
function stored.index_key(log) return ("%s%012d"):format(INDEX, log) end

---@param code { name: string, version?: eddy.Version }
---@return string
function stored.index_value(code) return code.version and code.name .. "\0" .. code.version.id or code.name end

---@param value string
---@return string name the rule's
---@return string? id the version's
function stored.read_index_value(value) return value:match "^%Z*", value:match "%z(.*)" end

---@param id string
---@param piece integer
---@return string
local function piece_key(id, piece) return ("%s%s/%06d"):format(SOURCES, id, piece) end

---@param rows table<string, string|false> gains the sources
---@param version eddy.Version
function stored.add_sources(rows, version)
  for offset = 0, #(version.sources or "") - 1, MOST_PIECE_BYTES do
    rows[piece_key(version.id, offset / MOST_PIECE_BYTES + 1)] =
      version.sources:sub(offset + 1, offset + MOST_PIECE_BYTES)
  end
end

---Waits.
---@param state eddy.StatePartition
---@param id string
---@return string?
function stored.read_sources(state, id)
  local rows, pieces = state:list(piece_key(id, 0), piece_key(id, 999999)), {}
  while rows[piece_key(id, #pieces + 1)] do
    pieces[#pieces + 1] = rows[piece_key(id, #pieces + 1)]
  end
  return pieces[1] and table.concat(pieces)
end

---@class eddy.VersionReviewer: eddy.SharedRows
---@field private needed table<string, string?> the version's id, by the key of each log's row in the index
---@field private counts table<string, integer?> of those, by id
---@field package pieces table<string, string[]> the keys of each stored version's sources, by id
local Reviewer = {}
Reviewer.__index = Reviewer

---@package
---@param key string
---@param value string|false
function Reviewer:note_log(key, value)
  local former, id = self.needed[key], value and select(2, stored.read_index_value(value)) or nil
  if former then self.counts[former] = self.counts[former] > 1 and self.counts[former] - 1 or nil end
  if id then self.counts[id] = (self.counts[id] or 0) + 1 end
  self.needed[key] = id
end

---@param pieces table<string, string[]> gains the key
---@param key string
local function add_piece(pieces, key)
  local id = key:sub(#SOURCES + 1):match "^[^/]*"
  pieces[id] = pieces[id] or {}
  table.insert(pieces[id], key)
end

function Reviewer:review(cuts)
  local removals, versions = {}, snapshot.versions()
  for _, rows in ipairs(cuts) do
    local added = {}
    for key, value in pairs(rows) do
      if key:sub(1, #INDEX) == INDEX then self:note_log(key, value) end
      if key:sub(1, #SOURCES) == SOURCES then add_piece(added, key) end
    end
    for id, keys in pairs(added) do
      for _, key in ipairs(self.pieces[id] and keys or {}) do
        rows[key] = nil
      end
      self.pieces[id] = self.pieces[id] or keys
    end
  end
  for id, keys in pairs(self.pieces) do
    -- The present version stays, or a quiet rule would store it anew for each instance.
    if not self.counts[id] and not (versions and id == versions.present().id) then
      for _, key in ipairs(keys) do
        removals[key] = false
      end
      self.pieces[id] = nil
    end
  end
  cuts[#cuts + 1] = removals
end

---Waits.
---@param state eddy.StatePartition
---@return eddy.VersionReviewer
function stored.open(state)
  local self = setmetatable({ needed = {}, counts = {}, pieces = {} }, Reviewer)
  for key, value in pairs(state:list(INDEX, INDEX .. "\255")) do
    self:note_log(key, value)
  end
  for key in pairs(state:list(SOURCES, SOURCES .. "\255")) do
    add_piece(self.pieces, key)
  end
  return self
end

return stored
