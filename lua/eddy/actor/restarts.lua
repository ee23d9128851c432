-- Restart policies: when an actor restarts, how often it may, and which siblings restart with it.
local clock = require "eddy.runtime.clock"
local duration = require "eddy.base.duration"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local life = require "eddy.actor.life"
local refs = require "eddy.actor.ref"
local registry = require "eddy.actor.registry"

local C, handle = registry.C, registry.handle
-- Past its quick restarts, a policy that sets no `max` waits out a dependency for about half a minute.
local MOST_SLOW_RESTARTS, FIRST_PAUSE_MS, LONGEST_PAUSE_MS = 12, 100, 4000

local restarts = {}

---Counts a restart.
---@param ref eddy.Ref
---@param policy any a `struct restart_policy`
---@return number? delay_ms nil if it is one too many
---@return string? excess how many there were then, in words
function restarts.count(ref, policy)
  local now, extras = clock.steady(), registry.extras_of(ref)
  local delay_ms = C.supervision_count_restart(handle, ref, policy, now)
  local slow = extras.slow_restarts
  if slow and now > slow.restarted_ms + policy.within_ms then slow = nil end
  if not slow and delay_ms >= 0 then return delay_ms end
  if not policy.slows_down then
    return nil, ("%s within %s"):format(errors.count(policy.most, "restart"), duration.format(policy.within_ms))
  end
  local count = slow and slow.count + 1 or 1
  if count > MOST_SLOW_RESTARTS then
    extras.slow_restarts = nil
    return nil, errors.count(policy.most + MOST_SLOW_RESTARTS, "restart") .. " in a row"
  end
  delay_ms = math.max(clock.backoff(FIRST_PAUSE_MS, count, LONGEST_PAUSE_MS), policy.backoff_ms * 2 ^ policy.most)
  extras.slow_restarts = { count = count, restarted_ms = now + delay_ms }
  return delay_ms
end

---Siblings that restart together, oldest first.
---@class eddy.RestartGroup
---@field key string
---@field parent eddy.Ref
---@field behaviour integer only siblings of this one are in it, unless it is 0
---@field is_whole boolean otherwise it begins with the oldest that has failed
---@field failed table<eddy.Ref, boolean>
---@field has_grown boolean
---@field delay_ms number

---An actor's own policy covers its children if it has any, and otherwise its siblings of the same behaviour.
---@param ref eddy.Ref
---@param strategy integer
---@param is_inherited boolean
---@return eddy.RestartGroup? # nil if it restarts alone
function restarts.group_of(ref, strategy, is_inherited)
  local parent = strategy ~= C.RESTART_ONE_FOR_ONE and refs.parent_of(ref)
  if not parent or not is_inherited and C.tree_children(handle, ref, 0) > 0 then return nil end
  local behaviour = is_inherited and 0 or C.mailbox_behaviour(handle, ref)
  return {
    key = ("%.0f %d %d"):format(refs.id(parent), behaviour, strategy),
    parent = parent,
    behaviour = behaviour,
    is_whole = strategy == C.RESTART_ONE_FOR_ALL,
    failed = {},
    has_grown = false,
    delay_ms = 0,
  }
end

---The groups that are about to restart.
---@type table<string, eddy.RestartGroup>
local pending = {}

---@param group eddy.RestartGroup
local function restart_members(group)
  -- Siblings that fail together share one restart, so it waits while the actors that are ready keep failing.
  if group.has_grown and registry.dispatch.ready > 0 then
    group.has_grown = false
    fiber.spawn(restart_members, group)
    return
  end
  pending[group.key] = nil
  local is_reached = group.is_whole
  for _, sibling in ipairs(refs.all_found(C.tree_children(handle, group.parent, group.behaviour))) do
    is_reached = is_reached or group.failed[sibling]
    if is_reached then life.restart(sibling, group.delay_ms) end
  end
end

---Restarts the group after the failed actor's turn, and pauses that actor until then.
---@param group eddy.RestartGroup
---@param ref eddy.Ref
---@param delay_ms number
function restarts.restart_group(group, ref, delay_ms)
  C.mailbox_mark(handle, ref, C.STATE_PAUSED, 0)
  if not pending[group.key] then fiber.spawn(restart_members, group) end
  group = pending[group.key] or group
  pending[group.key], group.failed[ref], group.has_grown = group, true, true
  group.delay_ms = math.max(group.delay_ms, delay_ms)
end

return restarts
