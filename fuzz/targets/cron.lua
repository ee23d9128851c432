-- A cron expression is refused cleanly, or is due at times that rise and that it finds again from just before.
local Schedule = require "eddy.time.schedule"
local expect = require "expect"

local BERLIN = require("eddy.base.zone").load "Europe/Berlin"
-- The hour before its clocks go forward.
local START = 1774742400000

return {
  seeds = { "0 2 * * *", "*/15 9-17 1,15 jan-jun/2 mon-fri", "30 0 0 29 2 *", "@weekly" },
  words = "@daily sun dec 59 23 31",
  check = function(input)
    local ok, schedule = expect.clean(Schedule.new, "it", input, BERLIN)
    if not ok then return end
    local first = schedule:next(START)
    assert(first > START and schedule:next(first) > first, "its times do not rise")
    expect.same(schedule:next(first - 1), first)
  end,
}
