-- Finds which fields of a table a function can touch, from its bytecode. The host then builds only those fields of an
-- event, and builds no trace that nothing looks at.
--
-- It follows the table along every path, into other registers, and into local functions that are never reassigned. A
-- function may read and assign fields by their names, test the table and return it. Any other use could touch them all.
local bytecode = require "eddy.base.bytecode"
local is_constant_upvalue = require "eddy.base.is_constant_upvalue"
local util = require "jit.util"

local OP, FIRST_ARGUMENT = bytecode.OPCODES, bytecode.FIRST_ARGUMENT

local CALLS = { [OP.CALL] = true, [OP.CALLM] = true, [OP.CALLT] = true, [OP.CALLMT] = true }
local TAIL_CALLS = { [OP.CALLT] = true, [OP.CALLMT] = true }
-- These only ask whether a value is nil or false.
local TESTS = { [OP.IST] = true, [OP.ISF] = true, [OP.ISFC] = true, [OP.ISEQP] = true, [OP.ISNEP] = true }
local EXITS = { [OP.RET] = true, [OP.RETM] = true, [OP.RET0] = true, [OP.RET1] = true }
-- The compiler has replaced another instruction with one of these.
local COMPILED = { [OP.JFORI] = true, [OP.JFORL] = true, [OP.JITERL] = true, [OP.JLOOP] = true }
-- How many registers below its base an instruction uses.
local BELOW_BASE = { [OP.ITERC] = 3, [OP.ITERN] = 3, [OP.ISNEXT] = 3, [OP.TSETM] = 1 }

local field_use = {}

---@class eddy.FieldUse
---@field names table<string, true> those that it may read or assign
---@field assigned table<string, true>
---@field is_returned boolean it may return the table

---@class eddy.FieldSearch: eddy.FieldUse
---@field listings table<function, eddy.Listing|false>
---@field places [function, integer, integer, boolean][] where the table has yet to be followed from

---@class eddy.Listing: { [integer]: eddy.Instruction }
---@field is_target table<integer, true>
---@field followed table<integer, true> by place

---@param code function
---@return eddy.Listing|false # false if a closure, `...` or compiled code could hide a use
local function list(code)
  local info = type(code) == "function" and util.funcinfo(code) or {}
  if not info.params or info.isvararg or info.children then return false end
  local listing = { is_target = {}, followed = {} }
  for at = 1, info.bytecodes - 1 do
    local instruction = bytecode.read(code, at) --[[@as eddy.Instruction]]
    if COMPILED[instruction.opcode] then return false end
    listing[at], listing.is_target[instruction.target or 0] = instruction, true
  end
  return listing
end

---@param code function
---@param listing eddy.Listing
---@param call_at integer
---@return any # nil unless every run of that instruction calls the same function
local function find_callee(code, listing, call_at)
  local base = listing[call_at].a
  for at = call_at - 1, 1, -1 do
    local instruction = listing[at]
    if listing.is_target[at + 1] then return nil end
    if instruction.a_mode and instruction.a <= base then
      local is_upvalue = instruction.opcode == OP.UGET and instruction.a == base
      if not (is_upvalue and is_constant_upvalue(code, instruction.d + 1)) then return nil end
      return (select(2, debug.getupvalue(code, instruction.d + 1)))
    end
  end
end

---@param instruction eddy.Instruction no call
---@param register integer
---@return boolean
local function uses(instruction, register)
  local opcode, a = instruction.opcode, instruction.a
  if TESTS[opcode] or opcode == OP.KNIL or opcode == OP.RET0 then return false end
  if opcode == OP.RET1 then return register == a end
  if opcode == OP.CAT then return register >= instruction.b and register <= instruction.c end
  if instruction.a_mode == "base" or EXITS[opcode] then return register >= a - (BELOW_BASE[opcode] or 0) end
  return instruction.reads[register] or false
end

---Looks at one instruction, before which the register may hold the table.
---@param search eddy.FieldSearch
---@param code function
---@param at integer
---@param register integer
---@param is_outermost boolean what this function returns is what the first one returns
---@return boolean is_known false if any field might be touched
local function follow(search, code, at, register, is_outermost)
  if search.listings[code] == nil then search.listings[code] = list(code) end
  local listing = search.listings[code]
  if not listing then return false end
  local instruction, place = listing[at], (at * 256 + register) * 2 + (is_outermost and 1 or 0)
  if not instruction or listing.followed[place] then return true end
  listing.followed[place] = true
  local function go_on(to, holder) table.insert(search.places, { code, to, holder, is_outermost }) end
  local opcode, a = instruction.opcode, instruction.a
  if CALLS[opcode] and register >= a then
    local callee = register >= a + FIRST_ARGUMENT and find_callee(code, listing, at)
    if not callee then return false end
    table.insert(search.places, { callee, 1, register - a - FIRST_ARGUMENT, is_outermost and TAIL_CALLS[opcode] })
    return true
  elseif instruction.b == register and (opcode == OP.TGETS or opcode == OP.TSETS and a ~= register) then
    local name = bytecode.constant(code, instruction.c)
    search.names[name], search.assigned[name] = true, search.assigned[name] or opcode == OP.TSETS or nil
  elseif instruction.d == register and (opcode == OP.MOV or opcode == OP.ISTC) then
    go_on(at + 1, a)
  elseif opcode == OP.RET1 and a == register and is_outermost then
    search.is_returned = true
  elseif uses(instruction, register) then
    return false
  end
  local may_keep = opcode == OP.ISTC or opcode == OP.ISFC
  local is_replaced = instruction.a_mode == "written" and a == register and not may_keep
  if is_replaced or EXITS[opcode] or TAIL_CALLS[opcode] then return true end
  go_on(at + 1, register)
  if instruction.target then go_on(instruction.target, register) end
  return true
end

---@param code any
---@param register integer the one that holds the table; a function's parameters are its first, from 0
---@param at? integer the instruction from which on it does; default: the first
---@return eddy.FieldUse? # nil if it might touch any
function field_use.find(code, register, at)
  if type(code) ~= "function" then return nil end
  local places = { { code, at or 1, register, true } }
  local search = { names = {}, assigned = {}, is_returned = false, listings = {}, places = places }
  while places[1] do
    if not follow(search, unpack(table.remove(places), 1, 4)) then return nil end
  end
  return { names = search.names, assigned = search.assigned, is_returned = search.is_returned }
end

---As `find`, for a function that may only read.
---@param code any
---@param register integer
---@param at? integer
---@return table<string, true>? names
function field_use.find_reads(code, register, at)
  local use = field_use.find(code, register, at)
  return use and not (next(use.assigned) or use.is_returned) and use.names or nil
end

return field_use
