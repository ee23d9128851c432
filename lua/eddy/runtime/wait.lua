-- The usual waits: for time, for a condition, and for a notice from C.
local Keepalive = require "eddy.runtime.keepalive"
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local duration = require "eddy.base.duration"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local fiber_runner = require "eddy.runtime.fiber_runner"

local wait = {}

---@param delay_ms number
---@param what? string the call that the user made
function wait.sleep(delay_ms, what)
  local self = fiber.prepare(what or "eddy.sleep")
  fiber.suspend(self, clock.clear, clock.alarm(delay_ms, fiber.wake, self))
end

---Lets the fibers that are ready now run first.
---@param what string
function wait.turn(what)
  local self = fiber.prepare(what)
  fiber.suspend(self, nil, fiber.spawn(fiber.wake, self))
end

---@class eddy.TimeLimit
---@field fiber eddy.Fiber
---@field ms number
---@field alarm eddy.Alarm|false

---@param limit eddy.TimeLimit
local function expire(limit)
  local what = limit.fiber.waiting
  limit.alarm = false
  if not what then return end
  fiber.interrupt(limit.fiber, errors.bare("timeout", what .. " timed out after " .. duration.format(limit.ms)))
end

---As `fiber.suspend`, but raises `timeout` after `timeout_ms`, if that is given.
---@generic T
---@param self eddy.Fiber
---@param timeout_ms? number
---@param abort? fun(argument: T, self: eddy.Fiber)
---@param argument? T
---@param set_alarm? function `clock.timeout` for a timeout that stands still in an outage; default `clock.alarm`
---@return any
function wait.limited(self, timeout_ms, abort, argument, set_alarm)
  local limit = timeout_ms and { fiber = self, ms = timeout_ms, alarm = false }
  if limit then
    limit.alarm = (set_alarm or clock.alarm)(timeout_ms --[[@as number]], expire, limit)
  end
  fiber_runner.suspend_briefly(self, abort, argument)
  if limit and limit.alarm then clock.clear(limit.alarm) end
  return fiber.end_wait(self)
end

---A condition variable. `notify` wakes every waiter, and each checks its condition again, so a cancelled waiter
---cannot swallow a wake-up.
---@class eddy.Signal
---@field private first eddy.Fiber|false most signals have one waiter, which then needs no tables
---@field private waiters (eddy.Fiber|false)[] those after it
---@field private places table<eddy.Fiber, integer>
---@field private gone integer how many of the waiters have left
local Signal = {}
Signal.__index = Signal

local NOBODY = {}

---@return eddy.Signal
function wait.signal() return setmetatable({ first = false, waiters = NOBODY, places = NOBODY, gone = 0 }, Signal) end

---@package
---@param waiter eddy.Fiber
function Signal:add(waiter)
  if self.waiters == NOBODY then
    if not self.first then
      self.first = waiter
      return
    end
    self.waiters, self.places = {}, {}
  end
  local place = #self.waiters + 1
  self.waiters[place], self.places[waiter] = waiter, place
end

---@package
---@return (eddy.Fiber|false)[]
function Signal:take_all()
  local waiters = self.waiters
  self.waiters, self.places, self.gone = NOBODY, NOBODY, 0
  return waiters
end

---@package
---@param waiter eddy.Fiber
function Signal:leave(waiter)
  if self.first == waiter then
    self.first = false
    return
  end
  self.waiters[self.places[waiter]], self.places[waiter] = false, 0
  self.gone = self.gone + 1
  if 2 * self.gone <= #self.waiters then return end
  for _, staying in ipairs(self:take_all()) do
    if staying then self:add(staying) end
  end
end

---@param what string the call that the user made
---@param timeout_ms? number
---@param set_alarm? function as for `wait.limited`
function Signal:wait(what, timeout_ms, set_alarm)
  local waiter = fiber.prepare(what)
  self:add(waiter)
  wait.limited(waiter, timeout_ms, Signal.leave, self, set_alarm)
end

function Signal:notify()
  if self.first then fiber.wake(self.first) end
  self.first = false
  if self.waiters == NOBODY then return end
  for _, waiter in ipairs(self:take_all()) do
    if waiter then fiber.wake(waiter) end
  end
end

local awaited_io = Keepalive.new "io"

---Starts real I/O and waits for the one notice that ends it. A cancelled wait no longer keeps the process alive.
---@param what string the call that the user made
---@param start fun(token: number) has the notice posted; must not raise
---@param discard? fun(status: number, payload: ffi.cdata*) frees a notice that comes too late
---@param abort? fun() asks the I/O to end early; its notice must still come
---@return number status
---@return ffi.cdata* payload
function wait.notice(what, start, discard, abort)
  local self = fiber.prepare(what)
  local token, status, payload, abandoned
  token = cell.listen(function(...)
    cell.unlisten(token)
    status, payload = ...
    if not abandoned then return fiber.wake(self) end
    if discard then discard(status, payload) end
  end)
  awaited_io:add(1)
  start(token)
  local ok, err = pcall(fiber.suspend, self, function()
    abandoned = true
    if abort then abort() end
  end)
  awaited_io:add(-1)
  if ok then return status, payload end
  if status and not abandoned and discard then discard(status, payload) end
  error(err)
end

return wait
