-- Carries calls from publishers in any cell to a feed or a link on the main cell, in order.
--
-- A send to a full mailbox gives up after 30 s. Another process takes calls in large batches, and so may show no
-- progress for far longer while its subscriber works. So this mailbox is unbounded, and each cell limits its own calls.
require "eddy.actor"
local declare_helper = require("eddy.actor.behaviour").declare_helper
local fiber = require "eddy.runtime.fiber"
local wait = require "eddy.runtime.wait"

local MOST_UNCONFIRMED = 65536

---@class eddy.Forwarder
---@field package ref eddy.Ref
---@field package requests eddy.Ref the same with no timeout
---@field package unconfirmed integer this cell's calls that may not have been taken
---@field package is_confirming boolean
---@field package space eddy.Signal
local Forwarder = {}
Forwarder.__index = Forwarder

---@return eddy.Forwarder
function Forwarder.new()
  return setmetatable({ unconfirmed = 0, is_confirming = false, space = wait.signal() }, Forwarder)
end

---Declares the actor that takes the calls. Call it at each evaluation of the app.
---@param name string its actor's
---@param take fun(...: any) gets each call, and may wait
function Forwarder:declare(name, take)
  local function otherwise(_, ...)
    if ... ~= nil then take(...) end
  end
  self.ref = declare_helper(name, { otherwise = otherwise, mailbox = "unbounded" })
  self.requests = self.ref:with { timeout = false }
  require("eddy.base.fingerprint").treat_as_name(self, name)
end

---An empty message is answered once all before it have been taken.
---@param self eddy.Forwarder
local function confirm(self)
  local count = self.unconfirmed
  pcall(self.requests.ask, self.requests)
  self.unconfirmed, self.is_confirming = self.unconfirmed - count, false
  self.space:notify()
end

---@private
function Forwarder:take_space()
  if self.unconfirmed >= MOST_UNCONFIRMED / 2 and not self.is_confirming then
    self.is_confirming = true
    fiber.spawn(confirm, self)
  end
  if self.unconfirmed >= MOST_UNCONFIRMED then
    self.space:wait "a call to a channel"
    return self:take_space()
  end
  self.unconfirmed = self.unconfirmed + 1
end

---@param ... any the first is not nil
function Forwarder:tell(...)
  self:take_space()
  return self.ref:tell(...)
end

---@param ... any the first is not nil
---@return eddy.Future
function Forwarder:request(...)
  self:take_space()
  return self.requests:request(...)
end

return Forwarder
