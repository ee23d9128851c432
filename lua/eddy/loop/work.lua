-- What is done for each event, top to bottom on one fiber: `map`, the operator, the key, each script with its retries,
-- and the callbacks.
local Job = require "eddy.loop.job"
local attempt = require "eddy.loop.attempt"
local callbacks = require "eddy.loop.callbacks"
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local field = require "eddy.value.field"
local lifecycle = require "eddy.runtime.lifecycle"
local message = require "eddy.value.message"
local wait = require "eddy.runtime.wait"

-- A job ends once its results reach this size, so that the loop can see whether its sink is full.
local MOST_LINE_BYTES = 512 * 1024
-- Thousands of a queue's messages may wait for their keys. This far into a drain they go back, so that the scripts that
-- are running have time to end. Not at once, since results of other keys that follow theirs may be final.
local KEY_GRACE_MS = 10000
---Events that lack the key share this one, which keeps their order.
local NO_KEY = "\0none"
---Stands for the key `false`, which a job's field could not tell from none.
local FALSE_KEY = "\0false"

local work = {}

local is_giving_back = false
lifecycle.on("drain", function()
  clock.alarm(KEY_GRACE_MS, function() is_giving_back = true end, nil, true)
end)

---@param job eddy.Job
---@return any
local function key_of(job)
  local input = job.batch.input --[[@as eddy.AssignedInput]]
  if input.keys then return input.keys[job.index + 1] end
  local key = job.plan.read_key(job.event)
  if key == nil then
    job.lane_key = ""
    return NO_KEY
  end
  job.lane_key = field.check_key(key, job.plan.options.key)
  return job.lane_key or FALSE_KEY
end

---@param job eddy.Job
local function give_to_operator(job)
  job:isolate()
  local is_packed, packed = true, nil
  if job.is_mapped then
    is_packed, packed = xpcall(message.to_string, errors.capture, job.event)
  end
  job.slice.packed, job.slice.has_results = is_packed and packed or nil, true
  if is_packed then job.plan.operator:take(job.slice) end
  job.err = not is_packed and errors.capture(packed) or job.slice:error_of(job.index)
end

---The steps that no later event may overtake, even if they wait.
---@param job eddy.Job
---@return boolean goes_on false if no script is to run; the event has then failed, or was dropped
local function admit(job)
  local plan = job.plan
  if plan.map then
    local err, mapped = attempt.run(job, plan.map, job.event)
    job.err = err
    if err then return false end
    -- The results of the events before it have yet to come from other cells.
    if job.emitted and plan.dealer then job:isolate() end
    job:accept(nil)
    job.event, job.is_mapped = mapped, true
    if mapped == nil then return false end
  end
  if plan.operator then give_to_operator(job) end
  if not plan.has_scripts then return false end
  if not plan.read_key then return true end
  local ok, key = xpcall(key_of, errors.capture, job)
  job.key, job.err = ok and key, not ok and errors.capture(key) or job.err
  return ok
end

---The event for one more call, free of what earlier calls did to theirs.
---@param job eddy.Job
---@return any
local function fresh_event(job)
  if job.is_mapped then return require "eddy.loop.duplicate"(job.event) end
  return job.plan:select(job.batch:build(job.index))
end

---@param job eddy.Job
---@param script eddy.Script
---@param keeps_event boolean whether `job.event` may not be given away
---@return eddy.Error|false
local function try(job, script, keeps_event)
  local ok, event = true, job.event
  if job.plan.rate then
    ok, event = xpcall(job.plan.rate.await_turn, errors.capture, job.plan.rate, event)
  end
  if ok and keeps_event then
    ok, event = xpcall(fresh_event, errors.capture, job)
  end
  return not ok and errors.capture(event) or (attempt.run(job, script, event))
end

---@param job eddy.Job
---@param script eddy.Script
---@param first_err eddy.Error
---@return eddy.Error|false
local function retry(job, script, first_err)
  ---@type eddy.Input, eddy.Error|false
  local input, cut_short = job.batch.input, false
  local function pause(err)
    if job.is_complete or not job:may_retry(err) then return false end
    local delay_ms, spends_attempt = job:backoff_ms(), not job:excuses(err)
    job.runner.output:note_retry(job.slice, job.attempt, err)
    job.slice.delay_ms = spends_attempt and job:may_defer() and delay_ms
    if job.slice.delay_ms then return false end
    if spends_attempt and input.note and #job.plan.scripts == 1 then input:note(job.batch, job.index, 1, "retried") end
    local has_slept, cancelled = pcall(wait.sleep, delay_ms, "a retry")
    cut_short = not has_slept and errors.capture(cancelled)
    if has_slept then job:count_failure(err) end
    return has_slept
  end
  local err = require("eddy.runtime.retry").loop(
    function(count) return count == 1 and first_err or try(job, script, true) end,
    pause
  )
  return cut_short or err or false
end

