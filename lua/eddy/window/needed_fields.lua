-- Finds all the fields that a window or a join reads of its events, so that the others need not be packed.
--
-- A function's fields are found in its bytecode. If it does anything with the event but test it and index it by
-- constant names, it counts as reading all of it.
local bit = require "bit"
local field = require "eddy.value.field"
local pattern = require "eddy.value.pattern"
local util = require "jit.util"

local band, rshift = bit.band, bit.rshift

-- As LuaJIT 2.1 numbers its instructions, and the modes of their operands.
local ISEQP, ISNEP, ISFC, IST, ISF, FNEW, TGETS, RET0 = 10, 11, 13, 14, 15, 51, 57, 75
local NO_OPERAND, LAST_REGISTER_MODE = 0, 4
local LEAVES_EVENT_UNREAD = { [ISEQP] = true, [ISNEP] = true, [ISFC] = true, [IST] = true, [ISF] = true, [RET0] = true }

---@param needed eddy.NeededFields
---@param path any
---@return boolean is_known
local function add_path(needed, path)
  if type(path) ~= "string" or not field.check(path) or path:find("\0", 1, true) then return false end
  needed[path] = true
  return true
end

---@param needed eddy.NeededFields
---@param code any
---@param first integer the first of its parameters that is an event, from 0
---@param last integer
---@return boolean is_known
local function add_function(needed, code, first, last)
  local info = type(code) == "function" and util.funcinfo(code)
  if not (info and info.bytecodes) or info.isvararg then return false end
  local function is_event(mode, operand)
    return mode ~= NO_OPERAND
      and mode <= LAST_REGISTER_MODE
      and operand >= first
      and operand <= math.min(last, info.params - 1)
  end
  for at = 1, info.bytecodes - 1 do
    local instruction, modes = util.funcbc(code, at)
    ---@cast instruction integer
    ---@cast modes integer
    local operation, b_mode, b = band(instruction, 255), band(rshift(modes, 3), 15), rshift(instruction, 24)
    local c = b_mode == NO_OPERAND and rshift(instruction, 16) or band(rshift(instruction, 16), 255)
    local uses_b = is_event(b_mode, b) and not (operation == TGETS and add_path(needed, util.funck(code, -c - 1)))
    local uses_other = is_event(band(modes, 7), band(rshift(instruction, 8), 255))
      or is_event(band(rshift(modes, 7), 15), c)
    -- An inner function could reach the event as an upvalue.
    if operation == FNEW or uses_b or uses_other and not LEAVES_EVENT_UNREAD[operation] then return false end
  end
  return true
end

---@param needed eddy.NeededFields
---@param column eddy.WindowColumn
---@return boolean is_known
local function add_column(needed, column)
  local source = column.source
  if source == nil then return column.role ~= "value" end
  if type(source) == "string" then return add_path(needed, source) end
  if type(source) == "function" then return add_function(needed, source, 0, 0) end
  if pattern.is_matcher(source) or getmetatable(source) then return false end
  for name, path in pairs(source) do
    if not add_path(needed, column.role == "test" and name or path) then return false end
  end
  return true
end

---@param definition eddy.WindowDefinition
---@param time? eddy.Field
---@return eddy.NeededFields? # nil if it may read any
return function(definition, time)
  local needed = {}
  local is_known = not time or add_path(needed, time) or add_function(needed, time, 0, 0)
  for _, column in ipairs(definition.columns) do
    is_known = is_known and add_column(needed, column)
  end
  for _, fold in ipairs(definition.folds) do
    is_known = is_known and add_function(needed, fold.source, 1, 1)
  end
  if definition.shape == "join" then is_known = is_known and add_function(needed, definition.run, 0, 1) end
  return is_known and needed or nil
end
