-- `mqtt:TOPIC` as a source: its options. eddy.connectors.mqtt.reader reads it.
local broker = require "eddy.connectors.mqtt.broker"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local format = require "eddy.format"
local options = require "eddy.base.options"

local SCHEMA = format.extend {
  -- An address turns an option that is all digits into a number.
  client = function(value) return broker.is_text(type(value) == "number" and ("%d"):format(value) or value) end,
}

---@class eddy.MqttSettings
---@field address string
---@field filter string
---@field client? string
---@field decoder eddy.Decoder

---@param filter string
---@return boolean # whether each wildcard is a whole level, and "#" the last
local function is_filter(filter)
  for level, slash in filter:gmatch "([^/]+)(/?)" do
    if level:find "[+#]" and #level > 1 or level == "#" and slash ~= "" then return false end
  end
  return true
end

---@param filter string
---@param given? { client?: string }
---@return eddy.Source
local function new(filter, given)
  local address = broker.address(filter)
  local checked = options.check(address, given, SCHEMA)
  if not is_filter(filter) then
    errors.raise("invalid", '%s: "+" stands for one whole level of a topic, and "#" for all the last ones', address)
  end
  local settings =
    { address = address, filter = filter, client = checked.client, decoder = format.decoder(address, checked) }
  local function open(_, intake)
    local is_in_cluster = require("eddy.actor.router").current and not intake.own_id
    if is_in_cluster and not filter:find "^%$share/" then
      local text = "%s: every member of the cluster would get each message; to share them, write mqtt:$share/NAME/%s"
      errors.raise("invalid", text, address, filter)
    end
    return require("eddy.connectors.mqtt.reader").open(intake, settings)
  end
  local function probe() broker.settings(filter) end
  return contract.source { name = address, durable = true, live = true, probe = probe, open = open }
end

return { new = new }
