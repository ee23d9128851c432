-- Holds the leases of a JetStream consumer's messages, from their fetch to their outcome, on the service cell.
local Consumer = require "eddy.connectors.nats.consumer"
local JetStream = require "eddy.connectors.nats.jetstream"
local Publisher = require "eddy.connectors.nats.publisher"
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local guard = require "eddy.runtime.guard"
local mail = require "eddy.runtime.mail"
local work = require("eddy.runtime.service").work

local RENEWALS_A_LEASE, NS_A_MS, DELAY_MS = 3, 1e6, 500

---@class eddy.NatsKeeper
---@field tell eddy.Tell its broker
---@field consumer eddy.NatsConsumer
---@field answers eddy.JetStream unlike a fetch, an answer is worth waiting for in a drain
---@field poison eddy.NatsPublisher
---@field drains boolean
---@field held table<integer, eddy.NatsDelivery> by sequence, until the server has its outcome
---@field held_count integer
---@field settled table[] requests that are yet to be sent
---@field has_releases boolean among those
---@field is_answering boolean
---@field is_fetching boolean
---@field is_idle boolean the last fetch found none
---@field series? string as an origin's
---@field alarm eddy.Alarm|false
local Keeper = {}
Keeper.__index = Keeper

---@param tell eddy.Tell
---@param settings { url: string, subject: string, poison: string, drains: boolean, consumer: table }
---@return eddy.NatsKeeper
function Keeper.new(tell, settings)
  local url = settings.url
  local reads = JetStream.new(url, "nats:" .. settings.subject, "drain")
  return setmetatable({
    tell = tell,
    consumer = Consumer.new(reads, settings.subject, settings.consumer),
    answers = JetStream.new(url, reads.name, "release", reads.outage),
    poison = Publisher.new(JetStream.new(url, "nats:" .. settings.poison, "release"), settings.poison),
    drains = settings.drains,
    held = {},
    held_count = 0,
    settled = {},
    has_releases = false,
    is_answering = false,
    is_fetching = false,
    is_idle = false,
    alarm = false,
  }, Keeper)
end

---@private
function Keeper:plan_renewal()
  if self.alarm or self.held_count == 0 then return end
  self.alarm = clock.alarm(self.consumer.lease_ms / RENEWALS_A_LEASE, self.renew, self, true)
end

---@private
function Keeper:renew()
  self.alarm = false
  for _, delivery in pairs(self.held) do
    if not delivery.is_settled then self.answers.link:publish(delivery.reply, "+WPI") end
  end
  self:plan_renewal()
end

---@private
---@return boolean
function Keeper:is_empty()
  if self.held_count > 0 then return false end
  local info = self.consumer:info()
  return info.num_pending == 0 and info.num_ack_pending == 0
end

---@param count integer
---@return eddy.NatsDelivery[] deliveries
---@return boolean has_more
function Keeper:pull(count)
  local deliveries = self.consumer:pull(count, self.is_idle)
  return deliveries, #deliveries > 0 and self.consumer.has_more
end

---@private
---@param count integer
function Keeper:receive(count)
  local messages, deliveries, has_more = {}, self:pull(count)
  for _, delivery in ipairs(deliveries) do
    local known = self.held[delivery.sequence]
    -- One that is in hand comes again if its lease ran out during an outage.
    if not known or known.is_given_back then
      self.held[delivery.sequence], self.held_count = delivery, self.held_count + 1
      messages[#messages + 1] =
        { id = delivery.sequence, text = delivery.body, fetches = delivery.count, series = self.series }
    end
  end
  self.is_idle = not has_more
  self:plan_renewal()
  self.tell("fetched", messages, has_more, self.drains and #deliveries == 0 and self:is_empty())
end

---@param count integer
function Keeper:fetch(count)
  self.is_fetching = true
  work(function()
    local alarm
    alarm = clock.alarm(DELAY_MS, function()
      alarm = nil
      self.tell "delayed"
    end, nil, true)
    local ok, err = xpcall(self.receive, errors.capture, self, count)
    if alarm then clock.clear(alarm) end
    self.is_fetching = false
    self:answer_soon()
    if not ok then self.tell("fail", mail.portable(errors.capture(err))) end
  end)
end

---The server takes a connection's answers in order, so its word on the last stands for all.
---@private
---@param requests table[]
function Keeper:send_answers(requests)
  for _, request in ipairs(requests) do
    local refusal = request.is_poisoned and self.poison:store({ request.delivery.body })[1]
    if refusal then error(refusal) end
  end
  requests[#requests].is_unanswered = false
  self.answers:persist(function()
    local cause = self.answers.link:exchange(requests)
    -- Nobody would ever answer for a consumer that has been deleted.
    return cause and not self.consumer:info(self.answers).error and cause or nil
  end)
end

---A fetch in progress would bring a released message straight back, and each delivery counts as an attempt.
---@private
---@return boolean
function Keeper:may_answer() return #self.settled > 0 and not (self.has_releases and self.is_fetching) end

---@private
function Keeper:answer_soon()
  if self.is_answering or not self:may_answer() then return end
  self.is_answering = true
  work(self.answer_all, self)
end

---@private
function Keeper:answer_all()
  while self:may_answer() do
    local requests = self.settled
    self.settled, self.has_releases = {}, false
    guard.call_vital(self.answers.name .. ": messages could not be settled", self.send_answers, self, requests)
    for _, request in ipairs(requests) do
      local sequence = request.delivery.sequence
      if self.held[sequence] == request.delivery then self.held[sequence] = nil end
    end
    self.held_count = self.held_count - #requests
    self.tell("confirm", #requests)
  end
  self.is_answering = false
end

---@param sequence integer
---@param outcome eddy.LeaseOutcome
---@param delay_ms? number
function Keeper:settle(sequence, outcome, delay_ms)
  local delivery = self.held[sequence]
  delivery.is_settled, delivery.is_given_back = true, outcome == "released" or outcome == "deferred"
  local body = not delivery.is_given_back and "+ACK"
    or (delay_ms or 0) > 0 and ('-NAK {"delay":%d}'):format(delay_ms * NS_A_MS)
    or "-NAK"
  self.settled[#self.settled + 1] = {
    subject = delivery.reply,
    body = body,
    is_unanswered = true,
    is_poisoned = outcome == "poisoned",
    delivery = delivery,
  }
  self.has_releases = self.has_releases or outcome == "released"
  self:answer_soon()
end

function Keeper:close()
  if self.alarm then clock.clear(self.alarm) end
  self.consumer:close()
end

return Keeper
