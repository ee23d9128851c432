-- The keeper of a `nats:` source whose order matters. Only the owner of one partition reads it, and that one gives the
-- messages strictly in sequence: what JetStream has delivered to another, or to nobody, it reads from the stream.
local Keeper = require "eddy.connectors.nats.lease_holder"
local StateLog = require "eddy.cluster.state_log"
local store = require "eddy.store.state"
local wait = require "eddy.runtime.wait"

local PAUSE_MS, WINDOW = 100, 256

---@class eddy.OrderedKeeper: eddy.NatsKeeper
---@field partition integer
---@field tenure eddy.StateLog|false the one under which the rest was learnt
---@field cursor integer the last sequence that it has given
---@field delivered integer the last that the consumer is known to have given anyone
---@field number integer that of the last delivery that it saw
---@field ahead eddy.NatsDelivery[] pulled, and waiting for those before them
local Reader = setmetatable({}, { __index = Keeper })
Reader.__index = Reader

---@param tell eddy.Tell
---@param settings table
---@return eddy.OrderedKeeper
function Reader.new(tell, settings)
  local self = setmetatable(Keeper.new(tell, settings), Reader) --[[@as eddy.OrderedKeeper]]
  self.partition, self.tenure = store.partition_of(settings.consumer.name), false
  return self
end

---@private
function Reader:look()
  local info = self.consumer:info()
  if info.error then return end
  if info.created ~= self.series or not self.tenure then
    self.series, self.cursor, self.ahead, self.number =
      info.created, info.ack_floor.stream_seq, {}, info.delivered.consumer_seq
  end
  self.delivered = info.delivered.stream_seq
end

---@private
---@param last integer
---@return eddy.NatsDelivery[] # some of those after the cursor, up to that sequence
function Reader:fill(last)
  local consumer, found = self.consumer, {}
  -- A leader that has just been chosen may not have them yet, which would look as if they had been deleted.
  if consumer.jetstream:call("STREAM.INFO." .. consumer.stream).state.last_seq < last then
    wait.sleep(PAUSE_MS, "the cluster")
    return found
  end
  local messages, is_all =
    consumer.jetstream:read(consumer.stream, consumer.subject, self.cursor, math.min(last - self.cursor, WINDOW))
  for _, message in ipairs(messages) do
    if message.sequence <= last then found[#found + 1] = consumer:adopt(message) end
  end
  self.cursor = (is_all or #found < #messages) and last or found[#found].sequence
  return found
end

---Takes from `ahead` as far as there is no gap.
---@private
---@return eddy.NatsDelivery[]
function Reader:take_in_order()
  local taken, ahead = {}, self.ahead
  for index, delivery in ipairs(ahead) do
    local follows = delivery.number == self.number + 1 and delivery.count == 1
    self.delivered = math.max(self.delivered, not follows and delivery.sequence - 1 or 0)
    if self.delivered > self.cursor then
      self.ahead = table.move(ahead, index, #ahead, 1, {})
      return taken
    end
    self.number = delivery.number
    if delivery.sequence > self.cursor then
      -- Reading it is no attempt.
      taken[#taken + 1], self.cursor, delivery.count = delivery, delivery.sequence, 1
    elseif not self.held[delivery.sequence] then
      self.answers.link:publish(delivery.reply, "+ACK")
    end
  end
  self.ahead = {}
  return taken
end

---@param count integer
---@return eddy.NatsDelivery[] deliveries
---@return boolean has_more
function Reader:pull(count)
  self.consumer:find()
  local tenure = StateLog.claimed[self.partition] or false
  if tenure ~= self.tenure then self.tenure = false end
  if not tenure then
    wait.sleep(PAUSE_MS, "the cluster")
    return {}, false
  end
  if not self.tenure or self.is_idle then self:look() end
  self.tenure = self.series and tenure or false
  if not self.tenure then return {}, false end
  if self.delivered > self.cursor then return self:fill(self.delivered), true end
  if #self.ahead == 0 then self.ahead = self.consumer:pull(count, self.is_idle) end
  local taken = self:take_in_order()
  return taken, #self.ahead > 0 or #taken > 0 and self.consumer.has_more
end

return Reader
