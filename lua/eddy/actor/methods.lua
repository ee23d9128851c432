-- What users call on a ref.
local asks = require "eddy.actor.asks"
local activation = require "eddy.actor.activation"
local duration = require "eddy.base.duration"
local errors = require "eddy.base.errors"
local events = require "eddy.actor.events"
local ffi = require "ffi"
local fiber = require "eddy.runtime.fiber"
local future = require "eddy.runtime.future"
local life = require "eddy.actor.life"
local options = require "eddy.base.options"
local sending = require "eddy.actor.send"
local refs = require "eddy.actor.ref"
local registry = require "eddy.actor.registry"
local router = require "eddy.actor.router"
local runner = require "eddy.actor.runner"
local timer = require "eddy.runtime.timer"
local turns = require "eddy.actor.turn"
local values = require "eddy.actor.values"

local C, handle, istype, REF_TYPE = registry.C, registry.handle, ffi.istype, refs.type
local dispatch, send, values_of, wake = registry.dispatch, sending.send, values.of, runner.wake
local running_actor, running_turn = turns.caller, turns.current
local prepare, any_ready, can_run_inline, run_inline =
  fiber.prepare, fiber.any_ready, runner.can_run_inline, runner.run_inline
local is_next, new_ask, await = C.mailbox_is_next, asks.new, asks.await
local event_context, ASK_TIMEOUT_MS = events.context, 5000

---@class eddy.Ref
local Ref = refs.methods

---@param ref any
---@param what string
---@return eddy.Ref
local function checked(ref, what)
  return istype(REF_TYPE, ref) and ref or errors.raise("invalid", "call it as ref:%s(), with a colon", what)
end

---@param ref any
---@param what string
---@return eddy.Ref? # the running actor
local function caller(ref, what)
  if not istype(REF_TYPE, ref) then checked(ref, what) end
  return running_actor(what)
end

---@param ref eddy.Ref
---@param sender? eddy.Ref
---@param count integer
local function tell_plainly(ref, sender, count, a, b, c, d)
  if send(ref, sender, nil, count, a, b, c, d) and dispatch.dispatcher == 0 then wake() end
end

---@param ref eddy.Ref
---@param sender? eddy.Ref
---@param count integer
local function tell(ref, sender, count, a, b, c, d)
  local context = dispatch.slot == 0 and event_context()
  local tag = context and events.tag(context, ref, a, true)
  if not tag then return tell_plainly(ref, sender, count, a, b, c, d) end
  local ask = new_ask("tell", ref, false)
  ask.event, ask.shared = tag, true
  if send(ref, sender, ask, count, a, b, c, d) then wake() end
  if tag.stream == events.CALLS_STREAM then return asks.await_tell(ask) end
  asks.hold_event(ask, context --[[@as eddy.Attempt]])
end

---Raises if the actor, through the asks that it and others on this cell wait in, waits for the turn itself.
---@param turn eddy.Turn
---@param ref eddy.Ref
---@param what string
local function refuse_cycle(turn, ref, what)
  local target = ref
  while not rawequal(target, turn.actor) do
    local other = target.slot > 0 and runner.turn_of(target)
    local ask = other and other.waits_for
    if not ask or not ask.is_sent or ask.done or ask.deferred then return end
    target = ask.target --[[@as eddy.Ref]]
  end
  local why = rawequal(ref, turn.actor) and "itself" or refs.describe(ref) .. ", which is waiting for it"
  errors.raise("deadlock", "%s cannot %s %s", refs.describe(turn.actor), what, why)
end

---@param ref eddy.Ref
---@param what string
---@param timeout_ms number|false
---@return eddy.Ask
---@return eddy.Turn|false # the running actor's, which from now waits for the ask
local function begin_wait(ref, what, timeout_ms)
  prepare(what)
  local turn = running_turn()
  if not turn then return new_ask(what, ref, timeout_ms), false end
  if ref.slot > 0 and registry.is(ref, C.STATE_BUSY) then refuse_cycle(turn, ref, what) end
  local ask = new_ask(what, ref, timeout_ms)
  turn.waits_for = ask
  return ask, turn
end

