-- A durable stage as rows of the store. "t" holds its clock and says which events have left. Each "tN" holds the events
-- that were being sorted at one checkpoint and had come since the one before; it is deleted once they have all left.
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local message = require "eddy.value.message"
local C = require("eddy.base.host").bind "stream/time"

local STATE_KEY = "t"

---@class eddy.StageRows
---@field private journal ffi.cdata*
---@field private chunks { key: string, last: ffi.cdata* }[] `last` is the stamp of the event that will leave last
---@field private last_number integer
---@field private cuts_to_review integer
local Rows = {}
Rows.__index = Rows

local size = ffi.new "size_t[1]"

---@param sorter ffi.cdata* an empty one
---@return eddy.StageRows
function Rows.new(sorter)
  local journal = ffi.gc(C.time_journal_new(), C.time_journal_free)
  local self = setmetatable({ journal = journal, chunks = {}, last_number = 0, cuts_to_review = 0 }, Rows)
  self:follow(sorter)
  return self
end

---@param sorter ffi.cdata* one that has the events which its rows do
function Rows:follow(sorter) C.time_sorter_set_journal(sorter, self.journal) end

---@private
---@param rows table<string, string|false>
function Rows:delete_spent(rows)
  -- A long lateness keeps many chunks, and looking at all of them in each cut would take quadratic time.
  self.cuts_to_review = self.cuts_to_review - 1
  if self.cuts_to_review > 0 then return end
  local kept = {}
  for _, chunk in ipairs(self.chunks) do
    if C.time_journal_has_left(self.journal, chunk.last) then
      rows[chunk.key] = false
    else
      kept[#kept + 1] = chunk
    end
  end
  self.chunks, self.cuts_to_review = kept, math.floor(#kept / 64)
end

---@param clock table what the stage's clock saved
---@param serial number the last that was given to an event
---@param is_empty boolean no event is being sorted
---@return table<string, string|false> rows false for one that is to be deleted
function Rows:cut(clock, serial, is_empty)
  local rows, last = {}, ffi.new "struct time_stamp"
  if is_empty then self.cuts_to_review = 0 end
  self:delete_spent(rows)
  local chunk = C.time_journal_cut(self.journal, size, last)
  if size[0] > 0 then
    self.last_number = self.last_number + 1
    local key = STATE_KEY .. self.last_number
    rows[key], self.chunks[#self.chunks + 1] = ffi.string(chunk, size[0]), { key = key, last = last }
  end
  if not self.chunks[1] then C.time_journal_set_marks(self.journal, nil, 0, serial) end
  local marks = C.time_journal_marks(self.journal, size)
  marks = size[0] > 0 and ffi.string(marks, size[0]) or ""
  rows[STATE_KEY] = message.to_string { clock = clock, serial = serial, marks = marks }
  return rows
end

---@param rows table<string, string> those with other keys are passed over
---@param sorter ffi.cdata*
---@return table? clock nil if nothing was stored
---@return number serial
function Rows:restore(rows, sorter)
  if not rows[STATE_KEY] then return nil, 0 end
  local state = message.from_string(rows[STATE_KEY])
  C.time_journal_set_marks(self.journal, state.marks, #state.marks, state.serial)
  for key, chunk in pairs(rows) do
    local number, last = tonumber(key:match "^t(%d+)$"), ffi.new "struct time_stamp"
    if number then
      local is_whole = C.time_sorter_restore(sorter, chunk, #chunk, last)
      if not is_whole then errors.raise("invalid", "the stored events that were being sorted are corrupt") end
      self.chunks[#self.chunks + 1], self.last_number = { key = key, last = last }, math.max(self.last_number, number)
    end
  end
  return state.clock, state.serial
end

return Rows
