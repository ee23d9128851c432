-- How a Kafka client is set up: eddy's properties for librdkafka, and then the user's, from variables KAFKA_NAME.
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local options = require "eddy.base.options"
local secrets = require "eddy.base.secrets"
local C = require("eddy.base.host").bind("stream/outgoing", "connectors/kafka")

ffi.cdef "extern char **environ;"

local client = {}

---The properties that eddy's guarantees rest on, with what to say to someone who sets one.
local RESERVED = {
  ["group.id"] = "write the address as kafka:TOPIC?group=NAME",
  ["auto.offset.reset"] = "write the address with start=beginning or start=end",
  ["enable.auto.commit"] = "eddy commits an offset once its events are settled",
  ["enable.auto.offset.store"] = "eddy commits an offset once its events are settled",
  ["enable.partition.eof"] = "eddy needs to hear of a partition's end",
  ["statistics.interval.ms"] = "eddy reads the statistics itself",
  ["queue.buffering.max.messages"] = "eddy limits what waits to be written",
  ["queue.buffering.max.kbytes"] = "eddy limits what waits to be written",
  ["delivery.report.only.error"] = "eddy needs to hear of each delivery",
  ["transactional.id"] = "eddy writes no transactions",
}
local SECRET_WORDS = { "PASSWORD", "SECRET", "KEY_PEM", "OAUTHBEARER_CONFIG", "JAAS" }
-- Those of Kafka's own scripts, of Kubernetes for a service named "kafka", and apps' usual ones.
local FOREIGN = { "^HOME$", "OPTS$", "^VERSION$", "^PORT", "^SERVICE_", "TOPIC", "^GROUP$" }

---@param name string
---@param patterns string[]
---@return boolean
local function matches_any(name, patterns)
  for _, pattern in ipairs(patterns) do
    if name:find(pattern) then return true end
  end
  return false
end

---@return { variable: string, property: string, value: string }[] # by name
local function variables()
  local found, index = {}, 0
  while C.environ[index] ~= nil do
    local name, value = ffi.string(C.environ[index]):match "^KAFKA_([%u%d_]+)=(.+)$"
    if name then
      if matches_any(name, SECRET_WORDS) then secrets.add(value) end
      local property = name == "BROKERS" and "bootstrap.servers" or name:lower():gsub("_", ".")
      found[#found + 1] = { variable = "KAFKA_" .. name, property = property, value = value }
    end
    index = index + 1
  end
  table.sort(found, function(one, other) return one.variable < other.variable end)
  return found
end

local is_topic = options.satisfying(
  "up to 249 letters, digits, dots, underscores and hyphens",
  function(value) return type(value) == "string" and #value <= 249 and value:find "^[%w._-]+$" and value:find "[^.]" end
)

---@param topic any
---@return string
function client.address(topic)
  -- It may be a URL with a password, so it is not shown.
  if type(topic) == "string" and topic:find "^//" then
    errors.raise("invalid", "a Kafka address is kafka:TOPIC; the brokers come from KAFKA_BROKERS")
  end
  return "kafka:" .. options.argument("the name of a Kafka topic", is_topic, topic)
end

local fault = ffi.new("char[?]", C.KAFKA_FAULT_BYTES)
---@type table<string, true>
local warned = {}

---@param properties ffi.cdata*
---@param given { variable: string, property: string, value: string }
local function set_variable(properties, given)
  if RESERVED[given.property] then
    errors.raise("invalid", "%s cannot be set: %s", given.variable, RESERVED[given.property])
  end
  if given.property == "bootstrap.servers" and given.value:find "@" then
    errors.raise("invalid", "%s takes no login; set KAFKA_SASL_USERNAME and KAFKA_SASL_PASSWORD", given.variable)
  end
  local outcome = C.kafka_properties_set(properties, given.property, given.value, fault)
  if outcome == C.KAFKA_INVALID then
    errors.raise("invalid", "%s: %s", given.variable, secrets.hide(ffi.string(fault)))
  end
  if outcome == C.KAFKA_SET or warned[given.variable] or matches_any(given.variable:sub(7), FOREIGN) then return end
  warned[given.variable] = true
  require("eddy.runtime.log").warn(
    ("%s is ignored: librdkafka has no property %s"):format(given.variable, given.property)
  )
end

---Raises if librdkafka is not installed, or a variable is wrong.
---@param address string
---@param own table<string, string|number> properties that variables may replace; one that librdkafka lacks is left out
---@return ffi.cdata* properties `struct kafka_properties *`
function client.properties(address, own)
  local missing = C.kafka_load()
  if missing ~= nil then errors.raise("io", "%s: %s", address, ffi.string(missing)) end
  local properties, has_brokers = ffi.gc(C.kafka_properties_new(), C.kafka_properties_free), false
  C.kafka_properties_set(properties, "client.id", "eddy", fault)
  C.kafka_properties_set(properties, "reconnect.backoff.max.ms", "2000", fault)
  C.kafka_properties_set(properties, "socket.keepalive.enable", "true", fault)
  C.kafka_properties_set(properties, "socket.nagle.disable", "true", fault)
  for name, value in pairs(own) do
    C.kafka_properties_set(properties, name, tostring(value), fault)
  end
  for _, given in ipairs(variables()) do
    set_variable(properties, given)
    has_brokers = has_brokers or given.property == "bootstrap.servers" or given.property == "metadata.broker.list"
  end
  if not has_brokers then errors.raise("invalid", "%s needs KAFKA_BROKERS, such as localhost:9092", address) end
  return properties
end

---@param address string
---@param own table<string, string|number> as for `properties`
---@param open fun(properties: ffi.cdata*, fault: ffi.cdata*): ffi.cdata* takes the properties over
---@return ffi.cdata* handle
function client.open(address, own, open)
  local handle = open(ffi.gc(client.properties(address, own), nil --[[@as any]]), fault)
  if handle == nil then errors.raise("invalid", "%s: %s", address, secrets.hide(ffi.string(fault))) end
  return handle --[[@as ffi.cdata*]]
end

return client
