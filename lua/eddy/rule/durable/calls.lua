-- What becomes of the calls that a durable rule's instances make: each outcome is added to the instance's record, and
-- after a recovery is given again in place of the call. Loading this module turns that on for the cell.
local Order = require "eddy.rule.durable.outcome_order"
local clock = require "eddy.runtime.clock"
local count_step = require "eddy.rule.durable.history_limit"
local declarations = require "eddy.runtime.declarations"
local duration = require "eddy.base.duration"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local future = require "eddy.runtime.future"
local history = require "eddy.rule.durable.history"
local keepalive = require("eddy.rule.instance").calling
local labels = require "eddy.rule.durable.labels"
local lifecycle = require "eddy.runtime.lifecycle"
local mail = require "eddy.runtime.mail"
local message = require "eddy.value.message"
local native = require "eddy.rule.native"
local options = require "eddy.base.options"
local recorded = require "eddy.runtime.recorded"
local sends = require "eddy.rule.durable.sends"
local snapshot = require "eddy.runtime.snapshot"
local steps = require "eddy.rule.workflow.steps"
local timer = require "eddy.runtime.timer"
local wait = require "eddy.runtime.wait"
local C = require("eddy.base.host").bind "rule/journal"

local ASIDE, PREFIX = history.ASIDE, history.ASIDE .. "id"
-- How long a replayed call that had been cancelled waits to be so again, before it is made after all.
local CANCEL_PATIENCE_MS = 1000

local calls = {}

---The fibers that are inside such a call. What that calls in turn is its own affair.
---@type table<eddy.Fiber, eddy.RecordedCall>
local busy = setmetatable({}, { __mode = "k" })

---A call in progress.
---@class eddy.RecordedCall
---@field instance? eddy.Instance nil if it has ended
---@field start eddy.Start
---@field is_aside boolean a task or timer of the instance makes it
---@field name string
---@field traits eddy.CallTraits
---@field label string
---@field is_timed? boolean its entry has the time at which it ended
---@field is_step? boolean
---@field ticket? integer its outcome's in the instance's `order`, until that has been seen
---@field place? string if it sends to an actor: tells it from the instance's other calls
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

---@param call eddy.RecordedCall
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
function calls.unpack_outcome(packed) return require("eddy.actor.durable.snapshot").open(packed) end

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
  local is_timed = call.is_timed and not (call.is_aside and outcome.err and outcome.err.kind == "cancelled")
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

---It does not return if the call is new and the instance is stopping.
---@param call eddy.RecordedCall
---@param waits boolean
---@return table? outcome
local function recall(call, waits)
  local start, replay = call.start, call.start.replay
  if start.is_abandoned then halt(start) end
  local packed
  if replay then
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
  local outcome = calls.unpack_outcome(packed)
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

---@alias eddy.CallHandler fun(call: eddy.RecordedCall, act: function, ...: any): ...

---For a call that does not wait for an answer.
---@type eddy.CallHandler
local function at_once(call, act, ...)
  local outcome, raised = recall(call, false), nil
  if not outcome then
    outcome, raised = make(call, act, ...)
  end
  if raised then error(raised, 0) end
  return give(outcome)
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
  if outcome then return give(outcome) end
  local raised
  if call.prepare then call:prepare() end
  if not (call.is_aside or call.is_step) then call.start.call = call.name end
  outcome, raised = make(call, act, ...)
  local replay = not (outcome.err or call.is_aside) and call.start.replay
  for _, label in ipairs(replay and replay:drop_optional_calls() or {}) do
    note(call, C.ENTRY_VOID, label)
  end
  if fiber.can_wait() and is_live(call.instance, call.start) then
    take_ticket(call)
    local unseen, err = outcome_of(pcall(await_commit_and_turn, call))
    finish_turn(call)
    if err and call.start.is_stopping then halt(call.start) end
    if err and not is_transient(err) then
      unseen.unseen = outcome
      note(call, C.ENTRY_VOID, call.label)
      record(call, unseen)
    end
    raised = err or raised
  end
  if raised then error(raised, 0) end
  return give(outcome)
end

---A sleep goes on after a restart, so a shutdown need not wait for the instances that are in one.
local sleepers, excused = 0, 0

