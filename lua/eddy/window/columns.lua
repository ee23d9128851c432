-- Gives a host's core the columns and the row of a definition. What the host cannot read is left to a Lua function.
local Selection = require "eddy.stream.selection"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local field = require "eddy.value.field"
local message = require "eddy.value.message"
local options = require "eddy.base.options"
local readers = require "eddy.stream.operator.readers"
local C = require("eddy.base.host").bind("value/selection", "window/core")

local columns = {}

---Gives the value, or nil and why there is none.
---@alias eddy.ColumnReader fun(event: any): any, eddy.Error?

local PACKED_TRUE, PACKED_NIL = message.to_string(true), message.to_string(nil)

---Gives the core the value that it has asked for.
---@param handle ffi.cdata*
---@param value any
---@return eddy.Error? # if it is no value that a row can hold
function columns.answer(handle, value)
  if type(value) == "number" then return C.core_answer_number(handle, value) end
  if type(value) == "string" then return C.core_answer_text(handle, value, #value) end
  local ok, packed = true, value == nil and PACKED_NIL or value == true and PACKED_TRUE
  if not packed then
    ok, packed = pcall(message.to_string, value)
  end
  if not ok then return errors.capture(packed) end
  C.core_answer(handle, packed, #packed)
end

---@param handle ffi.cdata*
---@param what string
---@param column eddy.WindowColumn a test
---@return eddy.ColumnReader?
local function add_test(handle, what, column)
  local selection = column.source and Selection.new { where = column.source }
  local test = selection and selection.test
  local kind = test and C.COLUMN_COMPUTED or C.COLUMN_TRUE
  if not C.core_add_column(handle, kind, nil, 0, selection and selection.handle) then
    C.core_add_column(handle, C.COLUMN_COMPUTED, nil, 0, nil)
    test = require("eddy.value.pattern").compile(column.source)
  end
  if not test then return nil end
  return readers.contained(what, function(event) return test(event) or nil end)
end

---@param handle ffi.cdata*
---@param what string
---@param column eddy.WindowColumn
---@return eddy.ColumnReader?
local function add_field(handle, what, column)
  local source = column.source
  if not source then
    C.core_add_column(handle, column.role == "key" and C.COLUMN_TRUE or C.COLUMN_EVENT, nil, 0, nil)
    return nil
  end
  local paths = type(source) == "string" and { source } or not options.is_callable(source) and source
  local kind = paths and (paths[2] and C.COLUMN_PATHS or C.COLUMN_PATH)
  if paths and C.core_add_column(handle, kind, ffi.new("const char *[?]", #paths, paths), #paths, nil) then
    return nil
  end
  if paths and paths[2] then
    errors.raise("invalid", "%s: its pattern and the fields of its key have more than 60 steps in all", what)
  end
  C.core_add_column(handle, C.COLUMN_COMPUTED, nil, 0, nil)
  return readers.of_field(what, source)
end

---@param handle ffi.cdata*
---@param definition eddy.WindowDefinition a window's
local function add_row_fields(handle, definition)
  local has_times, names = definition.shape ~= "whole" or nil, {}
  ---@type table<string, integer?>
  local parts =
    { key = definition.columns[2].source and C.ROW_KEY, from = has_times and C.ROW_FROM, to = has_times and C.ROW_TO }
  for number = 3, #definition.columns do
    parts[definition.columns[number].name] = number - 3
  end
  for _, fold in ipairs(definition.folds) do
    parts[fold.name] = C.ROW_GROUP_ID
  end
  for name in pairs(parts) do
    names[#names + 1] = name
  end
  table.sort(names)
  for _, name in ipairs(names) do
    C.core_add_row_field(handle, name, #name, parts[name])
  end
end

---@param handle ffi.cdata* a new `struct core *`
---@param what string names the window
---@param definition eddy.WindowDefinition
---@return table<integer, eddy.ColumnReader> # for the columns that Lua computes, by their numbers from 0
function columns.add(handle, what, definition)
  local computed = {}
  for number, column in ipairs(definition.columns) do
    computed[number - 1] = (column.role == "test" and add_test or add_field)(handle, what, column)
    if column.aggregate then
      C.core_add_aggregate(handle, C["AGGREGATE_" .. column.aggregate:upper()], column.parameter or 0)
    end
  end
  if definition.shape ~= "join" then add_row_fields(handle, definition) end
  return computed
end

---@param what string
---@param column eddy.WindowColumn
---@param event any one in which the column's value is no number
---@return eddy.Error
function columns.number_error(what, column, event)
  local value = errors.show((readers.of_field(what, column.source)(event)))
  local subject = type(column.source) == "string" and "the field " .. field.name(column.source) .. " is"
    or "its function gave"
  return errors.bare(
    "invalid",
    ("%s: the %s %s needs a number, but %s %s"):format(what, column.aggregate, errors.show(column.name), subject, value)
  )
end

return columns
