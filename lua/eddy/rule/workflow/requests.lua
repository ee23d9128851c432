-- One engine's part of what rule/workflow/control.lua asks.
local cell = require "eddy.runtime.cell"
local codec = require "eddy.value.codec"
local history = require "eddy.rule.durable.history"
local json = require "eddy.json"
local message = require "eddy.value.message"
local native = require "eddy.rule.native"
local snapshot = require "eddy.runtime.snapshot"
local wait = require "eddy.runtime.wait"
local C = require("eddy.base.host").bind "rule/journal"

local requests = {}

---@class eddy.WorkflowRequest: eddy.OperatorRequest
---@field action "instances"|"cancel"|"resume"|"migrate"
---@field key? any as the rule's `key_of` would give it; default: all keys
---@field state? string only the instances in this state
---@field limit? integer
---@field history? boolean
---@field again? boolean
---@field check? boolean

---@class eddy.InstanceRow
---@field key any
---@field state "waiting"|"calling"|"parked"
---@field step? string the latest that it has begun, or else the call that it is in or that has failed
---@field since number when it came into that state; for a wait, by the rule's clock
---@field deadline? number of its wait, or the end of its sleep
---@field event any the one that started it
---@field events any[] those that its wait has taken so far, or that are kept for it while it is parked
---@field error? string why it is parked
---@field now? number its `cep.now()`; this and the rest only with `history`
---@field at? string its file and line
---@field version? string
---@field source? string the text of that file, in its version
---@field history? { kind: string, time?: number, name?: string, event?: any }[]

---@param engine eddy.Engine
---@param slot integer
---@return any
local function key_of(engine, slot)
  local key, is_digits = native.key_of(engine.handle, slot)
  local rule = engine.rule_states[native.identify(engine.handle, slot)].rule
  return rule:key_for_users(is_digits and json.integer(key) or key)
end

---@param entry eddy.JournalEntry
---@return table?
local function describe_entry(entry)
  local kind, time = entry.kind, entry.time < math.huge and entry.time or nil
  if kind == C.ENTRY_EVENT or kind == C.ENTRY_KEPT then
    return { kind = "event", time = time, event = message.from_string(entry.text) }
  end
  if kind == C.ENTRY_DEADLINE then return { kind = "deadline", time = time } end
  if kind == C.ENTRY_ENDING then return { kind = "cancelled", time = time, name = entry.text } end
  if kind == C.ENTRY_PARKED then
    return { kind = "failed", time = time, name = message.from_string(entry.text).error }
  end
  if entry.time == 0 then return nil end
  local name, is_step = history.name_of(entry.label)
  return { kind = is_step and "step" or "call", time = not entry.is_format_1 and time or nil, name = name }
end

