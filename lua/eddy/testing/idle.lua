-- Waits for the moment at which the virtual clock would move on.
local cell = require "eddy.runtime.cell"
local fiber = require "eddy.runtime.fiber"
local wait = require "eddy.runtime.wait"
local C = require("eddy.base.host").bind()

local idle = {}

local reached, is_asked = wait.signal(), false

local token = cell.listen(function()
  is_asked, cell.load.service = false, cell.load.service - 1
  reached:notify()
end)

---@param what string the call that the user made
function idle.await(what)
  fiber.prepare(what)
  if not is_asked then
    -- Or the run would count as over.
    is_asked, cell.load.service = true, cell.load.service + 1
    C.runtime_notify_idle(cell.runtime, token)
  end
  reached:wait(what)
end

return idle
