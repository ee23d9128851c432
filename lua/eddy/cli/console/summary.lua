-- A host's metrics, regrouped by the things that they are about. This is what `eddy stats --json` prints.
local json = require "eddy.json"

local summary = {}

---By the word that follows `eddy_` in a metric's name.
local GROUPS = {
  loop = "loops",
  actor = "behaviours",
  actors = "behaviours",
  rule = "rules",
  window = "windows",
  channel = "channels",
  subscriber = "subscribers",
  queue = "queues",
  cell = "cells",
}
local PROCESS = { process_cpu_seconds_total = "cpu_seconds", process_resident_memory_bytes = "memory_bytes" }

---@class eddy.HistogramSummary
---@field count number
---@field sum number
---@field bounds number[]
---@field counts number[] for each bound, and then for what is above them all
---@field p50? number
---@field p99? number

---Estimated as if a bucket's values were spread evenly.
---@param histogram eddy.HistogramSummary
---@param share number
---@return number?
local function quantile(histogram, share)
  local bounds, wanted = histogram.bounds, histogram.count * share
  for index, count in ipairs(histogram.counts) do
    if count > 0 and wanted <= count then
      local low = bounds[index - 1] or math.min(bounds[1], 0)
      return low + ((bounds[index] or low) - low) * wanted / count
    end
    wanted = wanted - count
  end
end

---@param bounds number[]
---@param counts number[]
---@param sum number
---@return eddy.HistogramSummary
local function histogram_of(bounds, counts, sum)
  local histogram = { bounds = bounds, counts = counts, sum = sum, count = 0 }
  for _, count in ipairs(counts) do
    histogram.count = histogram.count + count
  end
  histogram.p50, histogram.p99 = quantile(histogram, 0.5), quantile(histogram, 0.99)
  return histogram
end

---@param now eddy.HistogramSummary
---@param before? eddy.HistogramSummary
---@return eddy.HistogramSummary # of what was observed in between
function summary.since(now, before)
  local counts = {}
  for index, count in ipairs(now.counts) do
    counts[index] = count - (before and before.counts[index] or 0)
  end
  return histogram_of(now.bounds, counts, now.sum - (before and before.sum or 0))
end

---@param metric table
---@param numbers number[]
---@return number|eddy.HistogramSummary
local function value_of(metric, numbers)
  if not metric.bounds then return numbers[1] end
  local sum = table.remove(numbers)
  return histogram_of(metric.bounds, numbers, sum)
end

---@param stats table
---@param metric table
---@param labels table<string, string>
---@param value any
local function file(stats, metric, labels, value)
  local word, field = metric.name:gsub("_total$", ""):match "^eddy_(%l+)_?(.*)"
  if word == "input" then
    if value > 0 then table.insert(stats.awaited, { loop = labels.loop, input = labels.input, seconds = value }) end
  elseif GROUPS[word] then
    local group, name = stats[GROUPS[word]], labels[json.keys(labels)[1]]
    name = labels.subscriber and name .. ":" .. labels.subscriber or name
    group[name] = group[name] or { scheduler = labels.scheduler }
    group[name][field ~= "" and field or word] = value
  elseif word == "dead" then
    stats.dead_letters[labels.reason] = value
  elseif PROCESS[metric.name] then
    stats[PROCESS[metric.name]] = value
  elseif not metric.name:find "^process_" then
    stats.metrics[metric.name] = stats.metrics[metric.name] or {}
    table.insert(stats.metrics[metric.name], { labels = labels, value = value })
  end
end

---@param link eddy.HostLink
---@return table
function summary.fetch(link)
  local stats = link:ask { op = "stats" }
  local metrics = json.remove(stats, "metrics")
  stats.metrics, stats.dead_letters, stats.awaited = {}, {}, json.array()
  for _, group in pairs(GROUPS) do
    stats[group] = {}
  end
  for _, metric in ipairs(metrics) do
    for _, series in ipairs(metric.series) do
      file(stats, metric, series.labels, value_of(metric, series.numbers))
    end
  end
  return stats
end

return summary
