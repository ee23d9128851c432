-- Finds a rule's first wait (host/rule/first_wait.h) by rehearsing the bytecode of its `run` up to the first wait.
--
-- It follows only what nobody could observe: constants, table constructors, reads of the starting event's fields and
-- calls of `cep`'s constructors. No branch is among those, so every instance takes this path. Anything else raises, and
-- the rule then has no first wait.
local bit = require "bit"
local calls = require "eddy.rule.calls"
local member = require "eddy.rule.member"
local util = require "jit.util"
local is = require("eddy.value.pattern").matchers

local band, rshift, arshift = bit.band, bit.rshift, bit.arshift

-- As LuaJIT 2.1 numbers them.
local MOV, KSTR, KSHORT, KNUM, KPRI, UGET, TNEW, TDUP = 18, 39, 41, 42, 43, 45, 52, 53
local TGETS, TSETS, TSETB, TSETM, CALLM, CALL, CALLMT, CALLT = 57, 61, 62, 63, 65, 66, 67, 68
local FIRST_ARGUMENT = require("ffi").abi "gc64" and 2 or 1
local PRIMITIVES = { false, true }

-- A field's *dummy value* is a multiple of this, which no program writes.
local DUMMY = 2 ^ -1000 * math.pi

local MAKERS = { [member.all] = true, [member.any] = true, [member.seq] = true, [member.no] = true, [member.on] = true }
MAKERS[is.one_of], MAKERS[is.present] = true, true
local COMPARISONS = { [is.ne] = true, [is.lt] = true, [is.le] = true, [is.gt] = true, [is.ge] = true }

---Its list part is the names on the way to a field.
---@class eddy.FieldPath
---@field needs_number? boolean a constructor is given the field, and might raise for a value unlike its dummy value

---Its list part is `run`, and then the number and the value of each upvalue that it rests on.
---@class eddy.FirstWait
---@field script eddy.Script
---@field paths table<number, eddy.FieldPath> of the fields that it reads, by dummy value
---@field member? eddy.Member
---@field limit_ms? number
---@field where? string the wait's file and line

---The starting event, or a field of it.
---@class eddy.EventPart
---@field path eddy.FieldPath
---@field dummy number
---@field is_used? boolean as a value, so that it can have no parts
local Part = {}

---@class eddy.Analysis
---@field run function
---@field first_wait eddy.FirstWait
---@field at integer the instruction in hand
---@field registers any[]
---@field made table<table, boolean> the tables that it may fill
local Analysis = {}
Analysis.__index = Analysis

---@param value any
---@return boolean # whether it is the module `eddy.cep`
local function is_library(value) return type(value) == "table" and rawget(value, "wait") == calls.wait end

-- What `success` and `failure` are here.
local UNUSABLE = {}

---@param register integer
---@param value any
function Analysis:set(register, value) self.registers[register] = value end

---@param register integer
---@param may_be_field? boolean
---@return any
function Analysis:get(register, may_be_field)
  local value = self.registers[register]
  if getmetatable(value) ~= Part then return assert(value ~= UNUSABLE) and value end
  value.is_used = true
  return assert(may_be_field and self.first_wait.paths[value.dummy]) and value.dummy
end

---@param number integer
---@return any
function Analysis:constant(number) return util.funck(self.run, -number - 1) end

---@param model table
---@return table
function Analysis:new_table(model)
  local made = {}
  for key, value in pairs(model) do
    if type(value) ~= "table" then made[key] = value end
  end
  self.made[made] = true
  return made
end

---@param register integer
---@param key any
---@param value any
function Analysis:fill(register, key, value)
  assert(self.made[self.registers[register]])
  self.registers[register][key] = value
end

---@param number integer
---@return any
function Analysis:upvalue(number)
  local _, value = debug.getupvalue(self.run, number)
  if type(value) ~= "string" and type(value) ~= "number" then
    assert(is_library(value) or MAKERS[value] or COMPARISONS[value] or calls.terms[value])
  end
  for at = 2, #self.first_wait, 2 do
    if self.first_wait[at] == number then return value end
  end
  table.insert(self.first_wait, number)
  table.insert(self.first_wait, value)
  return value
end

