-- One partition of a durable rule, as values in the store:
--
--   "c"            the rule's clock, and the sources that the records' numbers stand for
--   "l" a number   the log, in pieces. It is replaced once it is twice the size of what still matters in it
--   "m" a number   see eddy.rule.durable.seen_events
local errors = require "eddy.base.errors"
local message = require "eddy.value.message"
local records = require "eddy.rule.durable.records"

local FORMAT = 1
local MOST_PIECE_BYTES = 256 * 1024
-- What a piece costs besides its text, and how much waste is never worth a commit of its own.
local PIECE_OVERHEAD_BYTES, SLACK_BYTES = 64, 4096

---@class eddy.RuleLog
---@field partition eddy.StatePartition
---@field live_bytes number as of the last cut
---@field is_touched boolean an event has come with it since the last cut
---@field private pieces string[] their keys
---@field private bytes number
---@field private last_number integer of any key
---@field private is_stale boolean its records have other ids now, so it can only be replaced
local Log = {}
Log.__index = Log

---@class eddy.StoredRule
---@field latest number
---@field sources eddy.EventSource[]
---@field records table<number, string>
---@field marks table<string, string>

---Waits.
---@param partition eddy.StatePartition
---@return eddy.RuleLog
---@return eddy.StoredRule
function Log.load(partition)
  local values, pieces, marks, last_number = partition:list(), {}, {}, 0
  for key, value in pairs(values) do
    if key:sub(1, 1) == "l" then pieces[#pieces + 1] = key end
    if key:sub(1, 1) == "m" then marks[key] = value end
    last_number = math.max(last_number, tonumber(key:sub(2)) or 0)
  end
  table.sort(pieces)
  local stored = values.c and message.from_string(values.c) or { format = FORMAT, latest = -math.huge, sources = {} }
  if stored.format ~= FORMAT then
    errors.raise("invalid", "it has format %s, and this eddy reads format %d; use a newer eddy", stored.format, FORMAT)
  end
  local texts = {}
  for place, key in ipairs(pieces) do
    texts[place] = values[key]
  end
  stored.records, stored.marks = records.of_log(table.concat(texts)), marks
  local self = { partition = partition, pieces = pieces, last_number = last_number, is_stale = #pieces > 0 }
  self.bytes, self.live_bytes, self.is_touched = 0, 0, false
  return setmetatable(self, Log), stored
end

---@param letter string
---@return string # one that it has not used
function Log:new_key(letter)
  self.last_number = self.last_number + 1
  return ("%s%012d"):format(letter, self.last_number)
end

---@return boolean # whether replacing it is worth a commit
function Log:is_wasteful() return self.is_stale or self.bytes > 2 * self.live_bytes + SLACK_BYTES end

---@return boolean # whether the cut that begins now is to replace it
function Log:take_due()
  local is_due = self:is_wasteful() or self.live_bytes == 0 and self.bytes > 0
  self.is_stale = false
  return is_due
end

function Log:mark_stale() self.is_stale = true end

---Begins the log anew. What is then added goes in the same commit.
function Log:clear()
  for _, key in ipairs(self.pieces) do
    self.partition:put(key, nil)
  end
  self.pieces, self.bytes = {}, 0
end

---@param text string whole chunks
function Log:add(text)
  for first = 1, #text, MOST_PIECE_BYTES do
    local key, piece = self:new_key "l", text:sub(first, first + MOST_PIECE_BYTES - 1)
    self.partition:put(key, piece)
    self.pieces[#self.pieces + 1], self.bytes = key, self.bytes + #piece + PIECE_OVERHEAD_BYTES
  end
end

---@param latest number
---@param sources eddy.EventSource[]
---@return string # for `set_clock`
function Log.pack_clock(latest, sources)
  return message.to_string { format = FORMAT, latest = latest, sources = sources }
end

---@param packed string
function Log:set_clock(packed) self.partition:put("c", packed) end

return Log
