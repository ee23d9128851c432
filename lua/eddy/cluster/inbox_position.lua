-- Which events an inbox has had, as part of its partition's state. It goes by what the senders wrote, and never by the
-- stream's sequences, which a server may give out again after a crash.
--
--   "sender ID"          the offset of the last settled event from that sender, and when that was stored
--   "input NAME"         the series, position and time of the last settled event from an input that all processes share
--   "marks ID SERIAL"    the marks in one of a sender's latest messages
--   "former positions"   how far each partition had come in the shared inputs under format 1 (eddy.cluster.format_1)
--
-- An event's offset is its message's serial times `MOST_LINES`, plus its line. It shows that a message is a repeat. An
-- event can also come again in a new message, if its first sender died before it had acknowledged it to its source.
-- That shows by its position if the input is shared and ordered, and else by its mark.
local Deque = require "eddy.base.deque"
local clock = require "eddy.runtime.clock"
local format = require "eddy.cluster.inbox_format"
local json = require "eddy.json"

local MOST_LINES = format.MOST_LINES
-- Each run of each process is a new sender, so a silent one is forgotten after this long.
local KEPT_MS = 7 * 24 * 3600 * 1000
-- No source leaves so many of a sender's events unacknowledged.
local MARKED_EVENTS = 32768

---@alias eddy.SourcePosition { series: string, position: number, time: number }

---By an input's name, and then by the partition's number as text.
---@alias eddy.FormerPositions table<string, table<string, { series: string, id: number }>>

---A message that has been read.
---@class eddy.InboxEntry
---@field sender string
---@field last_offset number
---@field sources table<string, eddy.SourcePosition> where it leaves them

---@class eddy.InboxPosition
---@field private state eddy.StatePartition
---@field private offsets table<string, number> by sender, of what has been read
---@field private sources table<string, eddy.SourcePosition> of what has been read
---@field private marks table<number, string> the key of the message that had each
---@field private marked table<string, eddy.Deque> of `{ key, count, marks }`, by sender
---@field private former? { [1]: eddy.FormerPositions, [2]: number } and when they were noted
---@field private former_partition_of fun(event: any): integer?
local Position = { FORMER_KEY = "former positions" }
Position.__index = Position

---@private
---@param sender string
---@param row { key: string, count: number, marks: number[] }
function Position:remember(sender, row)
  local rows = self.marked[sender] or Deque.new()
  self.marked[sender] = rows
  rows:push(row)
  for _, mark in ipairs(row.marks) do
    self.marks[mark] = row.key
  end
  while rows:peek().count < row.count - MARKED_EVENTS do
    local old = rows:pop()
    self.state:put(old.key, nil)
    for _, mark in ipairs(old.marks) do
      self.marks[mark] = nil
    end
  end
end

---@param state eddy.StatePartition
---@param former_partition_of fun(event: any): integer? where format 1 would have put it
---@return eddy.InboxPosition
function Position.load(state, former_partition_of)
  local self = setmetatable({ state = state, offsets = {}, sources = {}, marks = {}, marked = {} }, Position)
  self.former_partition_of = former_partition_of
  local rows = {}
  for key, text in pairs(state:list()) do
    local kind, name = key:match "^(%l+) (.*)$"
    local value = json.decode(text)
    if kind == "input" then
      self.sources[name] = value
    elseif clock.now() - value[2] > KEPT_MS then
      state:put(key, nil)
    elseif key == Position.FORMER_KEY then
      self.former = value
    elseif kind == "sender" then
      self.offsets[name] = value[1]
    else
      rows[#rows + 1] = { key = key, count = value[1], marks = value[3], sender = name:match "^%S+" }
    end
  end
  table.sort(rows, function(one, other) return one.count < other.count end)
  for _, row in ipairs(rows) do
    self:remember(row.sender, row)
  end
  return self
end

---@param message eddy.InboxMessage
---@return integer? # how many of its sender's messages before it have not been read; nil if the sender is unknown
function Position:count_missing(message)
  local offset = self.offsets[message.sender]
  return offset and math.max(message.serial - math.ceil(offset / MOST_LINES), 0)
end

---@private
---@param event eddy.InboxEvent one of a shared input
---@return boolean
function Position:was_in_format_1(event)
  local former = self.former
  local by_partition = former and event.received <= former[2] and former[1][event.origin.input]
  local last = by_partition and by_partition[tostring(self.former_partition_of(json.decode(event.text)))]
  return last and last.series == event.origin.series and event.id <= last.id or false
end

---@private
---@param event eddy.InboxEvent
---@param key string of its message
---@param entry eddy.InboxEntry
---@return boolean
function Position:is_new(event, key, entry)
  local source, series = event.origin.input, event.origin.series
  if not series then return (self.marks[event.mark] or key) == key end
  if self:was_in_format_1(event) then return false end
  local last = self.sources[source]
  local position = event.mark
  -- A lower position on a younger event means that NATS has lost the end of the source's stream.
  if last and last.series == series and position <= last.position and event.received <= last.time then return false end
  local time = math.max(event.received, last and last.series == series and last.time or 0)
  self.sources[source] = { series = series, position = position, time = time }
  entry.sources[source] = self.sources[source]
  return true
end

---Takes note of a message that has been read.
---@param message eddy.InboxMessage
---@return integer[] lines those of its events that the inbox has not had
---@return eddy.InboxEntry? entry nil if the whole message is a repeat
function Position:admit(message)
  local sender, start, lines, marks = message.sender, message.serial * MOST_LINES, {}, {}
  local offset, last_offset = self.offsets[sender] or 0, start + #message.events
  if offset >= last_offset then return lines end
  local key, entry =
    ("marks %s %d"):format(sender, message.serial), { sender = sender, last_offset = last_offset, sources = {} }
  self.offsets[sender] = last_offset
  for line, event in ipairs(message.events) do
    if self:is_new(event, key, entry) then
      lines[#lines + 1] = start + line > offset and line or nil
      local needs_mark = event.mark ~= 0 and not event.origin.series and not self.marks[event.mark]
      marks[#marks + 1] = needs_mark and event.mark or nil
    end
  end
  if #marks > 0 then
    self.state:put(key, json.encode { message.count, clock.now(), marks })
    self:remember(sender, { key = key, count = message.count, marks = marks })
  end
  return lines, entry
end

---@param entry eddy.InboxEntry the earliest that is not wholly stored
---@param offset number its events up to this one are settled
function Position:store(entry, offset)
  self.state:put("sender " .. entry.sender, json.encode { offset, clock.now() })
  for source, position in pairs(offset == entry.last_offset and entry.sources or {}) do
    self.state:put("input " .. source, json.encode(position))
  end
end

return Position
