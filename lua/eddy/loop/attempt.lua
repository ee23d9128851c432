-- One call of the user's code for one event: how it settles, and its timeout.
--
-- An attempt is also the context that `eddy.event` and `eddy.emit` find, and what `success` and `failure` are bound to.
-- It is reused only if nothing can have kept it, so a late call never touches another event.
local Job = require "eddy.loop.job"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local duration = require "eddy.base.duration"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local lifecycle = require "eddy.runtime.lifecycle"
local watchdog = require "eddy.runtime.watchdog"

local capture = errors.capture
local AWAITS_SUCCESS = "the script"

---@class eddy.Attempt: eddy.Context
---@field job eddy.Job|false
---@field open boolean it has not settled
---@field notes table|false see `attempt_table`
---@field success? fun(value: any)
---@field failure? fun(err: any)
local Attempt = {}
Attempt.__index = Attempt

local attempt = {}

---@return eddy.Attempt
function Attempt:share()
  self.job.is_shared, self.job.context = true, false
  return self
end

---@return eddy.EventInfo
function Attempt:describe() return self.job:describe() end

function Attempt:given_event() return self.job.event end

---@return boolean
function Attempt:is_durable() return contract.is_durable(self.job.batch.input) end

---@return eddy.Batch? batch nil once the attempt has settled
---@return integer? index
function Attempt:event()
  if self.open then return self.job.batch, self.job.index end
end

---The event that a job runs for, if that is not the job's own: the first member of a list, which may not have come back
---after a crash, or the event whose script has called a background worker.
---@class eddy.Origin: eddy.EventIdentity
---@field loop? string the caller's
---@field script? string tells the call from the event's other scripts and calls

local NO_ORIGIN = {}

---@param job eddy.Job
---@return eddy.Origin?
local function origin_of(job)
  local of_list = job.members and job.members.identity --[[@as eddy.Origin?]]
  return of_list or (job.batch.input --[[@as eddy.AssignedInput]]).origin
end

---What tells the event from all others, also when it is delivered again.
---@return string? input nil if that does not acknowledge, or the attempt has settled
---@return string? series
---@return number? position
function Attempt:identity()
  local batch, index = self:event()
  if not batch then return end
  local origin = origin_of(self.job)
  if origin then return origin.input, origin.series, origin.position end
  if batch.input.settles then return batch.input.name, batch.series, batch.events[index].position end
end

---A table for other folders to keep their notes on this attempt in. Its tasks and timers share it.
---Call it only before the attempt has settled.
---@return { loop: string, script: integer|string, [any]: any } # `script` is its place in the list, or 0 for `map`
function Attempt:attempt_table()
  if self.notes then
    return self.notes --[[@as table]]
  end
  local job = self.job --[[@as eddy.Job]]
  local origin = origin_of(job) or NO_ORIGIN
  self.notes = { loop = origin.loop or job.plan.name, script = origin.script or job.script.place or 0 }
  return self.notes --[[@as table]]
end

function Attempt:note_outage()
  if self.open then self:attempt_table().has_met_outage = true end
end

---Lets a background worker's messages count as this attempt's, so that an actor can tell when they are repeated.
---@param name string the worker's
---@return eddy.Origin? # nil if the event has no `identity`
function Attempt:origin_of_call(name)
  local input, series, position = self:identity()
  if not input then return nil end
  local notes, label = self:attempt_table(), "call " .. name
  notes[label] = (notes[label] or 0) + 1
  local script = ("%s %s %d"):format(notes.script, label, notes[label])
  return { input = input, series = series, position = position, loop = notes.loop, script = script }
end

---Keeps the event from being settled after its script has ended.
---@return fun(err?: eddy.Error)? release call it once; an error fails the attempt. Nil if the attempt has settled
function Attempt:hold()
  if not self.open then return nil end
  local notes, release = self:attempt_table(), self.job:hold()
  return function(err)
    -- An attempt that is still running fails when it ends, and one that has failed is not failed again.
    local has_succeeded = not notes.failure and not (self.open and self.notes == notes)
    notes.failure = notes.failure or err
    release(has_succeeded and err or nil)
  end
end

---@param self eddy.Attempt
---@param what string
---@param detail? eddy.Error
local function report_late(self, what, detail)
  local subject = self.job and self.job.plan.what .. ": " .. self.job:place() or "an event"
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
  if job.is_complete or not job.is_last_script or job.failure and job:may_retry(job.failure) then return end
  job.err = job.err or job.failure
  job:keep_info()
  job:complete()
  job.runner:wake()
end

---@param self eddy.Attempt
---@param err eddy.Error|false
local function settle(self, err)
  local job = self.job --[[@as eddy.Job]]
  self.open, job.failure = false, err
  if err then
    job.emitted = false
    if self.notes then self.notes.failure = err end
    if self.notes and self.notes.has_met_outage and err.kind == "timeout" then err.passing = "outage" end
    -- A tail call such as `return failure(...)` leaves no frame of the script's.
    if not err.where and job.script.where then
      err.where, err.traceback = job.script.where, job.script.where
    end
  end
  if not job.is_suspended then return end
  job.ended_at = clock.now()
  complete_early(job)
  if job.fiber.waiting == AWAITS_SUCCESS then fiber.wake(job.fiber) end