---@param change integer
local function count_sleepers(change)
  sleepers = sleepers + change
  local due = lifecycle.reached.drain and sleepers or 0
  keepalive:add(excused - due)
  excused = due
end

lifecycle.on("drain", function() count_sleepers(0) end)

---@param delay_ms number
---@param start? eddy.Start if the instance itself is to sleep
local function sleep_counted(delay_ms, start)
  if not start then return wait.sleep(delay_ms) end
  count_sleepers(1)
  start.wakes_at = clock.now() + delay_ms
  local ok, err = pcall(wait.sleep, delay_ms)
  start.wakes_at = nil
  count_sleepers(-1)
  if not ok then error(err, 0) end
end

---@param call eddy.RecordedCall
---@return number # the milliseconds since it was first made
local function age_of(call)
  local label = call.label
  call.label = label .. " since"
  local is_replayed = call.start.replay and call.start.replay:has(call.label)
  local since = at_once(call, clock.now)
  call.label = label
  -- The time that recording has taken must not change the order of two timers with the same delay.
  return is_replayed and math.max(clock.now() - since, 0) or 0
end

---@param call eddy.RecordedCall
---@param delay_ms number
---@return number
local function rest_of(call, delay_ms) return math.max(delay_ms - age_of(call), 0) end

---For an outcome that has just been recorded, and that the code may see before it is committed.
---@param call eddy.RecordedCall
local function take_turn(call)
  take_ticket(call)
  await_turn(call)
end

---@type eddy.CallHandler
local function sleep(call, _, time)
  -- Its duration is no target: a migration may change it.
  if not call.is_aside then call.label = call.name end
  local rest_ms = rest_of(call, duration.check(time, "eddy.sleep"))
  call.is_timed, call.start.call = not call.is_aside, call.is_aside and call.start.call or call.name
  local outcome = recall(call, true)
  if outcome then return give(outcome) end
  outcome = make(call, sleep_counted, rest_ms, not call.is_aside and call.start or nil)
  take_turn(call)
  return give(outcome)
end

---The message leaves now, unless it had been answered. A task waits for the answer.
---@type eddy.CallHandler
local function request(call, act, ...)
  call.is_aside, call.label = true, aside_label_of(call.instance, call.start, call.name, call.traits, ...)
  local replay, arguments = call.start.replay, { n = select("#", ...), ... }
  local answer
  if not (call.start.is_stopping or replay and (replay:has(call.label) or replay:has_unclaimed(call.label))) then
    local running, is_sent =
      fiber.current, --[[@as eddy.Fiber]]
      nil
    busy[running] = call
    is_sent, answer = pcall(act, ...)
    busy[running] = nil
    if not is_sent then error(answer, 0) end
    future.watch(answer, type)
  end
  return future.task(
    once_stored,
    call,
    function() return (answer or act(unpack(arguments, 1, arguments.n))):await() end
  )
end

---@param call eddy.RecordedCall
---@param set eddy.Timer
---@return eddy.Timer # which is cancelled if the instance is parked or cancelled
local function own_timer(call, set)
  call.start.timers = call.start.timers or setmetatable({}, { __mode = "k" })
  call.start.timers[set] = true
  return set
end

---Has the timer fire in its turn among the instance's outcomes.
---@param call eddy.RecordedCall
---@param set eddy.Timer one that fires once
---@return eddy.Timer
local function in_order(call, set)
  local firing =
    { instance = call.instance, start = call.start, is_aside = true, name = call.name, traits = call.traits }
  firing.label = history.FIRED .. steps.next_place(call.start, history.FIRED)
  return own_timer(
    call,
    timer.prepare_with(set, function()
      if recall(firing, true) then return end
      record(firing, { n = 0 })
      take_turn(firing)
    end)
  )
end

---@type eddy.CallHandler
local function tell_after(call, _, ref, delay, ...)
  local kept = message.copy { n = select("#", ...), ... }
  local rest_ms = rest_of(call, duration.check(delay, "tell_after"))
  return in_order(call, timer.after(rest_ms, function() ref:tell(unpack(kept, 1, kept.n)) end))
end

---@type eddy.CallHandler
local function after(call, act, delay, callback)
  return in_order(call, act(rest_of(call, duration.check(delay, "eddy.after")), callback))
end

