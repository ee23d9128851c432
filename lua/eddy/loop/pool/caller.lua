-- Calls of one script on a scheduler's cells, each an assignment of one event: `script:call`, `script:run`, and the
-- scripts of a loop that has to pace, gather or sequence them on the main cell.
local Assignment = require "eddy.loop.pool.assignment"
local Lanes = require "eddy.loop.pool.lanes"
local clock = require "eddy.runtime.clock"
local duration = require "eddy.base.duration"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local future = require "eddy.runtime.future"
local message = require "eddy.value.message"
local wait = require "eddy.runtime.wait"
local C = require("eddy.base.host").bind "stream/batch"

---@class eddy.Caller: eddy.AssignmentOwner
---@field lanes eddy.Lanes
---@field has_ended eddy.Signal told when a call has
---@field private heading string
---@field private timeout_ms? number the script's own
local Caller = {}
Caller.__index = Caller

local CALL_FACTS = { unit = "call", has_no_text = true }
local call_count = 0

-- A cell that is not blocked reports a timeout itself, with the script's line. The caller leaves it this long to do so.
local GRACE_MS = 50

---@param index integer
---@return integer
local function same(index) return index end

---@param scheduler string
---@param heading string
---@param timeout_ms? number the script's own
---@return eddy.Caller
function Caller.new(scheduler, heading, timeout_ms)
  local self = { lanes = Lanes.new(scheduler), heading = heading, timeout_ms = timeout_ms, has_ended = wait.signal() }
  return setmetatable(self, Caller)
end

---Raises, and sends nothing, if the event is no message.
---@param call table with the `waiter` or the `future` that is to get the outcome, and the `origin` of a script's call
---@param event any
---@param job? eddy.Job
function Caller:send(call, event, job)
  local packed, text = message.to_string(event), job and job.batch:raw(job.index) or ""
  local lane = job and job.key and self.lanes.scheduler:lane_of_key(job.lane_key) or self.lanes:least_loaded()
  call.owner, call.cell, call.lane, call.index_of = self, self.lanes.scheduler:lane(lane), lane, same
  local handle = C.batch_new()
  local added = C.batch_append(handle, text, #text, packed, #packed)
  local terms = { heading = self.heading, handle = Assignment.address_of(handle), first = 0, count = 1 }
  terms.wants_values = not job or job.plan.options.on_success ~= nil
  if job then
    local index = job.index
    added.line, added.position = job.batch.events[index].line, job.batch:position(index)
    -- The job holds its key until the script has really ended, which may be long after it has settled.
    call.batch, call.attempt_number, call.awaits_end = job.batch, job.attempt, true
    call.index_of, terms.input = function() return index end, { defaults = { timeout = job:setting "timeout" } }
    terms.input.origin, call.runner = job.members and job.members.identity or nil, job.is_last_script and job.runner
  else
    call_count = call_count + 1
    added.line, terms.facts, terms.input = call_count, CALL_FACTS, { origin = call.origin }
  end
  -- A cell that is in a blocking call cannot time its script out, so the caller does, from when the script starts.
  call.timeout_ms = self.lanes.scheduler.kind == "io" and (self.timeout_ms or job and job:setting "timeout")
  terms.reports_start = call.timeout_ms and true
  Assignment.send(call, terms)
  self.lanes:add(lane, 1)
end

---The waiter has been cancelled, and so the script is.
---@param call eddy.Assignment
---@param waiter eddy.Fiber
function Caller.cancel(call, waiter)
  call.waiter, call.attempt = nil, nil
  call:cancel(waiter.cancelled --[[@as eddy.Error]])
end

---@param call eddy.Assignment
local function time_out(call)
  local err = errors.bare("timeout", "the script timed out after " .. duration.format(call.timeout_ms))
  if call.waiter then fiber.fail(call.waiter, err) end
  if call.future then future.fail(call.future, err) end
  call.alarm, call.waiter, call.attempt = nil, nil, nil
  call:cancel(err)
end

function Caller.on_note(_, call, _, progress)
  if progress == "taken" then call.alarm = clock.timeout(call.timeout_ms + GRACE_MS, time_out, call) end
end

function Caller.on_held(_, call)
  call.is_held = call.runner and true
  if call.is_held then call.runner:count_held(1) end
end

function Caller:on_slice(call, outcome, took_ms)
  if call.alarm then clock.clear(call.alarm) end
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
  if call.is_held then call.runner:count_held(-1) end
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
