-- Checks the arguments and option tables that users pass, with one wording for every call.
local duration = require "eddy.base.duration"
local errors = require "eddy.base.errors"
local ffi = require "ffi"

local options = {}

---Gives the value in the form that the caller uses, or nil and what was expected.
---@alias eddy.Check fun(value: any): any, string?

---@param expected string
---@param test fun(value: any): any
---@return eddy.Check
function options.satisfying(expected, test)
  return function(value)
    if test(value) then return value end
    return nil, expected
  end
end

---@param value any
---@return boolean
function options.is_callable(value)
  if type(value) == "function" then return true end
  local meta = getmetatable(value)
  return type(meta) == "table" and meta.__call ~= nil
end

options.any = options.satisfying("a value", function(value) return value ~= nil end)
options.boolean = options.satisfying("true or false", function(value) return type(value) == "boolean" end)
options.table = options.satisfying("a table", function(value) return type(value) == "table" end)
options.callable = options.satisfying("a function", options.is_callable)
options.string = options.satisfying("a string", function(value) return type(value) == "string" end)
options.name = options.satisfying(
  "a string that is not empty and has no zero byte",
  function(value) return type(value) == "string" and value ~= "" and not value:find("\0", 1, true) end
)
options.count = options.satisfying(
  "a whole number from 1 up",
  function(value) return type(value) == "number" and value >= 1 and value == math.floor(value) end
)
options.list = options.satisfying("a list", function(value)
  if type(value) ~= "table" then return false end
  local count = 0
  for _ in pairs(value) do
    count = count + 1
    if value[count] == nil then return false end
  end
  return true
end)

---@type eddy.Check
function options.duration(value) return duration.parse(value), duration.EXPECTED end

---@type eddy.Check
function options.interval(value)
  local milliseconds = duration.parse(value)
  return milliseconds ~= 0 and milliseconds or nil, milliseconds and "a duration above 0" or duration.EXPECTED
end

---@param least integer
---@param most integer
---@return eddy.Check
function options.whole(least, most)
  return options.satisfying(
    ("a whole number from %d to %d"):format(least, most),
    function(value) return type(value) == "number" and value >= least and value <= most and value % 1 == 0 end
  )
end

---@param most integer
---@return eddy.Check
function options.count_up_to(most) return options.whole(1, most) end

---@param ... string
---@return eddy.Check
function options.one_of(...)
  local allowed = {}
  for _, name in ipairs { ... } do
    allowed[name] = true
  end
  return options.satisfying(
    'one of "' .. table.concat({ ... }, '", "') .. '"',
    function(value) return allowed[value] end
  )
end

---@param check eddy.Check
---@return eddy.Check
function options.or_false(check)
  return function(value)
    if value == false then return false end
    return check(value)
  end
end

---@param what string names the value in the error, such as "eddy.after: the callback"
---@param check eddy.Check
---@param value any
---@return any
function options.argument(what, check, value)
  local checked, expected = check(value)
  if checked == nil then errors.raise("invalid", "%s must be %s; got %s", what, expected, errors.show(value)) end
  return checked
end

---The end of a message about an unknown name.
---@param word any
---@param known table<string, any>
---@return string
function options.suggestion(word, known)
  local names = {}
  for name in pairs(known) do
    if type(name) == "string" then names[#names + 1] = name end
  end
  table.sort(names)
  local C = require("eddy.base.host").bind "base/spelling"
  local nearest = C.spelling_nearest(tostring(word), ffi.new("const char *[?]", #names, names), #names)
  if nearest ~= nil then return ('; did you mean "%s"?'):format(ffi.string(nearest)) end
  return #names > 0 and "; known: " .. table.concat(names, ", ") or ""
end

---An unknown name as a message shows it, with the suggestion.
---@param word any
---@param known table<string, any>
---@return string
function options.unknown(word, known) return errors.show(word) .. options.suggestion(word, known) end

---@param what string such as 'loop "orders"'
---@param given any
---@param schema table<string, eddy.Check>
---@return table checked a new table
function options.check(what, given, schema)
  local checked = {}
  if given == nil then return checked end
  if type(given) ~= "table" then options.argument(what .. ": the options", options.table, given) end
  for name, value in pairs(given) do
    if not schema[name] then errors.raise("invalid", "%s: unknown option %s", what, options.unknown(name, schema)) end
    checked[name] = schema[name](value)
    if checked[name] == nil then options.argument(what .. ": " .. name, schema[name], value) end
  end
  return checked
end

return options
