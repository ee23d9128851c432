-- Durable actors by key. Each of a behaviour's functions is wrapped, so that other behaviours pay nothing:
--
--   handler ──returns──> `self` is packed, and put with its timers ──> the next message
--      │                                  └──> commit ──> the reply
--      └──raises──> `self` and its timers go back to what was last put
local ActorStore = require "eddy.actor.durable.actor_store"
local asks = require "eddy.actor.asks"
local activation = require "eddy.actor.activation"
local clock = require "eddy.runtime.clock"
local envelopes = require "eddy.actor.envelopes"
local errors = require "eddy.base.errors"
local mail = require "eddy.runtime.mail"
local refs = require "eddy.actor.ref"
local registry = require "eddy.actor.registry"
local snapshot = require "eddy.actor.durable.snapshot"
local store = require "eddy.store.state"
local timers = require "eddy.actor.durable.timers"
local turns = require "eddy.actor.turn"
local values = require "eddy.actor.values"

local clear_table = require "table.clear"

---A metatable that stayed after it was refused would fail every later message too.
---@param state table
local function clear(state)
  debug.setmetatable(state, nil)
  clear_table(state)
end

---One life of a durable actor, kept among its extras.
---@class eddy.Saved
---@field buffer eddy.WriteBuffer
---@field private address string
---@field private state table its `self`
---@field package packed string|false as last put; false until `init` has succeeded
---@field package is_erased boolean nothing is stored of it, and its next message begins with `init`
---@field is_changing boolean one of its functions is running. The fields below are about that
---@field private erases boolean
---@field private added eddy.StoredTimer[]|false
---@field private ended table<eddy.StoredTimer, boolean>|false true for each that was running until it was cancelled
---@field private replies { ask: eddy.Ask, on_commit: eddy.CommitCallback }[]|false
local Saved = {}
Saved.__index = Saved

---May wait for the partition.
---@param ref eddy.Ref
---@param state table
---@return eddy.Saved
local function begin_life(ref, state)
  local behaviour, key = activation.behaviour_and_key(ref)
  if not behaviour then errors.raise("invalid", "a reload has made its behaviour durable, but it has no key") end
  ---@cast behaviour -nil
  local saved = setmetatable({
    buffer = ActorStore.of(behaviour):buffer(store.partition_of(key)),
    address = refs.addresses[ref],
    state = state,
    packed = false,
    is_erased = false,
    is_changing = false,
    erases = false,
    added = false,
    ended = false,
    replies = false,
  }, Saved)
  registry.extras_of(ref).saved = saved
  return saved
end

---@package
---@return string
function Saved:key() return "a" .. self.address end

---@package
---@param packed string
function Saved:restore(packed)
  local state = self.state
  clear(state)
  for name, value in pairs(snapshot.open(packed)) do
    state[name] = value
  end
  self.packed = packed
end

---Raises, and puts nothing, if `self` is no value.
---@package
function Saved:save()
  local packed = not (self.erases or self.is_erased) and snapshot.take(self.state)
  if packed ~= self.packed then self.buffer:put(self:key(), packed or nil) end
  self.packed, self.is_erased, self.is_changing, self.erases = packed, not packed, false, false
  if self.added or self.ended or self.replies then self:save_the_rest() end
end

---@private
function Saved:save_the_rest()
  local added, ended, replies = self.added, self.ended, self.replies
  self.added, self.ended, self.replies = false, false, false
  for _, timer in ipairs(added or {}) do
    timers.add(timer)
  end
  for timer in pairs(ended or {}) do
    timers.remove(timer)
  end
  for _, reply in ipairs(replies or {}) do
    if self.buffer:is_settled() then
      reply.on_commit()
    else
      self.buffer:when_committed(reply.on_commit)
    end
  end
end

---@package
---@param err eddy.Error
function Saved:roll_back(err)
  if self.packed then self:restore(self.packed) end
  self.is_erased = not self.packed
  for _, timer in ipairs(self.added or {}) do
    timers.discard(timer)
  end
  for timer, was_running in pairs(self.ended or {}) do
    if was_running then timers.arm(timer) end
  end
  for _, reply in ipairs(self.replies or {}) do
    reply.on_commit(err)
  end
  self.added, self.ended, self.replies, self.is_changing, self.erases = false, false, false, false, false
end

---Takes effect, as any change does, when the running function returns.
function Saved:erase()
  self.erases = true
  for _, timer in ipairs(timers.live_of(self.address)) do
    timers.on_cancel(timer)
  end
end

---@package
---@param timer eddy.StoredTimer
function Saved:end_timer(timer)
  self.ended = self.ended or {}
  self.ended[timer] = timer.alarm ~= false
