-- `cep.rule`: the declaration.
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local field = require "eddy.value.field"
local member = require "eddy.rule.member"
local options = require "eddy.base.options"
local pattern = require "eddy.value.pattern"
local readers = require "eddy.stream.operator.readers"
local script = require "eddy.loop.script"
local series = require("eddy.metrics.registry").series
local timings = require "eddy.stream.time.settings"
local watchdog = require "eddy.runtime.watchdog"

---@class eddy.RuleOptions: eddy.TimeOptions
---@field on eddy.Pattern the events that start an instance
---@field run fun(event: any, success: fun(value: any), failure: fun(err: any)): any
---@field key? eddy.KeyField an instance sees only its key's events; default: one key for all
---@field overlap? boolean|"newest" false makes every instance exclusive; with "newest" a start ends the key's others
---@field unique? eddy.Duration a key starts no second instance while one is live, nor for this long after it has ended
---@field durable? boolean whether live instances survive a restart; default: whether the source is durable
---@field max_instances? integer default 1,000,000
---@field scheduler? string|eddy.Scheduler whose cells the keys are spread over; default: the loop's
---@field time_limit? eddy.Duration|false how long an instance may compute without waiting; default: `--time-limit`

---The options, checked, with their defaults and with durations in milliseconds.
---@class eddy.Rule: eddy.RuleOptions, eddy.OperatorSpec, eddy.Declaration
---@field subject string a format that names an instance by the place of its starting event
---@field time_limit? number|false
---@field kind eddy.HandlerKind
---@field engines table<eddy.Engine, boolean> those of this cell that run it
---@field starts_count any this cell's part of the metric, as is the next
---@field live_count any
---@field max_instances integer
---@field scheduler? string
---@field script eddy.Script
---@field private first_wait? eddy.FirstWait|false
---@field private fields_read? table<string, true>|false
---@field starts fun(event: any): boolean, eddy.Error?
---@field key_of fun(event: any): any, eddy.Error? nil if the event has no usable key
local Rule = {}
Rule.__index = Rule

local SCHEMA = {
  on = pattern.check,
  run = options.callable,
  key = field.check_key_option,
  overlap = options.satisfying(
    'true, false or "newest"',
    function(how) return type(how) == "boolean" or how == "newest" end
  ),
  unique = options.duration,
  durable = options.boolean,
  time_limit = watchdog.check,
  max_instances = options.count,
  scheduler = function(value) return require("eddy.runtime.scheduler").check(value) end,
}

for name, check in pairs(timings.SCHEMA) do
  SCHEMA[name] = check
end

---@param event any one for which `key_of` gave nothing
---@return eddy.Error
function Rule:key_error(event) return readers.key_error(self.what, self.key, event) end

---@param key any as `key_of` gives it
---@return any # nil if the rule has no `key`
function Rule:key_for_users(key)
  if self.key and key ~= nil then return field.shown_key(key, self.key) end
end

---@param key any as users see it
---@param is_parked? boolean
---@return string # to follow the name of an instance in a message
function Rule:describe_key(key, is_parked) -- luacheck: ignore 212
  local notes = {}
  if key ~= nil then notes[1] = "key " .. select(2, pcall(require("eddy.json").encode, key)) end
  if is_parked then notes[#notes + 1] = "now parked" end
  return notes[1] and " (" .. table.concat(notes, ", ") .. ")" or ""
end

---The instances of a key, or all of them, on all cells and in all processes of a cluster. It waits.
---@param key? any
---@return eddy.InstanceRow[]
function Rule:instances(key)
  errors.require_colon(self, Rule, "rule:instances")
  return require("eddy.rule.workflow.control").instances(self.name, key)
end

---Ends the key's instances, which then undo their steps. It waits until that decision is stored.
---@param key any
---@return integer count
function Rule:cancel(key)
  errors.require_colon(self, Rule, "rule:cancel")
  return require("eddy.rule.workflow.control").cancel(self.name, key)
end

---Has the key's parked instances, or all parked ones, go on. It waits until that decision is stored.
---@param key? any
---@param given? { again?: boolean } one that has raised by itself is to make its last call again
---@return integer count
function Rule:resume(key, given)
  errors.require_colon(self, Rule, "rule:resume")
  local again = options.check("rule:resume", given, { again = options.boolean }).again
  return require("eddy.rule.workflow.control").resume(self.name, key, again)
end

require("eddy.runtime.recorded").wrap(Rule, "rule:", { "instances", "cancel", "resume" }, {
  ignores_receiver = true,
  target = function(self) return getmetatable(self) == Rule and self.name end,
})

---@return boolean # whether this cell runs it durably
function Rule:is_durable_here()
  for engine in pairs(self.engines) do
    if engine.journal then return true end
  end
  return false
end

function Rule:load() require("eddy.rule.workflow.orphans").check(self) end

Rule.prepare = Rule.load

---Not for the top level, where the upvalues of `run` may have yet to be set.
---@return eddy.FirstWait|false
function Rule:find_first_wait()
  if self.first_wait == nil then self.first_wait = require "eddy.rule.first_wait"(self.script) end
  return self.first_wait
end

---Not for the top level either.
---@return table<string, true>|false # the fields of the starting event that `run` can read; false for all
function Rule:find_fields_read()
  if self.fields_read == nil then
    self.fields_read = require("eddy.base.field_use").find_reads(self.script.call, 0) or false
  end
  return self.fields_read
end

function Rule:validate()
  if self.scheduler then require("eddy.runtime.scheduler").resolve(self.scheduler) end
  if require("eddy.runtime.cell").is_main then require("eddy.rule.workflow.orphans").note_loops() end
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
    engine:refresh(self)
  end
end

---@param loop eddy.Loop
function Rule:attach(loop) require("eddy.stream.operator").attach(self, loop) end

---Declares a script that a matching event starts, and that can wait for later events.
---@param name string
---@param given eddy.RuleOptions
---@return eddy.Rule
local function declare(name, given)
  local what = declarations.claim("rule", name)
  local self = setmetatable(options.check(what, given, SCHEMA), Rule) --[[@as eddy.Rule]]
  if not self.run then errors.raise("invalid", "%s needs run, a function", what) end
  if not self.on then errors.raise("invalid", "%s needs on, the pattern that starts it; {} matches any event", what) end
  if self.unique and self.overlap then
    errors.raise("invalid", "%s: with unique a key has one instance, so leave overlap out", what)
  end
  self.name, self.what, self.script = name, what, script.of_function(self.run)
  self.overlap, self.max_instances = self.overlap == nil or self.overlap, self.max_instances or 1000000
  self.kind, self.engines = watchdog.kind(what, self.time_limit), setmetatable({}, { __mode = "k" })
  self.starts_count, self.live_count = series("rule_starts_total", name), series("rule_instances", name)
  self.timing = timings.new(what, self, self.time and readers.of_field(what, self.time))
  self.module, self.subject = "eddy.rule.engine", what:gsub("%%", "%%%%") .. ": the instance that %s started"
  self.on = pattern.snapshot(self.on)
  local fields = type(self.on) == "table" and self.on or {}
  for field_name, expected in
    pairs(fields --[[@as table]])
  do
    member.refuse_in_field(field_name, expected)
  end
  self.named_fields = readers.paths_in(self.on, self.key, self.time)
  self.expected_fields = self.named_fields
  self.starts, self.key_of = readers.contained(what, pattern.compile(self.on)), readers.of_key(what, self.key)
  return declarations.add("rule", name, self)
end

return { declare = declare }
