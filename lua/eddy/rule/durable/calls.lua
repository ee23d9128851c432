-- What becomes of the calls that a durable rule's instances make: each outcome is added to the instance's record, and
-- after a recovery is given again in place of the call. Loading this module turns that on for the cell.
local Fingerprinter = require "eddy.base.fingerprint"
local Replay = require "eddy.rule.durable.replay"
local clock = require "eddy.runtime.clock"
local count_step = require "eddy.rule.durable.history_limit"
local duration = require "eddy.base.duration"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local future = require "eddy.runtime.future"
local keepalive = require("eddy.rule.instance").calling
local lifecycle = require "eddy.runtime.lifecycle"
local mail = require "eddy.runtime.mail"
local message = require "eddy.value.message"
local options = require "eddy.base.options"
local recorded = require "eddy.runtime.recorded"
local timer = require "eddy.runtime.timer"
local wait = require "eddy.runtime.wait"
local C = require("eddy.base.host").bind "rule/journal"

local MOST_LABEL_BYTES = 200
-- How long a replayed call that had been cancelled waits to be so again, before it is made after all.
local CANCEL_PATIENCE_MS = 1000

local calls = {}

---The fibers that are inside such a call. What that calls in turn is its own affair.
---@type table<eddy.Fiber, boolean>
local busy = setmetatable({}, { __mode = "k" })

---A call in progress.
---@class eddy.RecordedCall
---@field instance? eddy.Instance nil if it has ended
---@field start eddy.Start
---@field is_aside boolean a task or timer of the instance makes it
---@field name string
---@field traits eddy.CallTraits
---@field label string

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
  return nil, true, start.replay and start
end

---The instance's own calls are known by whom they go to, so that a change to the rest of the arguments repeats none.
---@param name string
---@param traits eddy.CallTraits
---@param first any
---@param second any
---@return string
local function label_of(name, traits, first, second)
  local target = first
  if traits.target then target = traits.target(first, second) end
  if type(target) ~= "string" then return name end
  return name .. " " .. target:sub(1, MOST_LABEL_BYTES):match "^[^?%z]*"
end

---The calls of its tasks come in no set order, so they are known by all of their arguments.
---@param name string
---@param traits eddy.CallTraits
---@param ... any
---@return string
local function aside_label_of(name, traits, ...)
  local arguments = { ... }
  if traits.ignores_receiver then arguments[1] = nil end
  return Replay.ASIDE .. label_of(name, traits, ...) .. " " .. Fingerprinter.new():of(arguments)
end

