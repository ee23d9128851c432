-- Logs the failures that nobody observes: once the future can no longer be reached, or when the run ends.
local clock = require "eddy.runtime.clock"
local guard = require "eddy.runtime.guard"
local lifecycle = require "eddy.runtime.lifecycle"

local FIRST_SWEEP_MS, FIRST_SWEEP_COUNT = 250, 1024
-- An idle app collects no garbage by itself. Forcing it is worth the pause only while the heap is small.
local LARGEST_FORCED_KIB = 32 * 1024

---@class eddy.Unobserved
---@field err eddy.Error|false false once it has been observed

---@type eddy.Unobserved[]
local failures = {}
---@type table<eddy.Unobserved, eddy.Future>
local futures = setmetatable({}, { __mode = "kv" })
local sweep_count, delay_ms = FIRST_SWEEP_COUNT, FIRST_SWEEP_MS
---@type eddy.Alarm?
local alarm

---@param all? boolean
local function sweep(all)
  local before = failures
  failures = {}
  for _, failure in ipairs(before) do
    if failure.err and futures[failure] and not all then
      failures[#failures + 1] = failure
    elseif failure.err then
      guard.report("nobody observed this failure", failure.err)
    end
  end
  sweep_count = math.max(2 * #failures, FIRST_SWEEP_COUNT)
end

local function sweep_on_time()
  sweep()
  if #failures > 0 and collectgarbage "count" < LARGEST_FORCED_KIB then
    collectgarbage()
    sweep()
  end
  delay_ms = #failures > 0 and 2 * delay_ms or FIRST_SWEEP_MS
  alarm = #failures > 0 and clock.alarm(delay_ms, sweep_on_time, nil, true) or nil
end

local function report_all() sweep(true) end

lifecycle.on("close", report_all)

return {
  report_all = report_all,
  ---@param future eddy.Future
  ---@param err eddy.Error
  ---@return eddy.Unobserved
  add = function(future, err)
    if #failures >= sweep_count then sweep() end
    local failure = { err = err }
    failures[#failures + 1], futures[failure] = failure, future
    if alarm and delay_ms > FIRST_SWEEP_MS then
      clock.clear(alarm)
      alarm, delay_ms = nil, FIRST_SWEEP_MS
    end
    alarm = alarm or clock.alarm(delay_ms, sweep_on_time, nil, true)
    return failure
  end,
}
