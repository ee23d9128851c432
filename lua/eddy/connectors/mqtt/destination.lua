-- `mqtt:TOPIC` as a destination: each result is one message of QoS 1, which the broker has acknowledged.
local Encoder = require "eddy.format.encoder"
local Publisher = require "eddy.stream.publisher"
local broker = require "eddy.connectors.mqtt.broker"
local cell = require "eddy.runtime.cell"
local errors = require "eddy.base.errors"
local options = require "eddy.base.options"
local C = require("eddy.base.host").bind()

local SCHEMA = Encoder.extend { retain = options.boolean }

---@param topic string
---@param given? { retain?: boolean }
---@return eddy.Target
local function new(topic, given)
  local address = broker.address(topic)
  local checked = options.check(address, given, SCHEMA)
  if topic:find "[+#]" then errors.raise("invalid", "%s: a destination can have no wildcard", address) end
  local encoder, retains = Encoder.new(address, checked), checked.retain or false
  local client = { send = C.mqtt_send, close = C.mqtt_close }
  function client.open(token)
    client.settings = client.settings or broker.settings(topic)
    return C.mqtt_open_publisher(client.settings(), retains, cell.handle, token)
  end
  return {
    name = address .. (retains and "\nretained" or "") .. encoder.name,
    open = function() return Publisher.new(address, client, Publisher.maker(encoder)) end,
  }
end

return { new = new }
