-- Keeps the main cell busy with a loop, among idle actors and waiting instances.
local cep = require "eddy.cep"
local eddy = require "eddy"

local EVENTS_A_MARK = 1000

local collect_at_kb, collecting_wall, collecting_cpu = 0, 0, 0

-- Prints the time, the wall and CPU milliseconds of work so far, and the count of events. The collector's cycles swing
-- the rate threefold, so it runs only here, and its time is left out. That makes the page's share look larger.
local function mark(events)
  local wall, cpu = eddy.clock(), os.clock() * 1000
  print(("%.3f %.3f %.3f %d"):format(eddy.now(), wall - collecting_wall, cpu - collecting_cpu, events))
  if collectgarbage "count" < collect_at_kb then return end
  collectgarbage "collect"
  collectgarbage "stop"
  collect_at_kb = 3 * collectgarbage "count"
  collecting_wall, collecting_cpu = collecting_wall + eddy.clock() - wall, collecting_cpu + os.clock() * 1000 - cpu
end

local Idle = eddy.actor("Idle", { otherwise = function() end })
local waiting = eddy.loop("waiting", {
  from = require("eddy.source").list {},
  script = cep.rule(
    "waiting",
    { on = { type = "a" }, key = "id", run = function() cep.wait({ type = "b" }, "1h") end }
  ),
})
local busy = eddy.loop("busy", {
  from = require("eddy.source").list {},
  to = "/dev/null",
  script = function(event)
    if event.id % EVENTS_A_MARK == 0 then mark(event.id) end
    return { id = event.id, total = event.amount * 2 }
  end,
})

eddy.main(function(crowd, mode)
  for id = 1, tonumber(crowd) do
    Idle:spawn()
    waiting:push { type = "a", id = id }
  end
  print "ready"
  if mode == "idle" then eddy.sleep "1h" end
  for id = 1, math.huge do
    busy:push { id = id, amount = 5 }
  end
end)