---@param call eddy.RecordedCall
---@param kind integer
---@param text string
local function note(call, kind, text)
  local instance = call.instance
  if not (instance and is_live(instance, call.start)) then return end
  C.journal_note(instance.engine.handle, instance.slot, kind, text, #text)
  instance.engine.output:on_change()
end

---@param call eddy.RecordedCall
---@param outcome table the values with their count in `n`, or `err`
local function record(call, outcome)
  local is_packed, packed = pcall(message.to_string, outcome)
  if is_packed then note(call, C.ENTRY_CALL, call.label .. "\0" .. packed) end
end

---@param call eddy.RecordedCall
---@param waits boolean
---@return table? outcome
local function recall(call, waits)
  local replay = call.start.replay
  local packed = replay and replay:recall(call.start, call.label, waits)
  if not packed then return nil end
  local outcome = message.from_string(packed)
  if outcome.err and outcome.err.kind == "cancelled" then
    wait.sleep(CANCEL_PATIENCE_MS, call.name)
    return recall(call, waits)
  end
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
  busy[running] = true
  local outcome, raised = outcome_of(pcall(act, ...))
  busy[running] = nil
  if outcome.err and is_transient(outcome.err) then error(raised, 0) end
  record(call, outcome)
  return outcome, raised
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

---The instance sees the outcome only once that is committed.
---@type eddy.CallHandler
local function once_stored(call, act, ...)
  local outcome = recall(call, true)
  if outcome then return give(outcome) end
  local raised
  outcome, raised = make(call, act, ...)
  if fiber.can_wait() and is_live(call.instance, call.start) then
    local journal = call.instance.engine.journal --[[@as eddy.Journal]]
    local unseen, err = outcome_of(pcall(journal.await_commit, journal))
    if err and not is_transient(err) then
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
---@param count integer 1 if the instance itself is to sleep
local function sleep_counted(delay_ms, count)
  count_sleepers(count)
  local ok, err = pcall(wait.sleep, delay_ms)
  count_sleepers(-count)
  if not ok then error(err, 0) end
end

---@param call eddy.RecordedCall
---@return number # the milliseconds since it was first made
local function age_of(call)
  local label = call.label
  call.label = label .. " since"
  local since = at_once(call, clock.now)
  call.label = label
  return math.max(clock.now() - since, 0)
end

---@param call eddy.RecordedCall
---@param delay_ms number
---@return number
local function rest_of(call, delay_ms) return math.max(delay_ms - age_of(call), 0) end

---@type eddy.CallHandler
local function sleep(call, _, time)
  local rest_ms = rest_of(call, duration.check(time, "eddy.sleep"))
  local outcome = recall(call, true) or make(call, sleep_counted, rest_ms, call.is_aside and 0 or 1)
  return give(outcome)
end

---The message leaves now, unless it had been answered. A task waits for the answer.
---@type eddy.CallHandler
local function request(call, act, ...)
  call.is_aside, call.label = true, aside_label_of(call.name, call.traits, ...)
  local replay, arguments = call.start.replay, { n = select("#", ...), ... }
  local answer = not (replay and replay:has(call.label)) and act(...)
  if answer then future.watch(answer, type) end
  return future.task(
    once_stored,
    call,
    function() return (answer or act(unpack(arguments, 1, arguments.n))):await() end
  )
end

---@type eddy.CallHandler
local function tell_after(call, _, ref, delay, ...)
  local kept = message.copy { n = select("#", ...), ... }
  local rest_ms = rest_of(call, duration.check(delay, "tell_after"))
  return timer.after(rest_ms, function() ref:tell(unpack(kept, 1, kept.n)) end)
end

---@type eddy.CallHandler
local function after(call, act, delay, callback)
  return act(rest_of(call, duration.check(delay, "eddy.after")), callback)
end

---Each tick is noted. A replay goes through the noted ones at once, and then keeps the timer's old beat.
---@type eddy.CallHandler
local function every(call, _, interval, callback)
  options.argument("eddy.every: the callback", options.callable, callback)
  local age_ms, replay = age_of(call), call.start.replay
  call.label = Replay.ASIDE .. "tick " .. at_once(call, require("eddy.base.crypto").random_id)
  local is_behind = replay and replay:has(call.label)
  local ticker
  ticker = timer.every_since(age_ms, interval, function()
    if is_behind then return end
    local has_room, err = true, nil
    if is_live(call.instance, call.start) then
      has_room, err = pcall(count_step, call.instance)
    end
    if not has_room then
      ticker:cancel()
      error(err)
    end
    record(call, { n = 0 })
    callback()
  end)
  local function catch_up()
    while timer.is_live(ticker) and replay and replay:has(call.label) do
      recall(call, false)
      -- Its failure was logged the first time.
      pcall(callback)
    end
    is_behind = false
  end
  if is_behind then timer.after(0, catch_up) end
  return ticker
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
  if not (raised and is_transient(outcome.err)) then record(call, has_timed_out and outcome or { n = 0 }) end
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

---@param name string
---@param traits eddy.CallTraits
---@param act function
---@param ... any
---@return any ...
local function perform(name, traits, act, ...)
  local instance, is_aside, start = running_instance()
  if not start then return act(...) end
  if instance then count_step(instance) end
  local label = UNADDRESSED[name] and (is_aside and Replay.ASIDE or "") .. name
    or (is_aside and aside_label_of or label_of)(name, traits, ...)
  local call = { instance = instance, start = start, is_aside = is_aside, name = name, traits = traits, label = label }
  return (HANDLERS[name] or traits.is_immediate and at_once or once_stored)(call, act, ...)
end

---@type table<string, string>
local NOTES = {}
for _, label in ipairs { "emit", "success", "failure" } do
  NOTES[label] = label .. "\0"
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
  return replay:recall(start, is_aside and Replay.ASIDE .. label or label, false) ~= nil
end

---@param start eddy.Start
---@param label "emit"|"success"|"failure"
function calls.note_given(start, label)
  local instance, is_aside = running_instance()
  if not instance or instance.start ~= start then return end
  local text = is_aside and Replay.ASIDE .. NOTES[label] or NOTES[label]
  C.journal_note(instance.engine.handle, instance.slot, C.ENTRY_CALL, text, #text)
  if is_aside then instance.engine.output:on_change() end
end

---@return boolean
local function is_replaying()
  local instance = running_instance()
  return instance and instance.start.replay and instance.start.replay.is_quiet or false
end

recorded.use { perform = perform, is_replaying = is_replaying }

return calls
