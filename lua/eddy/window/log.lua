-- The stored rows of one core. Each key begins with the window's kind and name, a zero byte, and the core's number:
--
--   "/h"            what its definition was, and whether it is retired
--   "/l" a number   the next part of its log (host/window/snapshots.h)
--   "/f" an id      the totals of one group's folds
local definitions = require "eddy.window.definition"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local message = require "eddy.value.message"
local C = require("eddy.base.host").bind("value/selection", "window/core")

local MOST_PART_BYTES = 512 * 1024

local size_out, replaces_out = ffi.new "size_t[1]", ffi.new "bool[1]"

---@class eddy.StoredCore
---@field number integer
---@field header { description: table, is_retired: boolean, fingerprints?: table<string, string> }
---@field parts table<integer, string>
---@field totals table<integer, string>

---@class eddy.WindowLog
---@field private core eddy.WindowCore
---@field private prefix string
---@field private first_part integer
---@field private next_part integer
---@field private stored_as "current"|"retired"|false what its header says
local Log = {}
Log.__index = Log

---@param core eddy.WindowCore
---@param prefix string the window's
---@param number integer no other core of the window has it, and a later one has a higher
---@return eddy.WindowLog
function Log.new(core, prefix, number)
  local own = ("%s%d/"):format(prefix, number)
  return setmetatable({ core = core, prefix = own, first_part = 1, next_part = 1, stored_as = false }, Log)
end

---Waits.
---@param state eddy.StatePartition
---@param prefix string the window's
---@return eddy.StoredCore[] # the oldest first
function Log.read_all(state, prefix)
  local cores, by_number = {}, {}
  for key, value in pairs(state:list(prefix, prefix .. "\255")) do
    local number, kind, rest = key:match("^(%d+)/(.)(%d*)$", #prefix + 1)
    if not by_number[number] then
      by_number[number] = { number = tonumber(number), parts = {}, totals = {} }
      cores[#cores + 1] = by_number[number]
    end
    if kind == "h" then
      by_number[number].header = message.from_string(value)
    else
      by_number[number][kind == "l" and "parts" or "totals"][tonumber(rest)] = value
    end
  end
  table.sort(cores, function(one, other) return one.number < other.number end)
  return cores
end

---@param stored eddy.StoredCore
---@param what string names the window
function Log:restore(stored, what)
  local first, last = math.huge, 0
  for number in pairs(stored.parts) do
    first, last = math.min(first, number), math.max(last, number)
  end
  self.first_part, self.next_part = math.min(first, last + 1), last + 1
  self.stored_as = stored.header.is_retired and "retired" or "current"
  local is_whole, log = pcall(table.concat, stored.parts, "", self.first_part, last)
  if not (is_whole and C.core_restore(self.core.handle, log, #log)) then
    errors.raise("invalid", "the stored state of %s is corrupt", what)
  end
  for id, packed in pairs(stored.totals) do
    self.core.folds:restore(id, packed)
  end
end

---@private
---@param rows table<string, string|false>
function Log:remove_parts(rows)
  for number = self.first_part, self.next_part - 1 do
    rows[("%sl%d"):format(self.prefix, number)] = false
  end
  self.first_part = self.next_part
end

---@param rows table<string, string|false> gains those that have changed
function Log:cut(rows)
  local core = self.core
  local records = C.core_cut(core.handle, size_out, replaces_out)
  local size, standing = tonumber(size_out[0]), core.is_retired and "retired" or "current"
  if replaces_out[0] then self:remove_parts(rows) end
  for start = 0, size - 1, MOST_PART_BYTES do
    rows[("%sl%d"):format(self.prefix, self.next_part)] =
      ffi.string(records + start, math.min(size - start, MOST_PART_BYTES))
    self.next_part = self.next_part + 1
  end
  if core.folds then core.folds:cut(self.prefix .. "f", rows) end
  if self.stored_as == standing or not self.stored_as and size == 0 then return end
  local header = { description = definitions.describe(core.definition), is_retired = core.is_retired }
  header.fingerprints = definitions.fingerprint_aggregates(core.definition)
  rows[self.prefix .. "h"], self.stored_as = message.to_string(header), standing
end

---For a core that has nothing open.
---@param rows table<string, string|false> gains the removal of all its rows
function Log:remove(rows)
  self:remove_parts(rows)
  if self.core.folds then self.core.folds:cut(self.prefix .. "f", rows) end
  rows[self.prefix .. "h"] = false
end

return Log
