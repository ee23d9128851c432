-- Reads a subject strictly in sequence, on the service cell, for eddy.connectors.nats.ordered_source.
--
-- The consumer brings messages quickly, and keeps the position: they are acknowledged in order, so its floor is where
-- the next reader resumes. What it has delivered to an earlier reader, or into a lost connection, it would deliver
-- again only later. Such a gap is read from the stream instead.
local Consumer = require "eddy.connectors.nats.consumer"
local Deque = require "eddy.base.deque"
local JetStream = require "eddy.connectors.nats.jetstream"
local Publisher = require "eddy.connectors.nats.publisher"
local ReaderLock = require "eddy.connectors.nats.reader_lock"
local StreamTail = require "eddy.connectors.nats.stream_tail"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local details = require "eddy.connectors.nats.details"
local mail = require "eddy.runtime.mail"
local names = require "eddy.connectors.nats.names"
local wait = require "eddy.runtime.wait"
local work = require("eddy.runtime.service").work

local LOADING, EMPTY, STALLED = contract.LOADING, contract.EMPTY, contract.STALLED
local RENEWALS_A_LEASE, PAUSE_MS, MOST_REMEMBERED = 3, 100, 16384
-- After a redelivery the server's floor stays behind until nothing is pending. So pulls pause for up to this long, to
-- let the events in hand finish.
local SETTLE_MS = 1000
local DESCRIPTION = "eddy reads this in order, as series "

---@class eddy.OrderedClient
---@field private tell eddy.Tell
---@field private consumer eddy.NatsConsumer
---@field private answers eddy.JetStream
---@field private poison eddy.NatsPublisher
---@field private lock eddy.ReaderLock
---@field private tail eddy.StreamTail
---@field private claim string|false the lock's, when the position was loaded
---@field private series string|false false until the position is loaded, and when it has to be loaded again
---@field private cursor integer the last sequence that has been given out or passed over
---@field private stored integer the last that is settled
---@field private delivered integer the last that the consumer is known to have delivered to anyone
---@field private number integer|false of the last delivery, if no message up to that one is missing
---@field private ahead eddy.NatsDelivery[] pulled, and waiting for a gap before them
---@field private unacknowledged eddy.Deque of `{ sequence, reply }`
---@field private acknowledged eddy.Deque the latest of those, in case a server forgets the acknowledgements
---@field private settle_until number
---@field private status eddy.PollStatus of the last fetch
---@field private changed eddy.Signal
---@field private alarm eddy.Alarm|false
local Client = {}
Client.__index = Client

---@param tell eddy.Tell
---@param settings eddy.NatsSourceSettings
---@return eddy.OrderedClient
function Client.new(tell, settings)
  local url = settings.url
  local reads = JetStream.new(url, "nats:" .. settings.subject, "drain")
  local consumer = Consumer.new(reads, settings.subject, settings.consumer)
  local lock_name = names.word(settings.consumer.name .. " " .. settings.subject)
  return setmetatable({
    tell = tell,
    consumer = consumer,
    answers = JetStream.new(url, reads.name, "release", { outage = reads.outage }),
    poison = Publisher.new(JetStream.new(url, "nats:" .. settings.poison, "release"), settings.poison),
    lock = ReaderLock.new(reads.link, lock_name, consumer.lease_ms),
    tail = StreamTail.new(consumer),
    claim = false,
    series = false,
    unacknowledged = Deque.new(),
    acknowledged = Deque.new(),
    settle_until = 0,
    status = LOADING,
    changed = wait.signal(),
    alarm = false,
  }, Client)
end

---@private
function Client:renew()
  for _, message in self.unacknowledged:each() do
    self.answers.link:publish(message.reply, "+WPI")
  end
  self.alarm = self.unacknowledged.count > 0
    and clock.alarm(self.consumer.lease_ms / RENEWALS_A_LEASE, self.renew, self, true)
end

---@private
---@param jetstream eddy.JetStream
---@return string? cause
function Client:try_check(jetstream)
  if not self.tail:is_checked() then self.number = false end
  return (self.tail:try_check(jetstream))
end

---Two processes that ask for the lock at once both take it, and one gives way during its next requests.
---@private
---@return boolean
function Client:has_lock() return self.claim == self.lock.claim end

