-- Patterns and matchers, for rules and for actors' `match`.
--
-- A field's *expectation* is a plain value, a nested pattern, a predicate or a matcher. Rules make their patterns anew
-- for every instance, so a matcher is one small table. host/value/pattern.c reads those, to test plain values in place.
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local options = require "eddy.base.options"

local type, getmetatable, setmetatable, istype = type, getmetatable, setmetatable, ffi.istype
local int64, uint64 = ffi.typeof "int64_t", ffi.typeof "uint64_t"

local MOST_DEPTH = 100
local UNORDERED = 0 / 0

---@alias eddy.Pattern table|fun(event: any): any

---@class eddy.Matcher
---@field [1] fun(value: any, operand: any): boolean never sees a missing value
---@field [2] any the operand
local Matcher = {}

local pattern = {}

---@param value any
---@return boolean
local function is_wide(value) return type(value) == "cdata" and (istype(int64, value) or istype(uint64, value)) end

---LuaJIT would convert one side, and so lose a sign or a fraction.
---@param wide any a 64-bit integer
---@param other any a 64-bit integer or a number
---@return number? order below, at or above 0
local function order_wide(wide, other)
  local rounded, other_rounded = tonumber(wide), tonumber(other)
  if other_rounded ~= other_rounded then return nil end
  if rounded ~= other_rounded then return rounded < other_rounded and -1 or 1 end
  if type(other) == "number" then
    if other >= (istype(int64, wide) and 2 ^ 63 or 2 ^ 64) then return -1 end
    other = other < 0 and int64(other) or uint64(other)
  end
  return wide < other and -1 or wide == other and 0 or 1
end

---@param value any
---@param other any
---@return number order below, at or above 0; NaN, which fails every comparison, if they have none
local function order(value, other)
  local kind = type(value)
  if kind == type(other) and (kind == "number" or kind == "string") then
    return value < other and -1 or value > other and 1 or value == other and 0 or UNORDERED
  end
  if is_wide(value) and (type(other) == "number" or is_wide(other)) then
    return order_wide(value, other) or UNORDERED
  end
  if kind == "number" and is_wide(other) then return -(order_wide(other, value) or UNORDERED) end
  return UNORDERED
end

---@param value any
---@param other any
---@return boolean
local function equals(value, other)
  if type(value) ~= "cdata" and type(other) ~= "cdata" then return value == other end
  if is_wide(value) or is_wide(other) then return order(value, other) == 0 end
  return type(value) == type(other) and value == other
end

---@param value any
---@param other any
---@return boolean
local function equals_deeply(value, other)
  if type(value) ~= "table" or type(other) ~= "table" then return equals(value, other) end
  for name, part in pairs(other) do
    if not equals_deeply(value[name], part) then return false end
  end
  for name in pairs(value) do
    if type(other[name]) == "nil" then return false end
  end
  return true
end

local function never() return false end
local function always() return true end

local ABSENT, PRESENT = setmetatable({ never, false }, Matcher), setmetatable({ always, false }, Matcher)

---A table that compares or prints itself, such as a ref or `json.null`, stands for itself.
---@param value table
---@return boolean
local function is_opaque(value)
  local meta = getmetatable(value)
  return meta ~= nil and (type(meta) ~= "table" or rawget(meta, "__eq") ~= nil or rawget(meta, "__tostring") ~= nil)
end

---Whether one field's value, nil if it is missing, meets its expectation.
---@param value any
---@param expected any
---@return boolean
local function meets(value, expected)
  local kind = type(expected)
  if kind == "string" then return type(value) == "string" and value == expected end
  if type(value) == "nil" then return rawequal(expected, ABSENT) end
  if kind == "function" then return expected(value) and true or false end
  if kind ~= "table" then return equals(value, expected) end
  if getmetatable(expected) == Matcher then return expected[1](value, expected[2]) end
  if type(value) ~= "table" then return false end
  if is_opaque(expected) then return value == expected end
  for name, part in pairs(expected) do
    if not meets(value[name], part) then return false end
  end
  return true
end

---@param expected any
---@param depth integer
---@return any # a copy that later changes to the user's tables do not reach
local function snapshot(expected, depth)
  if type(expected) ~= "table" or getmetatable(expected) == Matcher or is_opaque(expected) then return expected end
  if depth > MOST_DEPTH then
    errors.raise("invalid", "a pattern may not contain itself or nest more than %d deep", MOST_DEPTH)
  end
  local copy = {}
  for name, part in pairs(expected) do
    copy[name] = snapshot(part, depth + 1)
  end
  return copy
end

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
local function differs_deeply(value, other) return not equals_deeply(value, other) end

-- Lua finds a fault in a pattern only when a match gets that far.
local function is_like(value, text)
  if type(value) ~= "string" then return false end
  local ok, found = pcall(string.find, value, text)
  if not ok and type(found) ~= "string" then error(found) end
  if not ok then errors.raise("invalid", "cep.like: %s is no Lua pattern: %s", errors.show(text), found) end
  return found ~= nil
end

local function is_among(value, choices)
  if choices.strings[value] then return true end
  for index = 1, #choices do
    if meets(value, choices[index]) then return true end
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
  return setmetatable({ differs_deeply, snapshot(other, 1) }, Matcher)
end

---@param list any[] values, or any other expectations
---@return eddy.Matcher
function pattern.matchers.one_of(list)
  options.argument("cep.one_of: the argument", options.list, list)
  local choices, calls_out = { strings = {} }, false
  for _, choice in ipairs(list) do
    if type(choice) == "string" then
      choices.strings[choice] = true
    else
      choices[#choices + 1] = snapshot(choice, 1)
      calls_out = calls_out or has_predicate(choices[#choices])
    end
  end
  return setmetatable({ is_among, choices, has_predicate = calls_out }, Matcher)
end

---@param text string a Lua pattern, found anywhere in the value unless anchored
---@return eddy.Matcher
function pattern.matchers.like(text)
  options.argument("cep.like: the argument", options.string, text)
  return setmetatable({ is_like, text, has_predicate = true }, Matcher)
end

---@param value any
---@return boolean
function pattern.is_matcher(value) return getmetatable(value) == Matcher end

pattern.meets, pattern.snapshot, pattern.has_predicate = meets, snapshot, has_predicate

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
  local expected = snapshot(given, 1)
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
  if count == 1 then
    return function(event) return meets((type(event) == "table" and event or NO_FIELDS)[first_name], first) end
  end
  return function(event)
    if type(event) ~= "table" then event = NO_FIELDS end
    for index = 1, count do
      if not meets(event[names[index]], parts[index]) then return false end
    end
    return true
  end
end

return pattern
