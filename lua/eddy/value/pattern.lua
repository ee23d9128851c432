-- Patterns and matchers, for rules and for actors' `match`.
--
-- A field's *expectation* is a plain value, a nested pattern, a predicate or a matcher. Rules make their patterns anew
-- for every instance, so a matcher is one small table. host/value/pattern.c reads those, to test plain values in place.
local compare = require "eddy.value.compare"
local errors = require "eddy.base.errors"
local field = require "eddy.value.field"
local nil_field = require "eddy.value.nil_field"
local options = require "eddy.base.options"

local type, getmetatable, setmetatable = type, getmetatable, setmetatable
local canonical, equals, is_wide, order = compare.canonical, compare.equals, compare.is_wide, compare.order

local MOST_DEPTH = 100

---@alias eddy.Pattern table|fun(event: any): any

---@class eddy.Matcher
---@field [1] fun(value: any, operand: any): boolean never sees a missing value
---@field [2] any the operand
---@field takes_missing? boolean it matches a field that is missing
---@field has_predicate? boolean it can raise, or calls the user's code
local Matcher = {}

local pattern = {}

local function never() return false end
local function always() return true end

local ABSENT, PRESENT =
  setmetatable({ never, false, takes_missing = true }, Matcher), setmetatable({ always, false }, Matcher)

---A table that compares or prints itself, such as a ref or `json.null`, stands for itself.
---@param value table
---@return boolean
local function is_opaque(value)
  local meta = getmetatable(value)
  return meta ~= nil and (type(meta) ~= "table" or rawget(meta, "__eq") ~= nil or rawget(meta, "__tostring") ~= nil)
end

---@type table<string, function|false>
local readers, reader_count = {}, 0

---@param name any of a pattern's field
---@return (fun(object: table): any)|false # false unless it is a dotted path
local function path_reader(name)
  if type(name) ~= "string" or not name:find(".", 1, true) then return false end
  if readers[name] == nil then
    if reader_count == 1000 then
      readers, reader_count = {}, 0
    end
    readers[name], reader_count = field.check(name) and field.reader(name) or false, reader_count + 1
  end
  return readers[name]
end

---The value that a pattern's field of this name is about.
---@param object table
---@param name any
---@return any
local function field_of(object, name)
  local read = path_reader(name)
  if read then return read(object) end
  return object[name]
end

---Whether one field's value, nil if it is missing, meets its expectation.
---@param value any
---@param expected any
---@return boolean
local function meets(value, expected)
  local kind = type(expected)
  if kind == "string" and type(value) == "string" then return value == expected end
  if type(value) == "nil" then return getmetatable(expected) == Matcher and expected.takes_missing or false end
  if kind == "function" then return expected(value) and true or false end
  if kind ~= "table" then return equals(value, expected) end
  if getmetatable(expected) == Matcher then return expected[1](value, expected[2]) end
  if type(value) ~= "table" then return false end
  if is_opaque(expected) then return value == expected end
  for name, part in pairs(expected) do
    if not meets(field_of(value, name), part) then return false end
  end
  return true
end

---The names that have been found nil. Finding a name is slow, and one fault tends to come with many events.
---@type string[]
local nil_names = {}

