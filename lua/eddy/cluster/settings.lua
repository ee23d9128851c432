-- What `--cluster` says, and the names that the app has in JetStream. The same in every cell.
local cell = require "eddy.runtime.cell"
local errors = require "eddy.base.errors"
local invocation = require "eddy.runtime.invocation"
local lease = require "eddy.stream.lease"
local names = require "eddy.connectors.nats.names"
local options = require "eddy.base.options"

-- A stream whose server has died takes up to 9 s to choose another.
local DEFAULT_LEASE_MS = 11000
local DEFAULT_HANDOVER_MS = 30000

local url, query = assert(invocation.value "cluster"):match "^([^?]*)%??(.*)$"
local given = require("eddy.base.address").parse_options(query)
given.name = given.name and tostring(given.name)
local checked =
  options.check("--cluster", given, { name = options.name, lease = lease.SCHEMA.lease, handover = options.duration })
if cell.is_virtual then errors.raise("invalid", "--cluster needs the real clock") end

local app = names.word(checked.name or invocation.subject:match "([^/]-)%.lua$" or invocation.subject:match "[^/]*$")

---@param kind string
---@return { stream: string, prefix: string }
local function place(kind)
  return { stream = ("eddy-%s-%s"):format(app, kind), prefix = ("eddy.%s.%s."):format(app, kind) }
end

local live_prefix = place("live").prefix

return {
  url = require("eddy.connectors.nats.server").check("--cluster", url),
  app = app,
  lease_ms = checked.lease or DEFAULT_LEASE_MS,
  handover_ms = checked.handover or DEFAULT_HANDOVER_MS,
  leases = { stream = "KV_eddy-" .. app, prefix = "$KV.eddy-" .. app .. "." },
  state = place "state",
  calls = place "calls",
  inboxes = place "inboxes",
  ---No stream stores the rest.
  live_prefix = live_prefix,
  actors_prefix = live_prefix .. "actors.",
  answers_prefix = live_prefix .. "answers.",
  broadcasts = live_prefix .. "broadcasts",
}