end

---@param self eddy.Attempt
---@param value any
local function succeed(self, value)
  if not self.open then return report_late(self, "a call of success") end
  if self.notes and self.notes.failure then return settle(self, self.notes.failure) end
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

---Takes the outcome of a script that has run on another cell.
---@param outcome eddy.Slice
function Attempt:settle_as(outcome)
  if not self.open then return end
  local job, err = self.job, outcome:error_of(outcome.first)
  ---@cast job eddy.Job
  if err then return settle(self, err) end
  if outcome.lines then
    job:emitted_lines():put(outcome.lines)
    job.emitted_count = outcome.result_count
  end
  if outcome.value ~= nil then job.value = outcome.value end
  succeed(self, nil)
end

local take_bound = require "eddy.base.closure_stock"(function()
  local self = setmetatable({ job = false, open = false, notes = false, success = false, failure = false }, Attempt)
  self.success = function(value) return succeed(self, value) end
  self.failure = function(err) return fail(self, err) end
  return self
end)

---Raises the error in the job's script, or in its pause before a retry.
---@param job eddy.Job
---@param err eddy.Error
function attempt.cancel(job, err)
  fiber.cancel(job.fiber, err)
  local current = job.fiber.context --[[@as eddy.Attempt]]
  if current and current.open then settle(current, job.fiber.cancelled) end
end

---@param job eddy.Job
---@param script eddy.Script
---@return number|false
local function timeout_of(job, script)
  if script.timeout ~= nil then return script.timeout end
  return job:setting "timeout" or false
end

---@param job eddy.Job
local function time_out(job)
  job.alarm = false
  local timeout_ms = timeout_of(job, job.script) --[[@as number]]
  attempt.cancel(job, errors.bare("timeout", "the script timed out after " .. duration.format(timeout_ms)))
end

---The timer, and all else that an event which never waits does not need, starts here.
---@param waiter eddy.Fiber
function attempt.on_wait(waiter)
  local job = waiter.owner --[[@as eddy.Job]]
  local current = waiter.context --[[@as eddy.Attempt|false]]
  job:isolate()
  if job.key and not job.holds_key and not job.plan.dealer then job.runner.keys:claim(job) end
  job.is_suspended = current ~= false
  if current and job.deadline then job.alarm = clock.timeout(job.deadline - clock.uptime(), time_out, job) end
  if current and not current.open then complete_early(job) end
  job.runner:hand_over(waiter)
end

---@param current eddy.Fiber
local function await_success(current)
  fiber.prepare(AWAITS_SUCCESS)
  fiber.suspend(current)
end

---For an attempt that has waited, raised, or started a task or a timer.
---@param self eddy.Attempt
---@param job eddy.Job
local function clean_up(self, job)
  if job.alarm then clock.clear(job.alarm) end
  if job.is_shared then self.job = job:snapshot() end
  job.alarm, job.is_shared = false, false
  fiber.reset(job.fiber)
end

---Calls the script on the job's fiber, and returns once it has both settled and ended.
---@param job eddy.Job
---@param script eddy.Script
---@param event any
---@return eddy.Error|false err
---@return any returned
function attempt.run(job, script, event)
  local current, timeout = job.fiber, timeout_of(job, script)
  local self = script.settles_itself and take_bound() or job.context
  if not self then
    self = setmetatable({ job = job, open = false, notes = false }, Attempt)
    job.context = self
  end
  self.job, self.open, self.notes, job.script, job.failure = job, true, false, script, false
  job.deadline = timeout and clock.uptime() + timeout
  fiber.set_context(current, self)
  fiber.on_next_wait(current, attempt.on_wait)
  watchdog.begin(script.kind)
  local ok, value
  if script.settles_itself then
    ok, value = xpcall(script.call, capture, event, self.success, self.failure)
    if ok and self.open then
      ok, value = pcall(await_success, current)
    end
  else
    ok, value = xpcall(script.call, capture, event)
  end
  job.is_suspended = false
  if self.open and current.cancelled then
    settle(self, capture(current.cancelled))
  elseif self.open and not ok then
    settle(self, capture(value))
  elseif self.open and script.is_map and not (self.notes and self.notes.failure) then
    self.open = false
  elseif self.open then
    succeed(self, value)
  elseif not ok and value ~= job.failure and not lifecycle.caused(capture(value)) then
    report_late(self, "", capture(value))
  end
  if script.settles_itself then self.job = false end
  if job.is_isolated or job.is_shared or current.cancelled then clean_up(self, job) end
  fiber.set_context(current, false)
  return job.failure, value
end

---Fails this cell's scripts that wait, once nothing can happen any more.
---@return boolean any
function attempt.fail_stuck()
  local any = false
  for _, job in ipairs(Job.waiting()) do
    local forgot = job.fiber.waiting == AWAITS_SUCCESS
      and "the script declares `success` but called neither it nor `failure`"
    if job.fiber.context then
      attempt.cancel(job, errors.bare("deadlock", forgot or lifecycle.explain_deadlock(job.fiber)))
      any = true
    end
  end
  return any
end

lifecycle.on("unstick", attempt.fail_stuck)

return attempt
