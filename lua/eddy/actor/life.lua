-- An actor's life, as host/actor/supervision.c steps through it, and the signals that change it from any cell.
local Deque = require "eddy.base.deque"
local Keepalive = require "eddy.runtime.keepalive"
local Waitlist = require "eddy.actor.waitlist"
local asks = require "eddy.actor.asks"
local activation = require "eddy.actor.activation"
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local dead_letters = require "eddy.actor.dead_letters"
local envelopes = require "eddy.actor.envelopes"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local mail = require "eddy.runtime.mail"
local sending = require "eddy.actor.send"
local refs = require "eddy.actor.ref"
local registry = require "eddy.actor.registry"
local runner = require "eddy.actor.runner"
local turns = require "eddy.actor.turn"
local values = require "eddy.actor.values"
local watchdog = require "eddy.runtime.watchdog"

local C, handle, band = registry.C, registry.handle, require("bit").band
local live_refs, selves, arguments, all_extras = registry.refs, registry.selves, registry.arguments, registry.extras

local life = {
  ---Supervises an error that was raised outside a message handler.
  ---@type fun(turn: eddy.Turn, err: eddy.Error, phase: string)
  on_fault = function(_, err) error(err) end,
}

---Makes a function that runs `act` on the actor's own cell, after the messages that this cell has sent it. It never
---waits.
---@param name string
---@param act fun(ref: eddy.Ref, ...: any) is given a ref with a slot; runs outside any handler if it came by mail
---@param if_gone? fun(ref: eddy.Ref, ...: any)
---@return fun(ref: eddy.Ref, ...: any)
function life.signal(name, act, if_gone)
  local function act_here(ref, ...)
    if activation.find(ref) then
      act(ref, ...)
      runner.wake()
    elseif if_gone then
      if_gone(ref, ...)
    end
  end
  local send = mail.route("eddy.actor.life#" .. name, function(_, ...) act_here(...) end)
  return function(ref, ...)
    if ref.slot == 0 then activation.is_alive(ref) end
    -- This is mailed even if the actor is gone, so that the reply arrives after the actor's last messages.
    if ref.cell ~= cell.id and ref.index > 0 then return send(ref.cell, ref, ...) end
    return act_here(ref, ...)
  end
end

---Has the actor run `system_task` in a turn of its own, before its next message.
---@param ref eddy.Ref one with a slot
---@param system_task fun(turn: eddy.Turn)
function life.add_system_task(ref, system_task)
  local extras = registry.extras_of(ref)
  extras.system_tasks = extras.system_tasks or Deque.new()
  extras.system_tasks:push(system_task)
  C.mailbox_mark(handle, ref, C.STATE_SYSTEM_TASK, 0)
  runner.wake()
end

---@param extras eddy.ActorExtras
local function clear_pause(extras)
  if not extras.pause then return end
  clock.clear(extras.pause)
  extras.pause = nil
  extras.pause_keepalive:set(false)
end

---An `init` that fails while a service is down may do so for ever. A drain waits for it only if it has a message.
---@param ref eddy.Ref one that is paused
---@param extras eddy.ActorExtras
local function review_pause(ref, extras)
  local is_needed = not extras.failed_inits or extras.retry ~= nil or C.mailbox_size(handle, ref) > 0
  extras.pause_keepalive:set(is_needed)
  if is_needed or not registry.is(ref, C.STATE_CLOSED) then return end
  life.kill(ref)
  extras.reason = nil
end

---@param ref eddy.Ref
local function resume(ref)
  local extras = registry.extras_of(ref)
  extras.pause = nil
  extras.pause_keepalive:set(false)
  C.mailbox_mark(handle, ref, 0, C.STATE_PAUSED)
  runner.wake()
end

---Holds the actor's messages, and the `init` of a restart, for this long from now.
---@param ref eddy.Ref one with a slot
---@param delay_ms number
function life.pause(ref, delay_ms)
  local extras = registry.extras_of(ref)
  clear_pause(extras)
  if delay_ms == 0 or registry.is(ref, C.STATE_KILLED) then return C.mailbox_mark(handle, ref, 0, C.STATE_PAUSED) end
  extras.pause_keepalive = extras.pause_keepalive or Keepalive.new "work"
  extras.pause = clock.alarm(delay_ms, resume, ref)
  C.mailbox_mark(handle, ref, C.STATE_PAUSED, 0)
  review_pause(ref, extras)
end

life.stop = life.signal("stop", function(ref)
  C.supervision_stop(handle, ref)
  local extras = all_extras[ref.slot]
  if extras and registry.is(ref, C.STATE_CLOSED) then sending.reject_blocked(ref) end
  if extras and extras.pause then review_pause(ref, extras) end
end)