---Each tick is noted. A replay goes through the noted ones at once, and then keeps the timer's old beat.
---@type eddy.CallHandler
local function every(call, _, interval, callback)
  options.argument("eddy.every: the callback", options.callable, callback)
  local age_ms, replay = age_of(call), call.start.replay
  call.label, call.is_aside = history.TICK .. at_once(call, require("eddy.base.crypto").random_id), true
  local is_behind = replay and replay:has(call.label)
  local ticker
  ticker = timer.every_since(age_ms, interval, function()
    if is_behind or call.start.is_stopping then return end
    local has_room, err = true, nil
    if is_live(call.instance, call.start) then
      has_room, err = pcall(count_step, call.instance)
    end
    if not has_room then
      ticker:cancel()
      error(err)
    end
    record(call, { n = 0 })
    take_turn(call)
    if timer.is_live(ticker) then callback() end
  end)
  local function catch_up()
    while timer.is_live(ticker) and replay and replay:has(call.label) do
      recall(call, false)
      -- Its failure was logged the first time.
      if timer.is_live(ticker) then pcall(callback) end
    end
    is_behind = false
  end
  if is_behind then timer.after(0, catch_up) end
  return own_timer(call, ticker)
end

---@type eddy.CallHandler
local function run_script(_, _, script, properties, success, failure)
  future.task(script.call, script, message.copy(properties)):on(success, failure)
end

---The task runs again in a replay, and far sooner, so only whether the time ran out is kept.
---@type eddy.CallHandler
local function await(call, act, awaited, timeout)
  if timeout == nil then return act(awaited) end
  local known = recall(call, true)
  if known and known.err then error(known.err) end
  if known then return act(awaited) end
  local outcome, raised = outcome_of(pcall(act, awaited, timeout))
  local has_timed_out = raised and outcome.err.kind == "timeout" and select(2, future.outcome(awaited)) ~= raised
  if not (raised and is_transient(outcome.err)) then
    record(call, has_timed_out and outcome or { n = 0 })
    take_turn(call)
  end
  if raised then error(raised, 0) end
  return give(outcome)
end

---By name, the calls that involve timers or tasks.
---@type table<string, eddy.CallHandler>
local HANDLERS = {
  ["eddy.after"] = after,
  ["eddy.every"] = every,
  ["eddy.sleep"] = sleep,
  ["ref:request"] = request,
  ["ref:tell_after"] = tell_after,
  ["script:run"] = run_script,
  ["future:await"] = await,
}

---Their arguments are futures or code, which a restart changes.
local UNADDRESSED = { ["future:await"] = true, ["eddy.after"] = true, ["eddy.every"] = true }
local SENDS = { ["ref:ask"] = true, ["ref:request"] = true, ["ref:tell"] = true }

---@param name string
---@param traits eddy.CallTraits
---@param act function
---@param ... any
---@return any ...
local function perform(name, traits, act, ...)
  local instance, is_aside, start = running_instance()
  if not start then return act(...) end
  if instance then count_step(instance) end
  local label = UNADDRESSED[name]
      and (is_aside and labels.in_branch(start.replay, ASIDE .. name, steps.branch_path(start)) or name)
    or is_aside and aside_label_of(instance, start, name, traits, ...)
    or labels.own(name, traits, ...)
  local call = { instance = instance, start = start, is_aside = is_aside, name = name, traits = traits, label = label }
  if SENDS[name] then call.place = name .. steps.next_place(start, labels.own(name, traits, ...)) end
  return (HANDLERS[name] or traits.is_immediate and at_once or once_stored)(call, act, ...)
end

local NO_TRAITS = {}

---The prefix of the steps' ids is committed before any step runs, so that no crash can give a step a second id.
---@param call eddy.RecordedCall
local function store_prefix(call)
  local start = call.start
  if start.is_prefix_stored then return end
  local stored = start.replay and start.replay:has(PREFIX) and start.replay:recall(start, PREFIX, false)
  if not (stored or start.step_id_prefix) then
    start.step_id_prefix = steps.new_prefix()
    note(call, C.ENTRY_CALL, PREFIX .. "\0" .. start.step_id_prefix)
  end
  start.step_id_prefix = stored or start.step_id_prefix
  if not stored and is_live(call.instance, start) then
    sends.await_commit(call.instance --[[@as eddy.Instance]])
  end
  start.is_prefix_stored = true
