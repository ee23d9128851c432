-- The time that one call may take, over all of its waits.
local clock = require "eddy.runtime.clock"
local duration = require "eddy.base.duration"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"

---@class eddy.PostgresDeadline
---@field what string the call that the user made
---@field private timeout_ms number|false
---@field private due number|false as `clock.steady`
---@field private is_default boolean the user has given no timeout
---@field private waiter eddy.Fiber|false
---@field private alarm eddy.Alarm|false
local Deadline = {}
Deadline.__index = Deadline

---@param what string
---@param timeout_ms? number default: no limit
---@param is_default? boolean
---@return eddy.PostgresDeadline
function Deadline.new(what, timeout_ms, is_default)
  local due = timeout_ms and clock.steady() + timeout_ms or false
  return setmetatable({
    what = what,
    timeout_ms = timeout_ms or false,
    due = due,
    is_default = is_default or false,
    waiter = false,
    alarm = false,
  }, Deadline)
end

---@private
function Deadline:expire()
  self.alarm = false
  local message = self.what .. " timed out after " .. duration.format(self.timeout_ms --[[@as number]])
  fiber.interrupt(self.waiter --[[@as eddy.Fiber]], errors.bare("timeout", message))
end

---The server is away while this waits for it. Work on a durable event has no client that waits, and a rule's instance
---gets no second attempt, so for those the default timeout starts again.
---@param waiter eddy.Fiber
function Deadline:note_outage(waiter)
  local context = waiter.context
  if not context then return end
  if context.note_outage then context:note_outage() end
  if not (self.is_default and self.alarm and context.is_durable and context:is_durable()) then return end
  clock.clear(self.alarm)
  self.due = clock.steady() + self.timeout_ms
  self.alarm = clock.alarm_at(self.due, self.expire, self)
end

---As `fiber.suspend`, but it gives the error that has ended the wait, so that the caller can clean up.
---@param waiter eddy.Fiber from `fiber.prepare`
---@return eddy.Error|false
function Deadline:suspend(waiter)
  self.waiter, self.alarm = waiter, self.due and clock.alarm_at(self.due, self.expire, self)
  local ok, err = pcall(fiber.suspend, waiter)
  if self.alarm then clock.clear(self.alarm) end
  self.alarm = false
  return not ok and err
end

return Deadline
