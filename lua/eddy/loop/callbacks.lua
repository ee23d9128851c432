-- A loop's `on_success` and `on_failure`. They run on the main cell, once for each event.
local clock = require "eddy.runtime.clock"
local guard = require "eddy.runtime.guard"
local lifecycle = require "eddy.runtime.lifecycle"

local callbacks = {}

---@param plan eddy.Plan
---@param err eddy.Error|false
---@param event any
---@param value? any
---@param ended_at? number|false
function callbacks.call(plan, err, event, value, ended_at)
  local on_success, on_failure = plan.options.on_success, plan.options.on_failure
  if err and on_failure and not lifecycle.caused(err) then
    guard.call(plan.what .. ": on_failure failed", on_failure, err, event)
  elseif not err and on_success then
    guard.call(plan.what .. ": on_success failed", on_success, value, ended_at or clock.now())
  end
end

---@param plan eddy.Plan
---@param err eddy.Error|false
---@param holders { event: any }[]
---@param value? any
---@param ended_at? number|false
function callbacks.call_each(plan, err, holders, value, ended_at)
  for _, holder in ipairs(holders) do
    callbacks.call(plan, err, holder.event, value, ended_at)
  end
end

return callbacks