---@param holder any
---@param name string
---@return any
function Analysis:index(holder, name)
  if getmetatable(holder) ~= Part then return assert(is_library(holder)) and holder[name] end
  assert(not holder.is_used)
  local part = setmetatable({ path = { unpack(holder.path) }, dummy = self.at * DUMMY }, Part)
  table.insert(part.path, name)
  self.first_wait.paths[holder.dummy], self.first_wait.paths[part.dummy] = nil, part.path
  return part
end

---@param values any[]
function Analysis:need_numbers(values)
  for _, value in pairs(values) do
    if self.first_wait.paths[value] then self.first_wait.paths[value].needs_number = true end
  end
end

---@param base integer
---@param count integer of its arguments
---@param gives_one boolean
function Analysis:call(base, count, gives_one)
  local callee, arguments, first_wait = self.registers[base], {}, self.first_wait
  for number = 1, count do
    arguments[number] = self:get(base + FIRST_ARGUMENT + number - 1, COMPARISONS[callee])
  end
  if calls.terms[callee] then
    first_wait.member, first_wait.limit_ms = calls.terms[callee](unpack(arguments, 1, count))
    first_wait.where = first_wait.script.where:gsub("%d+$", util.funcinfo(self.run, self.at).currentline)
  else
    assert(gives_one and (MAKERS[callee] or COMPARISONS[callee]))
    self:set(base, callee(unpack(arguments, 1, count)))
    if callee ~= is.ne then self:need_numbers(callee == member.on and arguments[2] or arguments) end
  end
end

---By opcode. Each is given the operands A, B, C and D.
---@type table<integer, fun(self: eddy.Analysis, a: integer, b: integer, c: integer, d: integer)>
local INSTRUCTIONS = {
  [MOV] = function(self, a, _, _, d) self:set(a, self.registers[d]) end,
  [KSTR] = function(self, a, _, _, d) self:set(a, self:constant(d)) end,
  [KSHORT] = function(self, a, _, _, d) self:set(a, arshift(d * 65536, 16)) end,
  [KNUM] = function(self, a, _, _, d) self:set(a, util.funck(self.run, d)) end,
  [KPRI] = function(self, a, _, _, d) self:set(a, PRIMITIVES[d]) end,
  [UGET] = function(self, a, _, _, d) self:set(a, self:upvalue(d + 1)) end,
  [TNEW] = function(self, a) self:set(a, self:new_table {}) end,
  [TDUP] = function(self, a, _, _, d) self:set(a, self:new_table(self:constant(d))) end,
  [TGETS] = function(self, a, b, c) self:set(a, self:index(self.registers[b], self:constant(c))) end,
  [TSETS] = function(self, a, b, c) self:fill(b, self:constant(c), self:get(a, true)) end,
  [TSETB] = function(self, a, b, c) self:fill(b, c, self:get(a)) end,
  -- The index is the low bits of a number from 2^52 up.
  [TSETM] = function(self, a, _, _, d) self:fill(a - 1, util.funck(self.run, d) - 2 ^ 52, self:get(a)) end,
  [CALL] = function(self, a, b, c) self:call(a, c - 1, b == 0 or b == 2) end,
  [CALLM] = function(self, a, b, c) self:call(a, c + 1, b == 0 or b == 2) end,
  [CALLT] = function(self, a, _, _, d) self:call(a, d - 1, false) end,
  [CALLMT] = function(self, a, _, _, d) self:call(a, d + 1, false) end,
}

---@param script eddy.Script
---@return eddy.FirstWait
local function analyse(script)
  local first_wait = { script.call, script = script, paths = {} }
  local self = setmetatable({ run = script.call, first_wait = first_wait, at = 0, registers = {}, made = {} }, Analysis)
  for register = 0, util.funcinfo(script.call).params - 1 do
    self:set(register, register > 0 and UNUSABLE or setmetatable({ path = {}, dummy = 0 }, Part))
  end
  while not first_wait.where do
    self.at = self.at + 1
    local code = assert(util.funcbc(script.call, self.at))
    local a, b, c, d = band(rshift(code, 8), 255), rshift(code, 24), band(rshift(code, 16), 255), rshift(code, 16)
    INSTRUCTIONS[band(code, 255)](self, a, b, c, d)
  end
  return first_wait
end

---@param script eddy.Script a rule's
---@return eddy.FirstWait|false
return function(script)
  local has_one, first_wait = pcall(analyse, script)
  return has_one and first_wait
end