---@param ref eddy.Ref
---@param sender? eddy.Ref
---@param timeout_ms number|false
---@param count integer
---@return any ...
local function ask_and_wait(ref, sender, timeout_ms, count, a, b, c, d)
  local ask, turn = begin_wait(ref, "ask", timeout_ms)
  local context = not turn and event_context()
  if context then ask.event = events.tag(context, ref, a, false) end
  if send(ref, sender, ask, count, a, b, c, d) then
    -- The actor would run next in any case, so no order changes.
    if not any_ready() and can_run_inline() and is_next(handle, ref) then
      run_inline()
    else
      wake()
    end
  end
  return await(ask, turn)
end

---@param ref eddy.Ref
---@param sender? eddy.Ref
---@param timeout_ms number|false
---@param count integer
---@return eddy.Future
local function request(ref, sender, timeout_ms, count, a, b, c, d)
  local ask, result = new_ask("request", ref, timeout_ms), future.pending()
  local context = event_context()
  ask.future, ask.event = result, context and events.tag(context, ref, a, false)
  if send(ref, sender, ask, count, a, b, c, d) then wake() end
  asks.arm(ask)
  return result
end

---@param ref eddy.Ref
---@param sender? eddy.Ref
---@param delay eddy.Duration
---@param ... any
---@return eddy.Timer|eddy.TimerHandle
local function tell_after(ref, sender, delay, ...)
  local delay_ms, kept = duration.check(delay, "tell_after"), values.keep(values_of(...))
  local setter = turns.actor()
  local extras = setter and registry.extras[setter.slot]
  if extras and extras.durable then return extras.durable:tell_after(ref, sender, delay_ms, kept) end
  return timer.after(delay_ms, function() tell_plainly(ref, sender, values.restore(kept)) end)
end

---Sends copies of the values. It waits only while the mailbox is full.
---@param ... any
function Ref:tell(...) return tell(self, caller(self, "tell"), values_of(...)) end

---Sends, and waits up to 5 s for what the handler returns.
---@param ... any
---@return any ...
function Ref:ask(...) return ask_and_wait(self, caller(self, "ask"), ASK_TIMEOUT_MS, values_of(...)) end

---As `ask`, without the wait.
---@param ... any
---@return eddy.Future
function Ref:request(...) return request(self, caller(self, "request"), ASK_TIMEOUT_MS, values_of(...)) end

---@param delay eddy.Duration
---@param ... any copied now
---@return eddy.Timer|eddy.TimerHandle
function Ref:tell_after(delay, ...) return tell_after(self, caller(self, "tell_after"), delay, ...) end

---An actor that ends itself while its key moves to another process means this life, and not the next owner's.
---@param ref eddy.Ref
---@return eddy.Router|false # the router, if the actor must be reached through it
local function router_for(ref)
  local current = fiber.current and router.current
  return current and current.is_remote(ref) and not rawequal(ref, turns.actor()) and current
end

---It handles what is queued, stops its children and runs `on_stop`.
function Ref:stop()
  caller(self, "stop")
  return (router_for(self) or life).stop(self)
end

---Cancels its current wait, makes dead letters of its queue, kills its children and runs `on_stop`.
function Ref:kill()
  caller(self, "kill")
  return (router_for(self) or life).kill(self)
end

---@param ref eddy.Ref
---@param timeout_ms number|false
local function join_here(ref, timeout_ms)
  local ask, turn = begin_wait(ref, "join", timeout_ms)
  ask.is_sent = true
  life.join(ref, ask)
  await(ask, turn)
end

---Waits until it has stopped or been killed.
---@param timeout? eddy.Duration
function Ref:join(timeout)
  local remote = router_for(checked(self, "join"))
  local join = remote and remote.join or join_here
  join(self, timeout ~= nil and duration.check(timeout, "join"))
end

---@param ref any
---@param what string
---@return eddy.Ref
local function watcher(ref, what)
  return caller(ref, what) or errors.raise("invalid", "%s works only in an actor; elsewhere, use join", what)
end

---The running actor gets the message `"terminated", ref, reason` when this one ends, or at once if it has.
function Ref:watch()
  local running = watcher(self, "watch")
  return (router_for(self) or life).watch(self, running)
end

function Ref:unwatch()
  local running = watcher(self, "unwatch")
  life.unwatch(self, running)
  if router.current then router.current.unwatch(self, running) end