end

---@package
---@param ask eddy.Ask
---@param kept any as `values.keep` gives them
function Saved:add_reply(ask, kept)
  local function on_commit(err)
    if err then return asks.fail(ask, values.copy(mail.portable(err))) end
    asks.answer(ask, values.restore(kept))
  end
  ask.deferred, ask.shared, self.replies = true, true, self.replies or {}
  table.insert(self.replies, { ask = ask, on_commit = on_commit })
end

---What `eddy.defer` answers with. It may be called from a task or timer, which may have changed `self`.
---@param ask eddy.Ask
---@param ... any
function Saved:answer(ask, ...)
  -- The `self` of a life that has ended must not be stored over a later one's.
  if ask.done or registry.selves[refs.import(self.address).slot] ~= self.state then return end
  self:add_reply(ask, values.keep(values.of(...)))
  if self.is_changing then return end
  local ok, err = xpcall(self.save, errors.capture, self)
  if not ok then self:roll_back(errors.capture(err)) end
end

---@param to eddy.Ref
---@param sender? eddy.Ref
---@param delay_ms number
---@param kept any the message, as `values.keep` gives it
---@return eddy.TimerHandle
function Saved:tell_after(to, sender, delay_ms, kept)
  local terms = { due = clock.now() + delay_ms, to = to, sender = sender, message = kept }
  local timer, handle = timers.new(self.address, self.buffer, terms)
  if self.is_changing then
    self.added = self.added or {}
    table.insert(self.added, timer)
  else
    timers.add(timer)
  end
  return handle
end

function timers.on_cancel(timer)
  local ref = turns.actor()
  local extras = ref and registry.extras[ref.slot]
  local saved = extras and extras.saved
  if saved and saved.is_changing and saved.buffer == timer.buffer then
    saved:end_timer(timer)
  else
    timers.remove(timer)
  end
  timers.disarm(timer)
end

---@param saved eddy.Saved
---@param ask? eddy.Ask
---@param ... any what the function returned
local function conclude(saved, ask, ...)
  if ask and ask.timer then
    if ask.timer.buffer == saved.buffer then saved:end_timer(ask.timer) end
    saved:add_reply(ask, false)
  elseif ask and not ask.deferred then
    saved:add_reply(ask, values.keep(values.of(...)))
  end
  saved:save()
end

---@param saved eddy.Saved
---@param ask? eddy.Ask
---@param call function
---@param ... any
local function call_and_conclude(saved, ask, call, ...) conclude(saved, ask, call(...)) end

---@param saved eddy.Saved
---@param ask? eddy.Ask
---@param call function
---@param ... any
local function change(saved, ask, call, ...)
  saved.is_changing = true
  local ok, err = xpcall(call_and_conclude, errors.capture, saved, ask, call, ...)
  if ok then return end
  -- Its own ask is left to supervision, which may try the message again.
  for index, reply in ipairs(saved.replies or {}) do ---@diagnostic disable-line: invisible
    if reply.ask == ask then table.remove(saved.replies, index) end ---@diagnostic disable-line: invisible
  end
  saved:roll_back(errors.capture(err))
  error(err)
end

---@param state table
---@return eddy.Saved
local function saved_of(state)
  local ref = turns.actor() --[[@as eddy.Ref]]
  local saved = registry.extras_of(ref).saved
  if saved then return saved end
  -- A reload has made the behaviour durable.
  saved = begin_life(ref, state)
  saved:save()
  return saved
end

---@param saved eddy.Saved one that is erased
---@param init function
---@param state table
local function begin_again(saved, init, state)
  clear(state)
  init(state, select(2, activation.behaviour_and_key(turns.actor() --[[@as eddy.Ref]])))
  saved.is_erased = false
end

---@param handler function
---@param init function
---@return function
local function handling(handler, init)
  return function(state, ...)
    local turn = turns.current() --[[@as eddy.Turn]]
    local saved = saved_of(state)
    if saved.is_erased then change(saved, nil, begin_again, saved, init or type, state) end
    return change(saved, envelopes.ask(turn.envelope), handler, state, ...)
  end
end

---@param call function|false
---@return function|false
local function changing(call)
  return call
    and function(state, err, ...)
      if err and err.phase == "init" then return call(state, err, ...) end
      return change(saved_of(state), nil, call, state, err, ...)
    end
end

---@param init function
---@return function
local function restoring(init)
  return function(state, key)
    local saved = begin_life(turns.actor() --[[@as eddy.Ref]], state)
    local packed = saved.buffer:get(saved:key())
    if packed then return saved:restore(packed) end
    change(saved, nil, init or type, state, key)
  end
end

return { handler = handling, callback = changing, init = restoring }
