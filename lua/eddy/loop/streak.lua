-- The short way for a run of plain events: those from a file whose script ends at once, with at most one result.
--
-- Nothing about such an event has to be remembered, so one job moves on from each to the next, in a loop that is small
-- enough for LuaJIT to compile whole. The first event that is not plain is left to go the usual way, in that job.
-- The script is called last in each loop: every shape of event adds a trace from there to the loop's end.
local cell = require "eddy.runtime.cell"
local errors = require "eddy.base.errors"
local watchdog = require "eddy.runtime.watchdog"

local capture, turn_is_over, begin_handler = errors.capture, cell.turn_is_over, watchdog.begin

local streak = {}

---@param plan eddy.Plan
---@param loop eddy.Loop
---@return boolean
function streak.suits(plan, loop)
  local script = plan.scripts[1]
  local has_steps = plan.map or plan.read_key or loop.rules or plan.has_callbacks or plan.options.timeout
  return #plan.scripts == 1 and not (has_steps or plan.may_be_refused or script.times_itself)
end

---@param job eddy.Job whose script has just ended without raising
---@return boolean
function streak.may_begin(job)
  -- An event that is timed, or traced, goes by itself.
  if job.began_ms then return false end
  local loop, feed = job.loop, job.loop.inlet.feed --[[@as any]]
  return feed and feed.batch == job.origin and not job.origin.acknowledges and loop.open == 1 and job.attempt == 1
end

---@param job eddy.Job
---@param loop eddy.Loop
---@param batch eddy.Batch
---@return boolean
local function may_move_on(job, loop, batch)
  if job.suspended or job.shared or job.emitted or job.fiber.cancelled then return false end
  if loop.pushed.count > 0 or loop.state ~= "started" or job.plan.outbox:is_full() then return false end
  return batch:has_sound_event() and not turn_is_over()
end

---For a script that settles by returning.
---@param job eddy.Job
---@param call function
---@param value any what it returned
---@return boolean ok
---@return any value_or_error of the event that the job is now about
function streak.of_returns(job, call, value)
  local loop, kind = job.loop, job.plan.kind
  local batch = job.origin --[[@as eddy.Batch]]
  local ok = true
  while ok do
    if not may_move_on(job, loop, batch) then break end
    if value ~= nil then
      ok, value = xpcall(job.write, capture, job, value)
      if not ok then break end
    end
    begin_handler(kind)
    ok, value = xpcall(call, capture, job:move_on(batch))
  end
  return ok, value
end

---For one that declares `success`.
---@param job eddy.Job
---@param call function
---@param attempt eddy.Attempt
---@param renew fun(attempt: eddy.Attempt): eddy.Attempt gives the attempt for the next event
---@return boolean ok
---@return any error
---@return eddy.Attempt attempt of the event that the job is now about
function streak.of_calls(job, call, attempt, renew)
  local loop, kind = job.loop, job.plan.kind
  local batch = job.origin --[[@as eddy.Batch]]
  local ok, err = true, nil
  while ok do
    if attempt.open or job.failure or job.results or not may_move_on(job, loop, batch) then break end
    attempt = renew(attempt)
    begin_handler(kind)
    ok, err = xpcall(call, capture, job:move_on(batch), attempt.success, attempt.failure)
  end
  return ok, err, attempt
end

return streak
