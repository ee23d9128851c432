-- `cep.rule`: the declaration, and how it reads an event's key and time.
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local field = require "eddy.value.field"
local member = require "eddy.rule.member"
local options = require "eddy.base.options"
local pattern = require "eddy.value.pattern"
local script = require "eddy.loop.script"
local series = require("eddy.metrics.registry").series
local watchdog = require "eddy.runtime.watchdog"

---@class eddy.RuleOptions
---@field on eddy.Pattern the events that start an instance
---@field run fun(event: any, success: fun(value: any), failure: fun(err: any)): any
---@field key? eddy.KeyField an instance sees only its key's events; default: one key for all
---@field time? eddy.Field gives a number or an RFC 3339 string; default: the time of arrival
---@field unit? "ms"|"s"|"us"|"ns" of a time that is a number
---@field lateness? eddy.Duration events within this span are sorted; default 0
---@field advance_after? eddy.Duration|false the silence after which a live source's time goes on; default "5s"
---@field overlap? boolean|"newest" false makes every instance exclusive; with "newest" a start ends the key's others
---@field durable? boolean whether live instances survive a restart; default: whether the source is durable
---@field max_instances? integer default 1,000,000
---@field scheduler? string|eddy.Scheduler whose cells the keys are spread over; default: the loop's
---@field time_limit? eddy.Duration|false how long an instance may compute without waiting; default: `--time-limit`

---How a rule reads time, with durations in milliseconds.
---@class eddy.Timing
---@field time? eddy.Field
---@field unit? string
---@field lateness number
---@field advance_after number|false
---@field read? fun(event: any): any, eddy.Error?

---The options, checked, with their defaults and with durations in milliseconds.
---@class eddy.Rule: eddy.RuleOptions, eddy.Attachable, eddy.Declaration
---@field name string
---@field what string names it in messages
---@field timing eddy.Timing
---@field lateness? number
---@field advance_after? number|false
---@field time_limit? number|false
---@field kind eddy.HandlerKind
---@field engines table<eddy.Engine, boolean> those of this cell that run it
---@field starts_count any this cell's part of the metric, as is the next
---@field live_count any
---@field max_instances integer
---@field scheduler? string
---@field script eddy.Script
---@field private opening? eddy.Opening|false
---@field starts fun(event: any): boolean, eddy.Error?
---@field key_of fun(event: any): any, eddy.Error? nil if the event has no usable key
local Rule = {}
Rule.__index = Rule

local SCHEMA = {
  on = pattern.check,
  run = options.callable,
  key = field.check_key_option,
  time = field.check,
  unit = options.one_of("ms", "s", "us", "ns"),
  lateness = options.duration,
  advance_after = options.or_false(options.duration),
  overlap = options.satisfying(
    'true, false or "newest"',
    function(how) return type(how) == "boolean" or how == "newest" end
  ),
  durable = options.boolean,
  time_limit = watchdog.check,
  max_instances = options.count,
  scheduler = function(value) return require("eddy.runtime.scheduler").check(value) end,
}

---The user's function as one that gives its error rather than raising it. It may not wait: all keys would have to.
---@param what string names the rule
---@param call any a function or a callable table
---@return fun(event: any): any, eddy.Error?
local function contained(what, call)
  return function(event)
    local current = fiber.current --[[@as eddy.Fiber]]
    current.barriers = current.barriers + 1
    watchdog.begin(current.kind)
    local ok, value = xpcall(call, errors.capture, event)
    current.barriers = current.barriers - 1
    if ok then return value end
    return nil, errors.about(what, errors.capture(value))
  end
end

---@param what string
---@param path eddy.Field
---@return fun(event: any): any, eddy.Error?
local function reader(what, path) return options.is_callable(path) and contained(what, path) or field.reader(path) end

---@param what string
---@param path? eddy.Field
---@return fun(event: any): any, eddy.Error?
local function key_reader(what, path)
  if not path then
    return function() return true end
  end
  local read = reader(what, path)
  return function(event)
    local key, err = read(event)
    if key == nil then return nil, err end
    local ok, checked = pcall(field.check_key, key, path)
    if ok then return checked end
  end
end

---@param event any one for which `key_of` gave nothing
---@return eddy.Error
function Rule:key_error(event)
  local key = reader(self.what, self.key)(event)
  if key ~= nil then return errors.about(self.what, select(2, pcall(field.check_key, key, self.key))) end
  return errors.bare("invalid", self.what .. ": " .. field.describe_missing_key(self.key, event))
end

---Not for the top level, where the upvalues of `run` may have yet to be set.
---@return eddy.Opening|false
function Rule:find_opening()
  if self.opening == nil then self.opening = require "eddy.rule.first_wait"(self.script) end
  return self.opening
end

function Rule:validate()
  if self.scheduler then require("eddy.runtime.scheduler").resolve(self.scheduler) end
end

---Instances that have started go on with the code that they began with.
---@param fresh eddy.Rule
function Rule:update(fresh)
  local engines = self.engines
  require "table.clear"(self)
  for name, value in pairs(fresh) do
    self[name] = value
  end
  self.engines = engines
  for engine in pairs(engines) do
    engine:refresh()
  end
end

---@param loop eddy.Loop
function Rule:attach(loop) loop:operator_from(require("eddy.rule.rule_set").new):add(self) end

---Declares a script that a matching event starts, and that can wait for later events.
---@param name string
---@param given eddy.RuleOptions
---@return eddy.Rule
local function declare(name, given)
  local what = declarations.claim("rule", name)
  local self = setmetatable(options.check(what, given, SCHEMA), Rule) --[[@as eddy.Rule]]
  if not self.run then errors.raise("invalid", "%s needs run, a function", what) end
  if not self.on then errors.raise("invalid", "%s needs on, the pattern that starts it; {} matches any event", what) end
  if not self.time and (self.unit or self.lateness) then
    errors.raise("invalid", "%s: %s needs time, the field that holds it", what, self.unit and "unit" or "lateness")
  end
  self.name, self.what, self.script = name, what, script.of_function(self.run)
  self.overlap, self.max_instances = self.overlap == nil or self.overlap, self.max_instances or 1000000
  self.kind, self.engines = watchdog.kind(what, self.time_limit), setmetatable({}, { __mode = "k" })
  self.starts_count, self.live_count = series("rule_starts_total", name), series("rule_instances", name)
  self.timing = {
    time = self.time,
    unit = self.unit,
    lateness = self.lateness or 0,
    advance_after = self.advance_after ~= false and (self.advance_after or 5000),
    read = self.time and reader(what, self.time),
  }
  self.on = pattern.snapshot(self.on)
  local fields = type(self.on) == "table" and self.on or {}
  for field_name, expected in
    pairs(fields --[[@as table]])
  do
    member.refuse_in_field(field_name, expected)
  end
  self.starts, self.key_of = contained(what, pattern.compile(self.on)), key_reader(what, self.key)
  return declarations.add("rule", name, self)
end

return { declare = declare }
