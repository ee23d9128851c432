-- `nats:SUBJECT` as a source: the broker for a durable JetStream consumer, which leaves the requests to a keeper.
local Kept = require "eddy.stream.remote_broker"
local cell = require "eddy.runtime.cell"
local json = require "eddy.json"
local leased = require "eddy.stream.legacy_lease"
local names = require "eddy.connectors.nats.names"
local options = require "eddy.base.options"
local server = require "eddy.connectors.nats.server"

local VIRTUAL_PAUSE_MS = 2000

---@class eddy.NatsBroker: eddy.KeptBroker
local Broker = Kept.extend()
Broker.most_fetched, Broker.most_unconfirmed = 2048, 8192

---@param delivery eddy.Delivery
---@return any
function Broker.original(delivery) return json.decode(delivery.text) end

---A fetch that follows an empty one waits at the server, except under the virtual clock, which that would hold still.
function Broker:watch()
  if cell.is_virtual then return self.feed:stir_after(VIRTUAL_PAUSE_MS) end
  self.feed:stir()
end

function Broker:close()
  self.feed:cancel_stir()
  Kept.close(self)
end

---@param subject string
---@return string # a subject that `subject` does not match
local function poison_of(subject)
  local stem = names.before_wildcard(subject) or subject
  return (stem == "" and "eddy" or stem) .. leased.POISON_SUFFIX
end

---@param subject string
---@param given? { drain?: boolean, lease?: eddy.Duration }
---@return eddy.Source
local function new(subject, given)
  local address = names.address(subject)
  local checked = options.check(address, given, leased.SCHEMA)
  local url, poison = server.of_addresses(address), poison_of(subject)
  return leased.source(address, "nats:" .. poison, checked.drain, function(feed)
    local broker = Kept.start(
      Broker,
      feed,
      feed.intake.is_exclusive and "eddy.cluster.reader" or "eddy.connectors.nats.lease_holder",
      {
        url = url,
        subject = subject,
        poison = poison,
        drains = checked.drain or false,
        consumer = { name = feed.intake.name, lease_ms = checked.lease, default_lease_ms = leased.DEFAULT_LEASE_MS },
      }
    )
    broker.keeps_order = feed.intake.is_exclusive
    return broker
  end)
end

return { new = new }
