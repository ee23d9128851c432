-- What is done for one event, top to bottom on one fiber: `map`, the key, each script with its retries, the callbacks.
local attempt = require "eddy.loop.attempt"
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local field = require "eddy.value.field"
local guard = require "eddy.runtime.guard"
local lifecycle = require "eddy.runtime.lifecycle"
local wait = require "eddy.runtime.wait"

local DEFAULT_BACKOFF_MS, LONGEST_BACKOFF_MS = 1000, 3600000
---Events that lack the key share this one, which keeps their order.
local NO_KEY = {}

local work = {}

---@param job eddy.Job
---@param err eddy.Error|false
---@return false
local function give_up(job, err)
  job.err = err
  work.conclude(job)
  return false
end

---@param job eddy.Job
---@return any
local function key_of(job)
  local key = job.plan.read_key(job.event)
  if key == nil then return NO_KEY end
  return field.check_key(key, job.plan.options.key)
end

---Runs `map`, gives the event to the rules, and finds the key.
---@param job eddy.Job
---@return boolean goes_on false if the job is over
function work.admit(job)
  local loop = job.loop
  job.value, job.ended_at, job.is_last_script = nil, false, false
  if job.broken then
    local err = errors.capture(job.event)
    job.event = nil
    return give_up(job, err)
  end
  local spent = job.origin.spent and job.origin:spent(job.ticket)
  if spent then return give_up(job, spent) end
  if job.plan.map then
    local err, mapped = attempt.run(job, job.plan.map, job.event, true)
    if err then return give_up(job, err) end
    job:accept(nil)
    if mapped == nil then
      job:complete()
      if job.origin.on_ended then job.origin:on_ended() end
      return false
    end
    job.event = mapped
  end
  if loop.rules then
    loop.rules:take(job)
    if not job.plan.scripts[1] then return give_up(job, job.err) end
  end
  if job.plan.read_key then
    local ok, key = xpcall(key_of, errors.capture, job)
    if not ok then return give_up(job, errors.capture(key)) end
    job.key = key
  end
  return true
end

---The event for one more call, free of what earlier calls did to theirs.
---@param job eddy.Job
---@return any
local function fresh_event(job)
  if job.plan.map then return require "eddy.loop.duplicate"(job.event) end
  return job.origin:original(job.ticket)
end

---@param job eddy.Job
---@param script eddy.Script
---@param keeps_event boolean whether `job.event` may not be given away
---@return eddy.Error|false
local function try(job, script, keeps_event)
  if not keeps_event then return (attempt.run(job, script, job.event)) end
  local ok, event = xpcall(fresh_event, errors.capture, job)
  return not ok and errors.capture(event) or (attempt.run(job, script, event))
end

---Whether a failed event can wait in its source while others go on. Not if later events of its key must wait for it, or
---if something that has succeeded would be done again.
---@param job eddy.Job
---@return boolean
local function may_defer(job)
  return job.origin.defer ~= nil and not job.plan.read_key and #job.plan.options.script == 1 and not job.has_results
end

---@param job eddy.Job
---@param script eddy.Script
---@param err eddy.Error|false
---@return eddy.Error|false
local function retry(job, script, err)
  local first_ms = job:setting "backoff" or DEFAULT_BACKOFF_MS
  while err and not job.completed and job:may_retry(err) do
    local delay_ms = clock.backoff(first_ms, job.attempt, LONGEST_BACKOFF_MS)
    if may_defer(job) then
      job.delay_ms = delay_ms
      return err
    end
    if job.origin.retry and #job.plan.scripts == 1 then job.origin:retry(job.ticket) end
    local slept, cancelled = pcall(wait.sleep, delay_ms, "a retry")
    if not slept then return errors.capture(cancelled) end
    job.attempt = job.attempt + 1
    err = try(job, script, true)
  end
  return err
end

---@param job eddy.Job
---@param index integer
local function run_script(job, index)
  local script = job.plan.scripts[index]
  job.is_last_script = index == #job.plan.scripts
  local is_needed_again = job.plan.map and (not job.is_last_script or (job:setting "attempts" or 1) > 1)
  local err = try(job, script, is_needed_again or index > 1 and not job.plan.map)
  if err then err = retry(job, script, err) end
  if err and not job.completed then job.err = job.err or err end
end

---@param job eddy.Job
local function run_further_scripts(job)
  local first_attempt = job.origin.attempt and job.origin:attempt(job.ticket) or 1
  local failed_at
  for index = 2, #job.plan.scripts do
    failed_at = failed_at or job.err and job.attempt
    job.attempt = first_attempt
    run_script(job, index)
  end
  job.attempt = failed_at or job.attempt
end

---@param job eddy.Job one that was admitted
function work.run(job)
  run_script(job, 1)
  if not job.is_last_script then run_further_scripts(job) end
  work.conclude(job)
end

---@param job eddy.Job|table
local function call_back(job)
  local err = job.err
  local on_success, on_failure = job.plan.options.on_success, job.plan.options.on_failure
  if err and on_failure then
    guard.call(job.plan.what .. ": on_failure failed", on_failure, err, job.event)
  elseif not err and on_success then
    guard.call(job.plan.what .. ": on_success failed", on_success, job.value, job.ended_at or clock.now())
  end
end

---For a job whose outcome its destination has just decided. When the fiber runs, the job may serve another event.
---@param job eddy.Job
function work.call_back_later(job)
  local outcome = { plan = job.plan, err = job.err, event = job.event, value = job.value, ended_at = job.ended_at }
  require("eddy.runtime.fiber").spawn(call_back, outcome)
end

---@param job eddy.Job
function work.conclude(job)
  if not job.completed then job:complete() end
  local calls_back = job.plan.has_callbacks and not job.delay_ms and not (job.err and lifecycle.caused(job.err))
  if calls_back then job.ended_at = job.ended_at or clock.now() end
  if calls_back and not job:may_be_refused() then call_back(job) end
  if job.origin.on_ended then job.origin:on_ended() end
end

return work
