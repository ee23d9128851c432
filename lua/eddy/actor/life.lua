-- An actor's life, as host/actor/supervision.c steps through it, and the signals that change it from any cell.
local Deque = require "eddy.base.deque"
local Roster = require "eddy.actor.roster"
local asks = require "eddy.actor.asks"
local birth = require "eddy.actor.birth"
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local dead_letters = require "eddy.actor.dead_letters"
local envelopes = require "eddy.actor.envelopes"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local mail = require "eddy.runtime.mail"
local post = require "eddy.actor.send"
local refs = require "eddy.actor.ref"
local room = require "eddy.actor.registry"
local runner = require "eddy.actor.runner"
local turns = require "eddy.actor.turn"
local values = require "eddy.actor.values"
local watchdog = require "eddy.runtime.watchdog"

local C, handle, load, band = room.C, room.handle, cell.load, require("bit").band
local seated, selves, arguments, all_extras = room.refs, room.selves, room.arguments, room.extras

local life = {
  ---Takes an error that is no message's.
  ---@type fun(turn: eddy.Turn, err: eddy.Error, phase: string)
  on_fault = function(_, err) error(err) end,
}

---A function that has `act` run on the actor's own cell, after what this cell has sent it before. It never waits.
---@param name string
---@param act fun(ref: eddy.Ref, ...: any) is given a ref with a seat; runs outside any handler if it came by mail
---@param if_gone? fun(ref: eddy.Ref, ...: any)
---@return fun(ref: eddy.Ref, ...: any)
function life.signal(name, act, if_gone)
  local function act_here(ref, ...)
    if birth.find(ref) then
      act(ref, ...)
      runner.wake()
    elseif if_gone then
      if_gone(ref, ...)
    end
  end
  local send = mail.route("eddy.actor.life#" .. name, function(_, ...) act_here(...) end)
  return function(ref, ...)
    if ref.seat == 0 then birth.is_alive(ref) end
    -- Even if it is gone: the news then follows the last things that it sent.
    if ref.cell ~= cell.id and ref.index > 0 then return send(ref.cell, ref, ...) end
    return act_here(ref, ...)
  end
end

---Has the actor run `chore` in a turn of its own, before its next message.
---@param ref eddy.Ref one with a seat
---@param chore fun(turn: eddy.Turn)
function life.add_chore(ref, chore)
  local extras = room.extras_of(ref)
  extras.chores = extras.chores or Deque.new()
  extras.chores:push(chore)
  C.mailbox_mark(handle, ref, C.STATE_CHORE, 0)
  runner.wake()
end

---@param extras eddy.ActorExtras
---@param is_work boolean whether a drain is to wait for its pause
local function weigh_pause(extras, is_work)
  load.work = load.work + (is_work and 1 or 0) - (extras.pause_is_work and 1 or 0)
  extras.pause_is_work = is_work or nil
end

---@param extras eddy.ActorExtras
local function clear_pause(extras)
  if not extras.pause then return end
  clock.clear(extras.pause)
  extras.pause = nil
  weigh_pause(extras, false)
end

---An `init` that fails while a service is down may do so for ever, so only a message is worth waiting for it.
---@param ref eddy.Ref one that is paused
---@param extras eddy.ActorExtras
local function review_pause(ref, extras)
  local is_needed = not extras.failed_inits or extras.retry ~= nil or C.mailbox_size(handle, ref) > 0
  weigh_pause(extras, is_needed)
  if is_needed or not room.is(ref, C.STATE_CLOSED) then return end
  life.kill(ref)
  extras.reason = nil
end

---@param ref eddy.Ref
local function resume(ref)
  local extras = room.extras_of(ref)
  extras.pause = nil
  weigh_pause(extras, false)
  C.mailbox_mark(handle, ref, 0, C.STATE_PAUSED)
  runner.wake()
end

---Holds its messages, and the `init` of a restart, for this long from now.
---@param ref eddy.Ref one with a seat
---@param delay_ms number
function life.pause(ref, delay_ms)
  local extras = room.extras_of(ref)
  clear_pause(extras)
  if delay_ms == 0 or room.is(ref, C.STATE_KILLED) then return C.mailbox_mark(handle, ref, 0, C.STATE_PAUSED) end
  extras.pause = clock.alarm(delay_ms, resume, ref)
  C.mailbox_mark(handle, ref, C.STATE_PAUSED, 0)
  review_pause(ref, extras)
