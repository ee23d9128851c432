-- One life of a durable actor by key. It runs each of the behaviour's functions as a transaction:
--
--   function ──returns──> `self` is packed, and put with its timers and the message's receipt ──> the next message
--      │                                  └──> commit ──> the reply
--      └──raises──> `self` and its timers go back to what they were
local asks = require "eddy.actor.asks"
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local mail = require "eddy.runtime.mail"
local receipts = require "eddy.actor.durable.receipts"
local refs = require "eddy.actor.ref"
local registry = require "eddy.actor.registry"
local repeats = require "eddy.actor.durable.repeats"
local snapshot = require "eddy.actor.durable.snapshot"
local timers = require "eddy.actor.durable.timers"
local values = require "eddy.actor.values"

local clear_table = require "table.clear"

---@class eddy.PendingReply
---@field ask eddy.Ask
---@field answer any as `values.keep` gives it, or an error if `has_failed`
---@field has_failed boolean

---@class eddy.DurableActor
---@field buffer eddy.WriteBuffer
---@field private ref eddy.Ref
---@field private key string of its `self` in the store
---@field private state table its `self`
---@field private packed string|false `self` after the last function that succeeded; false before `init`
---@field private is_stored boolean what `init` has made is stored only with the first change
---@field is_changing boolean one of its functions is running. The fields below are about that function
---@field private erases boolean
---@field private added eddy.StoredTimer[]|false
---@field private ended table<eddy.StoredTimer, boolean>|false true for each that was running until it was cancelled
---@field private replies eddy.PendingReply[]|false
local DurableActor = {}
DurableActor.__index = DurableActor

---@param ref eddy.Ref
---@param state table
---@param buffer eddy.WriteBuffer
---@return eddy.DurableActor
function DurableActor.new(ref, state, buffer)
  return setmetatable({
    buffer = buffer,
    ref = ref,
    key = "a" .. refs.addresses[ref],
    state = state,
    packed = false,
    is_stored = false,
    is_changing = false,
    erases = false,
    added = false,
    ended = false,
    replies = false,
  }, DurableActor)
end

---@private
---@param packed string|false
function DurableActor:set_state(packed)
  local state = self.state
  -- A metatable that stayed after it was refused would fail every later message too.
  debug.setmetatable(state, nil)
  clear_table(state)
  if not packed then return end
  for name, value in pairs(snapshot.open(packed)) do
    state[name] = value
  end
  -- The tables may now list their keys in another order, which must not look like a change.
  self.packed = snapshot.take(state)
end

---Waits for the store.
---@return boolean was_stored
function DurableActor:load()
  local packed = self.buffer:get(self.key)
  if packed then self:set_state(packed) end
  self.is_stored = packed ~= nil
  return self.is_stored
end

---Stores the `self` of an actor that was alive before its behaviour became durable.
function DurableActor:adopt()
  self.packed = snapshot.take(self.state)
  self.buffer:put(self.key, self.packed)
end

---@param reply eddy.PendingReply
---@param err? eddy.Error
local function send_reply(reply, err)
  err = err or reply.has_failed and reply.answer
  if err then return asks.fail(reply.ask, values.copy(mail.portable(err))) end
  asks.answer(reply.ask, values.restore(reply.answer))
end

---@private
---@param reply eddy.PendingReply
function DurableActor:reply_after_commit(reply)
  reply.ask.deferred, reply.ask.shared = true, true
  self.buffer:when_committed(function(err) send_reply(reply, err) end)
end

---Stores the receipt of a message that has changed the actor, and answers the repeats that have waited for it.
---@private
---@param reply eddy.PendingReply
---@param has_changed boolean
function DurableActor:keep_answer(reply, has_changed)
  local tag = reply.ask.event --[[@as eddy.EventTag]]
  local receipt = tag.receipt --[[@as eddy.Receipt]]
  tag.receipt, receipt.answer, receipt.has_failed = nil, reply.answer, reply.has_failed
  if has_changed or receipt.row then
    receipts.store(tag, receipt, self.buffer)
  elseif receipt.owner then
    receipts.set(tag, nil)
  end
  for _, ask in ipairs(receipt.waiters or {}) do
    self:reply_after_commit { ask = ask, answer = reply.answer, has_failed = reply.has_failed }
  end
  receipt.owner, receipt.waiters = nil, nil
end

---Raises, and puts nothing, if `self` cannot be stored.
---@private
---@param is_init? boolean
---@return boolean has_changed
function DurableActor:save(is_init)
  local packed = (self.packed or is_init) and not self.erases and snapshot.take(self.state) or false
  local added, ended, replies = self.added, self.ended, self.replies
  local has_changed = (added or ended or packed ~= self.packed and not is_init) and true or false
  if has_changed and (packed ~= self.packed or not self.is_stored) then
    self.buffer:put(self.key, packed or nil)
    self.is_stored = packed ~= false
  end
  self.packed, self.is_changing, self.erases = packed, false, false
  self.added, self.ended, self.replies = false, false, false
  if added or ended then timers.commit(added, ended) end
  if not replies then return has_changed end
  for _, reply in ipairs(replies) do
    if reply.ask.event and reply.ask.event.receipt then self:keep_answer(reply, has_changed) end
    self:reply_after_commit(reply)
  end
  return has_changed
end

