-- A loop's counts, and the timing of its events.
--
-- Reading the clock would slow a fast loop, so while events come in quick succession it times only one in so many,
-- which then stands for those that follow it.
local Fingerprinter = require "eddy.base.fingerprint"
local clock = require "eddy.runtime.clock"
local registry = require "eddy.metrics.registry"
local C = require("eddy.base.host").bind()

local LATENCY = registry.own "loop_latency_seconds"
local LONGEST_STRIDE, QUICK_MS = 1024, 0.02

---@class eddy.LoopMeter
---@field events any
---@field results any
---@field failures any
---@field next_timed number the count of events at which to call `begin`
---@field private latency any
---@field private stride integer
---@field private covered number the count of events that a timed one stands for so far
---@field private began_ms number when the last timed event did
---@field private timed eddy.Job|false its job, until it is finished
---@field private took_s number then, how long it took
local Meter = {}
Meter.__index = Meter

---@param name string the loop's
---@return eddy.LoopMeter
function Meter.new(name)
  local events = registry.series("loop_events_total", name)
  local self = {
    events = events,
    results = registry.series("loop_results_total", name),
    failures = registry.series("loop_failures_total", name),
    latency = registry.series("loop_latency_seconds", name),
    next_timed = 0,
    stride = 1,
    covered = events[0],
    began_ms = 0,
    timed = false,
    took_s = 0,
  }
  Fingerprinter.treat_as_name(self, "meter")
  return setmetatable(self, Meter)
end

---@private
---@param count number lets the last timed event stand for the events up to this one
function Meter:cover(count)
  local untimed = count - self.covered
  self.covered = count
  if self.timed then
    self.timed.weight = self.timed.weight + untimed
  elseif untimed > 0 then
    C.metric_observe(LATENCY, self.latency, self.took_s, untimed)
  end
end

---@param job eddy.Job that of the event which has just been counted
---@return number began_ms
function Meter:begin(job)
  local now_ms, count = clock.real(), self.events[0]
  local is_quick = now_ms - self.began_ms < math.max(count - self.covered, self.stride) * QUICK_MS
  self:cover(count - 1)
  self.stride = is_quick and math.min(2 * self.stride, LONGEST_STRIDE) or 1
  self.timed, self.covered, self.began_ms, self.next_timed, job.weight = job, count, now_ms, count + self.stride, 1
  return now_ms
end

---@param job eddy.Job one that was given to `begin`
function Meter:finish(job)
  local took_s = (clock.real() - job.began_ms) / 1000
  C.metric_observe(LATENCY, self.latency, took_s, job.weight)
  if self.timed == job then
    self.timed, self.took_s = false, took_s
  end
end

---The source has nothing for now, so its next event may be unlike the last.
function Meter:rest()
  self:cover(self.events[0])
  self.next_timed = 0
end

return Meter
