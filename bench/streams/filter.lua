-- As transform.lua, but the other events never reach the script.
local eddy = require "eddy"

eddy.loop("logins", {
  where = { type = "login" },
  scheduler = "pool",
  script = function(event)
    event.risk = event.amount > 500
    return event
  end,
})
