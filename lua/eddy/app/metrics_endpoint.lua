-- `--metrics`: opens the port, which the control thread then serves.
local cell = require "eddy.runtime.cell"
local endpoint = require "eddy.net.endpoint"
local errors = require "eddy.base.errors"
local options = require "eddy.base.options"
local C = require("eddy.base.host").bind "app/inspector"

---@param given string
return function(given)
  local place = options.argument("--metrics", endpoint.check, given)
  local listener = C.tcp_listen(place.host, place.port)
  if listener < 0 then
    errors.raise("io", "cannot listen on %s: %s", endpoint.format(place), endpoint.explain(listener))
  end
  require("eddy.runtime.log").info(
    ("metrics at http://%s/metrics"):format(endpoint.format(endpoint.of(listener, false)))
  )
  C.inspector_serve_http(C.app_inspector(cell.app), listener)
end
