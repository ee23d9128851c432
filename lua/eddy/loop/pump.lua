-- Takes a loop's events in and runs them, as many at once as it allows, and those of one key in order.
--
-- One fiber at a time is the pump. It runs events itself, one after another. When one of them waits, it keeps that
-- fiber, and the first to be free takes over as the pump: one whose event has ended, or else a new one.
local Job = require "eddy.loop.job"
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local fiber = require "eddy.runtime.fiber"
local lifecycle = require "eddy.runtime.lifecycle"
local work = require "eddy.loop.work"

local BROKEN, load = contract.BROKEN, cell.load

-- A call that LuaJIT cannot compile. Without one it would hoist all that an event's way has in common out of the loop,
-- run out of room for that, and leave the loop to the interpreter.
local end_trace = fiber.isyieldable

-- Thousands of a queue's messages may wait for their keys. This far into a drain they go back, so that the scripts that
-- are running have time to end. Not at once, since results of other keys that follow theirs may be final.
local KEY_GRACE_MS = 10000

local pump = {}

local is_giving_back = false
lifecycle.on("drain", function()
  clock.alarm(KEY_GRACE_MS, function() is_giving_back = true end, nil, true)
end)

---@param loop eddy.Loop
---@param job eddy.Job
local function run_admitted(loop, job)
  local cut = fiber.shutdown_error or is_giving_back and job.origin.defer and lifecycle.cancellation()
  if cut or job:is_revoked() then
    job.err = cut or false
    job:complete()
  else
    work.run(job)
  end
  local heir = job.plan.read_key and loop.keys:pass_on(job.key)
  if heir then loop.unblocked:push(heir) end
end

---@param loop eddy.Loop
---@param job eddy.Job
local function run_new(loop, job)
  if not job.plan.read_key and not loop.rules then
    if work.admit(job) then work.run(job) end
    return
  end
  -- While `map` waits, no later event may reach its key, or the rules, first.
  loop.admitting = true
  local goes_on = work.admit(job) and (not job.plan.read_key or loop.keys:claim(job))
  loop.admitting = false
  if not goes_on then return end
  loop:wake()
  run_admitted(loop, job)
end

---Runs one job, if there is one and room for it.
---@param loop eddy.Loop
---@param runner eddy.Fiber
---@return boolean ran
local function step(loop, runner)
  if loop.running >= loop.concurrency then return false end
  local job, is_new = loop.unblocked:pop(), false
  if not job then
    local status, event, origin, ticket = loop:next_event()
    if not status then return false end
    job, is_new = Job.begin(loop, event, origin --[[@as eddy.Origin]], ticket, status == BROKEN), true
  end
  loop.running, load.work = loop.running + 1, load.work + 1
  job.fiber, runner.owner, runner.on_suspend = runner, job, pump.hand_over
  if is_new then
    run_new(loop, job)
  else
    run_admitted(loop, job)
  end
  loop.running, load.work = loop.running - 1, load.work - 1
  runner.cancelled = false
  job:let_go()
  return true
end

---@param loop eddy.Loop
local function run(loop)
  local runner = fiber.current --[[@as eddy.Fiber]]
  loop.is_summoned = false
  if loop.runner then return end
  loop.runner = runner
  while true do
    end_trace()
    if not step(loop, runner) then break end
    if loop.runner ~= runner then
      if loop.runner then return end
      loop.runner = runner
    end
    if cell.turn_is_over() then
      loop.runner = false
      return pump.wake(loop)
    end
  end
  loop.runner = false
  loop:on_idle()
end

---Has the loop look for something to do. Cheap if it is looking already.
---@param loop eddy.Loop
function pump.wake(loop)
  if loop.runner or loop.is_summoned or loop.running >= loop.concurrency then return end
  loop.is_summoned = true
  fiber.spawn(run, loop)
end

---@param runner eddy.Fiber one that runs a job and is about to wait
function pump.hand_over(runner)
  local loop = runner.owner.loop
  if loop.runner ~= runner then return end
  loop.runner = false
  pump.wake(loop)
end

return pump