end

---@return eddy.RecordedCall? # the one that the running code is inside
function calls.in_progress() return busy[fiber.current] end

---@param call eddy.RecordedCall
---@param id string a step's
---@return boolean has_receipt whether its next message to a durable actor can be known again
function calls.prepare_step_send(call, id)
  if not (is_live(call.instance, call.start) and fiber.can_wait()) then return false end
  sends.prepare(call, id)
  return true
end

---As an eddy.CallSender's, for an ask, a request or a tell outside a step.
---@return string? id
---@return table<string, integer>? counts
function calls.prepare_send()
  local call = calls.in_progress()
  if not (call and call.place and fiber.can_wait()) then return nil end
  store_prefix(call)
  local id = ("%s %s"):format(call.start.step_id_prefix, call.place)
  if calls.prepare_step_send(call, id) then return id, {} end
end

---One of the instance's own waits has ended.
---@param instance eddy.Instance
function calls.end_wait(instance)
  local start = instance.start
  local call = { instance = instance, start = start, ticket = start.replay and start.replay:take_wait_ticket() }
  -- Most waits end while no other outcome is on its way, and then need not hold the key's events up.
  if not call.ticket and start.order and start.order:is_pending() then take_ticket(call) end
  await_turn(call)
end

---@param kind "step"|"undo"
---@param name string
---@param place string its branch and its occurrence there
---@param act fun(pause?: fun(milliseconds: number)): any
---@return any ...
function calls.step(kind, name, place, act)
  local instance, is_aside, start = running_instance()
  if not start then return act() end
  if instance then count_step(instance) end
  local call =
    { instance = instance, start = start, is_aside = is_aside, name = name, traits = NO_TRAITS, is_step = true }
  call.label = kind == "undo" and ASIDE .. "undo " .. place
    or is_aside and ("%sstep %s %s"):format(ASIDE, name, place)
    or "step " .. name
  call.prepare = store_prefix
  return once_stored(call, act, not is_aside and function(delay_ms) sleep_counted(delay_ms, start) end or nil)
end

---Records the time from which the wait that the instance begins counts, if that is not the usual one.
---@param instance eddy.Instance
---@param from? number
---@return number? from as it was the first time
function calls.wait_start(instance, from)
  local start, replay = instance.start, instance.start.replay
  local label = history.WAIT_START .. start.waits
  if replay and replay:has(label) then return tonumber(replay:recall(start, label, false)) end
  if not from or start.is_stopping or replay and replay:is_behind() then return nil end
  if replay then replay.was_resumed = false end
  history.note(instance.engine, instance.slot, C.ENTRY_CALL, label .. "\0" .. ("%.17g"):format(from))
  return from
end

---@type table<string, string>
local NOTES = {}
for _, label in ipairs { "emit", "success", "failure" } do
  NOTES[label] = label .. "\0"
end

---@param start eddy.Start
---@param label string
---@return string # for a task's result or failure
local function aside_result(start, label)
  return labels.in_branch(start.replay, ASIDE .. label, steps.branch_path(start))
end

---Whether the instance had already given this result or failure before a restart.
---@param start eddy.Start
---@param label "emit"|"success"|"failure"
---@return boolean
function calls.has_given(start, label)
  local replay = start.replay
  if not replay then return false end
  local instance, is_aside = running_instance()
  if not instance or instance.start ~= start then return false end
  return replay:recall(start, is_aside and aside_result(start, label) or label, false) ~= nil
end

---@param start eddy.Start
---@param label "emit"|"success"|"failure"
function calls.note_given(start, label)
  local instance, is_aside = running_instance()
  if not instance or instance.start ~= start then return end
  local text = is_aside and aside_result(start, label) .. "\0" or NOTES[label]
  C.journal_note(instance.engine.handle, instance.slot, C.ENTRY_CALL, 0, text, #text)
  if is_aside then instance.engine.output:on_change() end
end

---@return boolean
local function is_replaying()
  local instance = running_instance()
  return instance and instance.start.replay and instance.start.replay.is_quiet or false
end

require("eddy.base.globals").sort_pairs_when(function() return (select(3, running_instance())) end)
recorded.use { perform = perform, is_replaying = is_replaying }

return calls
