-- What an instance calls: `cep.wait`, `collect`, `now` and `exclusive`.
local codec = require "eddy.value.codec"
local duration = require "eddy.base.duration"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local instance = require "eddy.rule.instance"
local member = require "eddy.rule.member"
local message = require "eddy.value.message"
local native = require "eddy.rule.native"
local notes = require "eddy.rule.notes"
local options = require "eddy.base.options"
local progress = require("eddy.rule.hooks").progress
local C = require("eddy.base.host").bind "rule/wait"

local ARRAY, WAIT, begin_wait, test_event, running =
  codec.array, fiber.WAIT, native.begin_wait, native.test_event, instance.running

local MATCHED = C.OUTCOME_MATCHED
local OUTCOMES = {
  [MATCHED] = "matched",
  [C.OUTCOME_IMPOSSIBLE] = "impossible",
  [C.OUTCOME_TIMEOUT] = "timeout",
  [C.OUTCOME_ENDED] = "ended",
}

local WAIT_SCHEMA = { from = options.satisfying('"step"', function(from) return from == "step" end) }

local calls = {}

---@class eddy.WaitResult
---@field outcome "matched"|"timeout"|"impossible"|"ended"
---@field matched boolean
---@field events any[] each event that a member acted on, once, in order
---@field event? any the last of them
---@field by table<string|number, any[]> the events of each member that has an id

