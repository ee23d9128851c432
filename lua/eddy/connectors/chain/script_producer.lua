-- The results of a loop's scripts for one of its inputs. A result takes its event's time, and is known by its event's
-- position, so a reader can tell one that comes again. The event is settled once every reader has settled its results.
local Chunk = require "eddy.connectors.chain.chunk"
local contract = require "eddy.stream.contract"
local lifecycle = require "eddy.runtime.lifecycle"

local EMPTY, LOADING, STALLED, ENDED = contract.EMPTY, contract.LOADING, contract.STALLED, contract.ENDED

---@class eddy.ScriptProducer: eddy.ResultProducer
---@field private feed eddy.ResultFeed
---@field package input eddy.TimedInput
---@field private answer eddy.PollStatus the input's last
---@field package unfinished table<eddy.Batch, integer> how many events of each the scripts are not through with
---@field private count integer of its results so far
local Producer = { has_fractions = true }
Producer.__index = Producer

---@param self eddy.ScriptProducer
---@return number floor
---@return number clock
local function clock_of(self)
  local floor, clock = self.input:clock()
  for batch in pairs(self.unfinished) do
    floor, clock = math.min(floor, batch.payload.earliest), math.min(clock, batch.payload.earliest)
  end
  return floor, clock
end

---@param feed eddy.ResultFeed
---@param input eddy.TimedInput
---@return eddy.ScriptProducer
function Producer.new(feed, input)
  local self = { feed = feed, input = input, name = feed.name .. "/" .. input.name, live = input.live }
  self.answer, self.unfinished, self.count, self.clock = LOADING, {}, 0, input.clock and clock_of
  self.is_shared = input.clock and input.is_shared
  -- Beside an operator, nothing tells how the input stands.
  self.is_passive, self.defaults = input.is_passive or feed.loop.plan.operator ~= false, input.defaults
  self.settles = contract.is_durable(input) and "callback" or input.settles
  return setmetatable(self, Producer)
end

---@param status eddy.PollStatus what the input has answered
function Producer:note(status)
  if self.answer == ENDED or self.answer == status then return end
  self.answer = status
  self.feed:wake_readers()
end

function Producer:status()
  local loop, input = self.feed.loop, self.input
  self.is_standby = self.is_shared and input.is_standby
  if next(self.unfinished) then return LOADING end
  if self.answer == ENDED or self.feed:is_input_over() then
    self.feed.producers[input] = nil
    return ENDED
  end
  if loop.plan.operator or loop.pushed and input == loop.pushed.input then return EMPTY end
  if not loop:is_started() then return STALLED end
  -- Only a fresh answer shows that it is still silent.
  if self.answer == EMPTY and input:poll() ~= EMPTY then
    self.answer = LOADING
    loop:wake()
  end
  self.is_passive = input.is_passive or input.is_standby and not self.is_shared
  return self.answer == contract.READY and LOADING or self.answer
end

function Producer:await_time(time) self.input:await_time(time) end

function Producer:when_stored(callback)
  if self.input.when_stored then return self.input:when_stored(callback) end
  callback()
end

---@param batch eddy.Batch
---@param count integer
function Producer:count_unfinished(batch, count)
  count = (self.unfinished[batch] or 0) + count
  self.unfinished[batch] = count > 0 and count or nil
end

---@param base number that of an event
---@param number integer of one of its results
---@return number
local function vary(base, number) return number == 1 and base or contract.mark(("%.17g %d"):format(base, number), "") end

---Gives the results of the slice's one event their ids, positions and marks.
---@param chunk eddy.ResultChunk
---@param slice eddy.Slice
local function identify(chunk, slice)
  local batch, count = slice.batch, slice.result_count
  local id, position = batch:id(slice.first), batch:position(slice.first)
  local mark = chunk.marks and batch.input.settles ~= "offset" and batch.mark(batch, slice.first)
    or chunk.marks and contract.mark(("%s %.17g"):format(batch.series, position), "")
  for number = 1, count do
    local place = chunk.count + number
    chunk.ids[place] = number == 1 and id or ("%s/%d"):format(id, number)
    chunk.positions[place] = chunk.settles == "offset" and position - 1 + number / count or vary(position, number)
    if mark then chunk.marks[place] = vary(mark, number) end
  end
  chunk.has_text_ids = chunk.has_text_ids or count > 1 or type(id) ~= "number"
  chunk.may_repeat = chunk.may_repeat or batch.attempt > 1 or batch.may_repeat or batch.input.settles == "offset"
end

---@private
---@param slice eddy.Slice
---@param has_time boolean
---@return eddy.ResultChunk
function Producer:chunk_for(slice, has_time)
  local batch, input, chunk = slice.batch, self.input, self.feed:open_chunk_of(self)
  local is_alike = chunk and chunk.series == batch.series and (chunk.times ~= nil) == has_time
  if chunk and is_alike and chunk.settles == self.settles then return chunk end
  chunk = Chunk.new(self, { first = self.count + 1, settles = self.settles, series = batch.series, slices = {} })
  if not input.settles then return chunk end
  chunk.ids, chunk.positions = {}, {}
  chunk.marks = self.settles == "callback" and (batch.mark or input.settles == "offset") and {} or nil
  return chunk
end

---@param slice eddy.Slice
---@param lines string|string.buffer
---@param on_taken fun(slice: eddy.Slice, cancellation?: eddy.Error, refusal?: eddy.Error)
---@return boolean will_call_back
function Producer:add(slice, lines, on_taken)
  local input, time = self.input, slice.batch.received
  if type(time) == "table" then time = time[slice.first + 1] end
  -- The highest position tells a repeat only if results keep the order of their events, and fit between them.
  local keeps_order = input.settles == "offset"
    and slice.plan.ordered
    and not (input.partition or slice.batch.has_fractions)
  self.settles = keeps_order and "offset" or contract.is_durable(input) and "callback" or input.settles
  local chunk = self:chunk_for(slice, time ~= nil)
  if input.settles then identify(chunk, slice) end
  chunk:append(lines, slice.result_count, time)
  self.count = self.count + slice.result_count
  if not (self.feed:publish(chunk, slice.result_count) and input.settles) then return false end
  chunk.slices[#chunk.slices + 1], chunk.on_taken = slice, on_taken
  return true
end

function Producer.on_settled(_, chunk)
  local last = 0
  for _, slice in ipairs(chunk.slices) do
    local cancellation, refusal
    for number = last + 1, chunk.errors and last + slice.result_count or 0 do
      cancellation = cancellation or chunk.errors[number] == false and lifecycle.cancellation() or nil
      refusal = refusal or chunk.errors[number] or nil
    end
    last = last + slice.result_count
    chunk.on_taken(slice, cancellation, refusal)
  end
end

return Producer