end

---@return boolean
function Ref:alive()
  local remote = router_for(checked(self, "alive"))
  return (remote and remote.alive or activation.is_alive)(self)
end

---@param name string
---@return eddy.Ref?
function Ref:child(name)
  local is_alive = activation.is_alive(checked(self, "child"))
  options.argument("child: the name", options.name, name)
  return is_alive and C.tree_child(handle, self, name) > 0 and refs.found(0) or nil
end

---@return eddy.Ref[] # oldest first
function Ref:children()
  return activation.is_alive(checked(self, "children")) and refs.all_found(C.tree_children(handle, self, 0)) or {}
end

---@return string # such as "/shop/cart"; an actor without a name has "$" and a number
function Ref:path()
  if activation.is_alive(checked(self, "path")) then return refs.path(self) end
  local behaviour = activation.behaviour_and_key(self)
  return (behaviour and behaviour.parent and behaviour.parent:path() or "") .. refs.path(self)
end

---Makes the metatable for tables that stand for the ref in their field `ref`, with some methods of their own.
---@param own table<string, function>
---@return table
local function wrapper_metatable(own)
  for name, method in pairs(Ref) do
    own[name] = own[name] or function(self, ...) return method(refs.of(self), ...) end
  end
  local meta = { __index = own, __tostring = function(self) return tostring(self.ref) end, __eq = refs.are_equal }
  refs.wrapper_metatables[meta] = true
  return meta
end

---A ref whose sends have another timeout or sender.
---@class eddy.VariedRef: eddy.Ref
---@field ref eddy.Ref
---@field package timeout_ms number|false
---@field package sender eddy.Ref|false|nil
local Varied = {}
---@type table
local varied_meta

---@param self eddy.VariedRef
---@param what string
---@return eddy.Ref?
local function sender_of(self, what)
  local running = caller(refs.of(self), what)
  if self.sender == nil then return running end
  return self.sender or nil
end

function Varied:tell(...) return tell(self.ref, sender_of(self, "tell"), values_of(...)) end
function Varied:ask(...) return ask_and_wait(self.ref, sender_of(self, "ask"), self.timeout_ms, values_of(...)) end
function Varied:request(...) return request(self.ref, sender_of(self, "request"), self.timeout_ms, values_of(...)) end
function Varied:tell_after(delay, ...) return tell_after(self.ref, sender_of(self, "tell_after"), delay, ...) end

local VARIATIONS = { timeout = options.or_false(options.duration), sender = options.or_false(refs.check) }

---@param given { timeout?: eddy.Duration|false, sender?: eddy.Ref|false } false means none
---@return eddy.VariedRef
function Varied:with(given)
  local chosen = options.check("ref:with", given, VARIATIONS)
  local varied = { ref = self.ref, timeout_ms = self.timeout_ms, sender = self.sender }
  if chosen.timeout ~= nil then varied.timeout_ms = chosen.timeout end
  if chosen.sender ~= nil then varied.sender = chosen.sender end
  return setmetatable(varied, varied_meta)
end

---@param given { timeout?: eddy.Duration|false, sender?: eddy.Ref|false } false means none
---@return eddy.VariedRef
function Ref:with(given)
  return Varied.with({ ref = checked(self, "with"), timeout_ms = ASK_TIMEOUT_MS } --[[@as any]], given)
end

---A recorded send is known by the actor and the message's name.
---@param receiver any
---@param name any
---@return string
local function target_of(receiver, name)
  return (refs.addresses[refs.of(receiver)] or "") .. " " .. (type(name) == "string" and name or "")
end

for _, methods in ipairs { Ref, Varied } do
  for _, name in ipairs { "tell", "ask", "request", "tell_after" } do
    local traits = { is_immediate = name == "tell", is_hot = true, target = target_of, ignores_receiver = true }
    require("eddy.runtime.recorded").wrap(methods, "ref:", { name }, traits)
  end
end

varied_meta = wrapper_metatable(Varied)
varied_meta.__stored_as = "varied"

---Makes a varied ref again of its fields, after they were stored.
---@param fields table
local function restore(fields) setmetatable(fields, varied_meta) end

return { wrapper_metatable = wrapper_metatable, varied = Varied, restore = restore, join_here = join_here }
