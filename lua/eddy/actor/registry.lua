-- This cell's actor registry (host/actor/mailbox.h), and what Lua keeps for each actor. A *slot* is an actor's number
-- among the live actors of its cell.
local cell = require "eddy.runtime.cell"
local C =
  require("eddy.base.host").bind("cell/budget", "cell/heartbeat", "actor/tree", "actor/mailbox", "actor/supervision")

local band = require("bit").band

local tree = C.app_actors(cell.app)
local handle = C.actor_registry_new(tree, cell.handle, require("eddy.runtime.watchdog").heartbeat)

---The fields that most actors never need.
---@class eddy.ActorExtras
---@field system_tasks? eddy.Deque of `fun(turn: eddy.Turn)`, which go before its messages
---@field retry? integer the envelope to handle again
---@field failed_inits? integer
---@field slow_restarts? { count: integer, restarted_ms: number }
---@field pause? eddy.Alarm
---@field pause_keepalive? eddy.Keepalive held while a drain must wait for the pause
---@field idle? eddy.Alarm
---@field active_ms? number
---@field blocked_senders? eddy.Deque messages whose senders wait for space
---@field blocked_by_cell? table<integer, integer> how many of them each cell has sent
---@field sorter? eddy.Sorter
---@field deferred? eddy.Waitlist of asks
---@field joiners? eddy.Waitlist of asks
---@field watchers? eddy.Waitlist of refs
---@field kind? eddy.HandlerKind if it has a time limit of its own
---@field reason? "killed"|"failed"
---@field durable? eddy.DurableActor if it is durable

local registry = {
  C = C,
  tree = tree, ---@type ffi.cdata*
  handle = handle, ---@type ffi.cdata*
  dispatch = C.actor_registry_dispatch_state(handle), ---@type any `struct dispatch_state`
  ---By number.
  ---@type table<integer, eddy.Behaviour>
  behaviours = {},
  -- These are by slot. An empty slot holds false, which keeps them arrays.
  refs = {}, ---@type table<integer, any>
  selves = {}, ---@type table<integer, table|false>
  arguments = {}, ---@type table<integer, any> for `init`, as `values.keep` gives them
  ---Only for the slots that have any.
  ---@type table<integer, eddy.ActorExtras>
  extras = {},
}

---@param ref eddy.Ref one with a slot
---@return eddy.ActorExtras
function registry.extras_of(ref)
  local extras = registry.extras[ref.slot] or {}
  registry.extras[ref.slot] = extras
  return extras
end

---For a behaviour that this cell has not declared, as when its top level has failed. Its actors can only end.
---@param number integer
function registry.add_missing(number)
  registry.behaviours[number] = { is_missing = true, what = "a behaviour that is not loaded", declared = {} } --[[@as any]]
  C.actor_registry_set_kind(handle, number, 0)
end

---@param ref eddy.Ref one with a slot
---@return eddy.Behaviour
function registry.behaviour_of(ref) return registry.behaviours[C.mailbox_behaviour(handle, ref)] end

---@param ref eddy.Ref one with a slot
---@param states integer a set of `enum actor_state`
---@return boolean # whether it is in any of them
function registry.is(ref, states) return band(C.mailbox_state(handle, ref), states) ~= 0 end

return registry
