-- Reads a field of an event, named by a dotted path or computed by a function, as `key` and `time` are.
local compare = require "eddy.value.compare"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local options = require "eddy.base.options"
local shape = require "eddy.value.shape"

local field = {}

---@alias eddy.Field string|fun(event: any): any
---@alias eddy.KeyField eddy.Field|string[] a list of dotted paths is a key of several fields

field.check = options.satisfying("a dotted path or a function", function(value)
  if type(value) == "string" then return not ("." .. value .. "."):find "%.%." end
  return options.is_callable(value)
end)

local MOST_KEY_FIELDS = 16

---Lists of the same paths are one table, so that two `key` options can be compared with `==`.
---@type table<string, string[]>
local key_lists = {}

---@type eddy.Check gives an eddy.KeyField
function field.check_key_option(value)
  local expected = ("a dotted path, a list of up to %d of them, or a function"):format(MOST_KEY_FIELDS)
  if field.check(value) then return value end
  if not options.list(value) or #value == 0 or #value > MOST_KEY_FIELDS then return nil, expected end
  for _, path in ipairs(value) do
    if type(path) ~= "string" or not field.check(path) then return nil, expected end
  end
  if #value == 1 then return value[1] end
  -- No path holds two dots in a row.
  local id = table.concat(value, "..")
  key_lists[id] = key_lists[id] or { unpack(value) }
  return key_lists[id]
end

---@param path eddy.KeyField
---@return boolean
local function is_list(path) return type(path) == "table" and not options.is_callable(path) end

local key_size = ffi.new "size_t[1]"

---@param values any[]
---@return string? # as host/value/key.h has it; nil if a value cannot be part of a key
local function join(values)
  local packed = require("eddy.value.codec").native.pack(values)
  local text = packed and require("eddy.base.host").bind("value/key").key_of_packed_list(packed, #packed, key_size)
  return text ~= nil and ffi.string(text, key_size[0]) or nil
end

---@param paths string[]
---@param keeps_digits? boolean
---@return fun(event: any): any # nil if a field is missing, and the values, for `check_key` to refuse, if one is unfit
local function list_reader(paths, keeps_digits)
  local readers = {}
  for index, path in ipairs(paths) do
    readers[index] = field.reader(path, keeps_digits)
  end
  return function(event)
    local values = {}
    for index = 1, #readers do
      values[index] = readers[index](event)
      if type(values[index]) == "nil" then return nil end
    end
    return join(values) or values
  end
end

---@param name string
---@param read_rest? fun(value: any): any reads on from that field
---@param otherwise? fun(value: any): any for when this finds nothing
---@param keeps_digits? boolean
---@return fun(value: any): any
local function step_reader(name, read_rest, otherwise, keeps_digits)
  local index = name:find "^%d+$" and tonumber(name)
  return function(value)
    if type(value) ~= "table" then return nil end
    local found = value[name]
    if keeps_digits and not read_rest and type(found) == "number" then
      return shape.long_spelling(value, name, found) or found
    end
    if found == nil and index then found = value[index] end
    if read_rest and found ~= nil then found = read_rest(found) end
    if otherwise and found == nil then return otherwise(value) end
    return found
  end
end

---A step of digits also indexes an array. A dot may also be part of a name, and the shortest names that find a value
---count. A path that leads nowhere gives nil.
---@param path eddy.KeyField
---@param keeps_digits? boolean for a key: a number with more digits than a double holds is the string of those
---@return fun(event: any): any
function field.reader(path, keeps_digits)
  if is_list(path) then
    return list_reader(path --[[@as string[] ]], keeps_digits)
  end
  if type(path) ~= "string" then
    return path --[[@as function]]
  end
  local steps, from_step = {}, {}
  for name in path:gmatch "[^.]+" do
    steps[#steps + 1] = name
  end
  for first = #steps, 1, -1 do
    for last = #steps, first, -1 do
      from_step[first] =
        step_reader(table.concat(steps, ".", first, last), from_step[last + 1], from_step[first], keeps_digits)
    end
  end
  return from_step[1]
end

---The event's own fields that its `reader` may look at.
---@param path eddy.KeyField
---@return table<string, true>? names nil if it might be any
function field.names_read(path)
  if options.is_callable(path) then return require("eddy.base.field_use").find_reads(path, 0) end
  local names = {}
  for _, each in
    ipairs(is_list(path) and path or { path } --[[@as table]])
  do
    for dot in (each .. "."):gmatch "()%." do
      names[each:sub(1, dot - 1)] = true
    end
  end
  return names
end

---@param key eddy.KeyField
---@param keeps_digits? boolean as for `reader`
---@return ffi.cdata*? # a `struct key_reader *`, for packed events; nil if the key is a function
function field.packed_reader(key, keeps_digits)
  if options.is_callable(key) then return nil end
  local C, paths = require("eddy.base.host").bind "value/key_reader", type(key) == "string" and { key } or key
  return ffi.gc(
    C.key_reader_new(ffi.new("const char *[?]", #paths, paths), #paths, keeps_digits or false),
    C.key_reader_free
  )
end

---A function that reads a dotted path of an event, as `key` does.
---@param path string
---@param given? { digits?: boolean } `digits` is `keeps_digits` of `reader`
---@return fun(event: any): any
function field.for_user(path, given)
  local checked = options.check("eddy.field", given, { digits = options.boolean })
  return field.reader(options.argument("eddy.field: the path", field.check, path), checked.digits)
end

---@param path eddy.KeyField
---@return string # for messages
function field.name(path)
  if is_list(path) then
    return '{ "' .. table.concat(path --[[@as string[] ]], '", "') .. '" }'
  end
  return type(path) == "string" and '"' .. path .. '"' or "function"
end

---Why an event has no key.
---@param path eddy.KeyField
---@param event any one for which the path's reader gave nil
---@return string
function field.describe_missing_key(path, event)
  for _, part in
    ipairs(is_list(path) and path or { path } --[[@as table]])
  do
    if type(part) == "string" and field.reader(part)(event) == nil then
      return "the key field " .. field.name(part) .. " is missing"
    end
  end
  return "the key function gave nil"
end

---The one table key for all the values that are one key, such as 42 for "42". Raises for what cannot be a key.
---@param key any not nil; for a key of several fields, also the list of their values
---@param path eddy.KeyField where it came from
---@return any key
function field.check_key(key, path)
  local kind = type(key)
  if kind == "string" or kind == "number" and key == key or kind == "boolean" or compare.is_wide(key) then
    return compare.canonical(key)
  end
  local wanted = is_list(path) and ("a list of %d values"):format(#path) or "a string, number or boolean"
  if kind == "table" and is_list(path) and options.list(key) and #key == #path then
    local joined, unfit = join(key), 1
    if joined then return joined end
    while join { key[unfit] } do
      unfit = unfit + 1
    end
    key, path, wanted = key[unfit], path[unfit], "a string, number or boolean"
  end
  errors.raise("invalid", "the key %s must give %s; got %s", field.name(path), wanted, errors.show(key))
end

---A key as users see it: the list of its values if it has several fields.
---@param key any as `check_key` gives it
---@param path? eddy.KeyField
---@return any
function field.shown_key(key, path)
  return path and is_list(path) and require("eddy.value.codec").native.decode(key) or key
end

return field
