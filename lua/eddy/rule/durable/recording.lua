-- One call of a durable instance: its outcome is added to the instance's record, and after a recovery is given again in
-- place of the call.
local Order = require "eddy.rule.durable.outcome_order"
local clock = require "eddy.runtime.clock"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local history = require "eddy.rule.durable.history"
local labels = require "eddy.rule.durable.labels"
local lifecycle = require "eddy.runtime.lifecycle"
local mail = require "eddy.runtime.mail"
local message = require "eddy.value.message"
local native = require "eddy.rule.native"
local sends = require "eddy.rule.durable.sends"
local snapshot = require "eddy.runtime.snapshot"
local steps = require "eddy.rule.workflow.steps"
local task_failures = require "eddy.rule.durable.task_failures"
local wait = require "eddy.runtime.wait"
local C = require("eddy.base.host").bind "rule/journal"

-- How long a replayed call that had been cancelled waits to be so again, before it is made after all.
local CANCEL_PATIENCE_MS = 1000

---The fibers that are inside a recorded call. What that calls in turn is its own affair.
---@type table<eddy.Fiber, eddy.RecordedCall>
local busy = setmetatable({}, { __mode = "k" })

---@class eddy.RecordedCaller
---@field instance? eddy.Instance nil if it has ended
---@field start eddy.Start
---@field is_aside? boolean it is a task or timer of the instance

---A call in progress.
---@class eddy.RecordedCall: eddy.RecordedCaller
---@field name string
---@field traits eddy.CallTraits
---@field label string
---@field is_timed? boolean its entry has the time at which it ended
---@field is_step? boolean
---@field ticket? integer its outcome's in the instance's `order`, until that has been seen
---@field is_send? boolean it sends to an actor
---@field place? string of a send: tells it from the instance's other calls
---@field send_ids? table<string, true> under which it has sent to durable actors
---@field prepare? fun(self: eddy.RecordedCall) before it is made rather than replayed; may wait

---@param instance? eddy.Instance
---@param start eddy.Start
---@return boolean
local function is_live(instance, start)
  return instance ~= nil and instance.start == start and instance.engine.instances[instance.slot] == instance
end

---@return eddy.Instance? # the durable one that the running code belongs to
---@return boolean? is_aside
---@return eddy.Start? start also that of a recovered one which has ended, as its tasks may not have caught up yet
local function running_instance()
  local running = fiber.current
  local start = running and running.context --[[@as eddy.Start]]
  if not (running and start and start.rule_state and start.rule_state.journal) or busy[running] then return nil end
  if running.owner and running.owner.start == start then return running.owner, false, start end
  if is_live(start.instance, start) then return start.instance, true, start end
  return nil, true, (start.replay or start.is_abandoned) and start or nil
end

---@param start eddy.Start one that is stopping
local function halt(start) require("eddy.rule.workflow.ending").halt(start) end

---@param instance? eddy.Instance
---@param start eddy.Start
---@param name string
---@param traits eddy.CallTraits
---@param ... any
---@return string
local function aside_label_of(instance, start, name, traits, ...)
  if instance and not start.code then
    start.code = instance.engine.journal.codes.by_number[native.code_of(instance.engine.handle, instance.slot)]
  end
  return labels.aside(start.code or {}, start.replay, steps.branch_path(start), name, traits, ...)
end

---@param call eddy.RecordedCaller
---@param kind integer
---@param text string
---@param time? number
local function note(call, kind, text, time)
  local instance = call.instance
  if not (instance and is_live(instance, call.start)) then return end
  call.start.notes = (call.start.notes or 0) + 1
  history.note(instance.engine, instance.slot, kind, text, time)
end

---Gives the outcome that has just been recorded its place among those of the instance's other branches.
---@param call eddy.RecordedCall
local function take_ticket(call)
  local start = call.start
  -- A call that is made again keeps its place in the record, ahead of what has yet to be replayed.
  local is_made_again = not call.is_aside and start.replay and start.replay:is_behind()
  if is_made_again or not (start.has_tasks and is_live(call.instance, start)) then return end
  start.order = start.order or Order.new(0)
  call.ticket = start.order:add()
end

---@param call { start: eddy.Start, ticket?: integer }
local function finish_turn(call)
  if call.ticket and call.start.order then call.start.order:finish(call.ticket) end
  call.ticket = nil
end

