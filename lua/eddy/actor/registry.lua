-- This cell's mailroom, and what Lua keeps for each actor that has a seat in it.
local cell = require "eddy.runtime.cell"
local C =
  require("eddy.base.host").bind("cell/budget", "cell/pulse", "actor/tree", "actor/mailbox", "actor/supervision")

local band = require("bit").band

local tree = C.app_actors(cell.app)
local handle = C.mailroom_new(tree, cell.handle, require("eddy.runtime.watchdog").pulse)

---What most actors never need.
---@class eddy.ActorExtras
---@field chores? eddy.Deque of `fun(turn: eddy.Turn)`, which go before its messages
---@field retry? integer the envelope to handle again
---@field failed_inits? integer
---@field pause? eddy.Alarm
---@field pause_is_work? boolean
---@field idle? eddy.Alarm
---@field active_ms? number
---@field crowd? eddy.Deque messages whose senders wait for room
---@field crowd_by_cell? table<integer, integer> how many of them each cell has sent
---@field sorter? eddy.Sorter
---@field deferred? eddy.Waitlist of asks
---@field joiners? eddy.Waitlist of asks
---@field watchers? eddy.Waitlist of refs
---@field kind? eddy.HandlerKind if it has a time limit of its own
---@field reason? "killed"|"failed"
---@field saved? eddy.Saved if it is durable

local room = {
  C = C,
  tree = tree, ---@type ffi.cdata*
  handle = handle, ---@type ffi.cdata*
  desk = C.mailroom_desk(handle), ---@type any `struct mailroom_desk`
  ---By number.
  ---@type table<integer, eddy.Behaviour>
  behaviours = {},
  -- These are by seat. An empty seat holds false, which keeps them arrays.
  refs = {}, ---@type table<integer, any>
  selves = {}, ---@type table<integer, table|false>
  arguments = {}, ---@type table<integer, any> for `init`, as `values.keep` gives them
  ---Only for the seats that have any.
  ---@type table<integer, eddy.ActorExtras>
  extras = {},
}

---@param ref eddy.Ref one with a seat
---@return eddy.ActorExtras
function room.extras_of(ref)
  local extras = room.extras[ref.seat] or {}
  room.extras[ref.seat] = extras
  return extras
end

---@param ref eddy.Ref one with a seat
---@return eddy.Behaviour
function room.behaviour_of(ref) return room.behaviours[C.mailbox_behaviour(handle, ref)] end

---@param ref eddy.Ref one with a seat
---@param states integer a set of `enum actor_state`
---@return boolean # whether it is in any of them
function room.is(ref, states) return band(C.mailbox_state(handle, ref), states) ~= 0 end

return room