---@param ref eddy.Ref
---@param envelope integer
---@param cause? eddy.Error
local function reject_queued(ref, envelope, cause)
  local ask = envelopes.ask(envelope)
  if ask and cause then
    asks.fail(ask, errors.bare("stopped", ("%s has stopped: %s"):format(refs.describe(ref), tostring(cause))))
  end
  dead_letters.add_envelope("stopped", ref, envelope)
  if not fiber.current then watchdog.note_progress() end
end

---`cause` is the error that the actor is killed for, if any. It must be able to cross cells.
---@type fun(ref: eddy.Ref, cause?: eddy.Error)
life.kill = life.signal("kill", function(ref, cause)
  local extras = registry.extras_of(ref)
  if C.supervision_kill(handle, ref) then
    extras.reason = cause and "failed" or "killed"
    clear_pause(extras)
    runner.cancel(ref, "the actor was killed")
  end
  sending.reject_blocked(ref)
  if extras.retry then reject_queued(ref, extras.retry, cause) end
  extras.retry, extras.system_tasks = nil, nil
  if extras.sorter then extras.sorter:drop_all(ref, "stopped") end
  local envelope = C.mailbox_evict(handle, ref, true)
  while envelope > 0 do
    C.mailbox_free_space(handle, ref, envelope)
    reject_queued(ref, envelope, cause)
    envelope = C.mailbox_evict(handle, ref, true)
  end
end)

---@type fun(ref: eddy.Ref, delay_ms: number)
life.restart = life.signal("restart", function(ref, delay_ms)
  if registry.is(ref, C.STATE_CLEARING) and not registry.is(ref, C.STATE_RESTARTING) then return end
  C.supervision_restart(handle, ref)
  life.pause(ref, delay_ms)
end)

local recheck = life.signal("recheck", function(ref) C.mailbox_mark(handle, ref, 0, 0) end)
local notify = life.signal("notify", sending.notify)
life.notify = notify

---@param watcher eddy.Ref
---@return boolean
local function is_gone(watcher) return not activation.is_alive(watcher) end

---@type fun(ref: eddy.Ref, watcher: eddy.Ref)
life.watch = life.signal("watch", function(ref, watcher)
  local extras = registry.extras_of(ref)
  extras.watchers = extras.watchers or Waitlist.new(is_gone)
  extras.watchers:add(watcher)
end, function(ref, watcher) notify(watcher, ref, "stopped") end)

---@type fun(ref: eddy.Ref, watcher: eddy.Ref)
life.unwatch = life.signal("unwatch", function(ref, watcher)
  local extras = all_extras[ref.slot]
  if extras and extras.watchers then extras.watchers:remove(watcher) end
end)

---@param ref eddy.Ref
---@param ask eddy.Ask
local function add_joiner(ref, ask)
  if not activation.find(ref) then return asks.answer(ask, 0) end
  local extras = registry.extras_of(ref)
  extras.joiners = extras.joiners or Waitlist.new(asks.has_lapsed)
  extras.joiners:add(ask)
end

local send_joiner = mail.route(
  "eddy.actor.life#join",
  function(from, ref, ticket, deadline) add_joiner(ref, asks.import(from, ticket, deadline)) end
)

---Answers the ask once the actor has ended.
---@param ref eddy.Ref
---@param ask eddy.Ask
function life.join(ref, ask)
  activation.is_alive(ref)
  if ref.cell == cell.id or ref.index == 0 then return add_joiner(ref, ask) end
  send_joiner(ref.cell, ref, asks.export(ask))
end

runner.steps[C.STEP_INIT] = function(_, ref, behaviour)
  if fiber.shutdown_error then return life.kill(ref) end
  local self, slot = {}, ref.slot
  selves[slot] = self
  if behaviour.init then behaviour.init(self, values.spread(values.restore(arguments[slot]))) end
  if all_extras[slot] then all_extras[slot].failed_inits = nil end
end

---Has the behaviour's actors on this cell run `upgrade` before their next message.
---@param behaviour eddy.Behaviour
function life.upgrade(behaviour)
  for _, ref in ipairs(live_refs) do
    if ref and registry.behaviour_of(ref) == behaviour then C.mailbox_mark(handle, ref, C.STATE_OUTDATED, 0) end
  end
  runner.wake()
end

runner.steps[C.STEP_UPGRADE] = function(_, ref, behaviour)
  if behaviour.upgrade then behaviour.upgrade(selves[ref.slot]) end
end

runner.steps[C.STEP_SYSTEM_TASK] = function(turn, ref)
  turns.detach()
  local system_tasks = registry.extras_of(ref).system_tasks
  if not system_tasks or system_tasks.count == 0 then return end
  if system_tasks.count > 1 then C.mailbox_mark(handle, ref, C.STATE_SYSTEM_TASK, 0) end
  system_tasks:pop()(turn)
