-- What `cep.wait` waits for, as users write it: `cep.all`, `any`, `seq`, `no` and `on`.
--
-- These only check and describe. They hold no progress, so one made at the top level can serve every instance.
local duration = require "eddy.base.duration"
local errors = require "eddy.base.errors"
local options = require "eddy.base.options"
local pattern = require "eddy.value.pattern"
local C = require("eddy.base.host").bind "rule/wait"
local NULL = require("eddy.value.codec").null

local member = {}

local TAKE, GUARD, QUIET = C.MEMBER_TAKE, C.MEMBER_GUARD, C.MEMBER_QUIET
local ALL, ANY, SEQ, STRICT = C.MEMBER_ALL, C.MEMBER_ANY, C.MEMBER_SEQ, C.MEMBER_STRICT

---A pattern, an eddy.Leaf or an eddy.Group. To name the classes would have editors ask a bare `{}` for their fields.
---@alias eddy.Member eddy.Pattern

---@class eddy.Group
---@field [1] integer its kind
---@field [2] eddy.Member[]
local Group = { __tostring = function() return "a group" end }

---@class eddy.LeafOptions
---@field id? string|number names it for controls and for `by`
---@field where? fun(event: any): any a further test
---@field probe? fun(event: any) called on each match
---@field optional? boolean
---@field count? integer|number[] how many events it needs, or the least and the most
---@field paused? boolean
---@field pause? string|number the id of a member to pause on each match
---@field resume? string|number
---@field stop? string|number

---A pattern with its options. A bare pattern has these defaults.
---@class eddy.Leaf: eddy.LeafOptions
---@field pattern eddy.Pattern
---@field kind integer
---@field least number of a QUIET: its duration
---@field most number
---@field is_control boolean
local PLAIN = { kind = TAKE, least = 1, most = 1, is_control = false }
local Leaf = { __index = PLAIN, __tostring = function() return "a member" end }

member.Group, member.Leaf = Group, Leaf

---Raises if a pattern's field holds a member or a null, which could never match.
---@param name any
---@param expected any
function member.refuse_in_field(name, expected)
  if type(name) == "string" and rawequal(expected, NULL) then
    errors.raise("invalid", "the field %s of a pattern holds json.null; use cep.absent()", errors.show(name))
  end
  if getmetatable(expected) ~= Group and getmetatable(expected) ~= Leaf then return end
  local format = "the field %s of a pattern holds %s; for a choice of values, use cep.one_of"
  errors.raise("invalid", format, errors.show(name), tostring(expected))
end

---@param value any
---@param from integer
---@return boolean
local function is_whole(value, from) return type(value) == "number" and value >= from and value == math.floor(value) end

---@param count any
---@return boolean
local function is_count(count)
  if type(count) ~= "table" then return is_whole(count, 1) and count < math.huge end
  local least, most = count[1], count[2]
  return #count == 2 and is_whole(least, 0) and least < math.huge and is_whole(most, math.max(least, 1))
end

local id = options.satisfying(
  "a string or a number",
  function(value) return type(value) == "string" or type(value) == "number" and value == value end
)

local SCHEMA = {
  id = id,
  where = options.callable,
  probe = options.callable,
  optional = options.boolean,
  count = options.satisfying("a whole number from 1 up, or { least, most } such as { 2, math.huge }", is_count),
  paused = options.boolean,
  pause = id,
  resume = id,
  stop = id,
}

---@param what string the call that the user made
---@param given any
local function check_pattern(what, given)
  if pattern.check(given) then return end
  if getmetatable(given) == Group or getmetatable(given) == Leaf then
    errors.raise("invalid", "%s: the first argument must be a pattern; got %s", what, tostring(given))
  end
  options.argument(what .. ": the first argument", pattern.check, given)
end

