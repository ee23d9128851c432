-- An instance: a rule's `run` on a coroutine of its own.
--
-- The host resumes it directly, on one fiber that all instances share. Mostly it comes back *waiting* in `cep.wait`,
-- or has ended. If it waits for anything else it is *calling out*: it keeps that fiber, and goes on by itself until it
-- comes to a `cep.wait` or ends. If it raises or is stopped, rule/workflow/ending.lua decides what follows.
local Keepalive = require "eddy.runtime.keepalive"
local Start = require "eddy.rule.start"
local collector = require "eddy.base.collector"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local lifecycle = require "eddy.runtime.lifecycle"
local native = require "eddy.rule.native"
local progress = require("eddy.rule.hooks").progress
local raw = require("eddy.runtime.coroutines").raw
local watchdog = require "eddy.runtime.watchdog"

local resume, yield, WAIT, recycle, step = raw.resume, raw.yield, fiber.WAIT, native.recycle, native.step

local MOST_SPARE = 1024
local DONE = {}
-- Marking a waiting instance misses the processor's caches several times, so collections are made rarer.
local ROOM_KB, MOST_ROOM_KB = 3, 64 * 1024

-- Of this cell's instances that are not dormant.
local awake_count = 0
collector.give_room(function() return math.min(awake_count * ROOM_KB, MOST_ROOM_KB) end)

---@class eddy.Instance
---@field thread thread
---@field start eddy.Start
---@field success function|false
---@field engine eddy.Engine
---@field slot integer its number in the engine
---@field is_waiting boolean
---@field runner eddy.Fiber|false from when it calls out until the engine has heard that it is back
---@field has_waited boolean since it called a predicate or a probe
local Instance = {}

local instance = {
  ---Counts the instances that are calling out.
  calling = Keepalive.new "work",
  ---The one that was dormant, from when its `run` is called until that comes to its wait, and what the wait gives.
  woken = false, ---@type eddy.Instance|false
  outcome = false, ---@type integer|false
  trace = false, ---@type any
  ignores_trace = false,
  ---Meanwhile, if what its first wait was built from has changed since it started: the present values.
  displaced = false, ---@type any[]|false
}

