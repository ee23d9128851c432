-- `eddy reload`
local Link = require "eddy.cli.console.link"
local console = require "eddy.cli.console"
local C = require("eddy.base.host").bind()

-- Longer than the host gives a stuck cell, so that its own explanation comes first.
local ANSWER_LIMIT_MS = 30000

return console.command(function()
  local link = Link.open()
  link:ask { op = "host" }
  link:send { op = "reload" }
  local report = link:await(ANSWER_LIMIT_MS, "the main cell has not answered in 30 s; it will reload once it can")
  if report.error then console.quit(C.EXIT_FAILED, "the reload failed, and nothing has changed: %s", report.error) end
  local lines = {}
  for _, change in ipairs { "added", "changed", "removed" } do
    for _, what in ipairs(report[change]) do
      lines[#lines + 1] = ("%-8s%s\n"):format(change, console.harmless(what, true))
    end
  end
  console.write(#lines > 0 and table.concat(lines) or "reloaded; no declaration changed\n")
end)
