-- Stores a `struct time_keys` (host/stream/time_keys_ffi.h) as rows: a prefix, the shard, a dot and a number.
--
-- A hash does not say which shard its key is in. So every shard reads all the rows, and replaces them with its own.
local duration = require "eddy.base.duration"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local C = require("eddy.base.host").bind "stream/time_keys"

---@class eddy.KeyRows
---@field private handle ffi.cdata*
---@field private prefix string
---@field private shard integer
---@field private stored string[] the keys of its rows
---@field private last_number integer
local KeyRows = {}
KeyRows.__index = KeyRows

local cut = ffi.new "struct time_keys_cut" --[[@as any]]

---The error of an event that is older than its key's time.
---@param behind_ms number
---@return eddy.Error
function KeyRows.late_error(behind_ms)
  local text = "the event is %s older than a deadline or an event that its key has had, since the time went on while"
    .. " its input was silent; a longer advance_after would have waited for it"
  return errors.bare("late", text:format(duration.format(math.ceil(behind_ms))))
end

---@param handle ffi.cdata* a `struct time_keys *`
---@param prefix string with which no other row's key begins; it does not end in a digit
---@param shard integer
---@return eddy.KeyRows
function KeyRows.new(handle, prefix, shard)
  C.time_keys_make_durable(handle)
  return setmetatable({ handle = handle, prefix = prefix, shard = shard, stored = {}, last_number = 0 }, KeyRows)
end

---Waits.
---@param state eddy.StatePartition
---@param prefix string with which the prefixes of some KeyRows begin
---@return table<string, table<string, string>> stored their rows, by prefix
function KeyRows.list(state, prefix)
  local stored = {}
  for key, entries in pairs(state:list(prefix, prefix .. "\255")) do
    local own = key:match "^(.-)%d+%.%d+$"
    stored[own] = stored[own] or {}
    stored[own][key] = entries
  end
  return stored
end

---@param stored table<string, table<string, string>> what `list` gave
function KeyRows:restore(stored)
  for key, entries in pairs(stored[self.prefix] or {}) do
    C.time_keys_restore(self.handle, entries, #entries)
    self.stored[#self.stored + 1] = key
    self.last_number = math.max(self.last_number, tonumber(key:match "%d+$"))
  end
end

---@param rows table<string, string|false> gains those that have changed
function KeyRows:cut(rows)
  C.time_keys_cut(self.handle, cut)
  for place = cut.replaces and #self.stored or 0, 1, -1 do
    rows[self.stored[place]], self.stored[place] = false, nil
  end
  if cut.size == 0 then return end
  self.last_number = self.last_number + 1
  local key = ("%s%d.%d"):format(self.prefix, self.shard, self.last_number)
  rows[key], self.stored[#self.stored + 1] = ffi.string(cut.entries, cut.size), key
end

return KeyRows
