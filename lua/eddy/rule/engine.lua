-- Drives the host's engine (host/rule/engine.h) for the rules of one cell that share a time, and does what it leaves to
-- Lua, such as calling the user's `key` and `on`.
local Start = require "eddy.rule.start"
local cell = require "eddy.runtime.cell"
local codec = require "eddy.value.codec"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local hooks = require "eddy.rule.hooks"
local instance = require "eddy.rule.instance"
local memory = require "eddy.runtime.memory"
local native = require "eddy.rule.native"
local wait = require "eddy.runtime.wait"
local C = require("eddy.base.host").bind "rule/engine"

local WHAT = "a rule"
local ACTIONS_PER_YIELD = 32
local OVERLAPS = { [true] = C.OVERLAP_ALLOWED, [false] = C.OVERLAP_OLDEST, newest = C.OVERLAP_NEWEST }

---@class eddy.EventSource as much of an origin as outlives its tickets
---@field name string
---@field unit? string
---@field durable? boolean
---@field defaults? table

---Where an engine's results and failures go. None of its methods waits.
---@class eddy.RuleSink
---@field sources eddy.EventSource[]
---@field room eddy.Signal told when it may no longer be full, or a held key has gone on
---@field is_full fun(self: any): boolean
---@field write fun(self: any, value: any) raises if it is not JSON
---@field fail fun(self: any, rule: string|false, err: eddy.Error, event: any, source: integer, id: any) with no rule,
---it is the event that failed and not an instance
---@field after_action fun(self: any) the user's code may have run
---@field on_caught_up fun(self: any) a held key has gone on, which may have made room or set deadlines

---One rule at work in an engine.
---@class eddy.RuleState
---@field rule eddy.Rule
---@field sink eddy.RuleSink
---@field census ffi.cdata* `int32_t *`: the rule's live instances on all cells
---@field is_durable? boolean
---@field ledger? eddy.Journal its engine's
---@field is_retired boolean a reload has taken it away; its instances go on, but no later event starts one

---@class eddy.Engine
---@field handle userdata
---@field sink eddy.RuleSink
---@field watches eddy.RuleState[]
---@field instances table<integer, eddy.Instance> by slot, but for the dormant
---@field count integer of those
---@field peak integer the most since that table was made
---@field first_waits eddy.FirstWait[] by the host's number
---@field ledger eddy.Journal|false if its one rule is durable
---@field timeline? eddy.Timeline unless each event is fed with its time
---@field spread? eddy.Spread if the instances live on other cells
---@field private shared any the event that is being tested
---@field private key string the packed one that the host is using
---@field private is_cut_off boolean the end of the run stopped it midway, and its input is gone
local Engine = {}
Engine.__index = Engine

