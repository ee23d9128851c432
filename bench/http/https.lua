-- Counts requests over TLS. Usage: eddy run https.lua -- CERT KEY
local eddy = require "eddy"

local count = 0

eddy.http.server("web", {
  listen = 0,
  tls = { cert = eddy.args[1], key = eddy.args[2] },
  routes = {
    ["GET /"] = function()
      count = count + 1
      return count .. "\n"
    end,
  },
})