---@param info table a consumer's
---@return string # differs once the consumer has been made again. Its first word stays if it has only been rewound
local function series_of(info)
  local description = info.config.description or ""
  if description:sub(1, #DESCRIPTION) == DESCRIPTION then return description:sub(#DESCRIPTION + 1) end
  -- The fraction of a second changes when the server restarts.
  return info.created:sub(1, 19)
end

---@private
---@param info table the consumer's
---@return integer # the sequence after which to resume
function Client:find_position(info)
  local config, floor = info.config, info.ack_floor.stream_seq
  if info.num_ack_pending == 0 then return info.delivered.stream_seq end
  if floor > 0 or config.deliver_policy == "all" then return floor end
  -- Until the first acknowledgement, 2.10 has no floor at the place where the consumer was told to begin.
  if config.opt_start_seq then return config.opt_start_seq - 1 end
  local consumer, last = self.consumer, info.delivered.stream_seq
  local time = JetStream.read_time(config.opt_start_time or info.created) - 1
  return (consumer.jetstream:find_first_after(consumer.stream, consumer.subject, time, last) or last) - 1
end

---Learns how far the consumer has delivered, and loads the position if that is due.
---@private
function Client:look()
  local info = self.consumer:info()
  if info.error or self.series and self.series ~= series_of(info) then
    self.series = false
    return self.consumer:forget()
  elseif not self.series then
    local position = self:find_position(info)
    self.series, self.cursor, self.stored, self.acknowledged = series_of(info), position, position, Deque.new()
  end
  self.delivered, self.number, self.ahead = info.delivered.stream_seq, info.delivered.consumer_seq, {}
  for _, message in self.acknowledged:each() do
    if message.sequence > info.ack_floor.stream_seq then self.answers.link:publish(message.reply, "+ACK") end
  end
end

---@private
---@param count integer
---@return string? cause
---@return eddy.NatsDelivery[] deliveries some of those after the cursor, up to `delivered`
function Client:try_read_gap(count)
  local consumer, found, last = self.consumer, {}, self.delivered
  local most = math.min(last - self.cursor, count)
  local cause, messages, is_all = consumer.jetstream:try_read(consumer.stream, consumer.subject, self.cursor, most)
  if cause or not self.tail:is_checked() or not self:has_lock() then return cause, {} end
  for _, message in ipairs(messages) do
    if message.sequence <= last then found[#found + 1] = consumer:adopt(message) end
  end
  self.cursor = (is_all or #found < #messages) and last or found[#found].sequence
  if #found > 0 then self.settle_until = clock.real() + SETTLE_MS end
  return nil, found
end

---Takes from `ahead` as far as there is no gap. There is none before a delivery if the consumer has made it for the
---first time, straight after the last one that was taken.
---@private
---@return eddy.NatsDelivery[]
function Client:take_in_order()
  local taken, ahead = {}, self.ahead
  for index, delivery in ipairs(ahead) do
    local sequence, is_first = delivery.sequence, delivery.count == 1
    if sequence > self.cursor + 1 and not (is_first and delivery.number - 1 == self.number) then
      self.ahead, self.delivered = table.move(ahead, index, #ahead, 1, {}), sequence - 1
      return taken
    end
    if not is_first then self.settle_until = clock.real() + SETTLE_MS end
    if sequence > self.cursor then
      taken[#taken + 1], self.cursor, self.number = delivery, sequence, is_first and delivery.number or self.number
    elseif sequence <= self.stored then
      self.answers.link:publish(delivery.reply, "+ACK")
    end
  end
  self.ahead = {}
  return taken
end

---Takes the lock and loads the position, where that is due.
---@private
---@return string? cause
---@return boolean? is_ready
function Client:try_prepare()
  local consumer, link = self.consumer, self.answers.link
  local cause = link:connect()
  if cause or not self.lock:try_acquire() then return cause, false end
  if self.claim ~= self.lock.claim then
    self.claim, self.series = self.lock.claim, false
  end
  -- Making a consumer that the lock's new holder has just made would change the series under that one.
  consumer:find(not consumer.config and DESCRIPTION .. link:unique() or nil, function() return self:has_lock() end)
  if not consumer.config then return nil, false end
  cause = self:try_check(consumer.jetstream)
  -- The events in hand are settled under the position that they were read from.
  if cause or (self.tail.lost_from or not self.series) and self.unacknowledged.count > 0 then return cause, false end
  if self.tail.lost_from then
    local info = consumer:info()
    local lineage = info.config and series_of(info):match "^%S*" or link:unique()
    self.tail:recover(DESCRIPTION .. lineage .. " " .. link:unique(), self.series and self.stored or nil)
    self.series = false
    return self:try_prepare()
  end
  if not self.series or not self.number then self:look() end
  return nil, self.series ~= false
end

---@private
---@param count integer
---@return string? cause
---@return eddy.NatsDelivery[]? deliveries
---@return eddy.PollStatus? status
function Client:try_fetch(count)
  local consumer = self.consumer
  local cause, is_ready = self:try_prepare()
  if not is_ready then return cause, {}, STALLED end
  if self.delivered > self.cursor then
    local fault, found = self:try_read_gap(count)
    return fault, found, LOADING
  end
  if #self.ahead == 0 then
    while self.unacknowledged.count > 0 and clock.real() < self.settle_until do
      pcall(self.changed.wait, self.changed, "an acknowledgement", PAUSE_MS)
    end
    local fault, pulled = consumer:try_pull(count, self.status ~= LOADING)
    if not pulled or not self.tail:is_checked() or not self:has_lock() then return fault, {}, LOADING end
    self.ahead = pulled
  end
  if #self.ahead > 0 then
    local taken = self:take_in_order()
    return nil, taken, (#self.ahead > 0 or consumer.has_more) and LOADING or EMPTY
  end
  if not consumer.jetstream:get_after(consumer.stream, consumer.subject, self.cursor) then
    return nil, {}, contract.ENDED
  end
  -- It has just arrived, or is in a gap, or the consumer is at its limit of unacknowledged messages.
  self:look()
  return nil,
    {},
    self.series and self.delivered > self.cursor and LOADING or self.status == EMPTY and LOADING or STALLED
end

---@private
---@param count integer
function Client:receive(count)
  local deliveries, status
  self.consumer.jetstream:persist(function()
    local cause
    cause, deliveries, status = self:try_fetch(count)
    if cause then self.tell("stall") end
    return cause
  end)
  local messages = { sequences = {}, times = {}, details = {}, bodies = {}, series = self.series }
  for index, delivery in ipairs(deliveries) do
    messages.sequences[index], messages.times[index] = delivery.sequence, delivery.time
    messages.details[index], messages.bodies[index] = details.pack(delivery), delivery.body
    self.unacknowledged:push { sequence = delivery.sequence, reply = delivery.reply }
    self.tail:note(delivery)
  end
  if not self.alarm and #deliveries > 0 then
    self.alarm = clock.alarm(self.consumer.lease_ms / RENEWALS_A_LEASE, self.renew, self, true)
  end
  self.status = status == contract.ENDED and EMPTY or status
  self.tell("fetched", messages, status, not self.lock.claim)
end

---Tells `fetched`, with ENDED for a status if the stream has no later message now, or else `fail`.
---@param count integer
function Client:fetch(count)
  work(function() self:receive(count) end, nil, function(_, err) self.tell("fail", mail.portable(err)) end)
end

---@private
---@param sequence integer
---@return string? cause
function Client:try_acknowledge(sequence)
  local cause, answers = self:try_check(self.answers), {}
  if cause then return cause end
  for _, message in self.unacknowledged:each() do
    if message.sequence > sequence or self.tail:is_lost(message.sequence) then break end
    answers[#answers + 1] = { subject = message.reply, body = "+ACK" }
  end
  return self.consumer:try_answer(self.answers, answers)
end

---Acknowledges the messages up to the sequence, and tells `stored`. One call at a time.
---@param sequence integer
---@param poisoned string[] bodies to keep first
function Client:store(sequence, poisoned)
  work(function()
    self.poison:store_all(poisoned)
    self.answers:persist(function() return self:try_acknowledge(sequence) end)
    while self.unacknowledged.count > 0 and self.unacknowledged:peek().sequence <= sequence do
      self.acknowledged:push(self.unacknowledged:pop())
      if self.acknowledged.count > MOST_REMEMBERED then self.acknowledged:pop() end
    end
    self.stored = sequence
    self.changed:notify()
    self.tell "stored"
  end, nil, function(_, err) self.tell("stored", mail.portable(err)) end)
end

---No fetch or store is in progress.
function Client:close()
  if self.alarm then clock.clear(self.alarm) end
  self.lock:release()
  self.consumer:close()
end

return Client
