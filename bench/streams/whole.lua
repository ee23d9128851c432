-- As pool.lua, but the script looks through its events, so each has to be built whole.
local eddy = require "eddy"

eddy.loop("logins", {
  scheduler = "pool",
  script = function(event)
    if next(event) == nil or event.type ~= "login" then return nil end
    event.risk = event.amount > 500
    return event
  end,
})
