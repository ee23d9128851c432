-- `nats:SUBJECT` as a destination: each result is one message, which JetStream has acknowledged.
local Encoder = require "eddy.format.encoder"
local errors = require "eddy.base.errors"
local names = require "eddy.connectors.nats.names"
local options = require "eddy.base.options"
local server = require "eddy.connectors.nats.server"

---@param subject string
---@param given? table
---@return eddy.Target
local function new(subject, given)
  local address = names.address(subject)
  local encoder = Encoder.new(address, options.check(address, given, Encoder.OPTIONS))
  if names.before_wildcard(subject) then errors.raise("invalid", "%s: a destination can have no wildcard", address) end
  local url = server.of_addresses(address)
  local function open()
    local jetstream = require("eddy.connectors.nats.jetstream").new(url, address, "release")
    local publisher = require("eddy.connectors.nats.publisher").new(jetstream, subject)
    local function store(lines) return publisher:store(lines) end
    return require("eddy.stream.message_destination").of_batches(store, jetstream.outage, encoder)
  end
  return { name = address .. encoder.name, open = open }
end

return { new = new }
