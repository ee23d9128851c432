-- Keeps four fields of the requests that failed.
local cep = require "eddy.cep"
local eddy = require "eddy"

eddy.loop("errors", {
  where = { status = cep.ge(400) },
  fields = { "ip", "time", "path", "status" },
  script = function(request) return request end,
})
