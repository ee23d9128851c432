-- Durable actors by key: the functions that eddy.actor.handlers makes of those that a durable behaviour declares.
local ActorStore = require "eddy.actor.durable.actor_store"
local DurableActor = require "eddy.actor.durable.actor"
local activation = require "eddy.actor.activation"
local envelopes = require "eddy.actor.envelopes"
local errors = require "eddy.base.errors"
local registry = require "eddy.actor.registry"
local store = require "eddy.store.state"
local turns = require "eddy.actor.turn"
local values = require "eddy.actor.values"

local durable = {}

---May wait for the partition.
---@param state table
---@return eddy.DurableActor
local function begin_life(state)
  local ref = turns.actor() --[[@as eddy.Ref]]
  local behaviour, key = activation.behaviour_and_key(ref)
  if not behaviour then errors.raise("invalid", "a reload has made its behaviour durable, but it has no key") end
  ---@cast behaviour -nil
  local actor = DurableActor.new(ref, state, (ActorStore.of(behaviour):buffer(store.partition_of(key))))
  registry.extras_of(ref).durable = actor
  return actor
end

---@param state table
---@return eddy.DurableActor
local function running_actor(state)
  local actor = registry.extras_of(turns.actor() --[[@as eddy.Ref]]).durable
  if actor then return actor end
  actor = begin_life(state)
  actor:adopt()
  return actor
end

---@param init? function
---@return function
function durable.init(init)
  return function(state, key)
    local actor = begin_life(state)
    if not actor:load() then actor:run_init(init, key) end
  end
end

---@param handler function
---@param init? function
---@return function
function durable.handler(handler, init)
  return function(state, ...)
    local turn = turns.current() --[[@as eddy.Turn]]
    local actor, ask = running_actor(state), envelopes.ask(turn.envelope) or false
    if ask and ask.event and ask.event.stream then
      if actor:take_repeat(ask, values.keep(envelopes.values(turn.envelope))) then return end
    end
    if actor:needs_init() then actor:run_init(init, select(2, activation.behaviour_and_key(turn.actor))) end
    return actor:run(ask, handler, ...)
  end
end

---@param call function `on_error` or `upgrade`
---@return function
function durable.callback(call)
  return function(state, err, ...)
    local actor = not (err and err.phase == "init") and running_actor(state)
    if not actor or actor:needs_init() then return call(state, err, ...) end
    return actor:run(false, call, err, ...)
  end
end

return durable
