-- Calls of one script on a scheduler's cells, each an assignment of one event: `script:call`, `script:run`, and the
-- scripts of a loop that has to pace, gather or sequence them on the main cell.
local Assignment = require "eddy.loop.pool.assignment"
local Lanes = require "eddy.loop.pool.lanes"
local fiber = require "eddy.runtime.fiber"
local future = require "eddy.runtime.future"
local message = require "eddy.value.message"
local wait = require "eddy.runtime.wait"

---@class eddy.Caller: eddy.AssignmentOwner
---@field lanes eddy.Lanes
---@field has_ended eddy.Signal told when a call has
---@field private heading string
local Caller = {}
Caller.__index = Caller

local listed = require("string.buffer").new()

---@param scheduler string
---@param heading string
---@return eddy.Caller
function Caller.new(scheduler, heading)
  return setmetatable({ lanes = Lanes.new(scheduler), heading = heading, has_ended = wait.signal() }, Caller)
end

---Raises, and sends nothing, if the event is no message.
---@param call table with the `waiter` or the `future` that is to get the outcome
---@param event any
---@param job? eddy.Job
function Caller:send(call, event, job)
  local terms = { heading = self.heading, wants_values = not job or job.plan.options.on_success ~= nil }
  local lane = job and job.key and self.lanes.scheduler:lane_of_key(job.lane_key) or self.lanes:least_loaded()
  message.pack(listed:reset():encode(job and job.index or 0), false)
  message.pack(listed:encode(true), event)
  call.owner, call.cell, call.lane, call.pending = self, self.lanes.scheduler:lane(lane), lane, 1
  if job then
    Assignment.describe(terms, job.batch, job.index, 1)
    -- The job holds its key until the script has really ended, which may be long after it has settled.
    terms.facts.attempt, terms.facts.runs_alone, call.batch, call.pending = job.attempt, true, job.batch, 2
    terms.input.defaults = { timeout = job:setting "timeout" }
  end
  Assignment.send(call, terms, listed)
  self.lanes:add(lane, 1)
end

---The waiter has been cancelled, and so the script is.
---@param call eddy.Assignment
---@param waiter eddy.Fiber
function Caller.cancel(call, waiter)
  call.waiter, call.attempt = nil, nil
  call:cancel(waiter.cancelled --[[@as eddy.Error]])
end

function Caller:on_slice(call, outcome, took_ms)
  local err, waiter = outcome:error_of(outcome.first), call.waiter
  self.lanes:finish(call.lane, 1, took_ms)
  if call.attempt then return call.attempt:settle_as(outcome) end
  call.waiter = nil
  if waiter and err then
    fiber.fail(waiter, err)
  elseif waiter then
    fiber.wake(waiter, outcome.value)
  elseif call.future and err then
    future.fail(call.future, err)
  elseif call.future then
    future.succeed(call.future, outcome.value)
  end
end

function Caller:on_end(call)
  self.has_ended:notify()
  if call.waiter then fiber.wake(call.waiter) end
end

---The stand-in that a loop runs on the main cell.
---@param kind eddy.HandlerKind
---@return eddy.Script
function Caller:as_script(kind)
  local what = ('the script on "%s"'):format(self.lanes.scheduler.name)
  local function call(event)
    local waiter = fiber.prepare(what)
    local request = { waiter = waiter, attempt = waiter.context }
    self:send(request, event, waiter.owner)
    fiber.suspend(waiter, Caller.cancel, request)
  end
  -- The other cell enforces the timeout, from when the script starts.
  return { call = call, settles_itself = false, timeout = false, kind = kind, lanes = self.lanes }
end

return Caller