---@param dependencies any[] as in an eddy.FirstWait; they are given these values
---@return any[] previous in the same form, with their count in `n`
local function assign(dependencies)
  local previous = { n = dependencies.n or #dependencies } ---@diagnostic disable-line: undefined-field
  local last = previous.n - 2
  for at = 1, last, 3 do
    local holder, key, value = unpack(dependencies, at, at + 2)
    local former = {}
    if type(holder) == "function" then
      former = select(2, debug.getupvalue(holder, key))
      debug.setupvalue(holder, key, value)
    elseif key then
      former = rawget(holder, key)
      rawset(holder, key, value)
    else
      for name, each in pairs(holder) do
        former[name], holder[name] = each, nil
      end
      for name, each in pairs(value) do
        rawset(holder, name, each)
      end
    end
    -- In reverse, as two dependencies may be on one table.
    previous[last + 1 - at], previous[last + 2 - at], previous[last + 3 - at] = holder, key, former
  end
  return previous
end

function instance.restore_variables()
  assign(instance.displaced --[[@as table]])
  instance.displaced = false
end

local shared_fiber = fiber.new()

---Coroutines with no instance. The host starts the next on the one in `starter`.
---@type (thread|false)[], (thread|false)[], integer
local starter, spare, spare_count = {}, {}, 0

---@param self eddy.Instance one that has ended
local function keep_spare(self)
  self.start, self.engine, self.success = false, false, false ---@diagnostic disable-line: assign-type-mismatch
  if spare_count == MOST_SPARE then return end
  spare_count = spare_count + 1
  spare[spare_count], starter[1] = starter[1], self.thread
end

---@param self eddy.Instance the one that the host has just resumed
local function enter(self)
  local start = self.start
  fiber.set_owner(shared_fiber, self)
  fiber.set_context(shared_fiber, start)
  fiber.set_thread(shared_fiber, self.thread)
  watchdog.begin(start.rule_state.rule.kind)
end

---@param self eddy.Instance a spare one
---@param engine eddy.Engine
---@param slot integer
---@param start eddy.Start
function instance.register(self, engine, slot, start)
  self.start, self.engine, self.slot, self.is_waiting = start, engine, slot, false
  engine.instances[slot], engine.count = self, engine.count + 1
  engine.peak, awake_count = math.max(engine.peak, engine.count), awake_count + 1
  enter(self)
  if progress.notify and instance.woken ~= self then progress.notify(start, "starts", start:whole_event()) end
end

---It has been resumed in its wait.
---@param self eddy.Instance
---@param outcome? string nil if it is to test an event
---@param events any the trace, or that event
function instance.wake(self, outcome, events)
  enter(self)
  if progress.notify then progress.notify(self.start, outcome or "tests", events) end
end

---Lua's half of removing it.
---@param self eddy.Instance
---@param verb? string for a trace; default "ends"
function instance.unregister(self, verb)
  local engine = self.engine
  if progress.notify then progress.notify(self.start, verb or "ends") end
  self.start:outlive()
  engine.instances[self.slot], engine.count, awake_count = nil, engine.count - 1, awake_count - 1
  if engine.count == 0 and engine.peak > MOST_SPARE then
    engine.instances, engine.peak = {}, 0
  end
end

---Takes it out of its engine. If it is waiting, it is never resumed.
---@param self eddy.Instance
---@param is_dropped? boolean the end of the run has cut it short
function instance.remove(self, is_dropped)
  instance.unregister(self)
  native.remove(self.engine.handle, self.slot, is_dropped)
end

---Ends a waiting instance, which may be dormant, with no result.
---@param engine eddy.Engine
---@param slot integer
function instance.discard(engine, slot)
  local self = engine.instances[slot]
  if not self then return native.remove(engine.handle, slot) end
  self.start:close()
  instance.remove(self)
end

---Another instance ends this one, which then undoes its steps if it has any.
---@param engine eddy.Engine
---@param slot integer
function instance.displace(engine, slot)
  local self = engine.instances[slot]
  if engine.parked[slot] or self and (self.start.undos or self.runner) then
    return require("eddy.rule.workflow.ending").cancel(engine, slot, "a newer one has ended it")
  end
  instance.discard(engine, slot)
end

---Suspends the running instance for good.
---@param start eddy.Start
function instance.halt(start)
  start.is_stopping, start.is_halted = true, true
  fiber.park()
end

---@type fun(): thread
local new_thread

---@param self eddy.Instance
---@param engine eddy.Engine
---@param slot integer
---@param rule_state eddy.RuleState
---@param event any
---@param source integer
---@param id any
---@param script eddy.Script
---@return function run
---@return function? success
---@return function? failure
local function open(self, engine, slot, rule_state, event, source, id, script)
  if spare_count == 0 then
    starter[1] = new_thread()
  else
    starter[1], spare[spare_count], spare_count = spare[spare_count], false, spare_count - 1
  end
  local start, success, failure
  if script.settles_itself then
    start, success, failure = Start.bound(rule_state, event, source, id, script.takes_failure)
  else
    start = Start.new(rule_state, event, source, id)
  end
  self.success = success or false
  instance.register(self, engine, slot, start)
  return script.call, success, failure
end

---An error ends the coroutine rather than meeting a `pcall`, which LuaJIT cannot compile a return through.
---@param self eddy.Instance
---@param call function
---@param success? function
---@param failure? function
local function perform(self, call, success, failure)
  local value
  if success then
    call(self.start.event, success, failure)
  else
    value = call(self.start.event)
  end
  -- A cancellation that the user's `pcall` has swallowed.
  if fiber.current.cancelled then error(fiber.current.cancelled) end
  local start = self.start
  if not success then start:emit(value, "success") end
  if start.replay then start.replay:finish(start) end
  if start.is_stopping then instance.halt(start) end
  if not success then start:close() end
  if start.rule_state.ended then start.rule_state.ended:note(self.slot) end
end

---Waits for the next instance to run on its coroutine, and gives what that is started with.
---@param self eddy.Instance one that has ended
---@return any ...
local function rest(self)
  if fiber.current ~= shared_fiber or fiber.shutdown_error then
    self.start.has_returned = true
    return yield(DONE)
  end
  local engine = self.engine
  instance.unregister(self)
  keep_spare(self)
  return recycle(engine.handle, self.slot)
end

---An instance's `origin` is its first wait if it was dormant, and a rerun if it is run from its record. `holds` tells
---whether the first wait's dependencies are unchanged.
---@param self eddy.Instance
local function serve(self)
  local engine, slot, number, event, source, id, origin, holds, outcome, trace = yield()
  while true do
    local rule_state = engine.rule_states[number]
    instance.woken = outcome and self or false
    local call, success, failure =
      open(self, engine, slot, rule_state, event, source, id, (origin or rule_state.rule).script)
    if outcome then
      instance.outcome, instance.trace, instance.ignores_trace = outcome, trace or false, origin.ignores_trace
      -- This lets `run` come to its wait as it would have when the instance started.
      if not holds then instance.displaced = assign(origin) end
    elseif origin then
      for name, value in pairs(origin.fields) do
        self.start[name] = value
      end
    end
    -- A spare one must not keep them alive.
    engine, rule_state, event, id, origin, trace = nil, nil, nil, nil, nil, nil -- luacheck: ignore 311
    perform(self, call, success, failure)
    ---@diagnostic disable-next-line: cast-local-type
    call, success, failure = nil, nil, nil -- luacheck: ignore 311
    engine, slot, number, event, source, id, origin, holds, outcome, trace = rest(self)
  end
end

function new_thread()
  local thread = coroutine.create(serve)
  local self = {
    thread = thread,
    start = false,
    success = false,
    engine = false,
    slot = 0,
    is_waiting = false,
    runner = false,
    has_waited = false,
  }
  assert(resume(thread, setmetatable(self, Instance)))
  return thread
end

starter[1] = new_thread()

---@param self eddy.Instance
---@param ok boolean
---@param value any
local function finish(self, ok, value)
  if ok and not self.start.is_stopping then
    instance.remove(self)
    return keep_spare(self)
  end
  local err = not ok and errors.capture(value) or nil
  if
    fiber.shutdown_error and self.start.is_stopping or err and lifecycle.caused(err) and not self.start.is_stopping
  then
    return instance.remove(self, true)
  end
  require("eddy.rule.workflow.ending").conclude(self, err and errors.place(err, self.thread))
end

---@param self eddy.Instance
---@param result { ok: boolean, value: any }
local function end_call(self, result)
  local engine = self.engine
  native.end_call(engine.handle, self.slot)
  self.runner, self.start.since = false, nil
  if self.start.is_forgotten then
    instance.remove(self, true)
  elseif result.value ~= WAIT or self.start.is_stopping then
    finish(self, result.ok, result.value)
  end
  engine:catch_up()
  instance.calling:add(-1)
end

---@param runner eddy.Fiber
---@param ok boolean
---@param value any
---@return boolean is_over
local function on_return(runner, ok, value)
  if value == WAIT and not (runner.owner.is_waiting or runner.owner.start.is_halted) then return false end
  fiber.spawn(end_call, runner.owner, { ok = ok, value = value })
  return true
end

---The instance that ran last has come back by some other way than the host's `suspend` or `recycle`.
---@param ok boolean
---@param value any
function instance.on_returned(ok, value)
  local runner = shared_fiber
  local self = runner.owner
  if instance.displaced then instance.restore_variables() end
  -- Memory ran out before the instance had been entered, so the owner is another.
  if not ok and not (self and coroutine.status(self.thread) == "dead") then error(value, 0) end
  -- A coroutine that has failed keeps its stack, which may be what has filled the memory.
  if not ok then
    fiber.set_owner(runner, false)
    fiber.set_thread(runner, false)
  end
  if value ~= WAIT or self.start.is_halted then return finish(self, ok, value) end
  shared_fiber = fiber.new()
  fiber.set_kind(runner, self.start.rule_state.rule.kind)
  instance.calling:add(1)
  self.runner, self.start.since = runner, self.start.since or require("eddy.runtime.clock").now()
  fiber.adopt(runner, on_return)
  native.begin_call(self.engine.handle, self.slot)
end

---Lets the host run instances, and gives what its `step` does.
---@param engine eddy.Engine
---@param most integer actions
---@return any ...
function instance.step(engine, most)
  local outer = fiber.make_current(shared_fiber)
  local action, left, first, second, third, fourth = step(engine.handle, engine, starter, most, engine.first_waits)
  fiber.make_current(outer)
  return action, left, first, second, third, fourth
end

---@class eddy.Rerun
---@field script eddy.Script
---@field fields table for its eddy.Start

---Gives a new coroutine to an instance that the host has. No instance may be running.
---@param engine eddy.Engine
---@param slot integer
---@param number integer its rule's
---@param event any
---@param source integer
---@param id any
---@param rerun eddy.Rerun
function instance.run(engine, slot, number, event, source, id, rerun)
  local outer = fiber.make_current(shared_fiber)
  local ok, value = resume(starter[1] --[[@as thread]], engine, slot, number, event, source, id, rerun)
  fiber.make_current(outer)
  local has_yielded = ok and (value == nil or shared_fiber.owner.is_waiting)
  if not has_yielded then instance.on_returned(ok, value) end
end

---Ends the instances of an engine that is closed, with no result. Their records stay.
---@param engine eddy.Engine
function instance.drop_all(engine)
  local why = lifecycle.ending_error("cancelled", "its key has moved to another process")
  for _, waiter in ipairs(engine.count > 0 and fiber.waiting() or {}) do
    local start = waiter.context --[[@as eddy.Start]]
    local owner = start and start.instance
    if owner and owner.engine == engine and owner.start == start then fiber.cancel(waiter, why) end
  end
  for _, self in pairs(engine.instances) do
    self.start:close()
    -- One that is calling out is removed once it is back.
    self.start.is_forgotten = true
    if self.runner then fiber.cancel(self.runner, why) end
    if not self.runner then instance.remove(self, true) end
  end
end

---@return boolean # whether the running code is an instance that the host or `instance.run` has resumed
function instance.is_on_shared_fiber() return fiber.current == shared_fiber end

---@param what string the call that the user made
---@return eddy.Instance
function instance.running(what)
  local self = fiber.current and fiber.current.owner
  if getmetatable(self) == Instance then return self end
  return errors.raise("invalid", "%s works only in a rule's run, and not in a task or timer that it starts", what)
end

lifecycle.on("unstick", function()
  local any = false
  for _, waiter in ipairs(fiber.waiting()) do
    -- A shutdown has stopped what a durable one waits for, and the next run goes on with it.
    if waiter.on_return == on_return and not (lifecycle.reached.drain and waiter.owner.engine.journal) then
      fiber.cancel(waiter, errors.bare("deadlock", lifecycle.explain_deadlock(waiter)))
      any = true
    end
  end
  return any
end)

return instance
