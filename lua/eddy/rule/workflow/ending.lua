-- What follows when an instance's coroutine does not simply return: it has raised, has strayed, or is cancelled.
--
-- The coroutine is then given up, and never sees an error that its code could catch. The instance keeps its place in
-- the host and its record, so it can be parked, be run again from that record, or run its undos on a new coroutine.
local Replay = require "eddy.rule.durable.replay"
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local history = require "eddy.rule.durable.history"
local instance = require "eddy.rule.instance"
local lifecycle = require "eddy.runtime.lifecycle"
local native = require "eddy.rule.native"
local parking = require "eddy.rule.workflow.parking"
local C = require("eddy.base.host").bind "rule/journal"

local ending = {}

---@return eddy.Error # which is neither recorded nor logged
local function interruption() return lifecycle.ending_error("cancelled", "its instance has been stopped") end

---@param start eddy.Start
local function cancel_tasks(start)
  for timer in pairs(start.timers or {}) do
    timer:cancel()
  end
  for _, waiter in ipairs(start.has_tasks and fiber.waiting() or {}) do
    local context = waiter.context --[[@as any]]
    if context and (context == start or context.start == start) then fiber.cancel(waiter, interruption()) end
  end
end

---Gives up its coroutine, its tasks and its timers.
---@param self eddy.Instance one that is not calling out
---@param verb string for a trace
local function abandon(self, verb)
  local start = self.start
  instance.unregister(self, verb)
  start.is_stopping, start.is_abandoned = true, true
  start:close()
  cancel_tasks(start)
end

---Ends an instance that has no coroutine.
---@param engine eddy.Engine
---@param slot integer
local function remove(engine, slot)
  local ended = engine.rule_states[native.identify(engine.handle, slot)].ended
  if ended then ended:note(slot) end
  native.reset(engine.handle, slot)
  native.remove(engine.handle, slot)
end

---Runs `act` now, unless an instance is running: then as soon as the engine is between two events.
---@param engine eddy.Engine
---@param act fun()
local function run_outside_instances(engine, act)
  if not instance.is_on_shared_fiber() then return act() end
  instance.calling:add(1)
  fiber.spawn(function()
    if engine:run(true) then act() end
    engine:catch_up()
    instance.calling:add(-1)
  end)
end

---Runs a durable instance that has no coroutine from its record, or parks it if the record says so.
---@param engine eddy.Engine
---@param slot integer
---@param is_trial? boolean it is to make no new call and give no result, and is on the present code
---@return eddy.Replay? # unless it did not run
function ending.rerun(engine, slot, is_trial)
  local number = native.identify(engine.handle, slot)
  local record, code_number, time, event, source, id = native.record_of(engine.handle, slot)
  local past, codes = history.read(record), engine.journal.codes
  local code = codes.by_number[code_number]
  native.reset(engine.handle, slot, past.is_ending)
  if past.parked and not past.parked.needs_code and not is_trial then
    return parking.enter(engine, slot, past.parked, past.kept)
  end
  local script = codes.load(code)
  if not script and past.is_ending then
    parking.warn(engine, slot, errors.about("its code does not load, so none of its steps is undone", code.fault))
    return remove(engine, slot)
  elseif not script then
    return parking.park_for_version(engine, slot, code.fault)
  end
  local replay = Replay.new(past)
  replay.is_trial = is_trial
  local fields = { replay = replay, order = replay.order, code = code, is_ending = past.is_ending or nil }
  fields.is_stopping, fields.on_stopped = is_trial or fields.is_ending, is_trial and type or nil
  native.set_now(engine.handle, slot, time)
  instance.run(engine, slot, number, event, source, id, { script = script, fields = fields })
  if past.parked and not replay.strayed and engine.instances[slot] then
    history.note(engine, slot, C.ENTRY_RESUMED, "")
  end
  return replay
end

