-- `{ a, b }` with a nil `b` is the same table as `{ a }`. Only the code that built it shows that an item is missing.
local bytecode = require "eddy.base.bytecode"
local util = require "jit.util"

local OPCODES = bytecode.OPCODES

---@param code function
---@param call_at integer
---@return string? # the name of the field that is called there, as in `source.merge { ... }`
local function called_field(code, call_at)
  local register = bytecode.read(code, call_at).a
  for at = call_at - 1, 1, -1 do
    local step = bytecode.read(code, at) --[[@as eddy.Instruction]]
    if step.a == register and step.a_mode then
      return step.opcode == OPCODES.TGETS and bytecode.constant(code, step.c) or nil
    end
  end
end

---How many items, at least, a caller wrote in the list that is its only argument.
---@param caller? debuginfo with `func` and `currentline`
---@param name string the field that it calls
---@return integer # 0 if the list was not written in the call
return function(caller, name)
  local least
  for at = 2, caller and (util.funcinfo(caller.func).bytecodes or 0) - 1 or 0 do
    ---@cast caller debuginfo
    local code = caller.func
    local call = bytecode.read(code, at) --[[@as eddy.Instruction]]
    local is_here = call.opcode == OPCODES.CALL and util.funcinfo(code, at).currentline == caller.currentline
    if is_here and called_field(code, at) == name then
      local last = bytecode.read(code, at - 1) --[[@as eddy.Instruction]]
      local is_item = last.opcode == OPCODES.TSETB and last.b == call.a + bytecode.FIRST_ARGUMENT
      least = math.min(least or math.huge, is_item and last.c or 0)
    end
  end
  return least or 0
end