---Waits until the code may see the call's outcome.
---@param call { start: eddy.Start, ticket?: integer }
local function await_turn(call)
  local start, ok, err = call.start, true, nil
  if call.ticket and start.order and start.has_tasks and fiber.can_wait() then
    ok, err = pcall(start.order.await_turn, start.order, call.ticket)
  end
  finish_turn(call)
  if ok then return end
  if start.is_stopping then halt(start) end
  error(err, 0)
end

---@param packed string
---@return table outcome
local function unpack_outcome(packed) return require("eddy.actor.durable.snapshot").open(packed) end

---@param call eddy.RecordedCall
---@param outcome table the values with their count in `n`, or `err`
---@return string? packed
---@return any why not
local function pack_outcome(call, outcome)
  local is_packed, packed = false, nil
  -- A step may give HTTP replies, which keep their methods in this form.
  if call.is_step then
    is_packed, packed = pcall(require("eddy.actor.durable.snapshot").take, outcome)
  end
  if not is_packed then
    is_packed, packed = pcall(message.to_string, outcome)
  end
  return is_packed and packed or nil, packed
end

---@param call eddy.RecordedCall
---@param outcome table
---@return table outcome an error in its place, if it cannot be stored
local function record(call, outcome)
  local packed, why = pack_outcome(call, outcome)
  if not packed then
    local what = call.is_step and ("the step %q"):format(call.name) or call.name
    return record(call, {
      err = errors.new("invalid", ("the result of %s cannot be stored: %s"):format(what, errors.capture(why).message)),
    })
  end
  -- A resume makes a call again only if its entry has a time, so a tell gets one if it fails.
  local is_timed = (call.is_timed or call.is_send and outcome.err)
    and not (call.is_aside and outcome.err and outcome.err.kind == "cancelled")
  note(call, C.ENTRY_CALL, call.label .. "\0" .. packed, is_timed and math.max(clock.now(), 1) or nil)
  if call.send_ids and not outcome.err and is_live(call.instance, call.start) then sends.release_receipts(call) end
  return outcome
end

---A reload may have removed a declaration of the instance's version. The instance is then parked before its next call,
---as a restart would park it.
---@param instance eddy.Instance
local function stop_if_version_is_broken(instance)
  local engine, start = instance.engine, instance.start
  local version = engine.journal.codes.by_number[native.code_of(engine.handle, instance.slot)].version
  local err = version and snapshot.versions().check_needs(version)
  if not err then return end
  start.is_stopping = true
  function start.on_stopped(slot) require("eddy.rule.workflow.parking").park_for_version(engine, slot, err) end
end

---The call that a resume was for has succeeded, so what dealt with its failure is forgotten.
---@param call eddy.RecordedCaller
local function void_optional_calls(call)
  local replay = not (call.is_aside or call.start.is_stopping) and call.start.replay
  for _, label in ipairs(replay and replay:drop_optional_calls() or {}) do
    note(call, C.ENTRY_VOID, label)
  end
end

---Call it before the instance's call or result is looked for in its replay.
---@param call eddy.RecordedCaller
local function void_calls_after_task_error(call)
  if call.start.replay:has_passed_task_error() then void_optional_calls(call) end
end

---It does not return if the call is new and the instance is stopping.
---@param call eddy.RecordedCall
---@param waits boolean
---@return table? outcome
local function recall(call, waits)
  local start, replay = call.start, call.start.replay
  if start.is_abandoned then halt(start) end
  local packed
  if replay then
    -- An await may yet raise the task's error.
    if call.name ~= "future:await" then void_calls_after_task_error(call) end
    packed, call.ticket = replay:recall(start, call.label, waits)
  end
  if not packed and replay and call.is_aside and call.is_timed and not start.is_stopping and fiber.can_wait() then
    packed, call.ticket = replay:recall_by_target(start, call.label)
  end
  if not (packed or call.is_aside or start.is_stopping) and declarations.generation > 1 then
    stop_if_version_is_broken(call.instance --[[@as eddy.Instance]])
  end
  if not packed and start.is_stopping then halt(start) end
  if not packed then return nil end
  ---@cast replay eddy.Replay
  local outcome = unpack_outcome(packed)
  if call.is_aside and outcome.err and outcome.err.kind == "cancelled" then
    finish_turn(call)
    -- An instance that is ending must know of a call that finished, though its task did not live to see that.
    if not (start.is_stopping and outcome.unseen) then
      replay.delayed = replay.delayed + 1
      local ok, err = pcall(wait.sleep, CANCEL_PATIENCE_MS, call.name)
      replay.delayed = replay.delayed - 1
      if not ok then error(err, 0) end
    end
    outcome = outcome.unseen
    if not outcome then return recall(call, waits) end
  end
  await_turn(call)
  if call.traits.restore then call.traits.restore(outcome[1], outcome.err) end
  return outcome
