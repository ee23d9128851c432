-- One start of a rule: the starting event, and how its instance settles.
--
-- It is the context that `eddy.event` and `eddy.emit` find, and what `success` and `failure` are bound to. Unlike the
-- instance it is never reused, so a late call never touches another.
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local progress = require("eddy.rule.hooks").progress

local BOUND_AT_ONCE = 64

---@class eddy.Start: eddy.Context
---@field rule_state eddy.RuleState
---@field event any
---@field source integer the sink's number for it
---@field id any
---@field replay? eddy.Replay while a recovered instance has some of it ahead
---@field is_forgotten? boolean its key left the process while its instance was calling out
---@field instance? eddy.Instance for the tasks and timers of a durable one
local Start = {}
Start.__index = Start

---What it becomes. A field would double the size of every start.
---@class eddy.SettledStart: eddy.Start
local Settled = setmetatable({}, Start)
Settled.__index = Settled

---@return eddy.Start
function Start:share()
  if self.rule_state.is_durable then self.instance = self.instance or fiber.current.owner or nil end
  return self
end

---@return boolean
function Start:is_durable()
  return self.rule_state.is_durable or self.rule_state.sink.sources[self.source].durable or false
end

---@return string # where its event came from, for messages
function Start:place()
  local source = self.rule_state.sink.sources[self.source]
  return contract.place(source.name, source.unit, self.id)
end

---@param source_number integer
---@param id any
---@return string # where a later event came from, without the source's name if that is this one's
function Start:place_of(source_number, id)
  local sources = self.rule_state.sink.sources
  local source = sources[source_number]
  if source == sources[self.source] then return ("%s %s"):format(source.unit or "event", id) end
  return contract.place(source.name, source.unit, id)
end

---The text is not kept for each instance, so it is written anew.
---@return eddy.EventInfo
function Start:describe()
  local ok, raw = pcall(require("eddy.json").encode, self.event)
  return { source = self.rule_state.sink.sources[self.source].name, id = self.id, attempt = 1, raw = ok and raw or nil }
end

---@param value any raises if it is not JSON
---@param label? "success" if it is the last
function Start:emit(value, label)
  local ledger = self.rule_state.ledger
  if value == nil or ledger and ledger.has_given(self, label or "emit") then return end
  if progress.notify then progress.notify(self, "result", value) end
  self.rule_state.sink:write(value)
  if ledger then ledger.note_given(self, label or "emit") end
end

function Start:close() setmetatable(self, Settled) end

---@param err eddy.Error
function Start:fail(err)
  local rule, ledger = self.rule_state.rule, self.rule_state.ledger
  if progress.notify then progress.notify(self, "failed", err) end
  self:close()
  if ledger and ledger.has_given(self, "failure") then return end
  if ledger then ledger.note_given(self, "failure") end
  require("eddy.metrics.registry").count("rule_failures_total", rule.name)
  -- A tail call such as `return failure(...)` leaves no frame of the script's.
  if not err.where and rule.script.where then
    err.where, err.traceback = rule.script.where, rule.script.where
  end
  self.rule_state.sink:fail(rule.what, err, self.event, self.source, self.id)
end

---@param value any
function Start:succeed(value)
  local ok, err = xpcall(self.emit, errors.capture, self, value, "success")
  if not ok then return self:fail(errors.capture(err)) end
  self:close()
end

---@param err eddy.Error
function Settled:fail(err)
  local subject = ("%s: the instance that %s started had already settled"):format(
    self.rule_state.rule.what,
    self:place()
  )
  require("eddy.runtime.report").error(subject, err, "warn")
end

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

---Each start, and then its `success` and its `failure` or false, for the rules whose `run` takes so many.
---@type table<boolean, { [integer]: any, count: integer }>
local bound = { [true] = { count = 0 }, [false] = { count = 0 } }

-- LuaJIT cannot compile the making of a closure, so they are made in bulk, off the path that every event takes.
---@param takes_failure boolean
local function bind_more(takes_failure)
  local stock = bound[takes_failure]
  for index = 1, 3 * BOUND_AT_ONCE, 3 do
    local self = setmetatable({ rule_state = false, event = false, source = false, id = false }, Start)
    stock[index] = self
    stock[index + 1] = function(value) return self:succeed(value) end
    stock[index + 2] = takes_failure and function(err) return self:fail(errors.capture(err)) end
  end
  stock.count = 3 * BOUND_AT_ONCE
end

---@param rule_state eddy.RuleState
---@param event any
---@param source integer
---@param id any
---@param takes_failure boolean
---@return eddy.Start
---@return fun(value: any) success
---@return fun(err: any)? failure
function Start.bound(rule_state, event, source, id, takes_failure)
  local stock = bound[takes_failure]
  if stock.count == 0 then bind_more(takes_failure) end
  local last = stock.count
  local self, success, failure = stock[last - 2], stock[last - 1], stock[last]
  stock[last - 2], stock[last - 1], stock[last], stock.count = false, false, false, last - 3
  self.rule_state, self.event, self.source, self.id = rule_state, event, source, id
  return self, success, failure or nil
end

return Start
