-- Finds which fields of a table a function can read, from its bytecode. The host then builds only those fields of a
-- starting event, and builds no trace that nothing looks at.
--
-- It follows the table along every path, into other registers, and into local functions that are never reassigned. Any
-- use other than reading a field by its name counts as reading them all.
local bytecode = require "eddy.base.bytecode"
local native = require "eddy.rule.native"
local util = require "jit.util"

local OP, FIRST_ARGUMENT = bytecode.OPCODES, bytecode.FIRST_ARGUMENT

local CALLS = { [OP.CALL] = true, [OP.CALLM] = true, [OP.CALLT] = true, [OP.CALLMT] = true }
local EXITS = { [OP.RET] = true, [OP.RETM] = true, [OP.RET0] = true, [OP.RET1] = true }
-- The compiler has replaced another instruction with one of these.
local COMPILED = { [OP.JFORI] = true, [OP.JFORL] = true, [OP.JITERL] = true, [OP.JLOOP] = true }
-- How many registers below its base an instruction uses.
local BELOW_BASE = { [OP.ITERC] = 3, [OP.ITERN] = 3, [OP.ISNEXT] = 3, [OP.TSETM] = 1 }

---@class eddy.FieldSearch
---@field names table<string, true>
---@field listings table<function, eddy.Listing|false>
---@field places { [1]: function, [2]: integer, [3]: integer }[] where the table has yet to be followed from

---@class eddy.Listing: { [integer]: eddy.Instruction }
---@field is_target table<integer, true>
---@field followed table<integer, true> by instruction and register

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
      if not (is_upvalue and native.is_constant_upvalue(code, instruction.d + 1)) then return nil end
      return (select(2, debug.getupvalue(code, instruction.d + 1)))
    end
  end
end

---@param instruction eddy.Instruction no call
---@param register integer
---@return boolean
local function uses(instruction, register)
  local opcode, a = instruction.opcode, instruction.a
  if opcode == OP.IST or opcode == OP.ISF or opcode == OP.KNIL or opcode == OP.RET0 then return false end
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
---@return boolean is_known false if any field might be read
local function follow(search, code, at, register)
  if search.listings[code] == nil then search.listings[code] = list(code) end
  local listing = search.listings[code]
  if not listing then return false end
  local instruction = listing[at]
  if not instruction or listing.followed[at * 256 + register] then return true end
  listing.followed[at * 256 + register] = true
  local function go_on(...) table.insert(search.places, { ... }) end
  local opcode, a = instruction.opcode, instruction.a
  if CALLS[opcode] and register >= a then
    local callee = register >= a + FIRST_ARGUMENT and find_callee(code, listing, at)
    if callee then go_on(callee, 1, register - a - FIRST_ARGUMENT) end
    return callee and true or false
  elseif opcode == OP.TGETS and instruction.b == register then
    search.names[bytecode.constant(code, instruction.c)] = true
  elseif opcode == OP.MOV and instruction.d == register then
    go_on(code, at + 1, a)
  elseif uses(instruction, register) then
    return false
  end
  local may_keep = opcode == OP.ISTC or opcode == OP.ISFC
  local is_replaced = instruction.a_mode == "written" and a == register and not may_keep
  if is_replaced or EXITS[opcode] or opcode == OP.CALLT or opcode == OP.CALLMT then return true end
  go_on(code, at + 1, register)
  if instruction.target then go_on(code, instruction.target, register) end
  return true
end

---@param code any
---@param at integer the instruction from which on the register holds the table
---@param register integer
---@return table<string, true>? names nil if it might read any
return function(code, at, register)
  local search = { names = {}, listings = {}, places = { { code, at, register } } }
  while search.places[1] do
    if not follow(search, unpack(table.remove(search.places))) then return nil end
  end
  return search.names
end
