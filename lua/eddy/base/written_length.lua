-- `{ a, b }` with a nil `b` is the same table as `{ a }`. Only the code that built it shows that an item is missing.
local bytecode = require "eddy.base.bytecode"
local util = require "jit.util"

local OPCODES = bytecode.OPCODES

---@param code function
---@param register integer
---@param before integer
---@return eddy.Instruction? # the last one to set the register
local function setter_of(code, register, before)
  for at = before - 1, 1, -1 do
    local step = bytecode.read(code, at) --[[@as eddy.Instruction]]
    if step.a == register and step.a_mode and step.a_mode ~= "read" then return step end
  end
end

---@param code function
---@param call_at integer
---@return string? # the name of the field that is called there, as in `source.merge { ... }`
local function called_field(code, call_at)
  local step = setter_of(code, bytecode.read(code, call_at).a, call_at)
  return step and step.opcode == OPCODES.TGETS and bytecode.constant(code, step.c) or nil
end

---@param code function
---@param line integer
---@param name string
---@return integer
local function least_written(code, line, name)
  local least
  for at = 2, (util.funcinfo(code).bytecodes or 0) - 1 do
    local call = bytecode.read(code, at) --[[@as eddy.Instruction]]
    local is_here = call.opcode == OPCODES.CALL and util.funcinfo(code, at).currentline == line
    if is_here and called_field(code, at) == name then
      local last = bytecode.read(code, at - 1) --[[@as eddy.Instruction]]
      local list = call.a + bytecode.FIRST_ARGUMENT
      local stored = last.opcode == OPCODES.TSETB and last.b == list and last.c or 0
      -- A table with constants is copied from a template. One that is empty is there for a `nil`.
      local maker = (stored > 0 or last.a == list) and setter_of(code, list, at)
      local has_nil = maker and maker.opcode == OPCODES.TDUP and next(bytecode.constant(code, maker.d)) == nil
      least = math.min(least or math.huge, stored + (has_nil and 1 or 0))
    end
  end
  return least or 0
end

---A rule may make the same call for each event.
---@type table<function, table<integer, table<string, integer>>>
local known = setmetatable({}, { __mode = "k" })

---How many items, at least, a caller wrote in the list that is its only argument.
---@param caller? debuginfo with `func` and `currentline`
---@param name string the field that it calls
---@return integer # 0 if the list was not written in the call
return function(caller, name)
  if not caller then return 0 end
  local by_line = known[caller.func] or {}
  local by_name = by_line[caller.currentline] or {}
  if not by_name[name] then
    by_name[name] = least_written(caller.func, caller.currentline, name)
    known[caller.func], by_line[caller.currentline] = by_line, by_name
  end
  return by_name[name]
end
