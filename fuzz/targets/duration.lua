-- Durations agree with a plain reading, and are written in a form that reads back.
local duration = require "eddy.base.duration"
local expect = require "expect"

local UNITS = { ms = 1, s = 1e3, m = 60e3, h = 3600e3, d = 86400e3 }

---@param text string
---@return number? milliseconds
local function reference(text)
  local total = 0
  local rest, count = text:gsub("(%d*%.?%d*) *(%l+)", function(digits, unit)
    total = total + (tonumber(digits) or 0 / 0) * (UNITS[unit] or 0 / 0)
    return ""
  end)
  return count > 0 and #text <= 64 and rest:find "^ *$" and total == total and total or nil
end

---To a nanosecond for each part, and to the digits that are written.
---@param got? number
---@param wanted number
local function expect_near(got, wanted)
  if not (got and math.abs(got - wanted) <= 2e-5 + wanted * 1e-13) then expect.same(got, wanted) end
end

return {
  seeds = { "250ms", "1.5m", "1h30m", " 7 d .5s" },
  words = "ms 000 999999",
  check = function(input)
    local ok, got = expect.clean(duration.check, input, "it")
    local wanted = reference(input)
    expect.same(ok, wanted ~= nil)
    if not ok then return end
    expect_near(got, wanted)
    expect.same(duration.parse(input), got)
    -- Only messages show durations, and these two ends of the range have an exponent there.
    if got >= 1e-4 and got < 1e14 then expect_near(duration.parse(duration.format(got)), got) end
  end,
}
