-- Passes the results of one loop to its readers, and tells them how its inputs stand. It lasts through reloads.
local EmitProducer = require "eddy.connectors.chain.emit_producer"
local OperatorProducer = require "eddy.connectors.chain.operator_producer"
local ScriptProducer = require "eddy.connectors.chain.script_producer"
local Subscription = require "eddy.connectors.chain.subscription"
local contract = require "eddy.stream.contract"
local lifecycle = require "eddy.runtime.lifecycle"

local EMPTY, LOADING, ENDED, huge = contract.EMPTY, contract.LOADING, contract.ENDED, math.huge

---Where some of a loop's results come from. Its fields are those of the readers' inputs.
---@class eddy.ResultProducer
---@field name string
---@field number integer in the order added, which settles ties of time
---@field live? boolean
---@field settles? string
---@field defaults? table
---@field has_fractions? boolean
---@field is_passive? boolean
---@field is_shared? boolean
---@field is_standby? boolean
---@field status fun(self: any): eddy.PollStatus what a reader that has taken all of its results is told
---@field clock? fun(self: any): number, number as an input's, for the results that are not yet in the feed
---@field is_at_rest? fun(self: any): boolean only more events or more time can bring a result
---@field await_time? fun(self: any, time: number)
---@field on_settled? fun(self: any, chunk: eddy.ResultChunk, is_given_up: boolean)
---@field when_stored? fun(self: any, callback: fun()) once the chunks that are settled can no longer come again

---@class eddy.ResultFeed: eddy.ResultTap
---@field name string
---@field loop eddy.Loop
---@field producers table<eddy.Input|integer|"map", any> by the loop's input, or by partition
---@field own eddy.ResultProducer has no results. It holds the clock until the loop has begun, and ends with its input
---@field last eddy.ResultChunk|false the one that was added last
---@field package subscriptions table<string, eddy.ResultSubscription> by the reader's name
---@field private reviewed integer|false the `changes` of the loop's inlet
---@field package own_time number
---@field private added_count integer of producers
local Feed = {}
Feed.__index = Feed

---@type table<eddy.Loop, eddy.ResultFeed>
local feeds = {}

---@param loop eddy.Loop
---@return eddy.ResultFeed
function Feed.of(loop)
  if feeds[loop] then return feeds[loop] end
  local self = { name = "loop:" .. loop.name, loop = loop, producers = {}, subscriptions = {}, last = false }
  self.own_time, self.reviewed, self.added_count, feeds[loop] = -huge, false, 0, setmetatable(self, Feed)
  self.own = { name = self.name .. "/start", number = 0 }
  function self.own.status() return self:own_status() end
  function self.own.clock() return self.own_time, self.own_time end
  function self.observe(input, status)
    if self.producers[input] then self.producers[input]:note(status) end
  end
  return self
end

---@param reader string its name
---@return eddy.ResultSubscription
function Feed:subscription_of(reader)
  self.subscriptions[reader] = self.subscriptions[reader] or Subscription.new(self, reader)
  return self.subscriptions[reader]
end

---@param reader string
function Feed:unsubscribe(reader)
  self.subscriptions[reader], self.last = nil, false
  self:on_room()
end

---@private
---@param key eddy.Input|integer|"map"
---@param producer eddy.ResultProducer
---@return any producer
function Feed:add_producer(key, producer)
  self.added_count = self.added_count + 1
  self.producers[key], producer.number = producer, self.added_count
  for _, subscription in pairs(self.subscriptions) do
    subscription:add(producer)
  end
  return producer
end

---@private
---@param input eddy.Input
---@return eddy.ScriptProducer
function Feed:producer_of(input)
  return self.producers[input] or self:add_producer(input, ScriptProducer.new(self, input --[[@as eddy.TimedInput]]))
end

function Feed:of_operators(partition)
  return self.producers[partition or 0] or self:add_producer(partition or 0, OperatorProducer.new(self, partition))
end

function Feed:attach(plan)
  local is_partitioned = plan.options.from.is_partitioned
  self.own.live, self.reviewed, self.last = plan.options.from.live, false, false
  for reader, subscription in pairs(self.subscriptions) do
    if not plan.readers[reader] then subscription:cancel() end
  end
  for reader in pairs(plan.readers) do
    self:subscription_of(reader)
  end
  for number = 0, plan.operator and (is_partitioned and require("eddy.store.state").PARTITIONS or 1) - 1 or -1 do
    self:of_operators(is_partitioned and number or false)
  end
end

---Finds the inputs that the loop has gained or lost.
function Feed:review()
  local inlet, plan, is_open = self.loop.inlet, self.loop.plan, {}
  if self.reviewed == inlet.changes or not plan.loop then return end
  self.reviewed = inlet.changes
  for _, input in ipairs(inlet:inputs()) do
    is_open[input] = true
    if not plan.operator then self:producer_of(input) end
  end
  for key, producer in pairs(self.producers) do
    if type(key) == "table" and not is_open[key] then producer:note(ENDED) end
  end
end

---Whether the loop's scripts will give no more results, unless an event is pushed to it.
---@return boolean
function Feed:is_input_over()
  local loop = self.loop
  return not loop:has_source()
    and loop.sequencer.unfinished == 0
    and (loop:count_pushed() == 0 or not loop:is_started())
end

---@package
---@return eddy.PollStatus
function Feed:own_status()
  self.own.is_passive, self.own_time = self.loop.has_begun, self.loop.has_begun and huge or -huge
  return not self.loop.has_begun and LOADING or self:is_input_over() and ENDED or EMPTY
end

---Gives the readers a chunk, or what has been added to the last one.
---@param chunk eddy.ResultChunk
---@param count integer of its results that are new
---@return boolean is_read
function Feed:publish(chunk, count)
  for _, subscription in pairs(self.subscriptions) do
    if subscription:offer(chunk, count, chunk ~= self.last) then chunk.unsettled = chunk.unsettled + count end
  end
  self.last = chunk.unsettled > 0 and chunk
  return chunk.unsettled > 0
end

---@param producer eddy.ResultProducer
---@return eddy.ResultChunk|false|nil # the last one, if it is that producer's and can grow
function Feed:open_chunk_of(producer)
  return self.last and self.last.producer == producer and self.last:has_room() and self.last
end

function Feed:count_unfinished(batch, count)
  local plan = self.loop.plan
  if not plan.operator or self.producers[batch.input] then
    self:producer_of(batch.input):count_unfinished(batch, count)
  end
  if count < 0 then self:wake_readers() end
end

function Feed:add(slice, lines, on_taken) return self:producer_of(slice.batch.input):add(slice, lines, on_taken) end

function Feed:add_emitted(lines, count)
  for reader in pairs(self.loop.plan.readers) do
    self:subscription_of(reader)
  end
  return (self.producers.map or self:add_producer("map", EmitProducer.new(self))):add(lines, count)
end

function Feed:is_full()
  for _, subscription in pairs(self.subscriptions) do
    if subscription:is_full() then return true end
  end
  return false
end

function Feed:on_room() self.loop.outlets:on_room() end

function Feed:wake_readers()
  for _, subscription in pairs(self.subscriptions) do
    subscription:wake()
  end
end

-- A reader that was never started has no source to close.
lifecycle.on("stop", function()
  for _, feed in pairs(feeds) do
    for _, subscription in pairs(feed.subscriptions) do
      subscription:close()
    end
  end
end)

return Feed
