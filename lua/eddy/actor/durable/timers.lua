-- The `tell_after` timers of durable actors. Each is a value of its own in its actor's partition, and lives on its
-- actor's cell, whether or not the actor is running.
--
-- A timer's message to a durable actor is sent as an ask, and the timer is removed once that is settled, so no crash
-- loses it. An actor removes a timer that it set for itself in the commit that holds the message's effect, so no crash
-- repeats it either.
local Deque = require "eddy.base.deque"
local GroupCommit = require "eddy.runtime.group_commit"
local address = require "eddy.actor.address"
local asks = require "eddy.actor.asks"
local activation = require "eddy.actor.activation"
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local fiber = require "eddy.runtime.fiber"
local future = require "eddy.runtime.future"
local guard = require "eddy.runtime.guard"
local lifecycle = require "eddy.runtime.lifecycle"
local message = require "eddy.value.message"
local sending = require "eddy.actor.send"
local refs = require "eddy.actor.ref"
local registry = require "eddy.actor.registry"
local runner = require "eddy.actor.runner"
local turns = require "eddy.actor.turn"
local values = require "eddy.actor.values"
local watchdog = require "eddy.runtime.watchdog"

ffi.cdef "double strtod(const char *text, char **end);"

-- Each timer that is sent may start an actor, which holds a coroutine until the store has answered.
local MOST_SENT_AT_ONCE = 2048

---Eight fields, since one more would double its size.
---@class eddy.StoredTimer
---@field key string
---@field buffer eddy.WriteBuffer
---@field packed string `{ due, order, to, sender, message }`
---@field due number
---@field alarm eddy.Alarm|false
---@field is_live boolean it has neither fired nor been cancelled
---@field older eddy.StoredTimer|false the timers that one actor has set form a list
---@field newer eddy.StoredTimer|false

---What the user holds. It can be kept in `self`.
---@class eddy.TimerHandle
---@field package key string
local Handle = {}
Handle.__index = Handle

local timers = {
  ---Their keys lie between these.
  FIRST_KEY = "t",
  LAST_KEY = "u",
}

---@type table<string, eddy.StoredTimer>
local known = {}
---By the address of the actor that set them. Only `cancel_all` needs it, so the first call of that builds it.
---@type table<string, eddy.StoredTimer>|false
local newest_by_owner = false
local count = 0

---@param key string a timer's
---@return string address
local function owner_of(key) return key:sub(2, key:find("\0", 1, true) - 1) end

---@param timer eddy.StoredTimer
local function list_under_owner(timer)
  if not newest_by_owner then return end
  local owner = owner_of(timer.key)
  timer.older, newest_by_owner[owner] = newest_by_owner[owner] or false, timer
  if timer.older then timer.older.newer = timer end
end

---@param key string
---@param buffer eddy.WriteBuffer
---@param packed string
---@param due number
---@return eddy.StoredTimer
local function add(key, buffer, packed, due)
  known[key] = {
    key = key,
    buffer = buffer,
    packed = packed,
    due = due,
    alarm = false,
    is_live = true,
    older = false,
    newer = false,
  }
  list_under_owner(known[key])
  return known[key]
end

---@param timer eddy.StoredTimer
local function disarm(timer)
  if timer.alarm then clock.clear(timer.alarm) end
  timer.alarm, timer.is_live = false, false
end

---@param timer eddy.StoredTimer
---@return boolean was_known
local function forget(timer)
  if known[timer.key] ~= timer then return false end
  known[timer.key] = nil
  if timer.older then timer.older.newer = timer.newer end
  if timer.newer then
    timer.newer.older = timer.older
  elseif newest_by_owner then
    newest_by_owner[owner_of(timer.key)] = timer.older or nil
  end
  return true
end

---@param timer eddy.StoredTimer
local function remove(timer)
  if forget(timer) then timer.buffer:put(timer.key, nil) end
end

---@param timer eddy.StoredTimer
local function send(timer)
  local terms, ask = message.from_string(timer.packed), nil
  local behaviour = activation.behaviour_and_key(terms.to)
  if behaviour and behaviour.declared.durable then
    ask = asks.new("tell_after", terms.to, false)
    ask.future, ask.timer, ask.shared = future.pending(), timer, true
    future.watch(ask.future, function(answer)
      if future.outcome(answer) or not lifecycle.reached.drain then remove(timer) end
    end)
  end
  if sending.send(terms.to, terms.sender, ask, values.restore(terms.message)) then runner.wake() end
  if not ask then remove(timer) end
end

---@param timer eddy.StoredTimer
local function send_guarded(timer) guard.call("a timer failed", send, timer) end

local due_timers = Deque.new()

