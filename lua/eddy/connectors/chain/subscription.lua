-- One reader's end of a feed: the chunks that it has yet to take, and an input for each producer. The inputs share
-- one queue, so a script gets the results in the order in which they were written.
local Deque = require "eddy.base.deque"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local future = require "eddy.runtime.future"
local lifecycle = require "eddy.runtime.lifecycle"

local READY, LOADING, ENDED = contract.READY, contract.LOADING, contract.ENDED
-- Past either, the loop that is read pauses.
local MOST_QUEUED, MOST_QUEUED_CHUNKS = 4096, 256

---@class eddy.ResultInput: eddy.TimedInput
---@field subscription eddy.ResultSubscription
---@field producer eddy.ResultProducer
---@field chunks eddy.Deque those of the queue that are its own
---@field unfinished table<eddy.ResultChunk, true> those that it has given, until every reader has settled them
---@field inherited? table the producer's `defaults`, from which its own are made
---@field has_given_up boolean some result will come again
local Input = { is_chained = true }
Input.__index = Input

---@class eddy.ResultSubscription: eddy.Reader
---@field package feed eddy.ResultFeed
---@field package chunks eddy.Deque
---@field package batch eddy.Batch|false of the first chunk
---@field package inputs table<eddy.ResultProducer, eddy.ResultInput> those that have not ended
---@field package reader string
---@field private intake eddy.LoopIntake|false
---@field private queued integer results
local Subscription = {}
Subscription.__index = Subscription

---@param feed eddy.ResultFeed
---@param reader string
---@return eddy.ResultSubscription
function Subscription.new(feed, reader)
  local self = { feed = feed, reader = reader, chunks = Deque.new(), batch = false, inputs = {}, intake = false }
  self.queued = 0
  return setmetatable(self, Subscription)
end

---A result is no event of the first loop's queue, so `eddy queue retry` must not put it back there.
---@param defaults? table the producer's
---@param reader string
---@return table?
local function defaults_for(defaults, reader)
  if not (defaults and defaults.failed and defaults.failed:find "^queue:") then return defaults end
  local lease = require "eddy.stream.lease"
  return lease.defaults("queue:loop." .. reader:gsub("[^%w_.-]", "_"):sub(1, 190) .. lease.POISON_SUFFIX)
end

---@package
function Input:follow_producer()
  local producer = self.producer
  if self.inherited ~= producer.defaults then
    self.inherited, self.defaults = producer.defaults, defaults_for(producer.defaults, self.subscription.reader)
  end
  self.live, self.is_passive = producer.live, producer.is_passive
  self.is_shared, self.is_standby = producer.is_shared, producer.is_standby
end

---@param self eddy.ResultInput
---@return number floor
---@return number clock
local function clock_of(self)
  local floor, clock = self.producer:clock()
  for _, chunk in self.chunks:each() do
    floor, clock = math.min(floor, chunk.earliest), math.min(clock, chunk.earliest)
  end
  return floor, clock
end

---@param time number
function Input:await_time(time)
  if self.producer.await_time then self.producer:await_time(time) end
end

function Input:poll()
  local subscription, chunk = self.subscription, self.chunks:peek()
  subscription.feed:review()
  if chunk and chunk == subscription.chunks:peek() then
    if not subscription.batch then self:begin(chunk) end
    local batch = subscription.batch --[[@as eddy.Batch]]
    return READY, batch, batch.count - batch.taken
  end
  local status = chunk and LOADING or self.producer:status()
  self:follow_producer()
  if status == ENDED then subscription:remove(self) end
  return status
end

---@private
---@param chunk eddy.ResultChunk
function Input:begin(chunk)
  self.settles, self.unfinished[chunk] = chunk.settles, true
  self.subscription.batch = chunk:batch_for(self)
  future.watch(chunk.finished, function()
    self.unfinished[chunk], self.has_given_up = nil, self.has_given_up or select(2, future.outcome(chunk.finished))
  end)
end

function Input:note(batch, _, _, progress)
  if progress == "taken" and batch.taken == batch.count then self.subscription:pop() end
end

function Input.settle(_, batch, first, count, outcome, detail) batch.payload:settle(first, count, outcome, detail) end

