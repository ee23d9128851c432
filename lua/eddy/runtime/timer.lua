-- `eddy.after` and `eddy.every`.
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local guard = require "eddy.runtime.guard"
local lifecycle = require "eddy.runtime.lifecycle"
local options = require "eddy.base.options"
local scope = require "eddy.runtime.scope"
local watchdog = require "eddy.runtime.watchdog"

---@class eddy.Timer
---@field package callback function|false false once it is cancelled or has fired for good
---@field package context eddy.Context|false
---@field package kind eddy.HandlerKind
---@field package alarm eddy.Alarm|false
---@field package deadline number
---@field package interval number|false
---@field package prepare? fun() see `prepare_with`
local Timer = { what = "timer" }
Timer.__index = Timer

local timer = {}

---@type fun(self: eddy.Timer)
local ring

---@param self eddy.Timer
local function fire(self)
  if self.prepare and self.callback and not guard.call("a timer failed", self.prepare) then return end
  local callback = self.callback
  -- A drain stops repeating timers, unless the handler that started the timer is still in progress.
  local is_intake = self.interval and (not self.context or self.context.outlives_work)
  if not callback or is_intake and lifecycle.reached.drain then return end
  if not self.interval then self.callback = false end
  guard.call("a timer failed", callback)
  if not self.callback then return end
  self.deadline = clock.next_tick(self.deadline, self.interval --[[@as number]])
  self.alarm = clock.alarm_at(self.deadline, ring, self)
end

function ring(self)
  self.alarm = false
  local runner = fiber.spawn(fire, self)
  runner.context, runner.kind = self.context, self.kind
end

---@param self eddy.Timer
local function cancel_with_scope(self)
  scope.on_end(function() self:cancel() end)
end

---@param what string
---@param delay_ms number
---@param callback function
---@param interval_ms number|false
---@return eddy.Timer
local function start(what, delay_ms, callback, interval_ms)
  fiber.require_handler(what)
  if type(callback) ~= "function" then options.argument(what .. ": the callback", options.callable, callback) end
  local self = setmetatable({
    callback = callback,
    context = fiber.shared_context(),
    kind = watchdog.heartbeat.kind,
    alarm = false,
    deadline = clock.steady() + delay_ms,
    interval = interval_ms,
  }, Timer)
  self.alarm = clock.alarm_at(self.deadline, ring, self)
  if scope.is_open() then cancel_with_scope(self) end
  return self
end

---Calls `callback` once, as a handler of its own.
---@param delay eddy.Duration
---@param callback fun()
---@return eddy.Timer
function timer.after(delay, callback)
  return start("eddy.after", options.argument("eddy.after: the delay", options.duration, delay), callback, false)
end

---Calls `callback` every `interval`, without drift. Calls never overlap: ticks that pass during one are skipped.
---@param interval eddy.Duration
---@param callback fun()
---@return eddy.Timer
function timer.every(interval, callback) return timer.every_since(0, interval, callback) end

---As `every`, in step with one that was started earlier.
---@param age_ms number
---@param interval eddy.Duration
---@param callback fun()
---@return eddy.Timer
function timer.every_since(age_ms, interval, callback)
  local interval_ms = options.argument("eddy.every: the interval", options.interval, interval)
  -- With an endless interval, `%` gives NaN.
  return start("eddy.every", interval_ms - math.fmod(age_ms, interval_ms), callback, interval_ms)
end

---@param self eddy.Timer one that fires once
---@param prepare fun() is called when the time has come, and may wait. The timer can be cancelled until it returns
---@return eddy.Timer self
function timer.prepare_with(self, prepare)
  self.prepare = prepare
  return self
end

---@param self eddy.Timer
---@return boolean # whether it may still fire
function timer.is_live(self) return self.callback ~= false end

---No call starts after this. One in progress goes on.
---@return boolean cancelled false if it had fired for good, or was cancelled before
function Timer:cancel()
  errors.require_colon(self, Timer, "timer:cancel")
  local was_live = timer.is_live(self)
  if self.alarm then clock.clear(self.alarm) end
  self.callback, self.alarm = false, false
  return was_live
end

return timer
