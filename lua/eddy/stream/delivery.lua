-- Leased messages that came together and share a history. A delivery is their origin, and a ticket is a place in it,
-- from 0, so that a message needs no table of its own. A broker adds the fields by which it knows them.
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"

---@class eddy.Delivery: eddy.Origin
---@field feed eddy.LeasedFeed
---@field count integer
---@field taken integer
---@field attempt_number integer
---@field interrupted boolean the delivery before may have ended in a crash; `count` is then 1
---@field had_ended? boolean its handlers were over by the time of that crash
---@field runs_alone boolean
---@field is_spent boolean they have no attempt left
---@field [string] any
local Delivery = { acknowledges = true, durable = true, unit = "message" }
Delivery.__index = Delivery

---@param feed eddy.LeasedFeed
---@param count integer
---@param attempt integer the number of this delivery
---@param interrupted boolean
---@return eddy.Delivery
function Delivery.new(feed, count, attempt, interrupted)
  return setmetatable({
    feed = feed,
    defaults = feed.defaults,
    count = count,
    taken = 0,
    attempt_number = attempt,
    interrupted = interrupted,
    runs_alone = false,
    is_spent = false,
  }, Delivery)
end

---@param place integer
---@return string source
---@return any id
function Delivery:locate(place) return self.feed.name, self.feed.broker.id(self, place) end

---@param place integer
---@return eddy.EventInfo
function Delivery:describe(place)
  local source, id = self:locate(place)
  return { source = source, id = id, raw = self.feed.broker.text(self, place) }
end

---@param place integer
---@return any
function Delivery:original(place) return self.feed.broker.original(self, place) end

---@param place integer
---@return number
function Delivery:mark(place)
  local broker = self.feed.broker
  local id = broker.id(self, place)
  return broker.claim and id or contract.mark(id, broker.text(self, place))
end

---@param place integer that of the message that the loop has just been given
---@return boolean
function Delivery:can_claim(place)
  return self.feed.broker.claim ~= nil
    and self.taken == place + 1
    and self.taken < self.count
    and self.feed.buffer:peek() == self
end

---Takes the messages that follow it, without building them. Each has still to be settled.
---@param place integer one of which `can_claim` is true
---@return ffi.cdata* batch a `struct batch *`, in which each event's line is its id
---@return integer first the message's place there
---@return integer count with it
function Delivery:claim(place)
  local batch, first, count = self.feed.broker:claim(self, place, self.feed:room_to_claim())
  self.feed:hand_out(self, count - 1)
  return batch, first, count
end

---@return integer
function Delivery:attempt() return self.attempt_number end

---@return eddy.Error|false
function Delivery:spent()
  if not self.is_spent then return false end
  local ending = self.interrupted and ", and its consumer died or let go of it during the last" or ""
  return errors.bare("failed", ("the message has used its %d attempts%s"):format(self.attempt_number, ending))
end

---@param place integer
function Delivery:ack(place) self.feed:settle(self, place, "done") end

---@param place integer
function Delivery:nack(place) self.feed:settle(self, place, "poisoned") end

---@param place integer
function Delivery:release(place) self.feed:settle(self, place, "released") end

---@param place integer
---@param delay_ms number
function Delivery:defer(place, delay_ms) self.feed:settle(self, place, "deferred", delay_ms) end

---@param place integer
function Delivery:retry(place) self.feed.broker:settle(self, place, "retried") end

return Delivery
