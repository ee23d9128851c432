-- A wait for an answer: to a message, a `join`, or a request for mailbox space. An ask is settled once, and a late
-- answer is dropped. The cell that answers another cell's ask holds a proxy for it, with a ticket that is never reused.
local Slots = require "eddy.base.slots"
local Waitlist = require "eddy.actor.waitlist"
local clock = require "eddy.runtime.clock"
local duration = require "eddy.base.duration"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local future = require "eddy.runtime.future"
local lifecycle = require "eddy.runtime.lifecycle"
local mail = require "eddy.runtime.mail"
local refs = require "eddy.actor.ref"
local registry = require "eddy.actor.registry"
local values = require "eddy.actor.values"
local mail_codec = require "eddy.actor.mail_codec"

local ROUTE, MOST_SPARE = "eddy.actor.asks", 1024
local copy, copy_rest = values.copy, values.copy_rest

---@class eddy.Ask
---@field what string the call that the user made
---@field target eddy.Ref|false
---@field timeout_ms number|false
---@field deadline number|false as `clock.uptime`; set once it has to wait at all
---@field alarm eddy.Alarm|false
---@field is_sent boolean to an actor on this cell
---@field done boolean
---@field deferred boolean its handler's return does not answer it
---@field shared boolean others may hold it after it is settled, so it is not used again
---@field waiter eddy.Fiber|false
---@field future eddy.Future|false
---@field ticket number|false if it crosses cells
---@field asker_cell? integer on a proxy
---@field event eddy.EventTag|false if a script has sent it for an event
---@field failure eddy.Error|false
---@field timer? eddy.StoredTimer the one that sent it
---@field count integer
---@field first any
---@field all any as `values.keep` gives them, if there are several

local asks = {}

---@type eddy.Ask[]
local spare, spare_count = {}, 0
local exported = Slots.new()

---@param what string
---@param target eddy.Ref|false
---@param timeout_ms number|false
---@return eddy.Ask
function asks.new(what, target, timeout_ms)
  if spare_count > 0 then
    local ask = spare[spare_count]
    spare_count = spare_count - 1
    ask.what, ask.target, ask.timeout_ms, ask.deadline, ask.done = what, target, timeout_ms, false, false
    ask.is_sent = false
    return ask
  end
  return {
    what = what,
    target = target,
    timeout_ms = timeout_ms,
    deadline = false,
    alarm = false,
    is_sent = false,
    done = false,
    deferred = false,
    shared = false,
    waiter = false,
    future = false,
    ticket = false,
    event = false,
    failure = false,
    count = 0,
    first = false,
    all = false,
  }
end

---@param ask? eddy.Ask
---@return boolean # whether it only reports that a script's `tell` was handled
local function is_tell(ask) return ask and ask.event and ask.event.is_tell or false end
asks.is_tell = is_tell

---@param ask eddy.Ask
local function close(ask)
  ask.done = true
  if ask.alarm then clock.clear(ask.alarm) end
  if ask.ticket then exported:remove(ask.ticket) end
  ask.alarm, ask.ticket = false, false
end

---@param ask eddy.Ask one that was answered, and whose answer has been handed on
local function recycle(ask)
  if ask.shared or spare_count == MOST_SPARE then return end
  ask.waiter, ask.future, ask.first, ask.all, ask.event = false, false, false, false, false
  spare_count = spare_count + 1
  spare[spare_count] = ask
end

---@param ask eddy.Ask the settled ask of a `tell`
local function release_event(ask)
  -- An actor that the end of the run has killed has not failed the event, which is to be delivered again.
  ask.event.release(ask.failure and (lifecycle.reached.release and lifecycle.cancellation() or ask.failure) or nil)
end

---@param ask eddy.Ask
---@param count integer
local function succeed(ask, count, a, b, c, d)
  close(ask)
  if ask.event and ask.event.release then return release_event(ask) end
  if ask.future then
    future.succeed(ask.future, values.spread(count, a, b, c, d))
    return recycle(ask)
  end
  ask.count, ask.first = count, a
  if count > 1 then ask.all = { b, c, d } end
  if ask.waiter then fiber.wake(ask.waiter) end
end

---@param proxy eddy.Ask
---@param ok boolean
---@param count integer
local function send_back(proxy, ok, count, a, b, c, d)
  local letter = mail.draft()
  mail_codec.write(letter, proxy.ticket)
  mail_codec.write(letter, ok and count)
  mail_codec.write_values(letter, count, a, b, c, d)
  mail.post(proxy.asker_cell --[[@as integer]], ROUTE, letter)
  proxy.done = true
end

