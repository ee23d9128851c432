-- One start of a rule: the starting event, and how its instance settles.
--
-- It is the context that `eddy.event` and `eddy.emit` find, and what `success` and `failure` are bound to. Unlike the
-- instance it is never reused, so a late call never touches another.
local closure_stock = require "eddy.base.closure_stock"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local event_id = require "eddy.stream.time.event_id"
local fiber = require "eddy.runtime.fiber"
local message = require "eddy.value.message"
local native = require "eddy.rule.native"
local progress = require("eddy.rule.hooks").progress

local WHOLE_EVENT = native.WHOLE_EVENT

---@class eddy.Start: eddy.Context, eddy.CallSender
---@field rule_state eddy.RuleState
---@field event any as `run` is given it, which may be only a partial event (host/rule/partial_event.h)
---@field source integer its origin's number
---@field id any
---@field replay? eddy.Replay while a recovered instance has some of it ahead
---@field order? eddy.OutcomeOrder during a replay, and once a durable one with tasks or timers has an outcome
---@field notes? integer how many outcomes a durable one has recorded
---@field committed_changes? integer see rule/durable/sends.lua
---@field is_forgotten? boolean its key left the process while its instance was calling out
---@field instance? eddy.Instance for the tasks and timers of a durable one
---@field task_failures? eddy.TaskFailures once a call of a durable one's task has failed
---@field has_tasks? boolean it has started a task or a timer
---@field timers? table<eddy.Timer, true> those that a durable one has set
---@field waits? integer how many a durable one has begun
---@field has_returned? boolean from `run`, while calling out
---@field is_stopping? boolean it is to make no new call, begin no new wait and give no new result
---@field is_halted? boolean it has come to one of those, and its coroutine is suspended for good
---@field is_ending? boolean it has been cancelled, or ended by another instance or a permanent error
---@field is_undoing? boolean its coroutine runs `undos` rather than `run`
---@field is_abandoned? boolean its instance has been parked or has ended, or goes on under another start
---@field on_stopped? fun(slot: integer) what follows once its coroutine has been given up
---@field undos? eddy.Undo[]
---@field step_id_prefix? string random, and the same in every replay
---@field is_prefix_stored? boolean
---@field code? eddy.Code a durable one's, once it has been needed
---@field timer_branch? eddy.Branch
---@field branch? eddy.Branch that of its own coroutine
---@field step? string the name of its latest step
---@field stepped_ms? number how long its steps have taken since its last wait
---@field call? string the name of the recorded call that it is in
---@field since? number when it began to call out, or its present step
---@field wakes_at? number while it sleeps
local Start = {}
Start.__index = Start

---What it becomes. A field would double the size of every start.
---@class eddy.SettledStart: eddy.Start
local Settled = setmetatable({}, Start)
Settled.__index = Settled

---Has a partial event hold the packed event, which the host keeps only while the instance lives.
---@private
function Start:keep_event()
  local slot = type(self.event) == "table" and rawget(self.event, WHOLE_EVENT)
  if type(slot) == "number" then self.event[WHOLE_EVENT] = native.packed_start(self.rule_state.handle, slot) end
end

---@return any # with what the instance has changed in it
function Start:whole_event()
  self:keep_event()
  local packed = type(self.event) == "table" and rawget(self.event, WHOLE_EVENT)
  if not packed then return self.event end
  local whole = message.from_string(packed)
  for name, value in pairs(self.event) do
    if type(value) == "table" then whole[name] = value end
  end
  return whole
end

---Its instance is about to be removed, and may yet call `success` or `failure` from elsewhere.
function Start:outlive() self:keep_event() end

---@return eddy.Start
function Start:share()
  self:keep_event()
  self.has_tasks = true
  if self.rule_state.journal then self.instance = self.instance or fiber.current.owner or nil end
  return self
end

function Start:branch_off(body, is_for_items)
  return self.rule_state.journal and require("eddy.rule.workflow.steps").branch_off(self, body, is_for_items)
end

function Start:prepare_send()
  if self.rule_state.journal then return self.rule_state.journal.calls.prepare_send() end
end

---@return boolean
function Start:is_durable()
  return self.rule_state.journal and true or self.rule_state.output.origins.list[self.source].durable or false
end

---@return string # where its event came from, for messages
function Start:place()
  local source = self.rule_state.output.origins.list[self.source]
  return contract.place(source.name, source.unit, (event_id.split(self.id)))
end

