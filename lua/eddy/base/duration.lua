-- Durations: milliseconds, or text such as "250ms", "1.5m" and "1h30m".
local errors = require "eddy.base.errors"

local duration = {}

---@alias eddy.Duration number|string milliseconds, or text such as "250ms", "2s", "1.5m", "1h" or "7d"

local UNITS = { ms = 1, s = 1000, m = 60000, h = 3600000, d = 86400000 }
local MOST_CACHED = 256

---@type table<string, number?>
local cache, cached = {}, 0

---@param text string
---@return number?
local function parse(text)
  if #text > 64 then return nil end
  local total, position = 0, 1
  repeat
    local digits, unit, after = text:match("^ *([%d.]+) *(%l+) *()", position)
    if not (UNITS[unit] and tonumber(digits)) then return nil end
    -- "1.1s" is 1100, not 1100.0000000000002.
    total, position = total + math.floor(tonumber(digits) * UNITS[unit] * 1e6 + 0.5) / 1e6, after
  until position > #text
  return total
end

---@param value any
---@return number? milliseconds nil if it is not a duration
function duration.parse(value)
  if type(value) == "number" then return value >= 0 and value or nil end
  local milliseconds = cache[value]
  if milliseconds or type(value) ~= "string" then return milliseconds end
  milliseconds = parse(value)
  if cached == MOST_CACHED then
    cache, cached = {}, 0
  end
  cache[value], cached = milliseconds, cached + 1
  return milliseconds
end

duration.EXPECTED = 'a duration: milliseconds from 0 up, or text such as "250ms", "2s", "1.5m", "1h" or "7d"'

---@param value any
---@param what string names it in the error
---@return number milliseconds
function duration.check(value, what)
  return duration.parse(value)
    or errors.raise("invalid", "%s needs %s; got %s", what, duration.EXPECTED, errors.show(value))
end

---@param milliseconds number
---@return string # in the largest unit that keeps it whole
function duration.format(milliseconds)
  for _, unit in ipairs { "d", "h", "m", "s" } do
    local count = milliseconds / UNITS[unit]
    if count >= 1 and count % 1 == 0 then return ("%.14g%s"):format(count, unit) end
  end
  return ("%.14gms"):format(milliseconds)
end

return duration
