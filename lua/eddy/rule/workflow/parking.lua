-- Parked instances. One has a record and no coroutine, and the host adds its key's events to that record.
local Start = require "eddy.rule.start"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local event_id = require "eddy.stream.time.event_id"
local history = require "eddy.rule.durable.history"
local message = require "eddy.value.message"
local native = require "eddy.rule.native"
local series = require("eddy.metrics.registry").series
local C = require("eddy.base.host").bind "rule/journal"

local parking = {}

---@class eddy.Parked
---@field error? string set, as is `since`, before it is recorded
---@field since? number
---@field step? string the step or call that failed, or else its latest step
---@field at? string the file and line of the error
---@field has_failed_call? boolean that call's outcome is void, so the instance makes it again when it is resumed
---@field needs_code? boolean its code does not load or does not fit its record. Each start tries it again
---@field is_exclusive? boolean
---@field slot? integer while it is parked; not recorded

---@param engine eddy.Engine
---@param slot integer
---@return eddy.RuleState
local function rule_state_of(engine, slot) return engine.rule_states[native.identify(engine.handle, slot)] end

---@param engine eddy.Engine
---@param slot integer
---@return eddy.History
local function history_of(engine, slot) return history.read((native.record_of(engine.handle, slot))) end

---@param engine eddy.Engine
---@param slot integer one that has been reset
---@param parked eddy.Parked as its record has it
---@param kept integer
function parking.enter(engine, slot, parked, kept)
  local gauge = series("rule_parked", rule_state_of(engine, slot).rule.name)
  engine.parked[slot], parked.slot, gauge[0] = parked, slot, gauge[0] + 1
  native.park(engine.handle, slot, kept, parked.is_exclusive)
  require("eddy.rule.workflow.retries").watch(engine, slot)
end

---The caller then resets or removes it.
---@param engine eddy.Engine
---@param slot integer
---@return boolean was_parked
function parking.leave(engine, slot)
  if not engine.parked[slot] then return false end
  local gauge = series("rule_parked", rule_state_of(engine, slot).rule.name)
  engine.parked[slot], gauge[0] = nil, gauge[0] - 1
  return true
end

---@param engine eddy.Engine
---@param slot integer
---@param err eddy.Error
function parking.warn(engine, slot, err)
  local rule, event, source, id = rule_state_of(engine, slot).rule, select(4, native.record_of(engine.handle, slot))
  local origin, key = engine.output.origins.list[source], rule:key_for_users((rule.key_of(event)))
  local subject = rule.subject:format(contract.place(origin.name, origin.unit, (event_id.split(id))))
  require("eddy.runtime.report").error(subject .. rule:describe_key(key, engine.parked[slot] ~= nil), err, "warn")
end

---@param engine eddy.Engine
---@param slot integer
---@param parked eddy.Parked
---@param err eddy.Error
local function park(engine, slot, parked, err)
  parked.error, parked.at = require("eddy.base.bytes").readable(tostring(err)), err.where
  parked.since, parked.is_exclusive = clock.now(), native.is_exclusive(engine.handle, slot)
  history.note(engine, slot, C.ENTRY_PARKED, message.to_string(parked), parked.since)
  native.reset(engine.handle, slot)
  parking.enter(engine, slot, parked, history_of(engine, slot).kept)
  local _, _, _, event, source, id = native.record_of(engine.handle, slot)
  Start.report(rule_state_of(engine, slot), err, event, source, id, true)
end

---@param entry eddy.JournalEntry
---@return eddy.Error?
local function error_of(entry)
  return entry.text ~= "" and require("eddy.rule.durable.calls").unpack_outcome(entry.text).err or nil
end

---The calls of tasks whose error the instance has raised. Failing those, its own call since its last wait whose error
---it has raised, or else its last call if that failed. It has dealt with any other error.
---@param past eddy.History
---@param err eddy.Error
---@return string[] labels
local function find_failed_calls(past, err)
  local failed, has_waited, is_last, last_failed = {}, false, true, nil
  for place = #past.entries, 1, -1 do
    local entry = past.entries[place]
    if entry.kind == C.ENTRY_EVENT or entry.kind == C.ENTRY_DEADLINE then
      has_waited = true
    elseif entry.label and entry.time > 0 then
      local own, is_aside = error_of(entry), entry.label:sub(1, 1) == history.ASIDE
      local is_raised = own and err.message:find(own.message, 1, true)
      local may_be_cause = not (is_aside or has_waited or failed[1])
      if is_raised and (is_aside and is_last or may_be_cause) then failed[#failed + 1] = entry.label end
      if may_be_cause and own and is_last then last_failed = entry.label end
      if not is_aside and (failed[1] or has_waited) then break end
      is_last = is_last and is_aside
    end
  end
  return failed[1] and failed or { last_failed }
end

---@param engine eddy.Engine
---@param slot integer one that has no coroutine
---@param err eddy.Error what it has raised
---@param start eddy.Start
function parking.park_for_error(engine, slot, err, start)
  local failed = find_failed_calls(history_of(engine, slot), err)
  failed = require("eddy.rule.durable.task_failures").find(start, err, failed) or failed
  for _, label in ipairs(failed) do
    history.note(engine, slot, C.ENTRY_VOID, label)
  end
  local step = failed[1] and history.name_of(failed[1]) or start.step
  park(engine, slot, { step = step, has_failed_call = failed[1] ~= nil }, err)
end

---@param engine eddy.Engine
---@param slot integer one that has no coroutine
---@param reason string
function parking.park_for_code(engine, slot, reason)
  local name, past = rule_state_of(engine, slot).rule.name, history_of(engine, slot)
  local advice = "; `eddy migrate %s` moves it to the present code if that fits its history, and `eddy cancel` ends it"
  local err = errors.bare("failed", reason .. advice:format(name))
  if not past.parked then return park(engine, slot, { needs_code = true }, err) end
  native.reset(engine.handle, slot)
  parking.enter(engine, slot, past.parked, past.kept)
  parking.warn(engine, slot, err)
end

---@param engine eddy.Engine
---@param slot integer one that has no coroutine
---@param fault? eddy.Error
function parking.park_for_version(engine, slot, fault)
  parking.park_for_code(engine, slot, "the version that it began on does not load: " .. tostring(fault))
end

---@param engine eddy.Engine
---@param slot integer
local function reopen_last_call(engine, slot)
  local entries, kind = history_of(engine, slot).entries, C.ENTRY_VOID
  for place = #entries, 1, -1 do
    local entry = entries[place]
    if entry.kind == C.ENTRY_EVENT or entry.kind == C.ENTRY_DEADLINE then kind = C.ENTRY_AGAIN end
    if entry.label and entry.time > 0 and history.name_of(entry.label) ~= "eddy.sleep" then
      return history.note(engine, slot, kind, entry.label)
    end
  end
end

---No instance may be running.
---@param engine eddy.Engine
---@param slot integer
---@param again? boolean if it raised by itself, it is to make its last call again
---@return boolean was_parked
function parking.resume(engine, slot, again)
  local parked = engine.parked[slot]
  if not parking.leave(engine, slot) then return false end
  if again and not parked.has_failed_call and not parked.needs_code then reopen_last_call(engine, slot) end
  history.note(engine, slot, C.ENTRY_RESUMED, "")
  require("eddy.rule.workflow.ending").rerun(engine, slot)
  return true
end

return parking
