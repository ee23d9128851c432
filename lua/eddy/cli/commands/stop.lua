-- `eddy stop`: returns once the host has ended.
local Link = require "eddy.cli.console.link"
local console = require "eddy.cli.console"
local invocation = require "eddy.runtime.invocation"

local HINT_AFTER_MS = 1500

return console.command(function()
  local link, now = Link.open(), invocation.value "now" ~= nil
  local host = link:ask { op = "host" }
  link:send { op = "stop", now = now }
  local hint_after_ms = not now and HINT_AFTER_MS or nil
  repeat
    local _, event = link:receive(hint_after_ms)
    if event == "interrupt" then console.quit(console.INTERRUPTED) end
    if event == "timeout" then
      console.say "finishing the work in hand for up to 30 s; `eddy stop --now` ends it now"
      hint_after_ms = nil
    end
  until event == "closed"
  console.say(("stopped %s (pid %d)"):format(host.app, host.pid))
end)
