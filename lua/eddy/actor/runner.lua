-- Gives actors their turns, on fibers that it keeps.
--
-- One fiber at a time is the *dispatcher*, and runs turn after turn with no switch. A handler that waits keeps its
-- fiber, and another fiber becomes the dispatcher. A sender may also run one turn *inline*, inside its own handler.
local asks = require "eddy.actor.asks"
local cell = require "eddy.runtime.cell"
local dead_letters = require "eddy.actor.dead_letters"
local envelopes = require "eddy.actor.envelopes"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local fiber_runner = require "eddy.runtime.fiber_runner"
local registry = require "eddy.actor.registry"
local turns = require "eddy.actor.turn"
local values = require "eddy.actor.values"
local watchdog = require "eddy.runtime.watchdog"

local C, handle, dispatch = registry.C, registry.handle, registry.dispatch
local behaviours, selves = registry.behaviours, registry.selves
local begin_turn, next_turn, end_turn = C.mailbox_begin_turn, C.mailbox_next_turn, C.mailbox_end_turn
local read, empty, ask_in, answer = envelopes.read, envelopes.empty, envelopes.ask, asks.answer
local spread, values_of, bnot, park = values.spread, values.of, require("bit").bnot, fiber.park
local attach, detach = turns.attach, turns.detach
local band = require("bit").band
local any_ready, run_inside, NONE, UNENDED = fiber.any_ready, fiber_runner.run_inside, C.STEP_NONE, C.STEP_UNENDED
-- Each inline turn takes some of the thread's stack.
local MOST_SPARE, MOST_INLINE = 1024, 32

local runner = {
  ---What to do for each `actor_step`. The turn may not be detached yet.
  ---@type table<integer, fun(turn: eddy.Turn, ref: eddy.Ref, behaviour: eddy.Behaviour)>
  steps = {},
  ---Supervises the error that a turn has raised.
  ---@type fun(turn: eddy.Turn, err: eddy.Error)
  on_failure = function(_, err) error(err) end,
}

---@type eddy.Turn[], integer
local spare, spare_count = {}, 0
---The fibers that are running a turn inline, outermost first.
---@type eddy.Fiber[], integer
local inline_callers, inline_caller_count = {}, 0
---The turns that have waited, by slot. An empty slot holds false, which avoids rehashing.
---@type table<integer, eddy.Turn|false>
local held = {}
---@type fun(turn: eddy.Turn)
local run

---@param turn eddy.Turn
local function hold(turn)
  if turn.held_slot then return end
  turn.held_slot, turn.is_inline = turn.actor.slot, false
  turn.keepalive:set(true)
  held[turn.held_slot] = turn
  if dispatch.dispatcher == turn.number then dispatch.dispatcher = 0 end
  if dispatch.ready > 0 then runner.wake() end
end

---@param waiter eddy.Fiber
local function hand_over(waiter)
  detach()
  hold(waiter.owner)
end

---@return eddy.Turn
local function take_turn()
  if spare_count > 0 then
    local turn = spare[spare_count]
    spare_count = spare_count - 1
    fiber.renew(turn.fiber, run, turn)
    return turn
  end
  local turn = turns.new(run)
  fiber.on_next_wait(turn.fiber, hand_over)
  return turn
end

---Makes sure that the actors that are ready get their turns.
function runner.wake()
  if dispatch.dispatcher ~= 0 then return end
  local turn = take_turn()
  dispatch.dispatcher = turn.number
  fiber.schedule(turn.fiber)
end

---@return boolean
function runner.can_run_inline() return inline_caller_count < MOST_INLINE and fiber.current ~= false end

---Runs the next turn before this returns, or as much of it as needs no wait.
function runner.run_inline()
  detach()
  local turn = take_turn()
  turn.is_inline, inline_caller_count = true, inline_caller_count + 1
  inline_callers[inline_caller_count] = fiber.current
  run_inside(turn.fiber)
  inline_caller_count = inline_caller_count - 1
  if dispatch.ready > 0 then runner.wake() end
end

