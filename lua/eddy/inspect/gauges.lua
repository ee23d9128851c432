-- The gauges that the main cell measures only when someone asks, so that keeping them costs nothing.
local cell = require "eddy.runtime.cell"
local declarations = require "eddy.runtime.declarations"
local lifecycle = require "eddy.runtime.lifecycle"
local series = require("eddy.metrics.registry").series
local C = require("eddy.base.host").bind()

local gauges = {}

---A loop that a reload has removed is still shown, as stopped.
---@type table<string, boolean>
local seen_loops = {}

local function measure_loops()
  for name in pairs(declarations.all "loop") do
    seen_loops[name] = true
  end
  for name in pairs(seen_loops) do
    local loop = declarations.find("loop", name)
    series("loop_started", name)[0] = loop and loop:is_started() and 1 or 0
    series("loop_in_progress", name)[0] = loop and loop:count_in_progress() or 0
  end
end

---The inputs that each loop has waited for, whose gauges go back to 0.
---@type table<string, table<string, boolean>>
local seen_inputs = {}

local function measure_event_time()
  local report = package.loaded["eddy.stream.time.report"]
  for name in pairs(report and seen_loops or {}) do
    local loop = declarations.find("loop", name)
    local seconds, seen = loop and report.awaited_inputs(loop.what) or {}, seen_inputs[name] or {}
    seen_inputs[name] = seen
    local lag = loop and report.clock_lag(loop.what)
    if lag then series("loop_clock_lag_seconds", name)[0] = lag end
    for input in pairs(seconds) do
      seen[input] = true
    end
    for input in pairs(seen) do
      series("input_awaited_seconds", input, name)[0] = seconds[input] or 0
    end
  end
end

---Measures the embedded store's queues that a loop reads.
local function measure_queues()
  local queue = package.loaded["eddy.store.queue"]
  for name in pairs(queue and queue.watched() or {}) do
    local counts = queue.stats(name)
    for _, state in ipairs { "ready", "delayed", "leased", "poison" } do
      series("queue_" .. state, name)[0] = counts[state]
    end
  end
end

function gauges.refresh()
  measure_loops()
  measure_event_time()
  for name, lookup in pairs(declarations.all "lookup") do
    series("lookup_rows", name)[0] = lookup:count()
  end
  -- The loops that read a store in trouble say so themselves.
  if not lifecycle.reached.stop then pcall(measure_queues) end
  C.inspector_refreshed(C.app_inspector(cell.app))
end

return gauges
