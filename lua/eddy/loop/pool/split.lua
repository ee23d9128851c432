-- The events of one slice of a keyed loop, split among a scheduler's lanes, and their results as they come back.
--
-- Each lane gets its own events as one assignment. It reports their results as one run of bytes, and writes the size of
-- each event's into `sizes`. From those, this file rebuilds ranges of consecutive events.
local Slice = require "eddy.loop.slice"
local ffi = require "ffi"
local new_buffer = require("string.buffer").new
local C = require("eddy.base.host").bind("stream/batch", "stream/lanes")

local NUMBERS = ffi.typeof "int32_t[?]"
-- In place of an event's offset in `results`.
local UNFINISHED, HANDED_ON = -1, -2

---Events are known by their number in the slice, from 0.
---@class eddy.Split
---@field lanes any each event's lane; the caller fills it, and then calls `sort`
---@field order any the events' numbers, lane by lane
---@field starts any where each lane's events begin in `order`
---@field sizes any of the results, by place in `order`; each lane's cell writes its own
---@field unfinished integer
---@field alarm? eddy.Alarm|false its dealer's
---@field private whole eddy.Slice
---@field private first integer the batch's index for event 0
---@field private count integer
---@field private next integer the first event that has not been handed on
---@field private offsets any of each event's results in `results`
---@field private lengths any of those
---@field private results string.buffer
---@field private result_count integer that no range has been given yet
---@field private memory ffi.cdata*
local Split = {}
Split.__index = Split

---@param whole eddy.Slice
---@param lane_count integer
---@return eddy.Split
function Split.new(whole, lane_count)
  local count = whole.count
  local memory = NUMBERS(5 * count + lane_count + 1)
  ffi.fill(memory + 3 * count, 4 * count, 255)
  return setmetatable({
    memory = memory,
    lanes = memory + 0,
    order = memory + count,
    sizes = memory + 2 * count,
    offsets = memory + 3 * count,
    lengths = memory + 4 * count,
    starts = memory + 5 * count,
    whole = whole,
    first = whole.first,
    count = count,
    unfinished = count,
    next = 0,
    results = new_buffer(),
    result_count = 0,
  }, Split)
end

---@param lane_count integer
function Split:sort(lane_count) C.lanes_sort(self.lanes, self.count, lane_count, self.order, self.starts) end

---@param place integer in `order`
---@return integer index in the batch
function Split:index_at(place) return self.first + self.order[place] end

---The event has a slice of its own, which is no business of this.
---@param place integer in `order`
function Split:exclude(place)
  self.offsets[self.order[place]], self.unfinished = HANDED_ON, self.unfinished - 1
end

---@param place integer in `order`, of the first of the events
---@param reported eddy.Slice events that have succeeded
function Split:add(place, reported)
  local order, sizes, offsets, lengths, offset = self.order, self.sizes, self.offsets, self.lengths, #self.results
  for at = place, place + reported.count - 1 do
    offsets[order[at]], lengths[order[at]], offset = offset, sizes[at], offset + sizes[at]
  end
  if reported.lines then self.results:put(reported.lines) end
  self.unfinished, self.result_count = self.unfinished - reported.count, self.result_count + reported.result_count
  reported:drop_lines()
end

---@private
---@param from integer an event that has finished
---@return eddy.Slice # it and those that follow it
function Split:take_range(from)
  local part = Slice.new(self.whole.plan, self.whole.batch, self.first + from, 0)
  local offsets, lengths, results, lines = self.offsets, self.lengths, self.results:ref(), part:own_lines()
  local number = from
  while number < self.count and offsets[number] >= 0 do
    lines:putcdata(results + offsets[number], lengths[number])
    if part.plan.notes_ends then part:note_end(self.first + number) end
    offsets[number], number = HANDED_ON, number + 1
  end
  part.count, part.result_count, self.result_count = number - from, self.result_count, 0
  return part
end

---Gives the sequencer the events that have finished, in ranges.
---@param sequencer eddy.Sequencer
---@param skips_unfinished boolean whether to go on past an event that has not finished
function Split:hand_on(sequencer, skips_unfinished)
  local offsets, number = self.offsets, self.next
  while number < self.count and (skips_unfinished or offsets[number] ~= UNFINISHED) do
    local part = offsets[number] >= 0 and self:take_range(number)
    local step = part and part.count or 1
    if number == self.next and offsets[number] ~= UNFINISHED then self.next = number + step end
    number = number + step
    if part then sequencer:finish_part(self.whole, part) end
  end
end

return Split
