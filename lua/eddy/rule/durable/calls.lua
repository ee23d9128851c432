-- Gives each of a durable instance's calls, steps and results a label, under which it is recorded or replayed.
-- Loading this module turns that on for the cell.
local Order = require "eddy.rule.durable.outcome_order"
local count_step = require "eddy.rule.durable.history_limit"
local fiber = require "eddy.runtime.fiber"
local history = require "eddy.rule.durable.history"
local labels = require "eddy.rule.durable.labels"
local recorded = require "eddy.runtime.recorded"
local recording = require "eddy.rule.durable.recording"
local sends = require "eddy.rule.durable.sends"
local steps = require "eddy.rule.workflow.steps"
local task_failures = require "eddy.rule.durable.task_failures"
local timed_calls = require "eddy.rule.durable.timed_calls"
local C = require("eddy.base.host").bind "rule/journal"

local ASIDE, PREFIX = history.ASIDE, history.ASIDE .. "id"

local calls = { in_progress = recording.in_progress, unpack_outcome = recording.unpack_outcome }

---Their arguments are futures or code, which a restart changes.
local UNADDRESSED = { ["future:await"] = true, ["eddy.after"] = true, ["eddy.every"] = true }
local SENDS = { ["ref:ask"] = true, ["ref:request"] = true, ["ref:tell"] = true }

---@param start eddy.Start
---@param name string of a task's call or result, which only its branch tells from others
---@return string
local function branch_label(start, name) return labels.in_branch(start.replay, ASIDE .. name, steps.branch_path(start)) end

---@param name string
---@param traits eddy.CallTraits
---@param act function
---@param ... any
---@return any ...
local function perform(name, traits, act, ...)
  local instance, is_aside, start = recording.running_instance()
  if not start then return act(...) end
  if instance then count_step(instance) end
  local label = UNADDRESSED[name] and (is_aside and branch_label(start, name) or name)
    or is_aside and recording.aside_label_of(instance, start, name, traits, ...)
    or labels.own(name, traits, ...)
  local call = { instance = instance, start = start, is_aside = is_aside, name = name, traits = traits, label = label }
  if SENDS[name] then
    call.is_send, call.place = true, name .. steps.next_place(start, name)
  end
  return (timed_calls.HANDLERS[name] or traits.is_immediate and recording.at_once or recording.once_stored)(
    call,
    act,
    ...
  )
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
    recording.note(call, C.ENTRY_CALL, PREFIX .. "\0" .. start.step_id_prefix)
  end
  start.step_id_prefix = stored or start.step_id_prefix
  if not stored and recording.is_live(call.instance, start) then
    sends.await_commit(call.instance --[[@as eddy.Instance]])
  end
  start.is_prefix_stored = true
end

---@param call eddy.RecordedCall
---@param id string a step's
---@return boolean has_receipt whether its next message to a durable actor can be known again
function calls.prepare_step_send(call, id)
  if not (recording.is_live(call.instance, call.start) and fiber.can_wait()) then return false end
  sends.prepare(call, id)
  return true
end

---As an eddy.CallSender's, for an ask, a request or a tell outside a step.
---@return string? id
---@return table<string, integer>? counts
function calls.prepare_send()
  local call = recording.in_progress()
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
  if not call.ticket then recording.take_ticket(call) end
  -- A wait that ends at once has no entry, but others have run after it all the same.
  if not call.ticket and start.has_tasks and fiber.can_wait() then pcall(Order.let_others_run) end
  recording.await_turn(call)
end

---@param kind "step"|"undo"
---@param name string
---@param place string its branch and its occurrence there
---@param act fun(pause?: fun(milliseconds: number)): any
---@return any ...
function calls.step(kind, name, place, act)
  local instance, is_aside, start = recording.running_instance()
  if not start then return act() end
  if instance then count_step(instance) end
  local call =
    { instance = instance, start = start, is_aside = is_aside, name = name, traits = NO_TRAITS, is_step = true }
  call.label = kind == "undo" and ASIDE .. "undo " .. place
    or is_aside and ("%sstep %s %s"):format(ASIDE, name, place)
    or "step " .. name
  call.prepare = store_prefix
  local pause = not is_aside and function(delay_ms) timed_calls.sleep_counted(delay_ms, start) end or nil
  return recording.once_stored(call, act, pause)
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

---Whether the instance had already given this result or failure before a restart.
---@param start eddy.Start
---@param label "emit"|"success"|"failure"
---@return boolean
function calls.has_given(start, label)
  local replay = start.replay
  if not replay then return false end
  local instance, is_aside = recording.running_instance()
  if not instance or instance.start ~= start then return false end
  recording.void_calls_after_task_error { instance = instance, start = start, is_aside = is_aside }
  return replay:recall(start, is_aside and branch_label(start, label) or label, false) ~= nil
end

---@param start eddy.Start
---@param label "emit"|"success"|"failure"
function calls.note_given(start, label)
  local instance, is_aside = recording.running_instance()
  if not instance or instance.start ~= start then return end
  local text = is_aside and branch_label(start, label) .. "\0" or NOTES[label]
  C.journal_note(instance.engine.handle, instance.slot, C.ENTRY_CALL, 0, text, #text)
  if is_aside then instance.engine.output:on_change() end
end

---@return boolean
local function is_replaying()
  local instance = recording.running_instance()
  return instance and instance.start.replay and instance.start.replay.is_quiet or false
end

---@param err eddy.Error
local function note_task_error(err)
  local instance, is_aside = recording.running_instance()
  if instance and not is_aside then task_failures.note_arrival(instance, err) end
end

require("eddy.base.globals").sort_pairs_when(function() return (select(3, recording.running_instance())) end)
recorded.use { perform = perform, is_replaying = is_replaying, note_task_error = note_task_error }

return calls