end

life.stop = life.signal("stop", function(ref)
  C.supervision_stop(handle, ref)
  local extras = all_extras[ref.seat]
  if extras and room.is(ref, C.STATE_CLOSED) then post.disperse(ref) end
  if extras and extras.pause then review_pause(ref, extras) end
end)

---@param ref eddy.Ref
---@param envelope integer
---@param cause? eddy.Error
local function bury_queued(ref, envelope, cause)
  local ask = envelopes.ask(envelope)
  if ask and cause then
    asks.fail(ask, errors.bare("stopped", ("%s has stopped: %s"):format(refs.describe(ref), tostring(cause))))
  end
  dead_letters.bury_envelope("stopped", ref, envelope)
  if not fiber.current then watchdog.note_progress() end
end

---With the error that it is killed for, if there is one. That must be able to cross cells.
---@type fun(ref: eddy.Ref, cause?: eddy.Error)
life.kill = life.signal("kill", function(ref, cause)
  local extras = room.extras_of(ref)
  if C.supervision_kill(handle, ref) then
    extras.reason = cause and "failed" or "killed"
    clear_pause(extras)
    runner.cancel(ref, "the actor was killed")
  end
  post.disperse(ref)
  if extras.retry then bury_queued(ref, extras.retry, cause) end
  extras.retry, extras.chores = nil, nil
  if extras.sorter then extras.sorter:drop_all(ref, "stopped") end
  local envelope = C.mailbox_evict(handle, ref, true)
  while envelope > 0 do
    C.mailbox_vacate(handle, ref, envelope)
    bury_queued(ref, envelope, cause)
    envelope = C.mailbox_evict(handle, ref, true)
  end
end)

---@type fun(ref: eddy.Ref, delay_ms: number)
life.restart = life.signal("restart", function(ref, delay_ms)
  if room.is(ref, C.STATE_CLEARING) and not room.is(ref, C.STATE_RESTARTING) then return end
  C.supervision_restart(handle, ref)
  life.pause(ref, delay_ms)
end)

local poke = life.signal("poke", function(ref) C.mailbox_mark(handle, ref, 0, 0) end)
local notify = life.signal("notify", post.notify)
life.notify = notify

---@param watcher eddy.Ref
---@return boolean
local function is_gone(watcher) return not birth.is_alive(watcher) end

---@type fun(ref: eddy.Ref, watcher: eddy.Ref)
life.watch = life.signal("watch", function(ref, watcher)
  local extras = room.extras_of(ref)
  extras.watchers = extras.watchers or Roster.new(is_gone)
  extras.watchers:add(watcher)
end, function(ref, watcher) notify(watcher, ref, "stopped") end)

---@type fun(ref: eddy.Ref, watcher: eddy.Ref)
life.unwatch = life.signal("unwatch", function(ref, watcher)
  local extras = all_extras[ref.seat]
  if extras and extras.watchers then extras.watchers:remove(watcher) end
end)

---@param ref eddy.Ref
---@param ask eddy.Ask
local function add_joiner(ref, ask)
  if not birth.find(ref) then return asks.answer(ask, 0) end
  local extras = room.extras_of(ref)
  extras.joiners = extras.joiners or Roster.new(asks.has_lapsed)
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
  birth.is_alive(ref)
  if ref.cell == cell.id or ref.index == 0 then return add_joiner(ref, ask) end
  send_joiner(ref.cell, ref, asks.export(ask))
end

runner.steps[C.STEP_INIT] = function(_, ref, behaviour)
  if fiber.doom then return life.kill(ref) end
  local self, seat = {}, ref.seat
  selves[seat] = self
  if behaviour.init then behaviour.init(self, values.spread(values.restore(arguments[seat]))) end
  if all_extras[seat] then all_extras[seat].failed_inits = nil end
end

---Has the behaviour's actors on this cell run `upgrade` before their next message.
---@param behaviour eddy.Behaviour
function life.upgrade(behaviour)
  for _, ref in ipairs(seated) do
    if ref and room.behaviour_of(ref) == behaviour then C.mailbox_mark(handle, ref, C.STATE_OUTDATED, 0) end
  end
  runner.wake()
end