---@param expected table
---@return string? # nil if it cannot be told
local function name_of_nil_field(expected)
  -- `next` raises for a key that the table does not hold, even as nil.
  local function is_it(name) return rawget(expected, name) == nil and pcall(next, expected, name) end
  for _, name in ipairs(nil_names) do
    if is_it(name) then return name end
  end
  local name = nil_field.name(expected)
  if not (name and is_it(name)) then return nil end
  nil_names[#nil_names % 100 + 1] = name
  return name
end

---Without this the field would be left out, and so match anything.
---@param expected table
local function refuse_nil_field(expected)
  if not nil_field.exists(expected) then return end
  local name = name_of_nil_field(expected)
  local format = "%s of a pattern is nil; to match a missing field use cep.absent(), and to match anything leave it out"
  errors.raise("invalid", format, name and "the field " .. errors.show(name) or "a field")
end

---@param original any
---@param depth integer
---@param check? fun(part: table)
---@return any
local function copy(original, depth, check)
  if type(original) ~= "table" or getmetatable(original) == Matcher or is_opaque(original) then return original end
  if depth > MOST_DEPTH then
    errors.raise("invalid", "a pattern may not contain itself or nest more than %d deep", MOST_DEPTH)
  end
  if check then check(original) end
  local made = {}
  for name, part in pairs(original) do
    made[name] = copy(part, depth + 1, check)
  end
  return made
end

---Raises if it is malformed.
---@param expected any
---@return any # a copy that later changes to the user's tables do not reach
local function snapshot(expected) return copy(expected, 1, refuse_nil_field) end

---As `snapshot`, for a value that is compared by its contents and is no pattern.
---@param value any
---@return any
function pattern.copy_of_value(value) return copy(value, 1) end

---Whether the expectation can raise, or call the user's code.
---@param expected any
---@return boolean
local function has_predicate(expected)
  if type(expected) ~= "table" then return type(expected) == "function" end
  if getmetatable(expected) == Matcher then return expected.has_predicate or false end
  if is_opaque(expected) then return false end
  for _, part in pairs(expected) do
    if has_predicate(part) then return true end
  end
  return false
end

local function differs(value, other) return not equals(value, other) end
local function differs_deeply(value, other) return not compare.equals_deeply(value, other) end

local function is_among(value, choices)
  if choices.plain[canonical(value)] then return true end
  for index = 1, #choices do
    if meets(value, choices[index]) then return true end
  end
  return false
end

local function is_not_among(value, choices) return not is_among(value, choices) end

local function has_element(value, expected)
  if type(value) ~= "table" then return false end
  local null = require("eddy.value.codec").null
  for index = 1, #value do
    local element = value[index]
    if rawequal(element, null) then element = nil end
    if meets(element, expected) then return true end
  end
  return false
end

---@param name string
---@param test fun(value: any, bound: any): boolean
---@return fun(bound: number|string|ffi.cdata*): eddy.Matcher
local function comparison(name, test)
  return function(bound)
    if type(bound) ~= "number" and type(bound) ~= "string" and not is_wide(bound) then
      errors.raise("invalid", "cep.%s needs a number or a string; got %s", name, errors.show(bound))
    end
    return setmetatable({ test, bound }, Matcher)
  end
end

---What users call as `cep.ne` and so on.
---@type table<string, fun(...: any): eddy.Matcher>
pattern.matchers = {
  gt = comparison("gt", function(value, bound) return order(value, bound) > 0 end),
  ge = comparison("ge", function(value, bound) return order(value, bound) >= 0 end),
  lt = comparison("lt", function(value, bound) return order(value, bound) < 0 end),
  le = comparison("le", function(value, bound) return order(value, bound) <= 0 end),
  present = function() return PRESENT end,
  absent = function() return ABSENT end,
}

---@param other any a table is compared by its contents
---@return eddy.Matcher
function pattern.matchers.ne(other)
  if type(other) == "nil" then
    errors.raise("invalid", "cep.ne needs a value; got nil (for any value, use cep.present)")
  end
  if type(other) ~= "table" or is_opaque(other) then return setmetatable({ differs, other }, Matcher) end
  if getmetatable(other) == Matcher then errors.raise("invalid", "cep.ne needs a value; got a matcher") end
  return setmetatable({ differs_deeply, pattern.copy_of_value(other) }, Matcher)
end

local holder = { false } ---@type any[]
local holder_address = require("ffi").cast("const void *", nil_field.address(holder))
local C = require("eddy.base.host").bind "value/nil_field"

---Without this a last item that is nil would be left out. Call it straight from the function that the user has called.
---@param name string that function's, in `cep`
---@param list table
function pattern.refuse_last_nil(name, list)
  holder[1] = list
  if not C.nil_field_may_end_in_nil(holder_address) then return end
  if #list >= require "eddy.base.written_length"(debug.getinfo(3, "fl"), name) then return end
  errors.raise("invalid", "cep.%s: item %d is nil", name, #list + 1)
end

---@param what string
---@param list any
---@return eddy.Matcher
local function choice_among(what, list)
  options.argument(what, options.list, list)
  local choices = { plain = {} }
  local matcher = setmetatable({ is_among, choices }, Matcher)
  for _, choice in ipairs(list) do
    if type(choice) == "string" or type(choice) == "number" and choice == choice or is_wide(choice) then
      choices.plain[canonical(choice)] = true
    else
      choices[#choices + 1] = snapshot(choice)
      matcher.has_predicate = matcher.has_predicate or has_predicate(choices[#choices])
      matcher.takes_missing = matcher.takes_missing or meets(nil, choice)
    end
  end
  return matcher
end

---@param list any[] values, or any other expectations
---@return eddy.Matcher
function pattern.matchers.one_of(list)
  local matcher = choice_among("cep.one_of: the argument", list)
  pattern.refuse_last_nil("one_of", list)
  return matcher
end

---@param list any[] values, or any other expectations
---@return eddy.Matcher
function pattern.matchers.none_of(list)
  local matcher = choice_among("cep.none_of: the argument", list)
  pattern.refuse_last_nil("none_of", list)
  matcher[1], matcher.takes_missing = is_not_among, not matcher.takes_missing
  return matcher
end

---@param element any a value, or any other expectation
---@return eddy.Matcher
function pattern.matchers.has(element)
  local expected = snapshot(options.argument("cep.has: the argument", options.any, element))
  return setmetatable({ has_element, expected, has_predicate = has_predicate(expected) }, Matcher)
end

for name, can_raise in pairs {
  like = true,
  regex = true,
  contains = false,
  starts_with = false,
  ends_with = false,
  cidr = false,
} do
  pattern.matchers[name] = function(text, given)
    local test, operand = require("eddy.value.text_tests")[name](text, given)
    return setmetatable({ test, operand, has_predicate = can_raise }, Matcher)
  end
end

---@param value any
---@return boolean
function pattern.is_matcher(value) return getmetatable(value) == Matcher end

---What the host must know in order to read matchers, as host/value/pattern.h lists it.
---@return any[]
function pattern.host_matchers()
  local is = pattern.matchers
  local known = { Matcher, is.present()[1], is.one_of({})[1] }
  for _, matcher in ipairs { is.ne, is.lt, is.le, is.gt, is.ge } do
    known[#known + 1] = matcher(0)[1]
  end
  return known
end

pattern.meets, pattern.snapshot, pattern.has_predicate, pattern.field_of = meets, snapshot, has_predicate, field_of

---@type eddy.Check
pattern.check = options.satisfying(
  "a pattern (a table or a function)",
  function(value) return type(value) == "function" or type(value) == "table" and not is_opaque(value) end
)

local NO_FIELDS = {}

---@param given eddy.Pattern
---@param what? string names it in the error if it is no pattern
---@return fun(event: any): boolean # raises only what the user's predicates raise
function pattern.compile(given, what)
  options.argument(what or "the pattern", pattern.check, given)
  local expected = snapshot(given)
  if type(expected) == "function" or getmetatable(expected) == Matcher then
    return function(event) return meets(event, expected) end
  end
  local names, parts = {}, {}
  for name, part in pairs(expected) do
    -- Predicates go last, so that they see only events whose other fields fit.
    local place = has_predicate(part) and #names + 1 or 1
    table.insert(names, place, name)
    table.insert(parts, place, part)
  end
  local count, first_name, first = #names, names[1], parts[1]
  if count == 1 and not path_reader(first_name) then
    return function(event) return meets((type(event) == "table" and event or NO_FIELDS)[first_name], first) end
  end
  return function(event)
    if type(event) ~= "table" then event = NO_FIELDS end
    for index = 1, count do
      if not meets(field_of(event, names[index]), parts[index]) then return false end
    end
    return true
  end
end

return pattern
