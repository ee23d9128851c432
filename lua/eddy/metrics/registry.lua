-- This cell's way to the host's metrics. A series is a pointer to numbers that only this cell writes.
local bytes = require "eddy.base.bytes"
local cell = require "eddy.runtime.cell"
local ffi = require "ffi"
local C = require("eddy.base.host").bind "base/metrics"

local SEPARATOR = string.char(C.METRIC_SEPARATOR)
local TYPES = { counter = C.METRIC_COUNTER, gauge = C.METRIC_GAUGE, histogram = C.METRIC_HISTOGRAM }

local registry = {
  handle = C.app_metrics(cell.app), ---@type ffi.cdata*
  ---The buckets for a time in seconds.
  SECONDS = { 1e-5, 5e-5, 1e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60 },
}

---@alias eddy.MetricType "counter"|"gauge"|"histogram"

---@param kind eddy.MetricType
---@param name string
---@param help string
---@param labels string[]
---@param bounds? number[]
---@return ffi.cdata*? metric nil if the name is taken by an unlike one
function registry.declare(kind, name, help, labels, bounds)
  local spec, count = ffi.new "struct metric_spec[1]", bounds and #bounds or 0
  -- The collector does not see what a struct points to.
  local kept = { bytes.printable(help), table.concat(labels, SEPARATOR), ffi.new("double[?]", count, bounds or {}) }
  spec[0] = { name, kept[1], kept[2], TYPES[kind], count, kept[3] }
  local metric = C.metrics_declare(registry.handle, spec)
  return kept and metric ~= nil and metric or nil
end

---@param values string[] one for each label
---@return string # as the host's functions take them
function registry.join(values)
  local texts = {}
  for index, value in ipairs(values) do
    texts[index] = bytes.printable(value)
  end
  return table.concat(texts, SEPARATOR)
end

---@param name string one of those in eddy.metrics.own
---@return ffi.cdata*?
function registry.own(name)
  local own = require("eddy.metrics.own")[name]
  local bounds = own.type == "histogram" and registry.SECONDS or nil
  own.metric = own.metric or registry.declare(own.type, "eddy_" .. name, own.help, own.labels, bounds)
  return own.metric
end

---A series of one of eddy's own metrics.
---@param name string
---@param ... string the labels' values
---@return any numbers
function registry.series(name, ...) return C.metric_numbers(registry.own(name), registry.join { ... }, cell.id, false) end

---As `series`, for its value over all cells.
---@param name string
---@param ... string
---@return number
function registry.read(name, ...) return C.metric_read(registry.own(name), registry.join { ... }, 0) end

---Counts something rare, for which it is not worth keeping the series at hand.
---@param name string
---@param ... string
function registry.count(name, ...)
  local numbers = registry.series(name, ...)
  numbers[0] = numbers[0] + 1
end

return registry