---@param ref eddy.Ref one with a slot
---@return eddy.Turn? # its turn in progress
function runner.turn_of(ref)
  if not registry.is(ref, C.STATE_BUSY) then return nil end
  local waiting = held[ref.slot]
  if waiting then return waiting end
  detach()
  for depth = inline_caller_count + 1, 1, -1 do
    local turn = (depth > inline_caller_count and fiber.current or inline_callers[depth]).context --[[@as eddy.Turn]]
    if turn and turn.is_turn and rawequal(turn.actor, ref) then return turn end
  end
end

---Cancels the actor's turn in progress, if there is one.
---@param ref eddy.Ref one with a slot
---@param why string
function runner.cancel(ref, why)
  local turn = runner.turn_of(ref)
  if not turn then return end
  hold(turn)
  fiber.cancel(turn.fiber, errors.bare("cancelled", why))
end

-- A handler that the JIT cannot compile leaves `serve` to the interpreter, where each use of the FFI costs as much as a
-- whole turn. So `serve` uses it only through functions without branches, which are always compiled.

---@return integer step, integer slot, integer content, integer behaviour
local function current_turn() return dispatch.step, dispatch.slot, dispatch.content, dispatch.behaviour end

---@return integer step, integer slot, integer content, integer behaviour
local function advance_turn() return next_turn(handle), dispatch.slot, dispatch.content, dispatch.behaviour end

---@return integer
local function ends_plainly() return dispatch.ends_plainly end

---@param turn eddy.Turn
---@param after_turn fun(ref: eddy.Ref)
local function end_with(turn, after_turn)
  turn.after_turn, dispatch.ends_plainly = after_turn, 0
end

---Does nothing, but its branches make the compiled traces a tree. LuaJIT would otherwise test for each handler in turn.
---@param number integer
local function branch_by(number)
  -- luacheck: ignore 542
  ---@diagnostic disable: empty-block
  if band(number, 1) == 0 then
  end
  if band(number, 2) == 0 then
  end
  if band(number, 4) == 0 then
  end
  ---@diagnostic enable: empty-block
end

---@param behaviour eddy.Behaviour
---@param number integer the behaviour's, which the dispatch state gives more cheaply
---@param self table
---@param count integer
---@return any ...
local function call_handler(behaviour, number, self, count, a, b, c, d)
  local handler = behaviour.on[a]
  branch_by(number)
  if not handler then return behaviour.fall_back(self, spread(count, a, b, c, d)) end
  if count == 2 then return handler(self, b) end
  if count == 1 then return handler(self) end
  if count == 3 then return handler(self, b, c) end
  if count == 4 then return handler(self, b, c, d) end
  return handler(self, b, c, unpack(d, 1, count - 3))
end

---@param behaviour eddy.Behaviour
---@param self table
---@param envelope integer
---@param count integer
local function deliver_ask(behaviour, self, envelope, count)
  local ask = ask_in(envelope) --[[@as eddy.Ask]]
  if ask.deadline and asks.has_expired(ask) and envelopes.attempts(envelope) == 0 then
    return dead_letters.add("expired", turns.actor() --[[@as eddy.Ref]], envelopes.message(envelope))
  end
  local results, a, b, c, d = values_of(call_handler(behaviour, behaviour.number, self, count, read(envelope, count)))
  if not ask.deferred then answer(ask, results, a, b, c, d) end
end

---Handles an envelope in a turn that was begun for a step.
---@param turn eddy.Turn
---@param envelope integer
function runner.deliver(turn, envelope)
  local ref, content = turn.actor, C.mailbox_content(handle, envelope)
  local behaviour, self = registry.behaviour_of(ref), selves[ref.slot] --[[@as table]]
  turn.envelope = envelope
  if content < 0 then return deliver_ask(behaviour, self, envelope, bnot(content)) end
  call_handler(behaviour, behaviour.number, self, content, read(envelope, content))
end

---@param turn eddy.Turn one that was begun for a step, or that has failed
local function discard_envelope(turn)
  if turn.envelope > 0 then envelopes.discard(turn.envelope) end
  turn.envelope = NONE
end

---@param turn eddy.Turn
---@param behaviour eddy.Behaviour
---@param slot integer
---@param step integer
local function take_step(turn, behaviour, slot, step)
  local extras = registry.extras[slot]
  if behaviour.after_turn then end_with(turn, behaviour.after_turn) end
  if extras or ends_plainly() == 0 then detach() end
  if extras and extras.kind then watchdog.begin(extras.kind) end
  runner.steps[step](turn, registry.refs[slot], behaviour)