---The names of a path, if the host can follow it.
---@param path? eddy.Field
---@return string[]|false|nil
local function steps_of(path)
  if type(path) ~= "string" or ("." .. path .. "."):find "%.%d+%." then return path and false end
  local steps = {}
  for name in path:gmatch "[^.]+" do
    steps[#steps + 1] = name
  end
  return steps
end

---@param watches eddy.RuleState[]
---@param sink eddy.RuleSink
---@param timing? eddy.Timing
---@param forwards? boolean
---@return eddy.Engine
function Engine.new(watches, sink, timing, forwards)
  local lateness_ms, has_plain_unit = timing and timing.lateness or 0, timing and (timing.unit or "ms") == "ms"
  local time = steps_of(timing and timing.time)
  local self = setmetatable({
    handle = native.new(#watches, lateness_ms, has_plain_unit, forwards, native.VOCABULARY, time),
    sink = sink,
    watches = watches,
    instances = {},
    count = 0,
    peak = 0,
    first_waits = {},
    ledger = false,
    is_cut_off = false,
  }, Engine)
  for _, rule_state in ipairs(watches) do
    rule_state.rule.engines[self] = true
  end
  self:refresh()
  return self
end

---Tells the host how the watches stand now.
function Engine:refresh()
  for number, rule_state in ipairs(self.watches) do
    local rule = rule_state.rule
    local key, most, is_retired = rule.key, rule.max_instances, rule_state.is_retired
    local starts, live = rule.starts_count, rule.live_count
    native.set_rule(
      self.handle,
      number,
      rule.on,
      OVERLAPS[rule.overlap],
      most,
      rule_state.census,
      key,
      starts,
      live,
      is_retired,
      hooks.traced[rule]
    )
    local first_wait = not is_retired and not hooks.traced[rule] and rule:find_opening()
    local place = first_wait
      and native.set_first_wait(self.handle, number, first_wait.member, first_wait.limit_ms, first_wait.paths)
    if first_wait and place then self.first_waits[place] = first_wait end
  end
end

---@param rule eddy.Rule
---@return string # whether its instances begin dormant, and why not
function Engine.describe_dormancy(rule)
  local first_wait, reason = require "eddy.rule.first_wait"(rule.script)
  if not first_wait then return "not dormant, since " .. reason end
  local engine = Engine.new({ { rule = rule, census = require("ffi").new "int32_t *" } }, {} --[[@as any]])
  if engine.first_waits[1] then return "dormant until its wait at " .. first_wait.where .. " ends" end
  return ("not dormant, since its wait at %s has an id, or a test that needs Lua"):format(first_wait.where)
end

---For a loop over each dormant instance's slot, and the numbers of its watch and its first wait.
---@return function, userdata, integer
function Engine:dormant() return native.next_dormant, self.handle, 0 end

---@param event any nil if the host has given it before
---@return any event which must not be changed
function Engine:share(event)
  if event ~= nil then self.shared = event end
  return self.shared
end

---Fails the event that the last action was about, unless another of its rules has.
---@param err eddy.Error
function Engine:refuse(err)
  local event, source, id = native.refuse_event(self.handle)
  if source then self.sink:fail(false, err, event, source, id) end
end

local function on_time(self, ...) return self.timeline:read_time(...) end

local function on_key(self, number, event)
  local key, err = self.watches[number].rule.key_of(self:share(event))
  self.key = codec.native.pack(key)
  native.set_key(self.handle, self.key)
  if not err then return end
  native.skip_rule(self.handle)
  self:refuse(err)
end

local function on_on(self, number, event)
  local starts, err = self.watches[number].rule.starts(self:share(event))
  if not starts then native.skip_rule(self.handle) end
  if err then self:refuse(err) end
end

---@param self eddy.Engine
---@return eddy.Error? # why the memory limit leaves no room for another instance
local function check_memory(self)
  local held = select(3, native.status(self.handle))
  for _, rule in pairs(declarations.all "rule") do
    held = held + (rule --[[@as eddy.Rule]]).live_count[0]
  end
  return memory.judge_intake(held)
end

---@return eddy.Error? # why it leaves none even for another event
function Engine:check_growth()
  local err = memory.is_far_passed() and check_memory(self)
  -- Judging may have collected the garbage.
  return err and memory.is_far_passed() and err or nil
end

local function on_room(self, number, event)
  self:share(event)
  local err = check_memory(self)
  if not err then return end
  native.skip_rule(self.handle)
  self:refuse(errors.bare(err.kind, self.watches[number].rule.what .. " cannot start an instance: " .. err.message))
end

local function on_growth(self, number, slot)
  local err, grown = self:check_growth(), self.instances[slot]
  if not err then return end
  local start = grown and grown.start or Start.new(self.watches[number], native.starting_event(self.handle, slot))
  start:fail(errors.bare(err.kind, "the instance's trace cannot grow: " .. err.message))
  if grown then return instance.remove(grown) end
  native.remove(self.handle, slot)
end

local function on_no_key(self, number, event) self:refuse(self.watches[number].rule:key_error(self:share(event))) end

local function on_full(self, number, event)
  local rule = self.watches[number].rule
  self:share(event)
  local text = ("%s has %d live instances, which is its max_instances"):format(rule.what, rule.max_instances)
  self:refuse(errors.bare("full", text))
end

local function on_stalled(self, slot, is_after_end)
  local stalled = self.instances[slot]
  local how = is_after_end and "after the end of input; return once a wait brings no events" or "with a limit of 0"
  stalled.start:fail(errors.new("runaway", "the instance keeps waiting " .. how, stalled.thread))
  instance.remove(stalled)
end

local function on_passed(self, slot, event, source, id)
  local start, notify = self.instances[slot] and self.instances[slot].start, hooks.progress.notify
  if not (start and notify) then return end
  notify(start, "passes over", start:place_of(source, id), event, native.explain(self.handle, slot))
end

local function on_forward(self, ...) return self.spread:forward(...) end

local function on_returned(_, ok, value) return instance.on_returned(ok, value) end

---host/rule/step.c gives their arguments.
local ACTIONS = {
  [C.ACTION_TIME] = on_time,
  [C.ACTION_KEY] = on_key,
  [C.ACTION_ON] = on_on,
  [C.ACTION_ROOM] = on_room,
  [C.ACTION_NO_KEY] = on_no_key,
  [C.ACTION_FULL] = on_full,
  [C.ACTION_STALLED] = on_stalled,
  [C.ACTION_PASSED] = on_passed,
  [C.ACTION_REPLACED] = instance.discard,
  [C.ACTION_GROWTH] = on_growth,
  [C.ACTION_FORWARD] = on_forward,
  [C.ACTION_RETURNED] = on_returned,
}
local NONE, BLOCKED = C.ACTION_NONE, C.ACTION_BLOCKED

---Lets the cell's other handlers run if the turn is over, and waits while the sink is full.
---@param sink eddy.RuleSink
---@param is_blocked boolean
local function yield_if_due(sink, is_blocked)
  if is_blocked then sink.room:wait(WHAT) end
  if cell.turn_is_over() then wait.turn(WHAT) end
  while sink:is_full() do
    sink.room:wait(WHAT)
  end
end

---Goes on until all that was fed is dealt with. Several fibers may be in here at once, as each action is whole.
---@param gives_way? boolean return, rather than wait, while too much is held
---@return boolean done false if the end of the run cut it off
function Engine:run(gives_way)
  local sink, until_yield = self.sink, ACTIONS_PER_YIELD
  while not (self.is_cut_off or fiber.shutdown_error) do
    local action, left, first, second, third, fourth, fifth, sixth = instance.step(self, until_yield)
    if action == NONE or action == BLOCKED and gives_way then return true end
    if ACTIONS[action] then ACTIONS[action](self, first, second, third, fourth, fifth, sixth) end
    until_yield = left
    if until_yield == 0 or action == BLOCKED then
      until_yield = ACTIONS_PER_YIELD
      if not pcall(yield_if_due, sink, action == BLOCKED) then self.is_cut_off = true end
    end
    sink:after_action()
  end
  return false
end

---A call-out is over.
function Engine:catch_up()
  self:run(true)
  self.sink:on_caught_up()
end

---Fires the deadlines up to `time`; infinity ends the input.
---@param time number
function Engine:advance(time)
  native.advance(self.handle, time)
  self:run()
end

return Engine
