-- `--cluster`: processes that run one app on the same NATS servers share its work. They agree through JetStream alone.
--
--   who owns which partition   member, lease_table, ownership, assignment
--   a partition's state        state_log, state_backend, survey
--   events by key              loops, forwarder, inbox_format, inbox_source, inbox, inbox_position
--   their event time           input_reporter, upstreams
--   stored formats             checksum, format_mark, format_1
--   actors by key              router, remote_send, route, owner_wait, remote_receive, remote_watch, seen_messages
--   requests to rules          remote_requests
--   the calls of channels      remote_calls
local declarations = require "eddy.runtime.declarations"
local settings = require "eddy.cluster.settings"

local cluster = {}

local has_receiver, serving = false, require("eddy.runtime.keepalive").new "service"

---@return boolean
local function has_own_actors()
  for _, behaviour in pairs(declarations.all "behaviour") do
    if not behaviour.declared.is_helper then return true end
  end
  return false
end

local function launch()
  if next(declarations.all "rule") then require("eddy.cluster.remote_requests").launch() end
  if has_own_actors() and not has_receiver then
    has_receiver = true
    require("eddy.cluster.assignment").manage(require "eddy.cluster.remote_receive")
  end
  if next(declarations.all "channel") then require("eddy.cluster.remote_calls").launch() end
  -- An app with no work of its own serves the other processes until it is stopped.
  if not next(declarations.all "loop") and not declarations.find("handler", "eddy.main") then serving:set(true) end
end

---Each cell calls this before it loads the app.
function cluster.use()
  require("eddy.connectors.nats.server").set_default(settings.url)
  require("eddy.loop").place_with(require "eddy.cluster.loops")
end

---Each cell calls this once the app has made its own declarations.
function cluster.declare()
  if has_own_actors() then
    require("eddy.actor.router").use(require "eddy.cluster.router")
    require("eddy.cluster.remote_watch").declare()
  end
  local channels = declarations.all "channel"
  if next(channels) then
    local calls = require "eddy.cluster.remote_calls"
    calls.tap = require("eddy.actor.routing").declare_helper("cluster calls", { otherwise = calls.send })
    for _, channel in pairs(channels) do
      if not channel.link then channel:add_tap(calls.tap) end
    end
  end
  declarations.add("cluster", "member", { launch = launch })
end

return cluster