---@param callback fun() once the events that are settled can no longer come again
function Input:when_stored(callback)
  local chunks = {}
  for chunk in pairs(self.unfinished) do
    chunks[#chunks + 1] = chunk
  end
  local function go_on()
    if chunks[1] then return future.watch(table.remove(chunks).finished, go_on) end
    if not self.has_given_up then self.producer:when_stored(callback) end
  end
  go_on()
end

---@param producer eddy.ResultProducer
function Subscription:add(producer)
  if self.inputs[producer] then return end
  local input = { name = producer.name, subscription = self, producer = producer, settles = producer.settles }
  input.chunks, input.unfinished, input.has_given_up = Deque.new(), {}, false
  input.clock = producer.clock and clock_of
  setmetatable(input, Input):follow_producer()
  local had_ended = self.intake and not next(self.inputs)
  self.inputs[producer] = input
  if self.intake then self.intake.add_input(input) end
  -- An event has been pushed to the loop, or a reload has given it another source.
  if had_ended and not self.intake.reopen() then self:cancel() end
  self:wake()
end

---@package
---@param input eddy.ResultInput one that has ended
function Subscription:remove(input)
  local loop, intake = self.feed.loop, self.intake --[[@as eddy.LoopIntake]]
  self.inputs[input.producer] = nil
  if next(self.inputs) then return end
  if loop.pushed then intake.expect_more() end
  -- The failure has been reported, and is not the end of the input for the reader either.
  if loop.inlet.is_lost then intake.fail(lifecycle.cancellation()) end
end

---@param intake eddy.LoopIntake
---@return eddy.Reader
function Subscription:open(intake)
  self.intake = false
  self:add(self.feed.own)
  for _, producer in pairs(self.feed.producers) do
    self:add(producer)
  end
  local inputs = {}
  for _, input in pairs(self.inputs) do
    inputs[#inputs + 1] = input
  end
  table.sort(inputs, function(one, other) return one.producer.number < other.producer.number end)
  for _, input in ipairs(inputs) do
    intake.add_input(input)
  end
  intake.finish()
  self.intake = intake
  return self
end

---@param chunk eddy.ResultChunk
---@param count integer of its results that are new
---@param is_new boolean
---@return boolean is_wanted
function Subscription:offer(chunk, count, is_new)
  self:add(chunk.producer)
  local input = self.inputs[chunk.producer]
  if not input then return false end
  if is_new then
    self.chunks:push(chunk)
    input.chunks:push(chunk)
  end
  self.queued = self.queued + count
  self:wake()
  return true
end

---@package
---@return eddy.ResultChunk
function Subscription:pop()
  local was_full, chunk = self:is_full(), self.chunks:pop()
  self.inputs[chunk.producer].chunks:pop()
  self.batch, self.queued = false, self.queued - chunk.count
  if was_full and not self:is_full() then self.feed:on_room() end
  return chunk
end

---@return boolean
function Subscription:is_full() return self.queued >= MOST_QUEUED or self.chunks.count >= MOST_QUEUED_CHUNKS end

function Subscription:wake()
  if self.intake then self.intake.wake() end
end

---@private
---@param count integer of results that will not come again
function Subscription:report_dropped(count)
  local log, results = require "eddy.runtime.log", errors.count(count, "result")
  local subject = ('loop "%s": %s of %s'):format(self.reader, results, self.feed.loop.what)
  if lifecycle.reached.drain then return log.warn(subject .. " never ran, because of the shutdown") end
  log.error(subject .. " never ran, as the loop was stopped")
  lifecycle.mark_failed()
end

---Gives up the results that the reader has not taken. Those of a reader that a reload has removed count as done.
function Subscription:cancel()
  local is_ending, dropped = lifecycle.reached.stop, 0
  while self.chunks.count > 0 do
    local batch = self.batch
    local first, chunk = batch and batch.taken or 0, self:pop()
    dropped = dropped + (chunk.settles and 0 or chunk.count - first)
    if batch then batch:abandon() end
    chunk:settle(first, chunk.count - first, is_ending and "released" or "done")
  end
  self.inputs = {}
  self.feed:unsubscribe(self.reader)
  if is_ending and dropped > 0 then self:report_dropped(dropped) end
end

function Subscription:has_given_all()
  for producer in pairs(self.inputs) do
    if producer.is_at_rest and not producer:is_at_rest() then return false end
  end
  return self.chunks.count == 0 and self.feed.loop:has_taken_all()
end

function Subscription:close()
  if next(self.inputs) then self:cancel() end
end

return Subscription
