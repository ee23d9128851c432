-- Waits for the moment at which the virtual clock would move on.
local Keepalive = require "eddy.runtime.keepalive"
local cell = require "eddy.runtime.cell"
local fiber = require "eddy.runtime.fiber"
local wait = require "eddy.runtime.wait"
local C = require("eddy.base.host").bind()

local idle = {}

-- Without the handle, the run would count as over.
local reached, waiting = wait.signal(), Keepalive.new "service"

local token = cell.listen(function()
  waiting:set(false)
  reached:notify()
end)

---@param what string the call that the user made
function idle.await(what)
  fiber.prepare(what)
  waiting:set(true)
  C.runtime_notify_idle(cell.runtime, token)
  reached:wait(what)
end

return idle
