-- Finds a rule's first wait (host/rule/first_wait.h) by interpreting the bytecode of its `run` up to that wait.
--
-- It follows only what has no side effect: constants, constructors, arithmetic, reads of variables and of the starting
-- event's fields, and calls of `cep`'s constructors or of functions that do no more than this. No branch is among
-- those, so every instance takes this path. Anything else raises the reason why the rule has no first wait.
local bit = require "bit"
local bytecode = require "eddy.base.bytecode"
local calls = require "eddy.rule.calls"
local field_use = require "eddy.base.field_use"
local is_constant_upvalue = require "eddy.base.is_constant_upvalue"
local member = require "eddy.rule.member"
local pattern = require "eddy.value.pattern"
local util = require "jit.util"

local arshift, is, OP, FIRST_ARGUMENT = bit.arshift, pattern.matchers, bytecode.OPCODES, bytecode.FIRST_ARGUMENT

local PRIMITIVES = { false, true }
-- The host checks them all at each start.
local MOST_DEPENDENCIES, MOST_STEPS = 256, 10000

-- A field of the starting event is represented by a *dummy*: a multiple of this, which no program writes.
local DUMMY = 2 ^ -1000 * math.pi

local MAKERS = { [member.all] = true, [member.any] = true, [member.seq] = true, [member.no] = true, [member.on] = true }
MAKERS[is.one_of], MAKERS[is.present] = true, true
local COMPARISONS = { [is.ne] = true, [is.lt] = true, [is.le] = true, [is.gt] = true, [is.ge] = true }

---Its list part is the names on the way to a field.
---@class eddy.FieldPath
---@field needs_number? boolean it is an option of `cep.on`, which might raise for a value unlike its dummy
---@field is_bound? boolean it is given to a comparison, which raises for a boolean

---Its list part is what it was built from, three values for each: a function, the number of an upvalue and its value;
---a table, a key and its value; or a table, false and a copy of the whole table.
---@class eddy.FirstWait
---@field script eddy.Script
---@field paths table<number, eddy.FieldPath> of the fields that it reads, by dummy
---@field member? eddy.Member
---@field limit_ms? number
---@field where? string the wait's file and line
---@field ignores_trace? boolean the code reads no more of the wait's result than its outcome

---The starting event, or a field of it.
---@class eddy.EventPart
---@field path eddy.FieldPath
---@field dummy number
---@field is_used? boolean as a value, so that it can have no parts
local Part = {}

---@class eddy.Analysis
---@field first_wait eddy.FirstWait
---@field seen table<table, "made"|"copied"> the tables that the code has made, and those that are dependencies
---@field steps integer
---@field entries integer of the dependencies
---@field code function the one being interpreted
---@field at integer its current instruction
---@field registers any[]
local Analysis = {}
Analysis.__index = Analysis

-- What `success` and `failure` are here.
local UNUSABLE = {}

---@generic T
---@param condition T
---@param reason string
---@return T
local function need(condition, reason) return condition or error(reason, 0) end

