-- Keeps the main cell busy with a loop, among idle actors and waiting instances.
local cep = require "eddy.cep"
local eddy = require "eddy"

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
  script = function(event) return { id = event.id, total = event.amount * 2 } end,
})

eddy.main(function(crowd)
  for id = 1, tonumber(crowd) do
    Idle:spawn()
    waiting:push { type = "a", id = id }
  end
  print "ready"
  for id = 1, math.huge do
    busy:push { id = id, amount = 5 }
  end
end)
