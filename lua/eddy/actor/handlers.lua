-- Builds the functions that the runner calls for a behaviour from those that the user declared. Durability and
-- listeners are added here, so that a behaviour with neither pays nothing for them.
local Hook = require "eddy.base.hook"
local turns = require "eddy.actor.turn"

local handlers = {}

---@alias eddy.ActorListener fun(ref: eddy.Ref, step: "message"|"returns"|"failed", ...: any)

---By the behaviour's number, which outlasts a reload.
---@type table<integer, eddy.Hook>
local hooks = {}

---@param behaviour eddy.Behaviour
---@return eddy.ActorListener|false
function handlers.listener_of(behaviour) return hooks[behaviour.number] and hooks[behaviour.number].notify or false end

---@param handler function
---@param notify eddy.ActorListener
---@param name? any the key of the handler in `on`
---@return function
local function observed(handler, notify, name)
  local function returned(ref, ...)
    notify(ref, "returns", ...)
    return ...
  end
  return function(state, ...)
    local ref = turns.actor() --[[@as eddy.Ref]]
    if name == nil then
      notify(ref, "message", ...)
    else
      notify(ref, "message", name, ...)
    end
    return returned(ref, handler(state, ...))
  end
end

---@param behaviour eddy.Behaviour
function handlers.build(behaviour)
  local declared, notify = behaviour.declared, handlers.listener_of(behaviour)
  local durable = declared.durable and require "eddy.actor.durable"
  local function build(handler, name)
    if durable then handler = durable.handler(handler, declared.init) end
    return notify and observed(handler, notify, name) or handler
  end
  behaviour.on, behaviour.fall_back = {}, build(behaviour.match)
  for name, handler in pairs(declared.on or {}) do
    behaviour.on[name] = build(handler, name)
  end
  behaviour.init = durable and durable.init(declared.init) or declared.init or false
  behaviour.on_error = declared.on_error and durable and durable.callback(declared.on_error)
    or declared.on_error
    or false
  -- The actors of a behaviour that a reload has made durable are stored by this, even if it declares no `upgrade`.
  behaviour.upgrade = durable and durable.callback(declared.upgrade or type) or declared.upgrade or false
end

---Tells the listener of each message that the behaviour's actors on this cell handle.
---@param behaviour eddy.Behaviour
---@param listener eddy.ActorListener must not wait or raise
---@return fun() remove
function handlers.listen(behaviour, listener)
  hooks[behaviour.number] = hooks[behaviour.number] or Hook.new()
  local remove = hooks[behaviour.number]:listen(listener)
  handlers.build(behaviour)
  return function()
    remove()
    handlers.build(behaviour)
  end
end

return handlers