end

runner.steps[C.STEP_CLEAR] = function(_, ref)
  local finish = registry.is(ref, C.STATE_KILLED + C.STATE_RESTARTING) and life.kill or life.stop
  -- A "terminated" message would reach a life that never had these children, or even start a new one.
  local may_live_again = refs.addresses[ref] or registry.is(ref, C.STATE_RESTARTING)
  for _, child in ipairs(refs.all_found(C.tree_children(handle, ref, 0))) do
    if may_live_again then life.unwatch(child, ref) end
    finish(child)
  end
end

---@param waitlist? eddy.Waitlist
---@return any[]
local function take_all(waitlist) return waitlist and waitlist:take_all() or {} end

---Tells those who waited on the life that has just ended.
---@param ref eddy.Ref
---@param extras eddy.ActorExtras
---@param ending integer a set of `enum actor_ending`
local function notify_waiters(ref, extras, ending)
  local is_restart = ending == C.ENDING_RESTARTED
  for _, ask in ipairs(take_all(extras.deferred)) do
    local text = ("%s %s before it answered"):format(refs.describe(ref), is_restart and "was restarted" or "stopped")
    -- An ask whose message is to be retried is no longer deferred.
    if ask.deferred then asks.fail(ask, errors.bare("stopped", text)) end
  end
  if is_restart then return end
  clear_pause(extras)
  if extras.idle then clock.clear(extras.idle) end
  for _, watcher in ipairs(take_all(extras.watchers)) do
    notify(watcher, ref, extras.reason or "stopped")
  end
  for _, ask in ipairs(take_all(extras.joiners)) do
    asks.answer(ask, 0)
  end
  extras.idle, extras.reason = nil, nil
end

runner.steps[C.STEP_FINISH] = function(turn, ref, behaviour)
  local slot = ref.slot
  if behaviour.on_stop and selves[slot] then
    turns.detach()
    local ok, err = xpcall(behaviour.on_stop, errors.capture, selves[slot])
    if not ok then life.on_fault(turn, errors.capture(err), "on_stop") end
    -- What it sent last is on its way before any other cell can see that it is gone.
    mail.flush()
  end
  local extras = all_extras[slot]
  local ending = C.supervision_finish(handle, ref, extras ~= nil)
  selves[slot] = false
  if band(ending, C.ENDING_GONE) ~= 0 then
    live_refs[slot], arguments[slot] = false, false
    if extras then all_extras[slot] = nil end
    if band(ending, C.ENDING_KNOWN_ELSEWHERE) ~= 0 then refs.export(ref) end
    if band(ending, C.ENDING_OWN_THREAD) ~= 0 then require("eddy.runtime.scheduler").resolve("io"):leave(cell.id) end
    local parent = band(ending, C.ENDING_LAST_CHILD) ~= 0 and refs.found(0)
    if parent then recheck(parent) end
  end
  if extras then notify_waiters(ref, extras, ending) end
end

---@param ref eddy.Ref
local function stop_if_idle(ref)
  local extras, idle_ms = registry.extras_of(ref), registry.behaviour_of(ref).idle
  extras.idle = nil
  if not idle_ms or registry.is(ref, C.STATE_BUSY) or C.mailbox_size(handle, ref) > 0 then return end
  -- A pause counts as activity, since no turn may follow it to set this alarm again.
  if registry.is(ref, C.STATE_PAUSED) then extras.active_ms = clock.steady() end
  if clock.steady() >= extras.active_ms + idle_ms then return life.stop(ref) end
  extras.idle = clock.alarm_at(extras.active_ms + idle_ms, stop_if_idle, ref, true)
end

---The `after_turn` of a behaviour with `idle`.
---@param ref eddy.Ref
function life.note_activity(ref)
  local idle_ms = ref.slot > 0 and registry.behaviour_of(ref).idle
  if not idle_ms then return end
  local extras = registry.extras_of(ref)
  extras.active_ms = clock.steady()
  extras.idle = extras.idle or clock.alarm_at(extras.active_ms + idle_ms, stop_if_idle, ref, true)
end

---Has the behaviour's actors on this cell count their idle time afresh, by the limit that it has now.
---@param behaviour eddy.Behaviour
function life.renew_idle(behaviour)
  for _, ref in ipairs(live_refs) do
    if ref and registry.behaviour_of(ref) == behaviour then
      local extras = registry.extras_of(ref)
      if extras.idle then clock.clear(extras.idle) end
      extras.idle = nil
      life.note_activity(ref)
    end
  end
end

return life