---@param given eddy.Pattern
---@param settings? eddy.LeafOptions
---@return eddy.Leaf
function member.on(given, settings)
  check_pattern("cep.on", given)
  local leaf = options.check("cep.on", settings, SCHEMA)
  local count = leaf.count
  leaf.pattern = given
  if type(count) == "table" then
    leaf.least, leaf.most = count[1], count[2]
  elseif count then
    leaf.least, leaf.most = count, count
  end
  if leaf.pause or leaf.resume or leaf.stop then leaf.is_control = true end
  return setmetatable(leaf, Leaf)
end

---A leaf of another sort for the same events as `given`.
---@param what string the call that the user made
---@param given eddy.Pattern|eddy.Leaf
---@param leaf table
---@return eddy.Leaf
local function derive(what, given, leaf)
  if getmetatable(given) ~= Leaf then
    check_pattern(what, given)
    leaf.pattern = given
    return setmetatable(leaf, Leaf)
  end
  ---@cast given eddy.Leaf
  if given.kind ~= TAKE or given.count or given.optional or given.is_control then
    errors.raise("invalid", "%s takes a pattern, or a cep.on with no more than id, where, probe and paused", what)
  end
  for name, value in pairs(given) do
    leaf[name] = value
  end
  return setmetatable(leaf, Leaf)
end

---@param given eddy.Pattern|eddy.Leaf
---@param delay? eddy.Duration with none it is a guard; with one it is met once that has passed with no match
---@return eddy.Leaf
function member.no(given, delay)
  if delay == nil then return derive("cep.no", given, { kind = GUARD, pattern = false }) end
  return derive("cep.no", given, { kind = QUIET, pattern = false, least = duration.check(delay, "cep.no") })
end

---A member that records every match and is never met.
---@param given eddy.Pattern|eddy.Leaf
---@return eddy.Leaf
function member.every(given) return derive("cep.collect", given, { least = math.huge, most = math.huge }) end

local NO_OPTIONS, SEQ_OPTIONS = {}, { strict = options.boolean }

---@param what string
---@param list any
---@param schema table<string, eddy.Check>
local function check_list(what, list, schema)
  if type(list) ~= "table" or pattern.is_matcher(list) or not pattern.check(list) then
    errors.raise("invalid", "%s needs a list of members, in braces; got %s", what, errors.show(list))
  end
  local count, named = 0, {}
  for name, value in pairs(list) do
    if type(name) == "number" then
      count = count + 1
      if list[count] == nil then errors.raise("invalid", "%s: member %d is nil", what, count) end
    elseif #list == 0 and not schema[name] then
      errors.raise("invalid", "%s needs a list of members; got a pattern, which needs braces of its own", what)
    else
      named[name] = value
    end
  end
  options.check(what, named, schema)
end

---A loop here would keep LuaJIT from compiling the user's `run`.
---@param list any
---@return boolean # whether it was written as a list and nothing more
local function is_plain_list(list)
  if type(list) ~= "table" or getmetatable(list) ~= nil then return false end
  return list[1] ~= nil and next(list, #list) == nil
end

---@param list eddy.Member[] met when every one is, in any order
---@return eddy.Group
function member.all(list)
  if not is_plain_list(list) then check_list("cep.all", list, NO_OPTIONS) end
  pattern.refuse_last_nil("all", list)
  return setmetatable({ ALL, list }, Group)
end

---@param list eddy.Member[] met when one is
---@return eddy.Group
function member.any(list)
  if not is_plain_list(list) then check_list("cep.any", list, NO_OPTIONS) end
  pattern.refuse_last_nil("any", list)
  return setmetatable({ ANY, list }, Group)
end

---@param list { [integer]: eddy.Member, strict?: boolean } met when each is in turn; `strict` lets no event be skipped
---@return eddy.Group
function member.seq(list)
  if not is_plain_list(list) then check_list("cep.seq", list, SEQ_OPTIONS) end
  pattern.refuse_last_nil("seq", list)
  return setmetatable({ list.strict and STRICT or SEQ, list }, Group)
end

return member
