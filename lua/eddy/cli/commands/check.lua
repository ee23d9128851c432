-- `eddy check`
local app = require "eddy.app"
local invocation = require "eddy.runtime.invocation"

return function()
  local catalogue = app.load_or_report()
  if not catalogue then return end
  for _, entry in ipairs(catalogue.entries) do
    local rule = entry.what:find "^rule " and entry.value --[[@as eddy.Rule?]]
    if rule then io.stderr:write(entry.what, ": ", require("eddy.rule.engine").describe_dormancy(rule), "\n") end
  end
  io.stderr:write(invocation.subject, ": ok\n")
end
