-- Stops timeouts while an event waits for a partition that no process serves: it is moving, or its owner has died.
-- The script is not at fault then, so it must not lose an attempt.
local Outage = require "eddy.runtime.outage"
local clock = require "eddy.runtime.clock"
local settings = require "eddy.cluster.settings"

local SLOW_MS = 250

---@class eddy.OwnerWait one route's
---@field private outage eddy.Outage
---@field private alarm? eddy.Alarm
---@field private has_given_up boolean no owner has come in time, so timeouts run until one answers
local OwnerWait = {}
OwnerWait.__index = OwnerWait

---Longer than the partitions of a member that has died go without an owner.
OwnerWait.LONGEST_MS = 2 * settings.lease_ms + 10000

---@return eddy.OwnerWait
function OwnerWait.new()
  return setmetatable({ outage = Outage.new("a partition", { is_own = true }), has_given_up = false }, OwnerWait)
end

---@private
function OwnerWait:give_up()
  self.alarm, self.has_given_up = nil, true
  self.outage:stop_timeouts(false)
end

---@private
function OwnerWait:stop_timeouts()
  self.alarm = clock.alarm(OwnerWait.LONGEST_MS, self.give_up, self, true)
  self.outage:stop_timeouts(true)
end

---Calling it again before `finish` does nothing.
function OwnerWait:begin()
  if not self.alarm and not self.has_given_up then self.alarm = clock.alarm(SLOW_MS, self.stop_timeouts, self, true) end
end

---@param has_answered boolean false if nothing waits for the owner any more
function OwnerWait:finish(has_answered)
  if self.alarm then clock.clear(self.alarm) end
  self.alarm, self.has_given_up = nil, self.has_given_up and not has_answered
  self.outage:stop_timeouts(false)
end

return OwnerWait
