-- A behaviour's `match` and `otherwise`: the handlers for messages that `on` does not take.
local dead_letters = require "eddy.actor.dead_letters"
local envelopes = require "eddy.actor.envelopes"
local errors = require "eddy.base.errors"
local options = require "eddy.base.options"
local refs = require "eddy.actor.ref"
local turns = require "eddy.actor.turn"

local match = {}

---@param name string
---@return fun(value: any): boolean
local function is_of_type(name)
  return function(value) return type(value) == name end
end

---@type table<string, fun(value: any): boolean>
local TYPES = {
  string = is_of_type "string",
  boolean = is_of_type "boolean",
  table = is_of_type "table",
  ["nil"] = is_of_type "nil",
  -- The only other FFI values in a message are 64-bit integers.
  number = function(value) return type(value) == "number" or type(value) == "cdata" and not refs.of(value) end,
  ref = function(value) return refs.of(value) ~= nil end,
  any = function() return true end,
}

---@param what string
---@param case table
---@return fun(...: any): any test
local function test_of(what, case)
  local pattern, given = require "eddy.value.pattern", case[1]
  if case.equals ~= nil then
    local wanted, is_same = pattern.copy_of_value(case.equals), require("eddy.value.compare").is_same
    return function(value) return is_same(value, wanted) end
  end
  if type(given) == "function" then return given end
  if type(given) == "string" then
    return TYPES[given] or errors.raise("invalid", "%s: unknown type %s", what, options.unknown(given, TYPES))
  end
  local fits = pattern.compile(given, what)
  if pattern.is_matcher(given) then return fits end
  return function(value) return type(value) == "table" and fits(value) end
end

local CASE = options.satisfying("{ pattern, handler } or { equals = value, handler }", function(case)
  if type(case) ~= "table" or #case ~= (case.equals == nil and 2 or 1) then return false end
  for name in pairs(case) do
    if type(name) ~= "number" and name ~= "equals" then return false end
  end
  return options.is_callable(case[#case])
end)

local function unmatched()
  local turn = turns.current() --[[@as eddy.Turn]]
  dead_letters.add("unmatched", turn.actor, envelopes.message(turn.envelope))
end

---@param what string
---@param cases? table[]
---@param otherwise? function
---@return fun(self: table, ...: any): ...
function match.compile(what, cases, otherwise)
  ---@type function, function[]
  local handler, tests = otherwise or unmatched, {}
  cases = cases or {}
  for index, case in ipairs(cases) do
    local place = ("%s: match[%d]"):format(what, index)
    tests[index] = test_of(place, options.argument(place, CASE, case))
  end
  -- A chain of calls, which the JIT compiles better than a short loop.
  for index = #cases, 1, -1 do
    local test, if_so, if_not = tests[index], cases[index][#cases[index]], handler
    handler = function(self, ...) return (test(...) and if_so or if_not)(self, ...) end
  end
  return handler
end

return match