local due_sender = GroupCommit.new(function()
  local sent = 0
  while due_timers.count > 0 and not lifecycle.reached.drain do
    local timer = due_timers:pop()
    if known[timer.key] == timer then fiber.spawn(send_guarded, timer) end
    sent = sent + 1
    -- A read takes as long as those that the actors are about to make.
    if sent % MOST_SENT_AT_ONCE == 0 then pcall(timer.buffer.get, timer.buffer, timers.LAST_KEY) end
  end
end)

---@param timer eddy.StoredTimer
local function ring(timer)
  timer.alarm, timer.is_live = false, false
  due_timers:push(timer)
  due_sender:request()
end

---@param timer eddy.StoredTimer
local function arm(timer)
  timer.alarm, timer.is_live = clock.alarm(math.max(timer.due - clock.now(), 0), ring, timer), true
end

---A timer that does nothing until it is given to `commit`.
---@param owner string the address of the actor that sets it
---@param buffer eddy.WriteBuffer
---@param terms table
---@return eddy.StoredTimer
---@return eddy.TimerHandle
function timers.new(owner, buffer, terms)
  count = count + 1
  local key = ("%s%s\0%.17g@%.17g %d"):format(timers.FIRST_KEY, owner, cell.run, terms.due, count)
  terms.order = count
  return add(key, buffer, message.to_string(terms), terms.due), setmetatable({ key = key }, Handle)
end

---Stores what a function of an actor has done with timers.
---@param added eddy.StoredTimer[]|false
---@param ended table<eddy.StoredTimer, boolean>|false true for each that was running until it was cancelled
function timers.commit(added, ended)
  for _, timer in ipairs(added or {}) do
    if timer.is_live then
      timer.buffer:put(timer.key, timer.packed)
      arm(timer)
    end
  end
  for timer in pairs(ended or {}) do
    remove(timer)
  end
end

---Undoes that instead.
---@param added eddy.StoredTimer[]|false
---@param ended table<eddy.StoredTimer, boolean>|false
function timers.roll_back(added, ended)
  for _, timer in ipairs(added or {}) do
    forget(timer)
  end
  for timer, was_running in pairs(ended or {}) do
    if was_running then arm(timer) end
  end
end

---@param timer eddy.StoredTimer a live one
local function cancel(timer)
  local ref = turns.actor()
  local actor = ref and registry.extras[ref.slot] and registry.extras[ref.slot].durable
  if not (actor and actor:take_cancellation(timer)) then remove(timer) end
  disarm(timer)
end

---@param owner string an actor's address
function timers.cancel_all(owner)
  if not newest_by_owner then
    newest_by_owner = {}
    for _, timer in pairs(known) do
      list_under_owner(timer)
    end
  end
  local timer = newest_by_owner[owner]
  while timer do
    if timer.is_live then cancel(timer) end
    timer = timer.older
  end
end

---@param key string a timer's
---@return any # the key of its actor
function timers.owner_key(key) return (select(2, address.parse(owner_of(key)))) end

local number_end = ffi.new "char *[1]"

---A key repeats these two, since unpacking a million timers would slow the start. Keys of format 1 do not.
---@param key string
---@param packed string
---@return number due
---@return number order
local function read_schedule(key, packed)
  local at = key:find("@", key:find("\0", 1, true), true)
  if at then return ffi.C.strtod(ffi.cast("const char *", key) + at, number_end), ffi.C.strtod(number_end[0], nil) end
  local terms = message.from_string(packed)
  return terms.due, terms.order
end

---Starts timers that were stored. Those that are overdue fire now, in the order in which they came due.
---@param buffer eddy.WriteBuffer
---@param stored table<string, string>
function timers.restore(buffer, stored)
  local by_due, offset = {}, clock.steady() - clock.now()
  for key, packed in pairs(stored) do
    local due, order = read_schedule(key, packed)
    local timer, same = add(key, buffer, packed, due), by_due[due] or {}
    -- The field is borrowed for the sort, so that a million timers need no second table each.
    same[#same + 1], by_due[due], timer.alarm = timer, same, order
    watchdog.note_progress()
  end
  -- Alarms ring by deadline, and equal ones in the order set, so only timers that are due together need sorting.
  local function is_earlier(one, other) return one.alarm < other.alarm end
  for due, same in pairs(by_due) do
    table.sort(same, is_earlier)
    for _, timer in ipairs(same) do
      timer.alarm = clock.alarm_at(due + offset, ring, timer)
    end
  end
end

---Leaves the timers of a partition to its next owner.
---@param buffer eddy.WriteBuffer
function timers.forget_all(buffer)
  for _, timer in pairs(known) do
    if timer.buffer == buffer then
      disarm(timer)
      forget(timer)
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
  cancel(timer)
  return true
end

message.register {
  name = "timer",
  is = function(value) return getmetatable(value) == Handle end,
  to_bytes = function(handle) return handle.key end,
  from_bytes = function(key) return setmetatable({ key = key }, Handle) end,
}

return timers
