-- Counts the events in tumbling windows, for each key if one is named, and works out any other aggregates.
-- eddy run :window -- 1m ts geo.country sum:amount p95:amount unit=s
local cep = require "eddy.cep"
local eddy = require "eddy"

local USAGE = "usage: eddy run :window -- SIZE TIME_FIELD [KEY_FIELD] [AGGREGATE:FIELD]... [OPTION=VALUE]..."
  .. "; an AGGREGATE is sum, mean, min, max, stddev, first, last, distinct, or a percentile such as p95"
local IS_AGGREGATE = {}
for name in ("sum mean min max stddev first last distinct"):gmatch "%a+" do
  IS_AGGREGATE[name] = true
end

if not eddy.args[2] then error(USAGE, 0) end
local size = tonumber(eddy.args[1]) or eddy.args[1]
local options = { tumbling = size, time = eddy.args[2], compute = { count = cep.count() } }

for place = 3, #eddy.args do
  local name, mark, value = eddy.args[place]:match "^([%w._]+)([:=])(.+)$"
  local percent = name and tonumber(name:match "^p(%d[%d.]*)$")
  if mark == "=" then
    options[name] = tonumber(value) or value ~= "false" and value
  elseif percent or IS_AGGREGATE[name] then
    options.compute[name .. "_" .. value] = percent and cep.quantile(value, percent / 100) or cep[name](value)
  elseif place == 3 and not name then
    options.key = eddy.args[place]
  else
    error(USAGE, 0)
  end
end

return cep.window("window", options)
