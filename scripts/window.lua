-- Counts the events in tumbling windows, for each key if one is named, and works out any other aggregates.
-- eddy run :window -- 1m ts geo.country sum:amount p95:amount
local cep = require "eddy.cep"
local eddy = require "eddy"

local USAGE = "usage: eddy run :window -- SIZE TIME_FIELD [KEY_FIELD] [AGGREGATE:FIELD]..."
  .. "; an AGGREGATE is sum, mean, min, max, stddev, first, last, distinct, or a percentile such as p95"
local NAMES =
  { sum = true, mean = true, min = true, max = true, stddev = true, first = true, last = true, distinct = true }

local size, time, key = eddy.args[1], eddy.args[2], nil
if not time then error(USAGE, 0) end

local compute = { count = cep.count() }
for place = 3, #eddy.args do
  local name, path = eddy.args[place]:match "^([%w.]+):(.+)$"
  local percent = name and tonumber(name:match "^p(%d[%d.]*)$")
  if percent or NAMES[name] then
    compute[name .. "_" .. path] = percent and cep.quantile(path, percent / 100) or cep[name](path)
  elseif place == 3 and not name then
    key = eddy.args[place]
  else
    error(USAGE, 0)
  end
end

return cep.window("window", { tumbling = eddy.duration(size), time = time, key = key, compute = compute })