---@param row eddy.InstanceRow
---@param engine eddy.Engine a durable one
---@param slot integer
local function add_history(row, engine, slot)
  local record, code_number, time = native.record_of(engine.handle, slot)
  row.history = { { kind = "event", time = time, event = row.event } }
  for _, entry in ipairs(history.read(record).entries) do
    row.history[#row.history + 1] = describe_entry(entry)
  end
  local version, path = engine.journal.codes.by_number[code_number].version, row.at and row.at:match "^(.*):"
  row.version = version and version.id
  row.source = version and version.sources and path and snapshot.versions().text_of(version.sources, path) or nil
end

---@param engine eddy.Engine
---@param slot integer
---@return any[]
local function kept_events(engine, slot)
  local past, events = history.read((native.record_of(engine.handle, slot))), {}
  for _, entry in ipairs(past.entries) do
    if entry.kind == C.ENTRY_KEPT then events[#events + 1] = entry.text end
  end
  events = table.move(events, #events - past.kept + 1, #events, 1, {})
  for place, packed in ipairs(events) do
    events[place] = message.from_string(packed)
  end
  return events
end

---@type table<string, fun(engine: eddy.Engine, slot: integer, request: eddy.WorkflowRequest): any>
local ACTIONS = {}

function ACTIONS.instances(engine, slot, request)
  local self, parked, handle = engine.instances[slot], engine.parked[slot], engine.handle
  local first_wait, start = engine.first_waits[select(3, native.identify(handle, slot))], self and self.start
  local now, due, events = native.progress_of(handle, slot)
  now = now < math.huge and now or nil
  local row = { key = key_of(engine, slot), state = "waiting", step = start and start.step, since = now }
  if engine.journal then
    row.event = select(4, native.record_of(handle, slot))
  elseif start or first_wait then
    row.event = start and start:whole_event() or native.starting_event(handle, slot)
  end
  if parked then
    row.state, row.step, row.since, row.error = "parked", parked.step, parked.since, parked.error
    events = kept_events(engine, slot)
  elseif not (first_wait or self and self.is_waiting) then
    row.state, row.since, due = "calling", start and start.since or now, start and start.wakes_at
    row.step = start and (start.call or start.step)
  end
  row.deadline, row.events = due and due < math.huge and due or nil, setmetatable(events or {}, codec.array)
  if not request.history then return row end
  row.now = now
  row.at = self and select(2, require("eddy.base.errors").traceback(self.thread))
    or (parked or {}).at
    or (first_wait or {}).where
  if engine.journal then add_history(row, engine, slot) end
  return row
end

function ACTIONS.cancel(engine, slot) return require("eddy.rule.workflow.ending").cancel(engine, slot, "cancelled") end

function ACTIONS.resume(engine, slot, request)
  return engine.parked[slot] and require("eddy.rule.workflow.parking").resume(engine, slot, request.again)
end

function ACTIONS.migrate(engine, slot, request)
  if not engine.journal then return nil end
  local key = key_of(engine, slot)
  local is_concerned, obstacle = require("eddy.rule.workflow.migration").migrate(engine, slot, request.check)
  return is_concerned and (obstacle and { key = key, reason = obstacle } or true)
end

---@param engine eddy.Engine
---@param number integer the rule's
---@param request eddy.WorkflowRequest
---@return integer[]?
local function find_slots(engine, number, request)
  if request.key ~= nil then return native.slots_of(engine.handle, number, codec.native.pack(request.key)) end
  if request.state ~= "parked" then
    return native.slots_of(engine.handle, number, nil, not request.state and request.limit or nil)
  end
  local slots = {}
  for slot in pairs(engine.parked) do
    if native.identify(engine.handle, slot) == number then slots[#slots + 1] = slot end
  end
  table.sort(slots)
  return slots
end

---@param engine eddy.Engine
---@param request eddy.WorkflowRequest
---@return { count: integer, rows: table[] } # `count` is of the instances that it reached and that gave no row
function requests.serve(engine, request)
  local answer, act = { count = 0, rows = {} }, ACTIONS[request.action]
  for number, state in ipairs(engine.rule_states) do
    if request.changes_state and not engine:run(true) then error(require("eddy.runtime.lifecycle").cancellation()) end
    local slots = state.rule.what == request.what and find_slots(engine, number, request) or {}
    local ages = {}
    for place, slot in ipairs(slots) do
      ages[place] = select(2, native.identify(engine.handle, slot))
    end
    for place, slot in ipairs(slots) do
      -- Acting on one instance may have ended another.
      local result = select(2, native.identify(engine.handle, slot)) == ages[place] and act(engine, slot, request)
      if type(result) == "table" and (request.state or result.state) == result.state then
        table.insert(answer.rows, result)
      end
      if result == true then answer.count = answer.count + 1 end
      if #answer.rows == request.limit then break end
      if cell.turn_is_over() then
        wait.turn "a request to a rule"
        if request.changes_state then engine:run(true) end
      end
    end
  end
  if request.changes_state then engine:catch_up() end
  return answer
end

return requests