---@param source_number integer
---@param id any
---@return string # where a later event came from, without the source's name if that is this one's
function Start:place_of(source_number, id)
  local sources = self.rule_state.output.origins.list
  local source = sources[source_number]
  id = event_id.split(id)
  if source == sources[self.source] then return ("%s %s"):format(source.unit or "event", id) end
  return contract.place(source.name, source.unit, id)
end

---The text is not kept for each instance, so it is written anew.
---@return eddy.EventInfo
function Start:describe()
  local ok, raw = pcall(require("eddy.json").encode, event_id.original(self.id, self:whole_event()))
  return {
    source = self.rule_state.output.origins.list[self.source].name,
    id = (event_id.split(self.id)),
    attempt = 1,
    raw = ok and raw or nil,
  }
end

---@return number? # its instance's event time, unless a task or a timer asks
function Start:now()
  local owner = fiber.current and fiber.current.owner
  if owner and owner.start == self then return require("eddy.rule.native").now(owner.engine.handle, owner.slot) end
end

---@param value any raises if it is not JSON
---@param label? "success" if it is the last
function Start:emit(value, label)
  local journal = self.rule_state.journal
  if value == nil or journal and journal.has_given(self, label or "emit") or self.is_stopping then return end
  if progress.notify then progress.notify(self, "result", value) end
  local output = self.rule_state.output
  output:write(value, output.needs_times and self:now() or nil)
  if journal then journal.note_given(self, label or "emit") end
end

function Start:close() setmetatable(self, Settled) end

---Writes the failure of an instance to its loop's `failed`. That of a durable one names its key.
---@param rule_state eddy.RuleState
---@param err eddy.Error
---@param event any its starting event
---@param source integer
---@param id any
---@param is_parked? boolean
function Start.report(rule_state, err, event, source, id, is_parked)
  local rule, details = rule_state.rule, {}
  require("eddy.metrics.registry").count("rule_failures_total", rule.name)
  -- A tail call such as `return failure(...)` leaves no frame of the script's.
  if not err.where and rule.script.where then
    err.where, err.traceback = rule.script.where, rule.script.where
  end
  local subject = rule.subject
  if rule_state.journal then
    details.key, details.parked = rule:key_for_users((rule.key_of(event))), is_parked and rule.name or nil
    subject = subject .. rule:describe_key(details.key, is_parked):gsub("%%", "%%%%")
  end
  rule_state.output:fail(subject, err, event, source, id, details)
end

---@param err eddy.Error
function Start:fail(err)
  local journal = self.rule_state.journal
  if progress.notify then progress.notify(self, "failed", err) end
  self:close()
  if journal and journal.has_given(self, "failure") or self.is_stopping then return end
  if journal then journal.note_given(self, "failure") end
  Start.report(self.rule_state, err, self:whole_event(), self.source, self.id)
end

---@param value any
function Start:succeed(value)
  local ok, err = xpcall(self.emit, errors.capture, self, value, "success")
  if not ok then return self:fail(errors.capture(err)) end
  self:close()
end

---@param err eddy.Error
function Settled:fail(err)
  if self.is_stopping then return end
  local subject = ("%s: the instance that %s started had already settled"):format(
    self.rule_state.rule.what,
    self:place()
  )
  require("eddy.runtime.report").error(subject, err, "warn")
end

function Settled.outlive() end

function Settled:emit() self:fail(errors.new("late", "eddy.emit was ignored")) end

function Settled:succeed() self:fail(errors.new("late", "a call of success was ignored")) end

---@param rule_state eddy.RuleState
---@param event any
---@param source integer
---@param id any
---@return eddy.Start
function Start.new(rule_state, event, source, id)
  return setmetatable({ rule_state = rule_state, event = event, source = source, id = id }, Start)
end

---@param takes_failure boolean
---@return fun(): eddy.Start, function, function? # gives a start, its `success` and its `failure`
local function stock_of(takes_failure)
  return closure_stock(function()
    local self = Start.new(false, false, false, false) ---@diagnostic disable-line: param-type-mismatch
    local failure = takes_failure and function(err) return self:fail(errors.capture(err)) end or nil
    return self, function(value) return self:succeed(value) end, failure
  end)
end

local take_with_failure, take_without = stock_of(true), stock_of(false)

---@param rule_state eddy.RuleState
---@param event any
---@param source integer
---@param id any
---@param takes_failure boolean
---@return eddy.Start
---@return fun(value: any) success
---@return fun(err: any)? failure
function Start.bound(rule_state, event, source, id, takes_failure)
  local self, success, failure = (takes_failure and take_with_failure or take_without)()
  self.rule_state, self.event, self.source, self.id = rule_state, event, source, id
  return self, success, failure
end

return Start
