-- A loop's counts, and the timing of its events. Both go by slice, so a fast loop seldom reads the clock.
local Fingerprinter = require "eddy.base.fingerprint"
local clock = require "eddy.runtime.clock"
local registry = require "eddy.metrics.registry"
local C = require("eddy.base.host").bind()

local LATENCY = registry.own "loop_latency_seconds"

---@class eddy.LoopMeter
---@field private events any
---@field private results any
---@field private failures any
---@field private retries any
---@field private latency any
local Meter = {}
Meter.__index = Meter

---@param name string the loop's
---@return eddy.LoopMeter
function Meter.new(name)
  local self = {
    events = registry.series("loop_events_total", name),
    results = registry.series("loop_results_total", name),
    failures = registry.series("loop_failures_total", name),
    retries = registry.series("loop_retries_total", name),
    latency = registry.series("loop_latency_seconds", name),
  }
  Fingerprinter.treat_as_name(self, "meter")
  return setmetatable(self, Meter)
end

---@param count integer
function Meter:count_events(count) self.events[0] = self.events[0] + count end

---@param count integer
function Meter:count_results(count) self.results[0] = self.results[0] + count end

function Meter:count_failure() self.failures[0] = self.failures[0] + 1 end

function Meter:count_retry() self.retries[0] = self.retries[0] + 1 end

---@param began_ms number when the events were taken in
---@param count integer
function Meter:time(began_ms, count) C.metric_observe(LATENCY, self.latency, (clock.real() - began_ms) / 1000, count) end

return Meter
