-- Finds all the fields that a window or a join reads of its events, so that the others need not be packed.
local field = require "eddy.value.field"
local field_use = require "eddy.base.field_use"
local pattern = require "eddy.value.pattern"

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
  for register = first, last do
    local names = field_use.find_reads(code, register)
    if not names then return false end
    for name in pairs(names) do
      if not add_path(needed, name) then return false end
    end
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
