-- What the brokers of remote queues share. A keeper on the service cell makes the requests and renews the leases: it
-- is told `fetch`, `settle` and `close`, and tells `fetched`, `delayed`, `fail` and `confirm`.
local Delivery = require "eddy.stream.delivery"
local contract = require "eddy.stream.contract"

local MOST_REMEMBERED = 65536

---@class eddy.KeptMessage
---@field id any
---@field text string
---@field fetches integer this one included
---@field series? string as an origin's

---@class eddy.KeptBroker: eddy.Broker
---@field feed eddy.LeasedFeed
---@field tell eddy.Tell
---@field private given_back table<any, { fetches: integer, attempt: integer, interrupted: boolean }> by id
---@field private given_back_count integer
local Kept = {}

---@return table # a class of brokers, which needs `original`, `watch` and its limits
function Kept.extend()
  local class = setmetatable({}, { __index = Kept })
  class.__index = class
  return class
end

---@param class table from `extend`
---@param feed eddy.LeasedFeed
---@param keeper string a module, as for `service.start`
---@param settings table
---@return any broker
function Kept.start(class, feed, keeper, settings)
  local self = setmetatable({ feed = feed, given_back = {}, given_back_count = 0 }, class)
  self.tell = require("eddy.runtime.service").start(keeper, self, settings)
  return self
end

---@param delivery eddy.Delivery
---@return any
function Kept.id(delivery) return delivery.id end

---@param delivery eddy.Delivery
---@return string
function Kept.text(delivery) return delivery.text end

---@param delivery eddy.Delivery
---@return eddy.PollStatus, any
function Kept:begin(delivery)
  local ok, event = pcall(self.original, delivery)
  return ok and contract.READY or contract.BROKEN, event
end

---@param count integer
function Kept:fetch(count) self.tell("fetch", count) end

---The service counts every fetch, and does not say why a message came back. This process knows that of its own.
---@private
---@param message eddy.KeptMessage
---@return eddy.Delivery
function Kept:recognize(message)
  local known, fetches = self.given_back[message.id], message.fetches
  local delivery = Delivery.new(self.feed, 1, fetches, fetches > 1)
  if known then self.given_back[message.id] = nil end
  if known and known.fetches + 1 == fetches then
    delivery.attempt_number, delivery.interrupted = known.attempt, known.interrupted
  end
  delivery.id, delivery.text, delivery.fetches, delivery.series = message.id, message.text, fetches, message.series
  return delivery
end

---@param messages eddy.KeptMessage[]
---@param more boolean
---@param empty boolean
function Kept:fetched(messages, more, empty)
  for _, message in ipairs(messages) do
    self.feed:receive(self:recognize(message))
  end
  self.feed:fetched(more, empty)
end

function Kept:delayed() self.feed:delayed() end

---@param err eddy.Error
function Kept:fail(err) self.feed:fail(err) end

---@param count integer
function Kept:confirm(count) self.feed:confirm(count) end

---@private
---@param delivery eddy.Delivery
---@param has_failed boolean
function Kept:remember(delivery, has_failed)
  -- Those that other consumers took are never seen again.
  if self.given_back_count == MOST_REMEMBERED then
    self.given_back, self.given_back_count = {}, 0
  end
  self.given_back_count = self.given_back_count + 1
  self.given_back[delivery.id] = {
    fetches = delivery.fetches,
    attempt = delivery.attempt_number + ((has_failed or delivery.is_spent) and 1 or 0),
    interrupted = delivery.interrupted and not has_failed,
  }
end

---@param delivery eddy.Delivery
---@param outcome eddy.LeaseOutcome
---@param delay_ms? number
function Kept:settle(delivery, _, outcome, delay_ms)
  if outcome == "retried" then return end
  if outcome == "released" or outcome == "deferred" then self:remember(delivery, outcome == "deferred") end
  self.tell("settle", delivery.id, outcome, delay_ms)
end

function Kept:close() self.tell "close" end

return Kept
