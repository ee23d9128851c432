-- A JetStream consumer as a leased queue (eddy.stream.lease_holder), on the service cell.
local Consumer = require "eddy.connectors.nats.consumer"
local JetStream = require "eddy.connectors.nats.jetstream"
local Publisher = require "eddy.connectors.nats.publisher"
local StreamTail = require "eddy.connectors.nats.stream_tail"
local details = require "eddy.connectors.nats.details"
local wait = require "eddy.runtime.wait"

local NS_A_MS, PAUSE_MS, MOST_REMEMBERED, MOST_OUTAGES = 1e6, 100, 32768, 8

---@class eddy.NatsLeaseClient: eddy.LeaseClient
---@field private consumer eddy.NatsConsumer
---@field private answers eddy.JetStream
---@field private poison eddy.NatsPublisher
---@field private tail eddy.StreamTail
---@field private held table<integer, boolean> by sequence
---@field private done table<integer, number>[] the times of the latest messages that it has acknowledged, by sequence
---@field private done_count integer in the first of those two tables
---@field private outages integer[] how far the consumer had delivered at each of the latest
---@field private is_idle boolean the last fetch found no more
local Client = {}
Client.__index = Client

---@param settings eddy.NatsSourceSettings
---@return eddy.NatsLeaseClient
function Client.new(settings)
  local reads = JetStream.new(settings.url, "nats:" .. settings.subject, "drain")
  local consumer = Consumer.new(reads, settings.subject, settings.consumer)
  return setmetatable({
    name = reads.name,
    lease_ms = consumer.lease_ms,
    consumer = consumer,
    answers = JetStream.new(settings.url, reads.name, "release", { outage = reads.outage }),
    poison = Publisher.new(JetStream.new(settings.url, "nats:" .. settings.poison, "release"), settings.poison),
    tail = StreamTail.new(consumer),
    held = {},
    done = { {}, {} },
    done_count = 0,
    outages = {},
    is_idle = false,
  }, Client)
end

---@private
---@param jetstream eddy.JetStream
---@return string? cause
function Client:try_check(jetstream)
  local cause, delivered = self.tail:try_check(jetstream)
  if delivered then table.insert(self.outages, 1, delivered) end
  self.outages[MOST_OUTAGES + 1] = nil
  return cause
end

---@private
---@param count integer
---@return string? cause
---@return eddy.NatsDelivery[]? deliveries
function Client:try_pull(count)
  self.consumer:find()
  self.lease_ms = self.consumer.lease_ms
  local cause = self:try_check(self.consumer.jetstream)
  if cause then return cause end
  if not self.tail.lost_from then
    local fault, pulled = self.consumer:try_pull(count, self.is_idle)
    -- It is not known to be empty, as what the interruption has cost has just been given back.
    if pulled and not pulled[1] and not self.tail:is_checked() then return self:try_pull(count) end
    return fault, pulled
  end
  -- A new message could have the sequence of one that is still held.
  while next(self.held) do
    wait.sleep(PAUSE_MS, "an acknowledgement")
  end
  self.tail:recover()
  return self:try_pull(count)
end

---@private
---@param delivery eddy.NatsDelivery
---@return eddy.LeasedMessage
function Client:hold(delivery)
  local sequence, excused = delivery.sequence, 0
  -- An outage may have lost one delivery on its way, or have let its lease run out.
  for _, delivered in ipairs(self.outages) do
    excused = excused + (sequence <= delivered and 1 or 0)
  end
  self.held[sequence] = true
  return {
    id = sequence,
    -- With the time, since a sequence may be given out again after a crash.
    position = sequence % 2 ^ 32 * 2 ^ 20 + delivery.time % 2 ^ 20,
    text = delivery.body,
    deliveries = delivery.count,
    excused = math.min(excused, delivery.count - 1),
    received = delivery.time,
    details = details.pack(delivery),
    handle = delivery.reply,
    -- Room for what the holder adds, which spares a rehash.
    renewed_at = 0,
  }
end

function Client:receive(count, on_delay)
  local messages = {}
  local deliveries = self.consumer.jetstream:persist(function()
    local cause, pulled = self:try_pull(count)
    if cause then on_delay() end
    return cause, pulled
  end)
  for _, delivery in ipairs(deliveries) do
    local sequence = delivery.sequence
    -- A server that crashes may forget an acknowledgement that it has confirmed.
    if (self.done[1][sequence] or self.done[2][sequence]) == delivery.time then
      self.answers.link:publish(delivery.reply, "+ACK")
    else
      messages[#messages + 1] = self:hold(delivery)
    end
    if self.tail:is_checked() then self.tail:note(delivery) end
  end
  self.is_idle = #deliveries == 0 or not self.consumer.has_more
  return messages, not self.is_idle
end

function Client:is_empty()
  local info = self.consumer:info()
  return info.num_pending == 0 and info.num_ack_pending == 0
end

function Client:renew(leases)
  for _, lease in ipairs(leases) do
    self.answers.link:publish(lease.handle, "+WPI")
  end
end

---@param lease eddy.Lease
---@return string
local function answer_of(lease)
  if lease.outcome == "done" or lease.outcome == "poisoned" then return "+ACK" end
  return lease.delay_ms > 0 and ('-NAK {"delay":%d}'):format(lease.delay_ms * NS_A_MS) or "-NAK"
end

function Client:settle(leases)
  local poisoned = {}
  for _, lease in ipairs(leases) do
    poisoned[#poisoned + 1] = lease.outcome == "poisoned" and lease.text or nil
    if answer_of(lease) == "+ACK" then
      self.done[1][lease.id], self.done_count = lease.received, self.done_count + 1
    end
  end
  if self.done_count >= MOST_REMEMBERED then
    self.done, self.done_count = { {}, self.done[1] }, 0
  end
  self.poison:store_all(poisoned)
  self.answers:persist(function()
    local cause, answers = self:try_check(self.answers), {}
    for _, lease in ipairs(leases) do
      answers[#answers + 1] = not self.tail:is_lost(lease.id) and { subject = lease.handle, body = answer_of(lease) }
        or nil
    end
    return cause or self.consumer:try_answer(self.answers, answers)
  end)
  for _, lease in ipairs(leases) do
    self.held[lease.id] = nil
  end
end

function Client:close() self.consumer:close() end

return Client
