-- As transform.lua, on all cores.
local eddy = require "eddy"

eddy.loop("logins", {
  scheduler = "pool",
  script = function(event)
    if event.type ~= "login" then return nil end
    event.risk = event.amount > 500
    return event
  end,
})
