-- A channel method's declared types, and the checks of calls against them.
local errors = require "eddy.base.errors"
local integer = require "eddy.value.integer"
local options = require "eddy.base.options"
local refs = require "eddy.actor.ref"

---@type table<string, fun(value: any): any>
local TYPES = {
  any = function() return true end,
  ["nil"] = function(value) return value == nil end,
  boolean = function(value) return type(value) == "boolean" end,
  string = function(value) return type(value) == "string" end,
  table = function(value) return type(value) == "table" end,
  number = function(value) return type(value) == "number" or integer.kind_of(value) end,
  integer = function(value) return type(value) == "number" and value % 1 == 0 or integer.kind_of(value) end,
  ref = refs.of,
}

---@class eddy.Signature
---@field name string
---@field what string such as "Slots.on_slot"
---@field returns string|false
---@field private types string[]
---@field private tests function[]
---@field private test_result function|false
local Signature = {}
Signature.__index = Signature

---@param what string
---@param declared any
---@return function
local function test_for(what, declared)
  local name, optional = tostring(declared):match "^(.-)(%??)$"
  local test = TYPES[name]
  if not test then
    errors.raise("invalid", "%s: unknown type %s%s", what, errors.show(declared), options.suggestion(name, TYPES))
  end
  return optional == "" and test or function(value) return value == nil or test(value) end
end

---@param channel string
---@param name any
---@param declared any
---@return eddy.Signature
function Signature.new(channel, name, declared)
  local what = channel .. "." .. options.argument(channel .. ": the name of a method", options.name, name)
  options.argument(what, options.table, declared)
  local self = { name = name, what = what, types = {}, tests = {}, returns = declared.returns or false }
  for key, kind in pairs(declared) do
    if type(key) == "number" and key <= #declared then
      self.types[key], self.tests[key] = kind, test_for(what, kind)
    elseif key ~= "returns" then
      errors.raise("invalid", "%s: unknown option %s", what, options.unknown(key, { returns = 1 }))
    end
  end
  self.test_result = self.returns and test_for(what, self.returns)
  return setmetatable(self, Signature)
end

---@private
---@param ... any arguments, of which some are wrong
function Signature:refuse(...)
  for index, test in ipairs(self.tests) do
    local value = select(index, ...)
    if not test(value) then
      local hint = index == 1 and type(value) == "table" and value[self.name] and " (call it with a dot)" or ""
      local format = "%s: argument %d must be of type %s; got %s%s"
      errors.raise("invalid", format, self.what, index, self.types[index], errors.show(value), hint)
    end
  end
  errors.raise("invalid", "%s takes %s; got %d", self.what, errors.count(#self.tests, "argument"), select("#", ...))
end

---Raises unless the arguments fit.
---@param ... any
function Signature:check(...)
  local tests, first, second, third = self.tests, ...
  local count = #tests
  -- A loop here would keep the caller's own from being compiled.
  local fits = select("#", ...) <= count
    and (count < 1 or tests[1](first))
    and (count < 2 or tests[2](second))
    and (count < 3 or tests[3](third))
  if count > 3 then
    for index = 4, count do
      fits = fits and tests[index]((select(index, ...)))
    end
  end
  if not fits then self:refuse(...) end
end

---@param value any
---@return eddy.Error? # if it is not what the method returns
function Signature:fault_in(value)
  if not self.test_result or self.test_result(value) then return nil end
  return errors.bare("invalid", ("%s must return type %s; got %s"):format(self.what, self.returns, errors.show(value)))
end

return Signature
