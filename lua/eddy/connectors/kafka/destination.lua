-- `kafka:TOPIC` as a destination: each result is one message, which all replicas have acknowledged.
local Encoder = require "eddy.format.encoder"
local Publisher = require "eddy.stream.publisher"
local cell = require "eddy.runtime.cell"
local client = require "eddy.connectors.kafka.client"
local format = require "eddy.format"
local options = require "eddy.base.options"
local C = require("eddy.base.host").bind()

local PROPERTIES = {
  ["enable.idempotence"] = "true",
  ["acks"] = "all",
  -- As the Java client does it, so that a key has one partition whoever writes it.
  ["partitioner"] = "murmur2_random",
  -- A message waits out any outage in its place, so it is stored once and in order.
  ["message.timeout.ms"] = 0,
  ["topic.metadata.propagation.max.ms"] = 4000,
}

-- Results gather for one round trip, which with all replicas takes a while.
local FULL_BYTES = 1024 * 1024

local PATH = format.OPTIONS.each
local SCHEMA = Encoder.extend { key = PATH, value = PATH, headers = PATH }

local destination = {}

---@param topic string
---@param make eddy.MessageMaker
---@return eddy.Publisher
function destination.publisher(topic, make)
  local address = "kafka:" .. topic
  local function open(token)
    return client.open(
      address,
      PROPERTIES,
      function(properties, fault) return C.kafka_producer_open(properties, topic, cell.handle, token, fault) end
    )
  end
  local producer =
    { open = open, send = C.kafka_producer_send, close = C.kafka_producer_close, full_bytes = FULL_BYTES }
  return Publisher.new(address, producer, make)
end

---@param topic string
---@param given? { key?: string, value?: string, headers?: string }
---@return eddy.Target
function destination.new(topic, given)
  local address = client.address(topic)
  local checked = options.check(address, given, SCHEMA)
  local encoder = Encoder.new(address, checked)
  local paths = table.concat({ checked.key or "", checked.value or "", checked.headers or "" }, "\n")
  local function open()
    local make = paths == "\n\n" and Publisher.maker(encoder)
      or require "eddy.connectors.kafka.message_maker"(address, checked, encoder)
    return destination.publisher(topic, make)
  end
  return { name = address .. (paths == "\n\n" and "" or "\n" .. paths) .. encoder.name, open = open }
end

return destination