---Raises, and leaves the ask open, if the values cannot be sent.
---@param ask eddy.Ask
---@param count integer
function asks.answer(ask, count, a, b, c, d)
  if ask.done then return end
  if is_tell(ask) then
    count, a, b, c, d = 0, nil, nil, nil, nil
  end
  if not ask.asker_cell then return succeed(ask, count, copy(a), copy(b), copy(c), copy_rest(count, d)) end
  send_back(ask, true, count, a, b, c, d)
end

---@param ask eddy.Ask
---@param err eddy.Error which the asker gets to keep
function asks.fail(ask, err)
  if ask.done then return end
  if ask.asker_cell then return send_back(ask, false, 1, err) end
  close(ask)
  ask.failure = err
  if ask.event and ask.event.release then release_event(ask) end
  if ask.future then future.fail(ask.future, err) end
  if ask.waiter then fiber.fail(ask.waiter, err) end
end

mail.read(ROUTE, function(letter)
  local ask = exported:get(mail_codec.read(letter))
  local count = mail_codec.read(letter)
  local a, b, c, d = mail_codec.read_values(letter, count or 1)
  if ask and count then
    succeed(ask, count, a, b, c, d)
  elseif ask then
    asks.fail(ask, a)
  end
end)

---@param ask eddy.Ask
local function time_out(ask)
  ask.alarm = false
  local target, limit = refs.describe(ask.target --[[@as eddy.Ref]]), duration.format(ask.timeout_ms --[[@as number]])
  asks.fail(ask, errors.bare("timeout", ("%s on %s timed out after %s"):format(ask.what, target, limit)))
end

---Starts the ask's timeout, unless it is running already. An ask that is answered without a wait never needs this.
---@param ask eddy.Ask
function asks.arm(ask)
  if ask.deadline or ask.done or not ask.timeout_ms then return end
  ask.deadline = clock.uptime() + ask.timeout_ms
  ask.alarm = clock.timeout(ask.timeout_ms, time_out, ask)
end

---Prepares the ask for an answer from another cell.
---@param ask eddy.Ask
---@return number ticket
---@return number|false deadline
function asks.export(ask)
  asks.arm(ask)
  local ticket = exported:add(ask)
  ask.ticket = ticket
  return ticket, ask.deadline
end

---@param asker_cell integer
---@param ticket number
---@param deadline number|false
---@return eddy.Ask proxy
function asks.import(asker_cell, ticket, deadline)
  ---@diagnostic disable-next-line: missing-fields
  return { asker_cell = asker_cell, ticket = ticket, deadline = deadline, done = false, deferred = false, event = false }
end

---@param ask eddy.Ask
---@return boolean
function asks.has_expired(ask) return ask.deadline and clock.uptime() >= ask.deadline end

---Whether its asker no longer waits.
---@param ask eddy.Ask
---@return boolean
function asks.has_lapsed(ask) return ask.done or asks.has_expired(ask) end

---Leaves the ask open when its handler returns, until it is answered or the actor ends.
---@param ask eddy.Ask
---@param ref eddy.Ref the actor
function asks.defer(ask, ref)
  local extras = registry.extras_of(ref)
  extras.deferred = extras.deferred or Waitlist.new(asks.has_lapsed)
  if not ask.deferred then extras.deferred:append(ask) end
  ask.deferred, ask.shared = true, true
end

---Makes a script's event wait for its `tell`, which has just been sent.
---@param ask eddy.Ask
---@param context eddy.Attempt
function asks.hold_event(ask, context)
  if ask.done and not ask.failure then return end
  ask.event.release = context:hold()
  if ask.done and ask.event.release then release_event(ask) end
end

---Waits until the ask is settled, and gives the answer or raises.
---@param ask eddy.Ask
---@param turn? eddy.Turn|false the one that waits for it
---@return any ...
function asks.await(ask, turn)
  if not ask.done then
    local waiter = fiber.prepare(ask.what)
    asks.arm(ask)
    ask.waiter = waiter
    fiber.suspend(waiter, close, ask)
  elseif ask.failure then
    error(errors.place(ask.failure))
  end
  local count, first, all = ask.count, ask.first, ask.all
  if turn then turn.waits_for = false end
  recycle(ask)
  if count == 1 then return first end
  if all then return values.spread(count, first, all[1], all[2], all[3]) end
end

---Waits until a workflow's `tell` has been handled. Raises if it has become a dead letter, or it would be lost.
---@param ask eddy.Ask
function asks.await_tell(ask)
  local ok, err = pcall(asks.await, ask)
  if ok then return end
  -- The end of the run has stopped the actor, so the next run must send it again.
  error(not fiber.current.cancelled and lifecycle.reached.release and lifecycle.cancellation() or err, 0)
end

return asks
