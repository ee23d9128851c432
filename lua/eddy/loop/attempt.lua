-- One call of the user's code for one event: how it settles, and its timeout.
--
-- An attempt is also the context that `eddy.event` and `eddy.emit` find, and what `success` and `failure` are bound to.
-- It is reused only if nothing can have kept it, so a late call never touches another event.
local clock = require "eddy.runtime.clock"
local duration = require "eddy.base.duration"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local lifecycle = require "eddy.runtime.lifecycle"
local streak = require "eddy.loop.streak"
local watchdog = require "eddy.runtime.watchdog"

local capture = errors.capture

local BOUND_AT_ONCE = 64
local AWAITS_SUCCESS = "the script"

---@class eddy.Attempt: eddy.Context
---@field job eddy.Job|false
---@field open boolean it has not settled
---@field success? fun(value: any)
---@field failure? fun(err: any)
local Attempt = {}
Attempt.__index = Attempt

local attempt = {}

---@return eddy.Attempt
function Attempt:share()
  self.job.shared, self.job.attempt_state = true, false
  return self
end

---@return eddy.EventInfo
function Attempt:describe() return self.job:describe() end

---@return boolean
function Attempt:is_durable() return self.job.origin.durable or false end

---@param self eddy.Attempt
---@param what string
---@param detail? eddy.Error
local function report_late(self, what, detail)
  local subject = self.job and self.job.loop.what .. ": " .. self.job:place() or "an event"
  local err = detail or errors.new("late", what .. " was ignored")
  require("eddy.runtime.report").error(subject .. " had already settled", err, "warn")
end

---@param value any
function Attempt:emit(value)
  if not self.open then return report_late(self, "eddy.emit") end
  if value ~= nil then self.job:emit(value) end
end

---Completes the job now if nothing can change its outcome, though its script has not ended.
---@param job eddy.Job
local function complete_early(job)
  if job.completed or not job.is_last_script or job.failure and job:may_retry(job.failure) then return end
  job.err = job.err or job.failure
  job:keep_info()
  job:complete()
  job.loop:wake()
end

---@param self eddy.Attempt
---@param err eddy.Error|false
local function settle(self, err)
  local job = self.job --[[@as eddy.Job]]
  self.open, job.failure = false, err
  if err then
    job.emitted = false
    -- A tail call such as `return failure(...)` leaves no frame of the script's.
    if not err.where and job.script.where then
      err.where, err.traceback = job.script.where, job.script.where
    end
  end
  if not job.suspended then return end
  if job.plan.has_callbacks then job.ended_at = clock.now() end
  complete_early(job)
  if job.fiber.waiting == AWAITS_SUCCESS then fiber.wake(job.fiber) end
end

---@param self eddy.Attempt
---@param value any
local function succeed(self, value)
  if not self.open then return report_late(self, "a call of success") end
  local job = self.job --[[@as eddy.Job]]
  local ok, err = xpcall(job.accept, capture, job, value)
  if ok and value ~= nil then job.value = value end
  settle(self, not ok and capture(err))
end

---@param self eddy.Attempt
---@param err any
local function fail(self, err)
  if not self.open then return report_late(self, "a call of failure") end
  settle(self, capture(err))
end

---Takes the results of a script that ran on another cell.
---@param lines ffi.cdata*
---@param size integer
---@param count integer
function Attempt:add_lines(lines, size, count)
  if not self.open then return end
  self.job:emitted_lines():putcdata(lines, size)
  self.job.emitted_count = count
end

---And then its outcome.
---@param has_ended boolean
---@param err? eddy.Error
---@param value? any
function Attempt:settle_as(has_ended, err, value)
  if not self.open then return end
  local job = self.job --[[@as eddy.Job]]
  -- Completing early costs more, and is needless when the job's fiber is about to.
  job.suspended = not has_ended
  if err then return settle(self, err) end
  if value ~= nil then job.value = value end
  succeed(self, nil)
end

---@type eddy.Attempt[], integer
local bound, bound_count = {}, 0

-- LuaJIT cannot compile the making of a closure, so they are made in bulk, off the path that every event takes.
local function bind_more()
  for index = 1, BOUND_AT_ONCE do
    local self = setmetatable({ job = false, open = false, success = false, failure = false }, Attempt)
    self.success = function(value) return succeed(self, value) end
    self.failure = function(err) return fail(self, err) end
    bound[index] = self
  end
  bound_count = BOUND_AT_ONCE
