-- At 02:00 Berlin time, totals the orders of the day before. If the app was down then, the report is made at its start.
--   eddy run nightly-report.lua --to reports.jsonl -- ORDERS_FILE
-- A second argument names a file of times to report on instead, as nightly-report.sh does.
local eddy = require "eddy"

local ZONE = "Europe/Berlin"
local orders_file, times_file = eddy.args[1] or "orders.jsonl", eddy.args[2]

local function report(due)
  -- A day may have 23 or 25 hours, so yesterday is found by the zone's clocks and not by subtracting a day.
  local today = eddy.time.floor(due.time, "1d", ZONE)
  local yesterday = eddy.time.floor(today - 1, "1d", ZONE)
  local totals = { day = eddy.time.format(yesterday, "%F", ZONE), orders = 0, cents = 0 }
  for line in eddy.fs.lines(orders_file) do
    local order = eddy.json.decode(line)
    local placed = eddy.time.parse(order.placed)
    if placed >= yesterday and placed < today then
      totals.orders, totals.cents = totals.orders + 1, totals.cents + order.cents
    end
  end
  return totals
end

eddy.loop("nightly-report", {
  from = times_file or eddy.source.cron("0 2 * * *", { zone = ZONE }),
  script = report,
  attempts = 3,
  timeout = "1h",
})
