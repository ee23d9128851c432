-- `--cluster`: processes that run one app on the same NATS servers share its work. JetStream does all the agreeing.
--
--   member, roster   who owns which partition         loops, outbox, inbox, feed, reader   events by key
--   share, board     what this process does about it  courier, door                        messages to actors by key
--   ledger, state    a partition's state              relay                                the calls of channels
--   receipts         what the door has taken          signals, lookout                     stop, join and watch by key
local cell = require "eddy.runtime.cell"
local declarations = require "eddy.runtime.declarations"

require "eddy.cluster.settings"

local cluster = {}

local has_door, is_serving = false, false

---@return boolean
local function has_own_actors()
  for _, behaviour in pairs(declarations.all "behaviour") do
    if not behaviour.declared.is_helper then return true end
  end
  return false
end

local function launch()
  if has_own_actors() and not has_door then
    has_door = true
    require("eddy.cluster.share").manage(require "eddy.cluster.door")
  end
  if next(declarations.all "channel") then require("eddy.cluster.relay").launch() end
  -- With no work of its own to come to the end of, it is there for the others.
  if is_serving or next(declarations.all "loop") or declarations.find("handler", "eddy.main") then return end
  is_serving, cell.load.service = true, cell.load.service + 1
end

---Once the app has made its own declarations.
function cluster.declare()
  if has_own_actors() then
    require("eddy.cluster.signals").install()
    require("eddy.cluster.lookout").declare()
  end
  local channels = declarations.all "channel"
  if next(channels) then
    local relay = require "eddy.cluster.relay"
    relay.tap = require("eddy.actor.behaviour").declare_helper("cluster relay", { otherwise = relay.send })
    for _, channel in pairs(channels) do
      if not channel.link then channel:add_tap(relay.tap) end
    end
  end
  declarations.add("cluster", "member", { launch = launch })
end

return cluster
