-- The operator of rules (stream/operator.lua). It drives the host's engine (host/rule/engine.h), and does what that
-- leaves to Lua, such as calling the user's `key` and `on`.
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

local WHAT, TIMES_PREFIX = "a rule", "rule/times/"
local ACTIONS_PER_YIELD = 64
local OVERLAPS = { [true] = C.OVERLAP_ALLOWED, [false] = C.OVERLAP_OLDEST, newest = C.OVERLAP_NEWEST }

---One rule at work in an engine.
---@class eddy.RuleState
---@field rule eddy.Rule
---@field handle userdata its engine's
---@field member eddy.OperatorMember
---@field output eddy.OperatorOutput
---@field journal eddy.Journal|false its engine's
---@field ended eddy.EndedKeys|false once its rule has been `unique`

---@class eddy.Engine: eddy.Operator
---@field handle userdata
---@field output eddy.OperatorOutput
---@field rule_states eddy.RuleState[]
---@field instances table<integer, eddy.Instance> by slot, but for the dormant
---@field count integer of those
---@field peak integer the most since that table was made
---@field first_waits eddy.FirstWait[] by the host's number
---@field journal eddy.Journal|false if it is durable
---@field parked table<integer, eddy.Parked> by slot
---@field is_recovering boolean
---@field is_cut_off boolean it is closed, or the end of the run stopped it midway and its input is gone
---@field private shard integer
---@field private key_rows eddy.KeyRows[] one for each rule, if it is durable
---@field private shared any the event that is being tested
---@field private key string the packed one that the host is using
local Engine = { DECLARED_AS = "rule", STATE_NOUN = "live instance", SHARES = true, SHOWS_EVENTS = true }
Engine.__index = Engine