end

---Makes the fiber the dispatcher if one is needed, and otherwise keeps the turn for later.
---@param turn eddy.Turn
---@return boolean # false if the fiber is to end
local function rest(turn)
  if turn.held_slot then
    held[turn.held_slot] = false
    turn.keepalive:set(false)
    turn.held_slot, turn.waits_for = false, false
    fiber.reset(turn.fiber)
    fiber.on_next_wait(turn.fiber, hand_over)
  end
  if not turn.is_inline and dispatch.dispatcher == 0 and dispatch.ready > 0 then
    dispatch.dispatcher = turn.number
    return true
  end
  if spare_count == MOST_SPARE then return false end
  spare_count = spare_count + 1
  spare[spare_count], turn.is_inline = turn, false
  return false
end

---@param turn eddy.Turn a detached one
local function finish(turn)
  local ref, envelope = turn.actor, turn.envelope
  if turn.after_turn then turn.after_turn(ref) end
  end_turn(handle, ref, envelope)
  turn.is_open, turn.after_turn = false, false
end

---Ends the turn, if one is open, and begins the next. After yielding it always begins one, so that actors cannot
---starve.
---@param turn eddy.Turn
---@return boolean # as `rest`
local function move_on(turn)
  detach()
  local was_open, is_dispatcher = turn.is_open, dispatch.dispatcher == turn.number
  if was_open then finish(turn) end
  if is_dispatcher and dispatch.ready == 0 then
    dispatch.dispatcher, is_dispatcher = 0, false
  end
  if not is_dispatcher then
    if not rest(turn) then return false end
  elseif not was_open and (any_ready() or cell.turn_is_over()) then
    fiber.schedule(turn.fiber)
    park()
  end
  attach(turn)
  begin_turn(handle, was_open and is_dispatcher)
  return true
end

---@type fun(turn: eddy.Turn, has_begun?: boolean)
local serve

-- This is separate from `serve`, so that LuaJIT compiles it for messages rather than for the `init`s that come first.
--
-- The JIT compiles all that follows the choice of a handler anew for each one, so the turn ends in the next call. That
-- is a tail call, as a loop would be fitted to one handler at a cost to all the others.
---@param turn eddy.Turn
---@param has_begun? boolean
local function serve_envelopes(turn, has_begun)
  local envelope, slot, content, number = (has_begun and current_turn or advance_turn)()
  if envelope <= 0 then return serve(turn, envelope ~= UNENDED) end
  local behaviour = behaviours[number]
  if behaviour.after_turn then end_with(turn, behaviour.after_turn) end
  local self = selves[slot] --[[@as table]]
  -- A number or a handler's name keeps nothing from the collector, and the next send overwrites it.
  local holds_garbage = true
  if content < 0 then
    deliver_ask(behaviour, self, envelope, bnot(content))
  else
    local a, b, c, d = read(envelope, content)
    holds_garbage = content > 2 or type(b) ~= "number" and type(b) ~= "nil" or not behaviour.on[a]
    call_handler(behaviour, number, self, content, a, b, c, d)
  end
  if holds_garbage then empty(envelope, content) end
  return serve_envelopes(turn)
end

function serve(turn, has_begun)
  if not has_begun and not move_on(turn) then return end
  local step, slot, _, number = current_turn()
  if step > 0 then return serve_envelopes(turn, true) end
  if slot == 0 then return serve(turn) end
  take_step(turn, behaviours[number], slot, step)
  if advance_turn() ~= UNENDED then return serve(turn, true) end
  discard_envelope(turn)
  return serve(turn)
end

-- One protected call serves many turns: the JIT cannot compile the way back through one from a loop in a handler.
function run(turn)
  attach(turn)
  begin_turn(handle, false)
  local ok, err = xpcall(serve, errors.capture, turn, true)
  while not ok do
    detach()
    runner.on_failure(turn, errors.capture(err))
    discard_envelope(turn)
    ok, err = xpcall(serve, errors.capture, turn)
  end
end

return runner
