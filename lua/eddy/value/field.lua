-- Reads a field of an event, named by a dotted path or computed by a function, as `key` and `time` are.
local errors = require "eddy.base.errors"
local options = require "eddy.base.options"

local field = {}

---@alias eddy.Field string|fun(event: any): any

field.check = options.satisfying("a dotted path or a function", function(value)
  if type(value) == "string" then return not ("." .. value .. "."):find "%.%." end
  return options.is_callable(value)
end)

---@param name string
---@param read_rest? fun(value: any): any reads on from that field
---@param otherwise? fun(value: any): any for when this finds nothing
---@return fun(value: any): any
local function step_reader(name, read_rest, otherwise)
  local index = name:find "^%d+$" and tonumber(name)
  return function(value)
    if type(value) ~= "table" then return nil end
    local found = value[name]
    if found == nil and index then found = value[index] end
    if read_rest and found ~= nil then found = read_rest(found) end
    if otherwise and found == nil then return otherwise(value) end
    return found
  end
end

---A step of digits also indexes an array. A dot may also be part of a name, and the shortest names that find a value
---count. A path that leads nowhere gives nil.
---@param path eddy.Field
---@return fun(event: any): any
function field.reader(path)
  if type(path) ~= "string" then return path end
  local steps, from_step = {}, {}
  for name in path:gmatch "[^.]+" do
    steps[#steps + 1] = name
  end
  for first = #steps, 1, -1 do
    for last = #steps, first, -1 do
      from_step[first] = step_reader(table.concat(steps, ".", first, last), from_step[last + 1], from_step[first])
    end
  end
  return from_step[1]
end

---A function that reads a dotted path of an event, as `key` does.
---@param path string
---@return fun(event: any): any
function field.for_user(path) return field.reader(options.argument("eddy.field: the path", field.check, path)) end

---@param path eddy.Field
---@return string # for messages
function field.name(path) return type(path) == "string" and '"' .. path .. '"' or "function" end

---Raises unless equal values of this kind are one table key.
---@param key any not nil
---@param path eddy.Field where it came from
---@return any key
function field.check_key(key, path)
  local kind = type(key)
  if kind == "string" or kind == "number" and key == key or kind == "boolean" then return key end
  local digits = require("eddy.base.integer_text").digits(key)
  if digits then return require("eddy.json").integer(digits) end
  errors.raise(
    "invalid",
    "the key %s must give a string, number or boolean; got %s",
    field.name(path),
    errors.show(key)
  )
end

return field