---@param members eddy.OperatorMember[]
---@param context eddy.OperatorContext
---@return eddy.Engine
function Engine.new(members, context)
  local self = setmetatable({
    handle = native.new(#members, context.shard, context.shard_count, native.VOCABULARY),
    output = context.output,
    shard = context.shard,
    rule_states = {},
    instances = {},
    parked = {},
    count = 0,
    peak = 0,
    first_waits = {},
    key_rows = {},
    is_recovering = false,
    is_cut_off = false,
  }, Engine)
  self.journal = context.is_durable and require("eddy.rule.durable.journal").new(self)
  for number, member in ipairs(members) do
    local rule = member.spec --[[@as eddy.Rule]]
    self.rule_states[number] = {
      rule = rule,
      handle = self.handle,
      member = member,
      output = self.output,
      journal = self.journal,
      ended = false,
    }
    rule.engines[self] = true
  end
  self:refresh()
  return self
end

function Engine.import(...) return require("eddy.rule.durable.format_1").import(...) end

function Engine.open_shared_rows(partition) return require("eddy.rule.durable.stored_versions").open(partition) end

function Engine:serve(request) return require("eddy.rule.workflow.requests").serve(self, request) end

---The rule's instances that start or are loaded from now on begin dormant, if they can.
---@param number integer
---@param first eddy.FirstWait|false|nil
function Engine:use_first_wait(number, first)
  if not first then return native.set_first_wait(self.handle, number) end
  local place =
    native.set_first_wait(self.handle, number, first.member, first.limit_ms, first.paths, first.ignores_trace, #first)
  if place then self.first_waits[place] = first end
end

---Tells the host how its rules stand now.
---@param only? eddy.Rule the one that has changed
function Engine:refresh(only)
  for number, state in ipairs(self.rule_states) do
    local rule, member, handle = state.rule, state.member, self.handle
    if rule == (only or rule) then
      memory.admit(rule.kind)
      local overlap, is_retired, is_traced =
        rule.unique and C.OVERLAP_UNIQUE or OVERLAPS[rule.overlap], member.is_retired, hooks.traced[rule]
      local most, starts, live = rule.max_instances, rule.starts_count, rule.live_count
      -- A trace shows the starting event, and a durable instance may be parked with it.
      local names = not (is_traced or self.journal) and rule:find_fields_read()
      native.set_rule(
        handle,
        number,
        rule.on,
        overlap,
        most,
        member.counts,
        rule.key,
        starts,
        live,
        is_retired,
        is_traced,
        names
      )
      self:use_first_wait(number, not is_retired and not is_traced and rule:find_first_wait())
      if self.journal then self.journal.codes:use_present(number, rule) end
      state.ended = state.ended or rule.unique and require("eddy.rule.workflow.ended_keys").new(self, number) or false
    end
  end
end

---@param rule eddy.Rule
---@return string # whether its instances begin dormant, and why not
function Engine.describe_dormancy(rule)
  local first_wait, reason = require "eddy.rule.first_wait"(rule.script)
  if not first_wait then return "not dormant, since " .. reason end
  local member = { spec = rule, counts = require("ffi").new "int32_t *", is_retired = false }
  local engine = Engine.new({ member }, { shard = 0, shard_count = 1 } --[[@as any]])
  if engine.first_waits[1] then return "dormant until its wait at " .. first_wait.where .. " ends" end
  return ("not dormant, since its wait at %s has an id, or a test that needs Lua"):format(first_wait.where)
end

---For a loop over each dormant instance's slot, and the numbers of its rule and its first wait.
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
  if source then self.output:fail(false, err, event, source, id) end
end

local function on_key(self, number, event)
  local key, err = self.rule_states[number].rule.key_of(self:share(event))
  self.key = codec.native.pack(key)
  native.set_key(self.handle, self.key)
  if not err then return end
  native.skip_rule(self.handle)
  if self.shard == 0 then self:refuse(err) end
end

local function on_on(self, number, event)
  local starts, err = self.rule_states[number].rule.starts(self:share(event))
  if not starts then native.skip_rule(self.handle) end
  if err then self:refuse(err) end
end

---@return eddy.Error? # why the memory limit leaves no room for another instance
local function check_memory()
  local held = 0
  for _, rule in pairs(declarations.all "rule") do
    held = held + (rule --[[@as eddy.Rule]]).live_count[0]
  end
  return memory.judge_intake(held)
end

local function on_room(self, number, event)
  self:share(event)
  local err = check_memory()
  if not err then return end
  native.skip_rule(self.handle)
  local what = self.rule_states[number].rule.what
  self:refuse(errors.bare(err.kind, what .. " cannot start an instance: " .. err.message))
end

---@return eddy.Error? # what an instance whose trace has just grown is to fail with
function Engine:judge_growth()
  local err = not self.is_recovering and memory.is_far_passed() and check_memory()
  -- The check may have collected the garbage.
  if not (err and memory.is_far_passed()) then return nil end
  return errors.bare(err.kind, "the instance's trace cannot grow: " .. err.message)
end

local function on_growth(self, number, slot)
  local err, grown = self:judge_growth(), self.instances[slot]
  if not err then return end
  local start = grown and grown.start or Start.new(self.rule_states[number], native.starting_event(self.handle, slot))
  start:fail(err)
  instance.discard(self, slot)
end

local function on_unique(self, number, time, key)
  if self.rule_states[number].ended:has(key, time) then native.skip_rule(self.handle) end
end

local function on_overflow(self, number)
  local text = "%s has a parked instance of this key, for which it already keeps 10,000 events"
  self:refuse(errors.bare("full", text:format(self.rule_states[number].rule.what)))
end

local function on_no_key(self, number, event) self:refuse(self.rule_states[number].rule:key_error(self:share(event))) end

local function on_late(self, _, late_ms) self:refuse(require("eddy.stream.time.key_rows").late_error(late_ms)) end

local function on_full(self, number, event)
  local rule = self.rule_states[number].rule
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

---host/rule/step.c gives their arguments.
local ACTIONS = {
  [C.ACTION_KEY] = on_key,
  [C.ACTION_ON] = on_on,
  [C.ACTION_ROOM] = on_room,
  [C.ACTION_NO_KEY] = on_no_key,
  [C.ACTION_LATE] = on_late,
  [C.ACTION_FULL] = on_full,
  [C.ACTION_STALLED] = on_stalled,
  [C.ACTION_PASSED] = on_passed,
  [C.ACTION_UNIQUE] = on_unique,
  [C.ACTION_OVERFLOW] = on_overflow,
  [C.ACTION_REPLACED] = instance.displace,
  [C.ACTION_GROWTH] = on_growth,
  [C.ACTION_RETURNED] = function(_, ok, value) instance.on_returned(ok, value) end,
}
local NONE, BLOCKED = C.ACTION_NONE, C.ACTION_BLOCKED

---Lets the cell's other handlers run if the turn is over, and waits while the output is full.
---@param output eddy.OperatorOutput
---@param is_blocked boolean
local function yield_if_due(output, is_blocked)
  if is_blocked then output.room:wait(WHAT) end
  if cell.turn_is_over() then wait.turn(WHAT) end
  while output:is_full() do
    output.room:wait(WHAT)
  end
end

---Goes on until all that was fed is dealt with. Several fibers may be in here at once, as each action is whole.
---@param gives_way? boolean return, rather than wait, while too much is held
---@return boolean done false if the end of the run cut it off
function Engine:run(gives_way)
  local until_yield = ACTIONS_PER_YIELD
  while not (self.is_cut_off or fiber.shutdown_error) do
    local action, left, first, second, third, fourth = instance.step(self, until_yield)
    if action == NONE or action == BLOCKED and gives_way then return true end
    if ACTIONS[action] then ACTIONS[action](self, first, second, third, fourth) end
    until_yield = left
    if until_yield == 0 or action == BLOCKED then
      until_yield = ACTIONS_PER_YIELD
      if not pcall(yield_if_due, self.output, action == BLOCKED) then self.is_cut_off = true end
    end
  end
  return false
end

---A call-out is over.
function Engine:catch_up()
  if not self.is_recovering then self:run(true) end
  self.output:on_change()
end

function Engine:take(events, floor)
  native.feed(self.handle, events, floor)
  return self:run()
end

function Engine:advance(clock, floor)
  native.advance(self.handle, clock, floor)
  return self:run()
end

function Engine:abandon_input() native.abandon_input(self.handle) end

function Engine:next_deadline() return (native.status(self.handle)) end

function Engine:earliest_result(clock) return math.min(clock, (select(3, native.status(self.handle)))) end

-- A durable engine cannot block in mid-run as others do, since its call-outs wait for checkpoints.
function Engine:is_saturated() return self.journal and (select(2, native.status(self.handle))) end

function Engine:restore(state, wanted)
  local KeyRows = require "eddy.stream.time.key_rows"
  local stored = KeyRows.list(state, TIMES_PREFIX)
  for number, each in ipairs(self.rule_states) do
    local prefix = ("%s%q/"):format(TIMES_PREFIX, each.rule.name)
    self.key_rows[number] = KeyRows.new(native.key_times(self.handle, number), prefix, self.shard)
    self.key_rows[number]:restore(stored)
    if each.ended then each.ended:restore(state) end
  end
  self.is_recovering = true
  self.journal:restore(state, wanted)
  self.is_recovering = false
  if next(self.parked) then require("eddy.rule.workflow.retries").take(self) end
  self:catch_up()
end

function Engine:cut()
  if not self:run() then error(require("eddy.runtime.lifecycle").cancellation()) end
  local rows = self.journal:cut()
  for _, key_rows in ipairs(self.key_rows) do
    key_rows:cut(rows)
  end
  for _, state in ipairs(self.rule_states) do
    if state.ended then state.ended:cut(rows) end
  end
  return rows
end

function Engine:confirm() self.journal:confirm() end

function Engine:close()
  self.is_cut_off = true
  for slot in self:dormant() do
    native.remove(self.handle, slot, true)
  end
  for slot in pairs(self.parked) do
    require("eddy.rule.workflow.parking").leave(self, slot)
    native.remove(self.handle, slot, true)
  end
  instance.drop_all(self)
  for _, state in ipairs(self.rule_states) do
    state.rule.engines[self] = nil
  end
end

return Engine
