-- `eddy ui`
local Link = require "eddy.cli.console.link"
local console = require "eddy.cli.console"
local invocation = require "eddy.runtime.invocation"
local options = require "eddy.base.options"

local LARGEST_PORT = 65535

---@return nil
local function serve()
  local is_any = (invocation.value "port" or "0") == "0"
  local port = is_any and 0 or invocation.checked("port", options.count_up_to(LARGEST_PORT))
  local host = Link.open():ask { op = "host" }
  console.write(require "eddy.cli.ui.site"(host, port) .. "\n")
  console.say(("inspecting %s (pid %d); open that address, and end with Ctrl-C"):format(host.app, host.pid))
end

return function()
  local status = console.attempt(serve)
  if status ~= 0 then os.exit(status) end
end
