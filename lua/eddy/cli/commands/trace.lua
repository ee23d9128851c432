-- `eddy trace NAME`
local Link = require "eddy.cli.console.link"
local clock = require "eddy.runtime.clock"
local console = require "eddy.cli.console"
local invocation = require "eddy.runtime.invocation"
local json = require "eddy.json"
local layout = require "eddy.cli.console.layout"
local C = require("eddy.base.host").bind()

local EVERY_CELL, RENEW_EVERY_MS = -1, 500

---@param record table
---@return string
local function line_of(record)
  if invocation.value "json" then return json.encode(record) end
  return console.harmless(require("eddy.inspect.trace").line_of(record), true)
end

return console.command(function()
  local link, name = Link.open(), assert(invocation.subject)
  local renew_at, is_announced = 0, false
  while true do
    if clock.real() >= renew_at then
      link:send { op = "trace", cell = EVERY_CELL, name = require("eddy.base.bytes").readable(name) }
      renew_at = clock.real() + RENEW_EVERY_MS
    end
    local reply, event = link:receive(renew_at - clock.real())
    if event == "interrupt" then return end
    if event == "closed" then console.quit(C.EXIT_DONE, "the host has ended") end
    if reply and reply.error then console.quit(C.EXIT_USAGE, "%s", (reply.error:gsub("^invalid: ", ""))) end
    if reply and reply.verb then
      console.write(line_of(reply) .. "\n")
    elseif reply and reply.skipped > 0 then
      console.say(("cell %d was too busy to show %s more"):format(reply.cell, layout.count(reply.skipped)))
    elseif reply and reply.cell == 0 and not is_announced then
      console.say(("tracing %s; Ctrl-C ends it"):format(name))
      is_announced = true
    end
  end
end)