runner.steps[C.STEP_UPGRADE] = function(_, ref, behaviour)
  if behaviour.upgrade then behaviour.upgrade(selves[ref.seat]) end
end

runner.steps[C.STEP_CHORE] = function(turn, ref)
  turns.take_off_desk()
  local chores = room.extras_of(ref).chores
  if not chores or chores.count == 0 then return end
  if chores.count > 1 then C.mailbox_mark(handle, ref, C.STATE_CHORE, 0) end
  chores:pop()(turn)
end

runner.steps[C.STEP_CLEAR] = function(_, ref)
  local finish = room.is(ref, C.STATE_KILLED + C.STATE_RESTARTING) and life.kill or life.stop
  -- The news would reach a life that never had these children, or even start one.
  local may_live_again = refs.addresses[ref] or room.is(ref, C.STATE_RESTARTING)
  for _, child in ipairs(refs.all_found(C.tree_children(handle, ref, 0))) do
    if may_live_again then life.unwatch(child, ref) end
    finish(child)
  end
end

---@param roster? eddy.Waitlist
---@return any[]
local function take_all(roster) return roster and roster:take_all() or {} end

---Tells those who waited on the life that has just ended.
---@param ref eddy.Ref
---@param extras eddy.ActorExtras
---@param ending integer a set of `enum actor_ending`
local function tell_the_waiting(ref, extras, ending)
  local is_restart = ending == C.ENDING_RESTARTED
  for _, ask in ipairs(take_all(extras.deferred)) do
    local text = ("%s %s before it answered"):format(refs.describe(ref), is_restart and "was restarted" or "stopped")
    -- One that is to be retried is deferred no longer.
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
  local seat = ref.seat
  if behaviour.on_stop and selves[seat] then
    turns.take_off_desk()
    local ok, err = xpcall(behaviour.on_stop, errors.capture, selves[seat])
    if not ok then life.on_fault(turn, errors.capture(err), "on_stop") end
    -- What it sent last is on its way before any other cell can see that it is gone.
    mail.flush()
  end
  local extras = all_extras[seat]
  local ending = C.supervision_finish(handle, ref, extras ~= nil)
  selves[seat] = false
  if band(ending, C.ENDING_GONE) ~= 0 then
    seated[seat], arguments[seat] = false, false
    if extras then all_extras[seat] = nil end
    if band(ending, C.ENDING_KNOWN_ELSEWHERE) ~= 0 then refs.export(ref) end
    if band(ending, C.ENDING_OWN_THREAD) ~= 0 then require("eddy.runtime.scheduler").resolve("io"):leave(cell.id) end
    local parent = band(ending, C.ENDING_LAST_CHILD) ~= 0 and refs.found(0)
    if parent then poke(parent) end
  end
  if extras then tell_the_waiting(ref, extras, ending) end
end

---@param ref eddy.Ref
local function stop_if_idle(ref)
  local extras, idle_ms = room.extras_of(ref), room.behaviour_of(ref).idle
  extras.idle = nil
  if not idle_ms or room.is(ref, C.STATE_BUSY) or C.mailbox_size(handle, ref) > 0 then return end
  -- No turn need follow a pause, to set this alarm again.
  if room.is(ref, C.STATE_PAUSED) then extras.active_ms = clock.steady() end
  if clock.steady() >= extras.active_ms + idle_ms then return life.stop(ref) end
  extras.idle = clock.alarm_at(extras.active_ms + idle_ms, stop_if_idle, ref, true)
end

---The `after_turn` of a behaviour with `idle`.
---@param ref eddy.Ref
function life.note_activity(ref)
  local idle_ms = ref.seat > 0 and room.behaviour_of(ref).idle
  if not idle_ms then return end
  local extras = room.extras_of(ref)
  extras.active_ms = clock.steady()
  extras.idle = extras.idle or clock.alarm_at(extras.active_ms + idle_ms, stop_if_idle, ref, true)
end

---Has the behaviour's actors on this cell count their idle time afresh, by the limit that it has now.
---@param behaviour eddy.Behaviour
function life.renew_idle(behaviour)
  for _, ref in ipairs(seated) do
    if ref and room.behaviour_of(ref) == behaviour then
      local extras = room.extras_of(ref)
      if extras.idle then clock.clear(extras.idle) end
      extras.idle = nil
      life.note_activity(ref)
    end
  end
end

return life