end

---@param ok boolean
---@param ... any
---@return table outcome
---@return any raised
local function outcome_of(ok, ...)
  if ok then return { n = select("#", ...), ... } end
  return { err = errors.is((...)) and mail.portable((...)) or errors.bare("failed", tostring((...))) }, (...)
end

---@param outcome table
---@return any ...
local function give(outcome)
  if outcome.err then error(outcome.err) end
  return unpack(outcome, 1, outcome.n)
end

---Whether the error says something of the run rather than of the call, so that the next run should try for itself.
---@param err eddy.Error
---@return boolean
local function is_transient(err) return lifecycle.caused(err) or err.kind == "runaway" or err.kind == "memory" end

---@param call eddy.RecordedCall
---@param act function
---@param ... any
---@return table outcome
---@return any raised
local function make(call, act, ...)
  local running = fiber.current --[[@as eddy.Fiber]]
  busy[running] = call
  local outcome, raised = outcome_of(pcall(act, ...))
  busy[running] = nil
  if call.start.is_stopping and running.cancelled then halt(call.start) end
  if outcome.err and is_transient(outcome.err) then error(raised, 0) end
  return record(call, outcome), raised
end

---Makes a call whose outcome comes later, and records nothing.
---@param call eddy.RecordedCall
---@param act function
---@param ... any
---@return any
local function begin(call, act, ...)
  local running = fiber.current --[[@as eddy.Fiber]]
  busy[running] = call
  local ok, value = pcall(act, ...)
  busy[running] = nil
  if not ok then error(value, 0) end
  return value
end

---@return eddy.RecordedCall? # the one that the running code is inside
local function in_progress() return busy[fiber.current] end

---Gives the code the call's outcome.
---@param call eddy.RecordedCall
---@param outcome table
---@param raised? any
---@return any ...
local function show(call, outcome, raised)
  if call.is_aside and (call.is_timed or call.is_send) then task_failures.note_outcome(call, raised or outcome.err) end
  if raised then error(raised, 0) end
  return give(outcome)
end

---@alias eddy.CallHandler fun(call: eddy.RecordedCall, act: function, ...: any): ...

---For a call that does not wait for an answer.
---@type eddy.CallHandler
local function at_once(call, act, ...)
  local outcome, raised = recall(call, false), nil
  if not outcome then
    outcome, raised = make(call, act, ...)
    if call.is_send and not outcome.err then void_optional_calls(call) end
  end
  return show(call, outcome, raised)
end

---@param call eddy.RecordedCall
local function await_commit_and_turn(call)
  sends.await_commit(call.instance --[[@as eddy.Instance]])
  await_turn(call)
end

---The instance sees the outcome only once that is committed.
---@type eddy.CallHandler
local function once_stored(call, act, ...)
  call.is_timed = true
  local outcome = recall(call, true)
  if outcome then return show(call, outcome) end
  local raised
  if call.prepare then call:prepare() end
  if not (call.is_aside or call.is_step) then call.start.call = call.name end
  outcome, raised = make(call, act, ...)
  if not outcome.err then void_optional_calls(call) end
  if fiber.can_wait() and is_live(call.instance, call.start) then
    take_ticket(call)
    local unseen, err = outcome_of(pcall(await_commit_and_turn, call))
    finish_turn(call)
    if err and call.start.is_stopping then halt(call.start) end
    if err and not is_transient(err) then
      -- An error that no code has seen is not kept, or no resume could get past it.
      unseen.unseen = not outcome.err and outcome or nil
      note(call, C.ENTRY_VOID, call.label)
      record(call, unseen)
    end
    raised = err or raised
  end
  return show(call, outcome, raised)
end

---For an outcome that has just been recorded, and that the code may see before it is committed.
---@param call eddy.RecordedCall
local function take_turn(call)
  take_ticket(call)
  await_turn(call)
end

return {
  aside_label_of = aside_label_of,
  at_once = at_once,
  await_turn = await_turn,
  begin = begin,
  give = give,
  in_progress = in_progress,
  is_live = is_live,
  is_transient = is_transient,
  make = make,
  note = note,
  once_stored = once_stored,
  outcome_of = outcome_of,
  recall = recall,
  record = record,
  running_instance = running_instance,
  take_ticket = take_ticket,
  take_turn = take_turn,
  unpack_outcome = unpack_outcome,
  void_calls_after_task_error = void_calls_after_task_error,
}
