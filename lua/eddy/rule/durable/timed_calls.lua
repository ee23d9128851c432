-- The recorded calls that involve timers or tasks, each of which a replay has to take up in its own way.
local clock = require "eddy.runtime.clock"
local count_step = require "eddy.rule.durable.history_limit"
local duration = require "eddy.base.duration"
local future = require "eddy.runtime.future"
local history = require "eddy.rule.durable.history"
local lifecycle = require "eddy.runtime.lifecycle"
local message = require "eddy.value.message"
local options = require "eddy.base.options"
local recording = require "eddy.rule.durable.recording"
local steps = require "eddy.rule.workflow.steps"
local timer = require "eddy.runtime.timer"
local wait = require "eddy.runtime.wait"
local keepalive = require("eddy.rule.instance").calling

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
  local since = recording.at_once(call, clock.now)
  call.label = label
  -- The time that recording has taken must not change the order of two timers with the same delay.
  return is_replayed and math.max(clock.now() - since, 0) or 0
end

---@param call eddy.RecordedCall
---@param delay_ms number
---@return number
local function rest_of(call, delay_ms) return math.max(delay_ms - age_of(call), 0) end

---@type eddy.CallHandler
local function sleep(call, _, time)
  -- Its duration is no target: a migration may change it.
  if not call.is_aside then call.label = call.name end
  local rest_ms = rest_of(call, duration.check(time, "eddy.sleep"))
  call.is_timed, call.start.call = not call.is_aside, call.is_aside and call.start.call or call.name
  local outcome = recording.recall(call, true)
  if outcome then return recording.give(outcome) end
  outcome = recording.make(call, sleep_counted, rest_ms, not call.is_aside and call.start or nil)
  recording.take_turn(call)
  return recording.give(outcome)
end

---An entry that only says when the call's code went on. A message to a durable actor needs one, since it waits for a
---commit the first time and not in a replay.
---@param call eddy.RecordedCall
---@param place string
---@return eddy.RecordedCall
local function turn_of(call, place)
  local label = history.TURN .. place
  return { instance = call.instance, start = call.start, is_aside = true, name = call.name, traits = {}, label = label }
end

---@param turn eddy.RecordedCall
---@return boolean # whether it is in the record, and has now been waited for
local function replay_turn(turn)
  local replay = turn.start.replay
  return replay ~= nil and replay:has(turn.label) and recording.recall(turn, true) ~= nil
end

---@param turn eddy.RecordedCall
local function record_turn(turn)
  recording.record(turn, { n = 0 })
  recording.take_turn(turn)
end

---@type eddy.CallHandler
local function tell(call, act, ...)
  recording.at_once(call, act, ...)
  if not call.start.has_tasks then return end
  local turn = turn_of(call, call.place --[[@as string]])
  if not replay_turn(turn) and call.send_ids then record_turn(turn) end
end

---The message leaves now, unless it had been answered. A task waits for the answer.
---@type eddy.CallHandler
local function request(call, act, ...)
  call.is_aside, call.label = true, recording.aside_label_of(call.instance, call.start, call.name, call.traits, ...)
  local replay, arguments = call.start.replay, { n = select("#", ...), ... }
  local turn, answer = turn_of(call, call.place --[[@as string]]), nil
  local is_recorded = replay and (replay:has(call.label) or replay:has_unclaimed(call.label))
  if not (replay_turn(turn) or call.start.is_stopping or is_recorded) then
    answer = recording.begin(call, act, ...)
    future.watch(answer, type)
    if call.send_ids and call.start.has_tasks then record_turn(turn) end
  end
  return future.task(
    recording.once_stored,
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
  local turn = turn_of(call, "timer" .. steps.next_place(call.start, history.TURN))
  local function await_turn()
    if not recording.recall(turn, true) then record_turn(turn) end
  end
  return own_timer(call, timer.prepare_with(set, await_turn))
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
  call.label, call.is_aside = history.TICK .. recording.at_once(call, require("eddy.base.crypto").random_id), true
  local is_behind = replay and replay:has(call.label)
  local ticker
  ticker = timer.every_since(age_ms, interval, function()
    if is_behind or call.start.is_stopping then return end
    local has_room, err = true, nil
    if recording.is_live(call.instance, call.start) then
      has_room, err = pcall(count_step, call.instance)
    end
    if not has_room then
      ticker:cancel()
      error(err)
    end
    recording.record(call, { n = 0 })
    recording.take_turn(call)
    if timer.is_live(ticker) then callback() end
  end)
  local function catch_up()
    while timer.is_live(ticker) and replay and replay:has(call.label) do
      recording.recall(call, false)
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
  local known = recording.recall(call, true)
  if known and known.err then error(known.err) end
  if known then return act(awaited) end
  local outcome, raised = recording.outcome_of(pcall(act, awaited, timeout))
  local has_timed_out = raised and outcome.err.kind == "timeout" and select(2, future.outcome(awaited)) ~= raised
  if not (raised and recording.is_transient(outcome.err)) then
    recording.record(call, has_timed_out and outcome or { n = 0 })
    recording.take_turn(call)
  end
  if raised then error(raised, 0) end
  return recording.give(outcome)
end

---By name, the calls that involve timers or tasks.
---@type table<string, eddy.CallHandler>
local HANDLERS = {
  ["eddy.after"] = after,
  ["eddy.every"] = every,
  ["eddy.sleep"] = sleep,
  ["ref:request"] = request,
  ["ref:tell"] = tell,
  ["ref:tell_after"] = tell_after,
  ["script:run"] = run_script,
  ["future:await"] = await,
}

return { HANDLERS = HANDLERS, sleep_counted = sleep_counted }