---Suspends the running coroutine of an instance that is stopping, for good.
---@param start eddy.Start
function ending.halt(start)
  local running = fiber.current --[[@as eddy.Fiber]]
  local replay = start.replay
  -- Its other tasks may have undos to add. They must get that far before this stops them.
  if replay and start.has_tasks and not (replay.strayed or start.is_abandoned) and fiber.can_wait() then
    replay:await_tasks()
  end
  if not (running.owner and running.owner.start == start) then
    local self = start.instance
    -- A task that strays has to stop the rest of its instance.
    if self and start.replay and start.replay.strayed and not start.is_abandoned then
      fiber.spawn(function()
        if self.start ~= start or start.is_abandoned or not self.engine:run(true) then return end
        if self.engine.instances[self.slot] == self then ending.stop(self) end
        self.engine:catch_up()
      end)
    end
    fiber.cancel(running, interruption())
    error(running.cancelled)
  end
  instance.halt(start)
end

---Has its coroutine given up: now if it is waiting, or else once its call has been interrupted.
---@param self eddy.Instance
function ending.stop(self)
  self.start.is_stopping = true
  if not self.runner then return ending.conclude(self) end
  fiber.cancel(self.runner, interruption())
  cancel_tasks(self.start)
end

---@param engine eddy.Engine
---@param slot integer
---@param start eddy.Start abandoned
local function undo(engine, slot, start)
  if not start.undos then return remove(engine, slot) end
  native.reset(engine.handle, slot, true)
  local replay = start.replay and start.replay:turn_to_undos()
  local fields = { is_undoing = true, undos = start.undos, step_id_prefix = start.step_id_prefix, replay = replay }
  local rerun = { script = require("eddy.rule.workflow.steps").UNDO_SCRIPT, fields = fields }
  local number = native.identify(engine.handle, slot)
  run_outside_instances(
    engine,
    function() instance.run(engine, slot, number, start:whole_event(), start.source, start.id, rerun) end
  )
end

---Its coroutine has raised, or it is stopping and is not calling out.
---@param self eddy.Instance
---@param err? eddy.Error
function ending.conclude(self, err)
  local engine, slot, start = self.engine, self.slot, self.start
  local replay = start.replay
  -- An error that the first run did not meet there.
  if err and replay and replay:is_behind() and not start.is_halted and not lifecycle.caused(err) then
    replay:note_error(start, err)
  end
  if not start.is_stopping then
    ---@cast err eddy.Error
    local parks = start.is_undoing or not err.permanent and engine.journal and native.has_call(engine.handle, slot)
    if parks and engine.journal then
      abandon(self, "is parked")
      return parking.park_for_error(engine, slot, err, start)
    end
    start:fail(err)
    if not err.permanent then return instance.remove(self) end
    if engine.journal and start.undos then history.note(engine, slot, C.ENTRY_ENDING, "it failed", clock.now()) end
    start.is_ending = true
  end
  local strayed = replay and replay.strayed
  abandon(self, start.is_ending and "ends" or "is stopped")
  if start.on_stopped then return start.on_stopped(slot) end
  if not start.is_ending then
    return parking.park_for_code(engine, slot, "its replay takes another path: " .. strayed)
  end
  if strayed then
    parking.warn(engine, slot, errors.bare("failed", "only some of its steps may be undone, since " .. strayed))
  end
  undo(engine, slot, start)
end

---Has the instance undo its steps and end with no result.
---@param engine eddy.Engine
---@param slot integer
---@param reason string
---@return boolean reached false if it was ending already. One that is parked in an undo gives its undos up
function ending.cancel(engine, slot, reason)
  local self, is_ending = engine.instances[slot], select(4, native.identify(engine.handle, slot))
  local was_parked = parking.leave(engine, slot)
  if not self and (is_ending == was_parked) then
    remove(engine, slot)
    return true
  end
  if is_ending or self and self.start.has_returned then return false end
  if engine.journal then history.note(engine, slot, C.ENTRY_ENDING, reason, clock.now()) end
  local function rerun() ending.rerun(engine, slot) end
  native.reset(engine.handle, slot, true)
  if was_parked then
    run_outside_instances(engine, rerun)
    return true
  end
  -- A call may have ended without the code having seen it. Only a replay comes to the undo that follows that call.
  self.start.is_ending, self.start.on_stopped = true, engine.journal and self.runner and rerun or nil
  ending.stop(self)
  return true
end

return ending
