-- Starts actors. Any cell can add an actor to the tree. The cell that it is to run on gives it a slot when that cell
-- first hears of it.
local address = require "eddy.actor.address"
local cell = require "eddy.runtime.cell"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local mail = require "eddy.runtime.mail"
local message = require "eddy.value.message"
local new_buffer = require("string.buffer").new
local refs = require "eddy.actor.ref"
local registry = require "eddy.actor.registry"
local runner = require "eddy.actor.runner"
local turns = require "eddy.actor.turn"
local watchdog = require "eddy.runtime.watchdog"

local C, handle, addresses, ROOT, HERE = registry.C, registry.handle, refs.addresses, refs.ROOT, cell.id
local live_refs, selves, arguments = registry.refs, registry.selves, registry.arguments

local activation = {}

---@param ref eddy.Ref
---@param kept any its arguments
---@param time_limit? number|false
local function assign_slot(ref, kept, time_limit)
  C.mailbox_assign_slot(handle, ref)
  local number = ref.slot
  live_refs[number], selves[number], arguments[number] = ref, false, kept
  if time_limit ~= nil then
    registry.extras_of(ref).kind = watchdog.kind(registry.behaviour_of(ref).what, time_limit)
    C.mailbox_mark(handle, ref, C.STATE_OWN_LIMIT, 0)
  end
  runner.wake()
end

---@param ref eddy.Ref
---@return eddy.Behaviour? # nil if the actor was spawned
---@return any key
local function behaviour_and_key(ref)
  if not addresses[ref] then return nil end
  local name, key = address.parse(addresses[ref])
  return declarations.find("behaviour", name), key
end
activation.behaviour_and_key = behaviour_and_key

---Whether the actor is alive, on any cell. An actor by key is looked up again if the life last seen has ended.
---@param ref eddy.Ref
---@return boolean
function activation.is_alive(ref)
  if C.tree_is_alive(handle, ref) then return true end
  local behaviour = behaviour_and_key(ref)
  if not behaviour or behaviour.parent and not activation.is_alive(behaviour.parent) then return false end
  if C.tree_child(handle, behaviour.parent or ROOT, addresses[ref]) == 0 then return false end
  refs.point_at(ref, registry.dispatch.found[0])
  return true
end

---@param ref eddy.Ref a live one of this cell, without a slot
local function adopt(ref)
  local number = C.mailbox_behaviour(handle, ref)
  if not registry.behaviours[number] then registry.add_missing(number) end
  if registry.behaviours[number].is_missing then
    assign_slot(ref, false)
    return C.mailbox_mark(handle, ref, C.STATE_KILLED + C.STATE_CLOSED, 0)
  end
  local behaviour, key = behaviour_and_key(ref)
  if behaviour then return assign_slot(ref, key or { 1, key }) end
  if not C.tree_take_arguments(handle, ref) then return assign_slot(ref, false) end
  local terms = message.unpack(new_buffer():set(refs.text()))
  assign_slot(ref, terms.arguments, terms.time_limit)
end

---As `is_alive`, and gives the actor a slot if it lives on this cell.
---@param ref eddy.Ref
---@return boolean
function activation.find(ref)
  if ref.slot > 0 then return true end
  if not activation.is_alive(ref) then return false end
  if ref.cell == HERE then adopt(ref) end
  return true
end

---@param behaviour eddy.Behaviour
---@return eddy.Scheduler|false # the one that places its actors by key, unless they are on the main cell
function activation.scheduler_of(behaviour)
  local scheduler = behaviour:plan_under(behaviour.parent or ROOT).scheduler
  return scheduler and scheduler.kind ~= "immediate" and scheduler
end

---@param behaviour eddy.Behaviour
---@param key any
---@return integer cell_id where its actor for that key lives
function activation.cell_of(behaviour, key)
  local scheduler = activation.scheduler_of(behaviour)
  return scheduler and scheduler:place_key(key) or 0
end

---As `find`, and starts an actor by key that is not alive.
---@param ref eddy.Ref
---@return boolean
function activation.activate(ref)
  if activation.find(ref) then return true end
  local behaviour, key = behaviour_and_key(ref)
  if not behaviour or fiber.shutdown_error or behaviour.parent and not activation.activate(behaviour.parent) then
    return false
  end
  local parent = behaviour.parent or ROOT
  local plan, home = behaviour:plan_under(parent), activation.cell_of(behaviour, key)
  local status = C.tree_add(handle, plan.by_key, home, parent, addresses[ref], nil, 0, ref)
  return (status == C.TREE_ADDED or status == C.TREE_NAME_TAKEN) and activation.activate(ref)
end

local announce = mail.route("eddy.actor.activation", function(_, ref) activation.find(ref) end)

---@param status integer an `enum tree_status`
---@param spawner eddy.Spawner
---@param parent eddy.Ref
local function refuse(status, spawner, parent)
  local what, under = spawner.what, parent.index > 0 and refs.describe(parent) or ""
  if status == C.TREE_NAME_TAKEN then
    errors.raise("invalid", "cannot spawn %s: the name %s/%s is taken", what, under, spawner.name)
  elseif status == C.TREE_FULL then
    errors.raise("full", "cannot spawn %s: the process has %d actors, which is the most", what, C.TREE_MOST_ACTORS)
  end
  errors.raise("stopped", "cannot spawn %s: its parent %s has stopped", what, under)
end

---@param spawner eddy.Spawner
---@param plan eddy.ActorPlan
---@param parent eddy.Ref
---@param kept any
---@param home integer
---@return eddy.Ref
local function add(spawner, plan, parent, kept, home)
  local ref, terms = refs.type(), nil
  if home ~= HERE then
    terms = new_buffer()
    message.pack(terms, { arguments = kept, time_limit = spawner.own_time_limit })
    terms = terms:tostring()
  end
  local status = C.tree_add(handle, plan.spawned, home, parent, spawner.name, terms, terms and #terms or 0, ref)
  if status ~= C.TREE_ADDED then
    if plan.scheduler then plan.scheduler:leave(home) end
    refuse(status, spawner, parent)
  end
  if terms then
    announce(home, ref)
  else
    assign_slot(ref, kept, spawner.own_time_limit)
  end
  return ref
end

---Gives an "immediate" actor that has just become ready its turn, inside the running handler.
---@param ref eddy.Ref
function activation.run_immediately(ref)
  if runner.can_run_inline() and C.mailbox_promote(handle, ref) then runner.run_inline() end
end

---@param spawner eddy.Spawner
---@param kept any the arguments for `init`
---@return eddy.Ref
function activation.spawn(spawner, kept)
  local running, parent = turns.caller "spawn", spawner.parent
  if fiber.shutdown_error then error(fiber.shutdown_error) end
  if parent == nil then parent = running end
  parent = parent or ROOT
  if parent.slot == 0 and not rawequal(parent, ROOT) and not activation.activate(parent) then
    refuse(C.TREE_PARENT_STOPPED, spawner, parent)
  end
  local plan = spawner:plan_under(parent)
  if not plan.scheduler then return add(spawner, plan, parent, kept, HERE) end
  local ref = add(spawner, plan, parent, kept, plan.scheduler:place())
  if plan.scheduler.kind == "immediate" then activation.run_immediately(ref) end
  return ref
end

return activation