---@private
---@param err eddy.Error
---@param own? eddy.Ask the failed message's, which is left to supervision: that may try the message again
function DurableActor:roll_back(err, own)
  if self.packed then self:set_state(self.packed) end
  timers.roll_back(self.added, self.ended)
  for _, reply in ipairs(self.replies or {}) do
    if reply.ask ~= own then send_reply(reply, err) end
  end
  self.added, self.ended, self.replies, self.is_changing, self.erases = false, false, false, false, false
end

---@private
---@param ask eddy.Ask
---@param answer any
---@param has_failed boolean
function DurableActor:add_reply(ask, answer, has_failed)
  local reply = { ask = ask, answer = answer, has_failed = has_failed }
  if self.replies then return table.insert(self.replies, reply) end
  self.replies = { reply }
end

---@private
---@param timer eddy.StoredTimer
function DurableActor:end_timer(timer)
  self.ended = self.ended or {}
  self.ended[timer] = timer.alarm ~= false
end

---@private
---@param ask eddy.Ask|false
---@param ... any what the function returned
function DurableActor:conclude(ask, ...)
  local tag = ask and ask.event
  if ask and ask.timer and ask.timer.buffer == self.buffer then self:end_timer(ask.timer) end
  if ask and (ask.timer or tag and tag.is_tell) then
    self:add_reply(ask, false, false)
  elseif ask and not ask.deferred then
    self:add_reply(ask, values.keep(values.of(...)), false)
  end
  local has_changed = self:save()
  if not (tag and tag.receipt) then return end
  -- The answer is deferred, and a repeat must wait for it.
  tag.receipt.owner, tag.receipt.waiters = self, {}
  if has_changed then return receipts.store(tag, tag.receipt, self.buffer) end
  receipts.set(tag, tag.receipt)
end

---@private
---@param ask eddy.Ask|false
---@param call function
---@param ... any
function DurableActor:call(ask, call, ...) self:conclude(ask, call(self.state, ...)) end

---@private
---@param body function
---@param ask eddy.Ask|false
---@param ... any
function DurableActor:transact(body, ask, ...)
  self.is_changing = true
  local ok, err = xpcall(body, errors.capture, self, ask, ...)
  if ok then return end
  self:roll_back(errors.capture(err), ask or nil)
  error(err)
end

---Calls a function of the behaviour with `self` and the other arguments.
---@param ask eddy.Ask|false the message's, which gets what the function returns
---@param call function
---@param ... any
function DurableActor:run(ask, call, ...) return self:transact(self.call, ask, call, ...) end

---@return boolean # whether `init` has yet to succeed, or the actor has been erased since
function DurableActor:needs_init() return not self.packed end

---@private
---@param init? function
---@param key any
function DurableActor:call_init(_, init, key)
  self:set_state(false)
  if init then init(self.state, key) end
  self:save(true)
end

---@param init? function
---@param key any
function DurableActor:run_init(init, key) return self:transact(self.call_init, false, init, key) end

---Deals with a message for an event, if it is a repeat.
---@param ask eddy.Ask
---@param kept any the message, as `values.keep` gives it
---@return boolean is_repeat
function DurableActor:take_repeat(ask, kept)
  local tag = ask.event --[[@as eddy.EventTag]]
  local first = receipts.find(tag, self.buffer)
  if not first or not first.row and first.owner ~= self then
    tag.receipt = { message = kept, answer = nil, has_failed = false, row = false }
    return false
  end
  local fault = repeats.conflict(self.ref, first, kept)
  if not fault and first.owner == self then
    table.insert(first.waiters, ask)
    asks.defer(ask, self.ref)
    return true
  end
  if not fault and first.answer == nil then
    fault = errors.bare("stopped", refs.describe(self.ref) .. " took this message, and stopped before it answered")
  end
  self:reply_after_commit { ask = ask, answer = fault or first.answer, has_failed = fault ~= nil or first.has_failed }
  return true
end

---What `eddy.defer` answers with. It may be called from a task or timer, which may have changed `self`.
---@param ask eddy.Ask
---@param answer any as `values.keep` gives it, or an error if `has_failed`
---@param has_failed boolean
function DurableActor:answer(ask, answer, has_failed)
  -- The `self` of a life that has ended must not be stored over a later one's.
  if registry.selves[self.ref.slot] ~= self.state then return end
  if ask.done and not (ask.event and ask.event.receipt) then return end
  self:add_reply(ask, answer, has_failed)
  if self.is_changing then return end
  local ok, err = xpcall(self.save, errors.capture, self)
  if not ok then self:roll_back(errors.capture(err)) end
end

---@param to eddy.Ref
---@param sender? eddy.Ref
---@param delay_ms number
---@param kept any the message, as `values.keep` gives it
---@return eddy.TimerHandle
function DurableActor:tell_after(to, sender, delay_ms, kept)
  local terms = { due = clock.now() + delay_ms, to = to, sender = sender, message = kept }
  local timer, handle = timers.new(refs.addresses[self.ref], self.buffer, terms)
  if self.is_changing then
    self.added = self.added or {}
    table.insert(self.added, timer)
  else
    timers.commit({ timer }, false)
  end
  return handle
end

---@param timer eddy.StoredTimer
---@return boolean # whether its removal is part of the running function's transaction
function DurableActor:take_cancellation(timer)
  if not self.is_changing or self.buffer ~= timer.buffer then return false end
  self:end_timer(timer)
  return true
end

---Takes effect, as any change does, when the running function returns.
function DurableActor:erase()
  self.erases = true
  timers.cancel_all(refs.addresses[self.ref])
end

return DurableActor