---@param job eddy.Job
---@param index integer
local function run_script(job, index)
  local scripts = job.plan.scripts
  job.is_last_script = index == #scripts
  local is_needed_again = job.is_mapped and (index < #scripts or (job:setting "attempts" or 1) > 1)
  local err = try(job, scripts[index], is_needed_again or index > 1 and not job.is_mapped)
  if err then job:isolate() end
  if err and job:may_retry(err) then err = retry(job, scripts[index], err) end
  if err and not job.is_complete then job.err = job.err or err end
end

---@param job eddy.Job
local function run_further_scripts(job)
  local failed_at
  for index = 2, #job.plan.scripts do
    failed_at = failed_at or job.err and job.attempt
    job.attempt = job.batch.attempt
    run_script(job, index)
  end
  job.attempt = failed_at or job.attempt
end

---@param job eddy.Job
local function run_scripts(job)
  run_script(job, 1)
  if not job.is_last_script then run_further_scripts(job) end
end

---Completes an event that has a slice of its own, runs its callback, and passes its key on.
---@param job eddy.Job
---@param calls_back boolean
local function conclude(job, calls_back)
  local runner, batch = job.runner, job.batch
  if not job.is_complete then job:complete() end
  if job.slice.admitted then return end
  if calls_back and job.plan.has_callbacks and not job.slice.delay_ms and not job.slice.on_outcome then
    callbacks.call_each(job.plan, job.err, job.members or { job }, job.value, job.ended_at)
  end
  -- An input can note only one event, and the members of a list must keep the same count of attempts.
  local is_single = not (job.members and job.members[2])
  if batch.runs_alone and batch.input.note and is_single then batch.input:note(batch, job.index, 1, "ended") end
  local next_job = job.holds_key and runner.keys:pass_on(job.key)
  if next_job then runner.ready:push(next_job) end
end

---@param job eddy.Job
---@param limit integer
---@return boolean goes_on false if the job is to end without running a script
local function prepare(job, limit)
  local plan, batch = job.plan, job.batch
  local event, err = batch:next_event(job.index, limit)
  job.event, job.err = event, err or batch.spent or fiber.shutdown_error
  if job.err then return false end
  if plan.selects_in_lua then
    local ok, is_wanted = xpcall(plan.is_wanted, errors.capture, plan, event)
    job.err = not ok and errors.capture(is_wanted)
    job.event = nil
    if not ok or not is_wanted then return false end
    job.event, job.is_mapped = plan:select(event), true
  end
  if not plan.has_admission then return true end
  job.runner.is_admitting = plan.keeps_order
  local goes_on = admit(job)
  job.runner.is_admitting = false
  if job.is_isolated then job.runner:wake() end
  return goes_on
end

---Runs the scripts of an event that has been admitted, or passes it on to what will run them.
---@param job eddy.Job
---@return boolean is_passed_on the job is not this fiber's any more
local function dispatch(job)
  local runner = job.runner
  if job.plan.dealer then
    local ok, err = xpcall(job.plan.dealer.admit, errors.capture, job)
    job.err = not ok and errors.capture(err) or job.err
    return false
  end
  if job.plan.gather then
    job:isolate()
    job.plan.gather(job)
    job:recycle()
    return true
  end
  -- A key is claimed only if that matters: when it is held already, or once the event is isolated.
  if job.key and (job.is_isolated or runner.keys:is_held(job.key)) then
    job:isolate()
    if not runner.keys:claim(job) then return true end
  end
  run_scripts(job)
  return false
end

---@param job eddy.Job
local function bind(job)
  job.fiber = fiber.current --[[@as eddy.Fiber]]
  fiber.set_owner(job.fiber, job)
  fiber.on_next_wait(job.fiber, attempt.on_wait)
end

---@param job? eddy.Job one that is over
local function unbind(job)
  local current = fiber.current --[[@as eddy.Fiber]]
  fiber.set_owner(current, false)
  fiber.on_next_wait(current, false)
  fiber.reset(current)
  if job then job:recycle() end
end

---Runs the batch's next events, up to `limit`, until one of them waits or fails or the turn is over.
---@param runner eddy.Runner
---@param plan eddy.Plan
---@param batch eddy.Batch
---@param limit integer
function work.run(runner, plan, batch, limit)
  local output = runner.output
  local job = Job.new(runner, plan, output:open(plan, batch, batch:take(1), 1))
  batch:build_only(plan.used_fields)
  bind(job)
  while true do
    job.has_results, job.value, job.key, job.is_last_script = false, nil, false, false
    local is_wanted = not batch.events[job.index].is_skipped
    if plan.isolates or batch.runs_alone then job:isolate() end
    if is_wanted and prepare(job, limit) then
      if dispatch(job) then return unbind() end
    else
      is_wanted = (job.err or is_wanted and plan.operator and job.event ~= nil) and true or false
    end
    if job.is_isolated or job.err then
      conclude(job, is_wanted and true or false)
      return unbind(job)
    end
    if batch.taken >= limit or runner.is_interrupted or cell.turn_is_over() then break end
    if job.lines and #job.lines >= MOST_LINE_BYTES then break end
    local count = batch:count_through_wanted(limit)
    job.index = batch:take(count) + count - 1
    output:grow(job.slice, count)
  end
  job:release(job.slice)
  unbind(job)
end

---Runs a job that has been given its key, or whose list is complete.
---@param job eddy.Job
function work.resume(job)
  local input = job.batch.input
  local cut = fiber.shutdown_error
    or job.batch.spent
    or is_giving_back and input.settles == "lease" and lifecycle.cancellation()
  bind(job)
  job.err, job.value = job.err or cut or false, nil
  if not (cut or input.is_revoked) then run_scripts(job) end
  conclude(job, not input.is_revoked)
  unbind(job)
end

return work