---@param holder function|table
---@param key any
---@param value any
---@return any value
function Analysis:depend(holder, key, value)
  local list = self.first_wait
  for at = 1, #list, 3 do
    if list[at] == holder and list[at + 1] == key then return value end
  end
  need(value ~= nil, "reads a variable that is nil")
  list[#list + 1], list[#list + 2], list[#list + 3] = holder, key, value
  return value
end

---@param value any which the wait may be built from
---@return any value
function Analysis:depend_on_contents(value)
  if type(value) ~= "table" or self.seen[value] or pattern.is_matcher(value) then return value end
  local copy = {}
  self.seen[value] = "copied"
  for key, each in pairs(value) do
    self.entries = self.entries + 1
    need(self.entries <= MOST_DEPENDENCIES, "uses a large table")
    copy[key] = self:depend_on_contents(each)
  end
  self:depend(value, false, copy)
  return value
end

---@param register integer
---@param value any
function Analysis:set(register, value) self.registers[register] = value end

---@param register integer
---@param may_be_field? boolean
---@return any
function Analysis:get(register, may_be_field)
  local value = self.registers[register]
  need(value ~= UNUSABLE, "uses success or failure")
  if getmetatable(value) ~= Part then return self:depend_on_contents(value) end
  value.is_used = true
  need(may_be_field and self.first_wait.paths[value.dummy], "uses the event other than as a field's value in a pattern")
  return value.dummy
end

---@param register integer
---@return number
function Analysis:number(register)
  return need(tonumber((self:get(register))), "computes with what is no number") --[[@as number]]
end

---@param number integer
---@return any
function Analysis:constant(number) return bytecode.constant(self.code, number) end

---@param model table
---@return table
function Analysis:new_table(model)
  local made = {}
  for key, value in pairs(model) do
    if type(value) ~= "table" then made[key] = value end
  end
  self.seen[made] = "made"
  return made
end

---@param register integer
---@param key any
---@param value any
function Analysis:fill(register, key, value)
  need(self.seen[self.registers[register]] == "made", "changes a table")
  need(value ~= nil or type(key) ~= "number", "has a nil in a list")
  self.registers[register][key] = value
end

---@param holder any
---@param name string|integer
---@return any
function Analysis:index(holder, name)
  need(type(holder) == "table" and not self.seen[holder] or self.seen[holder] == "copied", "reads from a value")
  if rawget(holder, "wait") == calls.wait then return holder[name] end
  if getmetatable(holder) ~= Part then return self:depend(holder, name, rawget(holder, name)) end
  need(not holder.is_used and type(name) == "string", "reads a field both whole and in part, or by a number")
  local part = setmetatable({ path = { unpack(holder.path) }, dummy = self.steps * DUMMY }, Part)
  table.insert(part.path, name)
  self.first_wait.paths[holder.dummy], self.first_wait.paths[part.dummy] = nil, part.path
  return part
end

---@param values any[]
---@param flag "needs_number"|"is_bound" to set for those that are fields
function Analysis:mark(values, flag)
  for _, value in pairs(values) do
    if self.first_wait.paths[value] then self.first_wait.paths[value][flag] = true end
  end
end

---@return string
function Analysis:place()
  return (util.funcinfo(self.code).loc:gsub("%d+$", util.funcinfo(self.code, math.max(self.at, 1)).currentline))
end

---Whether the code reads no more than the outcome from the result of the `cep.wait` that it has come to.
---@param base integer
---@param results? integer
---@return boolean
function Analysis:reads_only_outcome(base, results)
  local names = results == 1 and {} or results == 2 and field_use.find_reads(self.code, base, self.at + 1)
  if not names then return false end
  names.outcome, names.matched = nil, nil
  return next(names) == nil
end

---@param base integer
---@param count integer of its arguments
---@param results? integer the operand that says how many results are wanted: 2 for one, 0 for all
---@return any result
function Analysis:call(base, count, results)
  local callee, arguments, first_wait = self.registers[base], {}, self.first_wait
  local is_known = MAKERS[callee] or COMPARISONS[callee] or calls.terms[callee]
  for number = 1, count do
    local register = base + FIRST_ARGUMENT + number - 1
    arguments[number] = self.registers[register]
    if is_known then arguments[number] = self:get(register, COMPARISONS[callee]) end
  end
  local result
  if calls.terms[callee] then
    first_wait.member, first_wait.limit_ms = calls.terms[callee](unpack(arguments, 1, count))
    first_wait.where = self:place()
    first_wait.ignores_trace = callee == calls.wait and self:reads_only_outcome(base, results)
  elseif is_known then
    result = callee(unpack(arguments, 1, count))
    self.seen[result] = "made"
    if callee == member.on then self:mark(arguments[2] or {}, "needs_number") end
    if callee ~= is.ne then self:mark(arguments, "is_bound") end
  else
    result = self:interpret(callee, arguments)
  end
  need(first_wait.where or (results or 0) <= 2, "takes several results of a call")
  self:set(base, result)
  return result
end

---By opcode. Each is given the operands A, B, C and D.
---@type table<integer, fun(self: eddy.Analysis, a: integer, b: integer, c: integer, d: integer)>
local INSTRUCTIONS = {
  [OP.MOV] = function(self, a, _, _, d) self:set(a, self.registers[d]) end,
  [OP.KSTR] = function(self, a, _, _, d) self:set(a, self:constant(d)) end,
  [OP.KSHORT] = function(self, a, _, _, d) self:set(a, arshift(d * 65536, 16)) end,
  [OP.KNUM] = function(self, a, _, _, d) self:set(a, util.funck(self.code, d)) end,
  [OP.KPRI] = function(self, a, _, _, d) self:set(a, PRIMITIVES[d]) end,
  [OP.UGET] = function(self, a, _, _, d)
    local _, value = debug.getupvalue(self.code, d + 1)
    local is_constant = value ~= nil and is_constant_upvalue(self.code, d + 1)
    if not is_constant then self:depend(self.code, d + 1, value) end
    self:set(a, value)
  end,
  [OP.GGET] = function(self, a, _, _, d) self:set(a, self:index(getfenv(self.code), self:constant(d))) end,
  [OP.TNEW] = function(self, a) self:set(a, self:new_table {}) end,
  [OP.TDUP] = function(self, a, _, _, d)
    local template = self:constant(d)
    -- One that has neither a constant nor a field's name is there for a `nil`.
    need(next(template) ~= nil or require("eddy.value.nil_field").exists(template), "has a nil in a list")
    self:set(a, self:new_table(template))
  end,
  [OP.TGETS] = function(self, a, b, c) self:set(a, self:index(self.registers[b], self:constant(c))) end,
  [OP.TGETB] = function(self, a, b, c) self:set(a, self:index(self.registers[b], c)) end,
  [OP.TSETS] = function(self, a, b, c) self:fill(b, self:constant(c), self:get(a, true)) end,
  [OP.TSETB] = function(self, a, b, c) self:fill(b, c, self:get(a)) end,
  -- The index is the low bits of a number from 2^52 up.
  [OP.TSETM] = function(self, a, _, _, d) self:fill(a - 1, util.funck(self.code, d) - 2 ^ 52, self:get(a)) end,
  [OP.CALL] = function(self, a, b, c) self:call(a, c - 1, b) end,
  [OP.CALLM] = function(self, a, b, c) self:call(a, c + 1, b) end,
}
for offset, compute in ipairs {
  function(left, right) return left + right end,
  function(left, right) return left - right end,
  function(left, right) return left * right end,
  function(left, right) return left / right end,
} do
  local constant, at = util.funck, offset - 1
  INSTRUCTIONS[OP.ADDVN + at] = function(self, a, b, c) self:set(a, compute(self:number(b), constant(self.code, c))) end
  INSTRUCTIONS[OP.ADDNV + at] = function(self, a, b, c) self:set(a, compute(constant(self.code, c), self:number(b))) end
  INSTRUCTIONS[OP.ADDVV + at] = function(self, a, b, c) self:set(a, compute(self:number(b), self:number(c))) end
end

---Follows a function until it returns or comes to the wait.
---@param code any
---@param arguments any[]
---@return any result
function Analysis:interpret(code, arguments)
  local info = type(code) == "function" and util.funcinfo(code) or {}
  need(info.params and not info.isvararg and not info.source:find "^.%[eddy%]", "calls a function")
  local outer_code, outer_at, outer_registers, result = self.code, self.at, self.registers, nil
  self.code, self.at, self.registers = code, 0, { [0] = arguments[1], unpack(arguments, 2, info.params) }
  repeat
    self.at, self.steps = self.at + 1, self.steps + 1
    local instruction = need(self.steps < MOST_STEPS and bytecode.read(code, self.at), "runs for too long") --[[@as any]]
    local opcode, a, d = instruction.opcode, instruction.a, instruction.d
    local returns = opcode == OP.RET1 or opcode == OP.CALLT or opcode == OP.CALLMT
    if opcode == OP.RET1 then
      result = self.registers[a]
    elseif returns then
      result = self:call(a, opcode == OP.CALLT and d - 1 or d + 1)
    else
      need(INSTRUCTIONS[opcode], "branches, returns or has an effect")(self, a, instruction.b, instruction.c, d)
    end
  until returns or self.first_wait.where
  self.code, self.at, self.registers = outer_code or code, outer_code and outer_at or self.at, outer_registers
  return result
end

---@param script eddy.Script a rule's
---@return eddy.FirstWait|false
---@return string? reason why it has none
return function(script)
  local first_wait = { script = script, paths = {} }
  local self = setmetatable({ first_wait = first_wait, seen = {}, steps = 0, entries = 0 }, Analysis)
  local event = setmetatable({ path = {}, dummy = 0 }, Part)
  local ok, reason = pcall(self.interpret, self, script.call, { event, UNUSABLE, UNUSABLE })
  if first_wait.where then return first_wait end
  if ok or type(reason) ~= "string" then reason = ok and "returns" or "raises an error" end
  return false, ("%s %s before any wait"):format(self.code and self:place() or "its run", reason)
end
