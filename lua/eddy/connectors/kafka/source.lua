-- `kafka:TOPIC` as a source: its options. eddy.connectors.kafka.consumer reads it.
local client = require "eddy.connectors.kafka.client"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local format = require "eddy.format"
local options = require "eddy.base.options"

local SCHEMA = format.extend {
  -- An address turns an option that is all digits into a number.
  group = function(value) return options.name(type(value) == "number" and tostring(value) or value) end,
  start = options.one_of("beginning", "end"),
  drain = options.boolean,
}

---@class eddy.KafkaSettings
---@field address string
---@field topic string
---@field group string
---@field starts_at_end boolean
---@field drains boolean
---@field decoder eddy.Decoder

---@param topic string
---@param given? { group: string, start?: "beginning"|"end", drain?: boolean }
---@return eddy.Source
local function new(topic, given)
  local address = client.address(topic)
  local checked = options.check(address, given, SCHEMA)
  if not checked.group then
    local text = "%s needs a group, as in %s?group=billing. Processes of one group share the topic's messages"
    errors.raise("invalid", text, address, address)
  end
  local settings = {
    address = address,
    topic = topic,
    group = checked.group,
    starts_at_end = checked.start == "end",
    drains = checked.drain or false,
    decoder = format.decoder(address, checked),
  }
  return contract.source {
    name = address,
    durable = true,
    live = not settings.drains,
    probe = function() client.properties(address, {}) end,
    open = function(_, intake)
      return require("eddy.connectors.kafka.consumer").open(intake --[[@as eddy.LoopIntake]], settings)
    end,
  }
end

return { new = new }
