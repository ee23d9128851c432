local eddy = require "eddy"

local path, scheduler = unpack(eddy.args)
local rows = eddy.lookup("rows", { from = path, key = "ts" })

eddy.loop("enrich", {
  scheduler = scheduler,
  script = function(event) return rows:get(event.ts).geo.city end,
})