end

---@param job eddy.Job
---@param settles_itself boolean
---@return eddy.Attempt
local function take(job, settles_itself)
  if not settles_itself then
    job.attempt_state = job.attempt_state or setmetatable({ job = job, open = false }, Attempt)
    return job.attempt_state --[[@as eddy.Attempt]]
  end
  if bound_count == 0 then bind_more() end
  local self = bound[bound_count]
  bound[bound_count], bound_count, self.job = nil, bound_count - 1, job
  return self
end

---@param settled eddy.Attempt
---@return eddy.Attempt # for the event that its job moves on to
local function renew(settled)
  local job = settled.job --[[@as eddy.Job]]
  local self = take(job, true)
  settled.job, self.open, job.fiber.context = false, true, self
  return self
end

---@param job eddy.Job
---@param err eddy.Error
local function cancel(job, err)
  local runner = job.fiber --[[@as eddy.Fiber]]
  fiber.cancel(runner, err)
  local current = runner.context --[[@as eddy.Attempt]]
  if current and current.open then settle(current, runner.cancelled) end
end

attempt.cancel = cancel

---@param job eddy.Job
local function time_out(job)
  job.alarm = false
  cancel(job, errors.bare("timeout", "the script timed out after " .. duration.format(job:setting "timeout")))
end

---The timer, and all else that a script which never waits does not need, starts here.
---@param runner eddy.Fiber
local function on_suspend(runner)
  local job = runner.owner
  local current = runner.context --[[@as eddy.Attempt]]
  job.suspended = true
  if job.deadline then job.alarm = clock.alarm_at(job.deadline, time_out, job) end
  if not current.open then complete_early(job) end
  job.loop.pump.hand_over(runner)
end

---@param runner eddy.Fiber
local function await_success(runner)
  fiber.prepare(AWAITS_SUCCESS)
  fiber.suspend(runner)
end

---Calls the script on the job's fiber, and returns once it has both settled and ended.
---@param job eddy.Job
---@param script eddy.Script
---@param event any
---@param has_no_result? boolean what it returns is handed back rather than written
---@return eddy.Error|false err
---@return any returned
function attempt.run(job, script, event, has_no_result)
  local runner = job.fiber --[[@as eddy.Fiber]]
  local timeout = not script.times_itself and job:setting "timeout"
  local self = take(job, script.settles_itself)
  self.open, job.script, job.suspended, job.failure = true, script, false, false
  job.deadline = timeout and clock.steady() + timeout or false
  runner.context, runner.on_suspend = self, on_suspend
  watchdog.begin(job.plan.kind)

  local ok, value
  if script.settles_itself then
    ok, value = xpcall(script.call, capture, event, self.success, self.failure)
    if ok and job.plan.suits_streaks and streak.may_begin(job) then
      ok, value, self = streak.of_calls(job, script.call, self, renew)
    end
    if ok and self.open then
      ok, value = pcall(await_success, runner)
    end
  else
    ok, value = xpcall(script.call, capture, event)
    if ok and job.plan.suits_streaks and streak.may_begin(job) then
      ok, value = streak.of_returns(job, script.call, value)
    end
  end
  job.suspended = false
  if self.open and runner.cancelled then
    settle(self, capture(runner.cancelled))
  elseif self.open and not ok then
    settle(self, capture(value))
  elseif self.open and has_no_result then
    self.open = false
  elseif self.open then
    succeed(self, value)
  elseif not ok and value ~= job.failure and not lifecycle.caused(capture(value)) then
    report_late(self, "", capture(value))
  end

  if job.alarm then clock.clear(job.alarm) end
  if job.shared then
    self.job, job.shared = job:keepsake(), false
  elseif script.settles_itself then
    self.job = false
  end
  job.alarm, runner.context, runner.cancelled, runner.on_suspend = false, false, false, job.loop.pump.hand_over
  return job.failure, value
end

lifecycle.on("unstick", function()
  local any = false
  for _, waiter in ipairs(fiber.waiting()) do
    local current = waiter.context --[[@as eddy.Attempt]]
    if getmetatable(current) == Attempt and current.job and current.job.fiber == waiter then
      local forgot = waiter.waiting == AWAITS_SUCCESS
        and "the script declares `success` but called neither it nor `failure`"
      cancel(current.job, errors.bare("deadlock", forgot or lifecycle.explain_deadlock(waiter)))
      any = true
    end
  end
  return any
end)

return attempt
