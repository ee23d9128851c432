-- How an operator reads an event in Lua: its key, its time, and whatever else the user gives as a path or a function.
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local field = require "eddy.value.field"
local options = require "eddy.base.options"
local pattern = require "eddy.value.pattern"
local watchdog = require "eddy.runtime.watchdog"

local readers = {}

---The user's function as one that gives its error rather than raising it. It may not wait: all keys would have to.
---@param what string names the operator
---@param call any a function or a callable table
---@return fun(...: any): any, eddy.Error?
function readers.contained(what, call)
  return function(...)
    watchdog.begin(fiber.current.kind)
    local ok, value = fiber.try_without_waiting(call, ...)
    if ok then return value end
    return nil, errors.about(what, errors.capture(value))
  end
end

---@param what string
---@param path eddy.KeyField
---@param is_key? boolean
---@return fun(event: any): any, eddy.Error?
function readers.of_field(what, path, is_key)
  return options.is_callable(path) and readers.contained(what, path) or field.reader(path, is_key)
end

---@param what string
---@param path? eddy.KeyField
---@return fun(event: any): any, eddy.Error? # nil if the event has no usable key
function readers.of_key(what, path)
  if not path then
    return function() return true end
  end
  local read = readers.of_field(what, path, true)
  return function(event)
    local key, err = read(event)
    if key == nil then return nil, err end
    local ok, checked = pcall(field.check_key, key, path)
    if ok then return checked end
  end
end

---@param what string
---@param path eddy.KeyField
---@param event any one that has no usable key
---@return eddy.Error
function readers.key_error(what, path, event)
  local key = readers.of_field(what, path)(event)
  if key ~= nil then return errors.about(what, select(2, pcall(field.check_key, key, path))) end
  return errors.bare("invalid", what .. ": " .. field.describe_missing_key(path, event))
end

---@param on? eddy.Pattern
---@param key? eddy.KeyField
---@param time? eddy.Field
---@return string[] # the dotted paths in them
function readers.paths_in(on, key, time)
  local paths = {}
  local function add(prefix, fields)
    for name, expected in pairs(type(fields) == "table" and not pattern.is_matcher(fields) and fields or {}) do
      local count = #paths
      if type(name) == "string" then add(prefix .. name .. ".", expected) end
      if type(name) == "string" and #paths == count then paths[count + 1] = prefix .. name end
    end
  end
  add("", on)
  table.sort(paths)
  for _, path in ipairs { time or false, unpack(type(key) == "table" and key or { key }) } do
    if type(path) == "string" then paths[#paths + 1] = path end
  end
  return paths
end

return readers
