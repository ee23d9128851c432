-- The `tell_after` timers of durable actors. Each is a value of its own in its actor's partition, and lives on its
-- actor's cell, whether or not the actor is running.
--
-- One that goes to a durable actor is sent as an ask, and is removed once that is settled, so no crash loses it. An
-- actor removes one that it sent itself in the commit that holds the message's effect, so no crash repeats it either.
local address = require "eddy.actor.address"
local asks = require "eddy.actor.asks"
local activation = require "eddy.actor.activation"
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local future = require "eddy.runtime.future"
local guard = require "eddy.runtime.guard"
local lifecycle = require "eddy.runtime.lifecycle"
local message = require "eddy.value.message"
local sending = require "eddy.actor.send"
local refs = require "eddy.actor.ref"
local runner = require "eddy.actor.runner"
local values = require "eddy.actor.values"

---@class eddy.StoredTimer
---@field key string
---@field buffer eddy.WriteBuffer
---@field terms { due: number, order: integer, to: eddy.Ref, sender: eddy.Ref?, message: any }
---@field alarm eddy.Alarm|false
---@field is_live boolean it has neither fired nor been cancelled

---What the user holds. It can be kept in `self`.
---@class eddy.TimerHandle
---@field package key string
local Handle = {}
Handle.__index = Handle

local timers = {
  ---Their keys lie between these.
  FIRST_KEY = "t",
  LAST_KEY = "u",
  ---Stores the removal of one that was cancelled.
  ---@type fun(timer: eddy.StoredTimer)
  on_cancel = function(_) end,
}

---@type table<string, eddy.StoredTimer>
local known = {}
---The same, by the address of the actor that set them.
---@type table<string, { count: integer, [string]: eddy.StoredTimer }>
local by_owner = {}
local count = 0

---@param key string a timer's
---@return string address
local function owner_of(key) return key:match "^.(%Z*)" end

---@param key string
---@param timer? eddy.StoredTimer nil forgets it
local function know(key, timer)
  local owner = owner_of(key)
  local own = by_owner[owner] or { count = 0 }
  own.count = own.count + (timer and 1 or 0) - (own[key] and 1 or 0)
  known[key], own[key], by_owner[owner] = timer, timer, own.count > 0 and own or nil
end

---@param owner string an actor's address
---@return eddy.StoredTimer[] # those that it has set, and that can still be cancelled
function timers.live_of(owner)
  local live = {}
  for key in pairs(by_owner[owner] or {}) do
    if known[key] and known[key].is_live then live[#live + 1] = known[key] end
  end
  return live
end

---@param timer eddy.StoredTimer
function timers.disarm(timer)
  if timer.alarm then clock.clear(timer.alarm) end
  timer.alarm, timer.is_live = false, false
end

---@param timer eddy.StoredTimer
function timers.remove(timer)
  if known[timer.key] ~= timer then return end
  know(timer.key, nil)
  timer.buffer:put(timer.key, nil)
end

---@param timer eddy.StoredTimer
local function send(timer)
  local terms, ask = timer.terms, nil
  local behaviour = activation.behaviour_and_key(terms.to)
  if behaviour and behaviour.declared.durable then
    ask = asks.new("tell_after", terms.to, false)
    ask.future, ask.timer = future.pending(), timer
    future.watch(ask.future, function(answer)
      if future.outcome(answer) or not lifecycle.reached.drain then timers.remove(timer) end
    end)
  end
  if sending.send(terms.to, terms.sender, ask, values.restore(terms.message)) then runner.wake() end
  if not ask then timers.remove(timer) end
end

---@param timer eddy.StoredTimer
local function ring(timer)
  timer.alarm, timer.is_live = false, false
  if not lifecycle.reached.drain then fiber.spawn(function() guard.call("a timer failed", send, timer) end) end
end

---@param timer eddy.StoredTimer
function timers.arm(timer)
  timer.alarm, timer.is_live = clock.alarm(math.max(timer.terms.due - clock.now(), 0), ring, timer), true
end

---One that does nothing until it is added.
---@param owner string the address of the actor that sets it
---@param buffer eddy.WriteBuffer
---@param terms table
---@return eddy.StoredTimer
---@return eddy.TimerHandle
function timers.new(owner, buffer, terms)
  count = count + 1
  local key = ("%s%s\0%.17g %d"):format(timers.FIRST_KEY, owner, cell.run, count)
  terms.order = count
  know(key, { key = key, buffer = buffer, terms = terms, alarm = false, is_live = true })
  return known[key], setmetatable({ key = key }, Handle)
end

---Stores and starts it, unless it has been cancelled already.
---@param timer eddy.StoredTimer
function timers.add(timer)
  if not timer.is_live then return end
  timer.buffer:put(timer.key, message.to_string(timer.terms))
  timers.arm(timer)
end

---@param timer eddy.StoredTimer one that was never added
function timers.discard(timer) know(timer.key, nil) end

---@param key string a timer's
---@return any # that of its actor
function timers.owner_key(key) return (select(2, address.parse(owner_of(key)))) end

---Starts timers that were stored. Those that are overdue fire now, in the order in which they came due.
---@param buffer eddy.WriteBuffer
---@param stored table<string, string>
function timers.restore(buffer, stored)
  local found = {}
  for key, packed in pairs(stored) do
    know(key, { key = key, buffer = buffer, terms = message.from_string(packed), alarm = false, is_live = true })
    found[#found + 1] = known[key]
  end
  table.sort(found, function(one, other)
    if one.terms.due ~= other.terms.due then return one.terms.due < other.terms.due end
    return one.terms.order < other.terms.order
  end)
  for _, timer in ipairs(found) do
    timers.arm(timer)
  end
end

---Leaves the buffer's timers to its next owner.
---@param buffer eddy.WriteBuffer
function timers.forget(buffer)
  for key, timer in pairs(known) do
    if timer.buffer == buffer then
      timers.disarm(timer)
      know(key, nil)
    end
  end
end

---@return boolean cancelled false if it had fired, or was cancelled before
function Handle:cancel()
  local timer = known[self.key]
  if not timer then
    local owner = refs.import(owner_of(self.key))
    local behaviour, key = activation.behaviour_and_key(owner)
    if not behaviour or activation.cell_of(behaviour, key) == cell.id then return false end
    errors.raise("invalid", "a timer of %s can be cancelled only on that actor's cell", refs.describe(owner))
  end
  if not timer.is_live then return false end
  timers.on_cancel(timer)
  return true
end

message.register {
  name = "timer",
  is = function(value) return getmetatable(value) == Handle end,
  to_bytes = function(handle) return handle.key end,
  from_bytes = function(key) return setmetatable({ key = key }, Handle) end,
}

return timers