---@param outcome integer|false
---@param events? any[]
---@return eddy.WaitResult
local function result_of(outcome, events)
  local name, matched = OUTCOMES[outcome], outcome == MATCHED
  -- A fifth field would double the table.
  if not events then return { outcome = name, matched = matched, events = setmetatable({}, ARRAY), by = {} } end
  return { outcome = name, matched = matched, events = setmetatable(events, ARRAY), event = events[#events], by = {} }
end

---Code that reads no more of a result than its outcome can share these.
---@type table<integer, eddy.WaitResult>
local BARE_RESULTS = {}
for outcome in pairs(OUTCOMES) do
  BARE_RESULTS[outcome] = result_of(outcome)
end

---@param self eddy.Instance
---@return integer|false outcome
---@return any events
---@return integer[]? captures
local function suspend(self)
  local replay = self.engine.journal and self.start.replay
  if replay then
    local outcome, events, captures = replay:resume_wait(self)
    if outcome ~= nil then return outcome, events, captures end
  end
  if self.start.is_stopping then require("eddy.rule.workflow.ending").halt(self.start) end
  self.is_waiting = true
  local outcome, events, captures = native.suspend(self.engine.handle, self.slot, self.thread, WAIT)
  self.is_waiting = false
  if not outcome then events = self.engine:share(events) end
  instance.wake(self, OUTCOMES[outcome], events)
  return outcome, events, captures
end

---Calls one of the user's predicates or probes, which must leave the wait in place.
---@param self eddy.Instance
---@param call function
---@param first any
---@param second any
---@return any
local function call_within(self, call, first, second)
  self.has_waited = false
  local answer = call(first, second)
  if self.has_waited then errors.raise("invalid", "a predicate or a probe may not call cep.wait or cep.collect") end
  return answer
end

---@param self eddy.Instance
---@param all eddy.Notes
---@param event any one that others share
---@return any outcome an integer; false if the wait passes over the event; nil if it takes the event and goes on
---@return any[]? events
---@return integer[]? captures
local function offer(self, all, event)
  local handle, slot = self.engine.handle, self.slot
  local asked, outcome, events, captures = test_event(handle, slot)
  while type(asked) == "number" do
    asked, outcome, events, captures =
      test_event(handle, slot, asked, call_within(self, notes.accept, all[asked], event))
  end
  if outcome == false and progress.notify then progress.notify(self.start, "passes over", "it", event) end
  if not asked then return outcome, events, captures end
  -- An event that only a probe has seen is stored too.
  if outcome == false and self.engine.journal then self.engine.journal.count_step(self) end
  for _, number in ipairs(asked) do
    call_within(self, all[number].leaf.probe, message.copy(event))
  end
  return outcome, events, captures
end

---@param self eddy.Instance
---@param all eddy.Notes
---@param limit_ms number
---@return eddy.WaitResult
local function wait_with_notes(self, all, limit_ms)
  local handle, members, target = self.engine.handle, notes.prepare(all), notes.target
  for number, note in pairs(all) do
    local leaf = note.leaf
    if leaf and leaf.is_control then
      local pause, resume = target(leaf, "pause", members), target(leaf, "resume", members)
      native.set_targets(handle, self.slot, number, pause, resume, target(leaf, "stop", members))
    end
  end
  local outcome, events, captures = native.open_wait(handle, self.slot, limit_ms)
  while not outcome do
    outcome, events, captures = suspend(self)
    if not outcome then
      outcome, events, captures = offer(self, all, events)
      -- An interrupt may never find a short predicate running.
      local err = outcome == nil and self.engine:judge_growth()
      if err then error(err) end
    end
  end
  self.has_waited = true
  local result = result_of(outcome, events)
  for id in pairs(members) do
    result.by[id] = setmetatable({}, ARRAY)
  end
  captures = captures or {}
  for at = 1, #captures, 2 do
    table.insert(result.by[all[captures[at]].leaf.id], events[captures[at + 1]])
  end
  return result
end

local detours_left = 32

---Aborts tracing for the first 32 waits, so that LuaJIT compiles the steady-state path. It tries only once to compile
---the code after a C call, and the first waits take set-up paths. After this extra C call it tries several times.
local function detour()
  detours_left = detours_left - 1
  fiber.isyieldable()
end

---@type eddy.Member?
local pending_member

---A variable that held the member during the wait would keep the user's tables alive as long.
---@return eddy.Member?
local function hand_over()
  local given = pending_member
  pending_member = nil
  return given
end

---@param self eddy.Instance
---@param what string
---@param limit_ms number
---@param detail any with `culprit`, why the host's `begin_wait` has not suspended it
---@param culprit any
---@return eddy.WaitResult
local function wait_otherwise(self, what, limit_ms, detail, culprit)
  if type(detail) == "table" then return wait_with_notes(self, detail, limit_ms) end
  if not detail then fiber.prepare(what) end
  if type(detail) == "string" then errors.raise("invalid", "%s: %s", what, detail:format(errors.show(culprit))) end
  self.has_waited = true
  if detail == true then return result_of(suspend(self)) end
  return result_of(detail)
end

---For the wait that it was dormant in.
---@param self eddy.Instance
---@return eddy.WaitResult
local function end_first_wait(self)
  local outcome, events = instance.outcome, instance.trace or nil
  instance.woken, instance.trace = false, false
  if instance.displaced then instance.restore_variables() end
  instance.wake(self, OUTCOMES[outcome], events)
  return instance.ignores_trace and BARE_RESULTS[outcome] or result_of(outcome, events)
end

---@param self eddy.Instance
---@param result eddy.WaitResult
---@return eddy.WaitResult result once the instance has seen its tasks' earlier outcomes
local function in_turn(self, result)
  local journal = self.engine.journal
  if journal and (self.start.has_tasks or self.start.order) then journal.calls.end_wait(self) end
  return result
end

---@param what string
---@param given eddy.Member?
---@param follows_steps? boolean
---@param limit_ms number
---@return eddy.WaitResult
local function wait_for(what, follows_steps, given, limit_ms)
  local self = running(what)
  local current = fiber.current --[[@as eddy.Fiber]]
  if current.cancelled and self.start.is_stopping then instance.halt(self.start) end
  -- Whether Lua can suspend here is asked along with the rest, as it takes a call that cannot be compiled.
  if current.cancelled or fiber.shutdown_error or current.barriers > 0 then fiber.prepare(what) end
  local engine, start = self.engine, self.start
  if engine.journal then start.waits = (start.waits or 0) + 1 end
  if instance.woken == self then return end_first_wait(self) end
  if current.context ~= start then errors.raise("invalid", "%s cannot be used inside a step or an undo", what) end
  if engine.journal then engine.journal.count_step(self) end
  if start.stepped_ms or start.replay then require("eddy.rule.workflow.steps").set_wait_start(self, follows_steps) end
  local signal = not (engine.journal and self.start.replay) and WAIT
  self.is_waiting, pending_member, given = true, given, nil -- luacheck: ignore 311
  local outcome, events, culprit =
    begin_wait(engine.handle, self.slot, limit_ms, self.thread, signal, hand_over(), self, self.start, self.success)
  self.is_waiting = false
  if detours_left > 0 then detour() end
  if not outcome then return in_turn(self, wait_otherwise(self, what, limit_ms, events, culprit)) end
  self.has_waited = true
  instance.wake(self, OUTCOMES[outcome], events)
  return in_turn(self, result_of(outcome, events))
end

---@param given eddy.Member
---@param limit? eddy.Duration
---@return eddy.Member, number limit_ms
local function terms_of_wait(given, limit)
  return given, limit == nil and math.huge or duration.check(limit, "cep.wait: the limit")
end

---@param given eddy.Pattern|eddy.Leaf
---@param span eddy.Duration
---@return eddy.Member, number limit_ms
local function terms_of_collect(given, span) return member.every(given), duration.check(span, "cep.collect") end

---Waits until the member is met, or no longer can be, or the limit has passed.
---@param given eddy.Member
---@param limit? eddy.Duration counted from `cep.now()`, or in a rule with no `time`, from the end of a step before it
---@param settings? { from?: "step" } also in a rule with a `time`, the steps since the last wait take none of the limit
---@return eddy.WaitResult
function calls.wait(given, limit, settings)
  local follows_steps = settings ~= nil and options.check("cep.wait", settings, WAIT_SCHEMA).from ~= nil
  return wait_for("cep.wait", follows_steps, terms_of_wait(given, limit))
end

---@param given eddy.Pattern|eddy.Leaf
---@param span eddy.Duration
---@return any[] events those that match in the next `span`
function calls.collect(given, span) return wait_for("cep.collect", false, terms_of_collect(given, span)).events end

---What each call that waits makes of its arguments.
---@type table<function, fun(given: any, limit: any): eddy.Member, number>
calls.terms = { [calls.wait] = terms_of_wait, [calls.collect] = terms_of_collect }

---@return number # the time of the last event that entered the instance's trace, or of the last deadline it reached
function calls.now()
  local self = running "cep.now"
  return native.now(self.engine.handle, self.slot)
end

---Ends the key's other instances with no result. None starts until this one has ended.
function calls.exclusive()
  local self = running "cep.exclusive"
  local engine = self.engine
  while true do
    local slot = native.make_exclusive(engine.handle, self.slot)
    if not slot then return end
    instance.displace(engine, slot)
  end
end

return calls
