-- `nats:SUBJECT` as a source. A loop that needs its events in order reads it as a log; any other leases its messages,
-- and shares them with the other processes that run it.
local clock = require "eddy.runtime.clock"
local lease = require "eddy.stream.lease"
local names = require "eddy.connectors.nats.names"
local options = require "eddy.base.options"
local server = require "eddy.connectors.nats.server"

---@class eddy.NatsSourceSettings
---@field url string
---@field subject string
---@field poison string a subject
---@field drains boolean
---@field consumer eddy.WantedConsumer

---A fetch that follows an empty one waits at the server, unless the clock asks for a pause instead.
---@return number
local function pause_ms() return clock.idle_pause_ms end

---@param intake eddy.Intake
---@param settings eddy.NatsSourceSettings
---@return eddy.Reader
local function open_leased(intake, settings)
  local queue = { client = "eddy.connectors.nats.lease_client", settings = settings, pause_ms = pause_ms }
  queue.most_fetched, queue.most_unconfirmed, queue.may_forget = 2048, 8192, true
  queue.read_details = require("eddy.connectors.nats.details").read
  local function connect(tracker) return require("eddy.stream.remote_lease").start(tracker, queue) end
  return lease.open(intake, "nats:" .. settings.subject, "nats:" .. settings.poison, settings.drains, connect)
end

---@param subject string
---@return string # a subject that `subject` does not match
local function poison_of(subject)
  local stem = names.before_wildcard(subject) or subject
  return (stem == "" and "eddy" or stem) .. lease.POISON_SUFFIX
end

---@param subject string
---@param given? { drain?: boolean, lease?: eddy.Duration }
---@return eddy.Source
local function new(subject, given)
  local address = names.address(subject)
  local checked = options.check(address, given, lease.SCHEMA)
  local url, poison, drains = server.of_addresses(address), poison_of(subject), checked.drain or false
  local function open(_, intake)
    local consumer = { name = intake.name, lease_ms = checked.lease, default_lease_ms = lease.DEFAULT_MS }
    consumer.is_leased = not intake.needs_order
    local settings = { url = url, subject = subject, poison = poison, drains = drains, consumer = consumer }
    if not intake.needs_order then return open_leased(intake, settings) end
    return require("eddy.connectors.nats.ordered_source").open(intake, settings, lease.defaults("nats:" .. poison))
  end
  return lease.source(address, checked, open)
end

return { new = new }
