-- `eddy check`
local app = require "eddy.app"
local invocation = require "eddy.runtime.invocation"

return function()
  if app.load_or_report() then io.stderr:write(invocation.subject, ": ok\n") end
end
