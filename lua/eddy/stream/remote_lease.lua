-- The broker of a leased queue on another machine. It leaves the requests to a lease holder on the service cell, which
-- it tells `fetch`, `settle` and `close`, and which tells it `fetched`, `delayed`, `fail` and `confirm`.
local Batch = require "eddy.stream.batch"
local contract = require "eddy.stream.contract"
local service = require "eddy.runtime.service"

local MOST_REMEMBERED = 65536

---@class eddy.RemoteQueue
---@field client string the module of an `eddy.LeaseClient`
---@field settings table for its `new`
---@field may_forget? boolean as for a broker
---@field read_details? fun(details: any): table makes what `eddy.event()` gives of a message's `details`, when asked
---@field most_fetched integer
---@field most_unconfirmed integer
---@field pause_ms fun(misses: integer): number how long to wait after that many fetches in a row have come up short

---@class eddy.RemoteBroker: eddy.Broker
---@field private tracker eddy.LeaseTracker
---@field private tell eddy.Tell
---@field private pause_ms fun(misses: integer): number
---@field private misses integer
---@field private details_of fun(batch: eddy.Batch, index: integer): table
---@field private given_back table<any, { deliveries: integer, attempt: integer, interrupted: boolean }> by id
---@field private given_back_count integer
local Broker = {}
Broker.__index = Broker

---@param tracker eddy.LeaseTracker
---@param queue eddy.RemoteQueue
---@return eddy.RemoteBroker
function Broker.start(tracker, queue)
  local self = setmetatable({
    most_fetched = queue.most_fetched,
    most_unconfirmed = queue.most_unconfirmed,
    may_forget = queue.may_forget,
    tracker = tracker,
    pause_ms = queue.pause_ms,
    misses = 0,
    given_back = {},
    given_back_count = 0,
  }, Broker)
  function self.details_of(batch, index)
    local details = batch.payload[index + 1].details
    return details and queue.read_details and queue.read_details(details) or details or {}
  end
  self.tell = service.start(
    "eddy.stream.lease_holder",
    self,
    { client = queue.client, settings = queue.settings, drains = not tracker.live }
  )
  return self
end

---@param count integer
function Broker:fetch(count) self.tell("fetch", count) end

function Broker:watch() self.tracker:recheck_after(self.pause_ms(self.misses)) end

---The service counts every delivery, and does not say why a message came back. This process knows that of the messages
---that it gave back itself.
---@private
---@param message eddy.LeasedMessage
---@return integer attempt
---@return boolean interrupted
function Broker:history_of(message)
  local known, unexplained = self.given_back[message.id], message.deliveries - 1 - (message.excused or 0)
  self.given_back[message.id] = nil
  if known and unexplained <= known.deliveries then return known.attempt, known.interrupted end
  return math.max(unexplained, 0) + 1, unexplained > 0
end

---@param batch eddy.Batch
---@param index integer
---@return number
local function mark_of(batch, index) return contract.mark(batch.payload[index + 1].id, batch.payload[index + 1].text) end

---@private
---@param messages eddy.LeasedMessage[]
---@param attempt integer
---@param interrupted boolean
function Broker:deliver(messages, attempt, interrupted)
  local texts, ids, received = {}, {}, {}
  for index, message in ipairs(messages) do
    texts[index], ids[index], received[index], message.interrupted =
      message.text, message.id, message.received, interrupted
  end
  local batch = Batch.of_texts(self.tracker, texts, {
    unit = "message",
    ids = ids,
    attempt = attempt,
    received = received[1] and received,
    details = self.details_of,
    mark = mark_of,
    payload = messages,
  })
  for index = 1, #ids do
    batch.events[index - 1].position = messages[index].position or mark_of(batch, index - 1)
  end
  self.tracker:receive(batch, interrupted)
end

---@param messages eddy.LeasedMessage[]
---@param more boolean
---@param empty boolean
function Broker:fetched(messages, more, empty)
  local group, group_attempt, group_interrupted = {}, 1, false
  for _, message in ipairs(messages) do
    local attempt, interrupted = self:history_of(message)
    if #group > 0 and (interrupted or group_interrupted or attempt ~= group_attempt) then
      self:deliver(group, group_attempt, group_interrupted)
      group = {}
    end
    group[#group + 1], group_attempt, group_interrupted = message, attempt, interrupted
  end
  if #group > 0 then self:deliver(group, group_attempt, group_interrupted) end
  self.misses = #messages > 0 and 1 or self.misses + 1
  self.tracker:fetched(more, empty)
end

function Broker:delayed() self.tracker:delayed() end

---@param err eddy.Error
function Broker:fail(err) self.tracker:fail(err) end

---@param count integer
function Broker:confirm(count) self.tracker:confirm(count) end

---@private
---@param batch eddy.Batch
---@param message eddy.LeasedMessage
---@param has_failed boolean
function Broker:remember(batch, message, has_failed)
  -- Messages that other consumers took are never seen again, so the table has to be emptied now and then.
  if self.given_back_count == MOST_REMEMBERED then
    self.given_back, self.given_back_count = {}, 0
  end
  self.given_back_count = self.given_back_count + 1
  self.given_back[message.id] = {
    deliveries = message.deliveries,
    attempt = batch.attempt + ((has_failed or batch.spent) and 1 or 0),
    interrupted = message.interrupted == true and not has_failed,
  }
end

---@param batch eddy.Batch
---@param first integer
---@param count integer
---@param outcome eddy.LeaseOutcome
---@param delay_ms? number
function Broker:settle(batch, first, count, outcome, delay_ms)
  local ids = {}
  for index = 1, count do
    local message = batch.payload[first + index]
    if outcome == "released" or outcome == "deferred" then self:remember(batch, message, outcome == "deferred") end
    ids[index] = message.id
  end
  self.tell("settle", ids, outcome, delay_ms)
end

function Broker:close() self.tell "close" end

return Broker
