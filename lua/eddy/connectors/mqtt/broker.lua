-- Which MQTT broker to use and as whom, from the environment; and what may be a topic.
local addresses = require "eddy.base.address"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local options = require "eddy.base.options"
local secrets = require "eddy.base.secrets"
local C = require("eddy.base.host").bind("stream/outgoing", "connectors/mqtt")

local broker = {}

local PORTS = { mqtt = 1883, mqtts = 8883 }
local FILES = { ca_file = "MQTT_CA", certificate_file = "MQTT_CERT", key_file = "MQTT_KEY" }

---What MQTT allows in a topic or a client's id.
broker.is_text = options.satisfying(
  "up to 65,535 bytes of UTF-8 with no control characters",
  function(value)
    return options.name(value) and #value <= 65535 and not value:find "%c" and require("eddy.base.bytes").is_utf8(value)
  end
)

---@param topic any
---@return string
function broker.address(topic)
  -- It may be a URL with a password, so it is not shown.
  if type(topic) == "string" and (topic:find "^//" or topic:find "^mqtt://") then
    errors.raise("invalid", "an MQTT address is mqtt:TOPIC; the broker comes from MQTT_URL")
  end
  return "mqtt:" .. options.argument("an MQTT topic", broker.is_text, topic)
end

---@param name string
---@return string?
local function variable(name)
  local value = os.getenv(name)
  return value ~= "" and value or nil
end

---@param url string
---@return table # fields of `struct mqtt_settings`
local function parse_url(url)
  local scheme, rest = url:match "^(%a+)://(.-)/?$"
  local login, place = (rest or ""):match "^(.*)@(.*)$"
  local host, port = (place or rest or ""):match "^(.-):(%d+)$"
  host = host or place or rest or ""
  host = host:match "^%[([%x:.]+)%]$" or host:match "^[%w._-]+$"
  port = tonumber(port) or PORTS[scheme]
  if not (PORTS[scheme] and host and port >= 1 and port <= 65535) then
    errors.raise("invalid", "MQTT_URL must be mqtt://HOST:PORT or mqtts://HOST:PORT, and may have USER:PASSWORD@")
  end
  local user, password = (login or ""):match "^([^:]+):?(.*)$"
  return {
    host = host,
    port = port,
    needs_tls = scheme == "mqtts",
    user = user and addresses.unescape(user) or variable "MQTT_USER",
    password = password and password ~= "" and addresses.unescape(password) or variable "MQTT_PASSWORD",
  }
end

---@param fields table gains the paths
local function add_files(fields)
  for field, name in pairs(FILES) do
    fields[field] = variable(name)
    if fields[field] then
      if not fields.needs_tls then errors.raise("invalid", "%s is set, so MQTT_URL must begin with mqtts://", name) end
      local file, fault = io.open(fields[field])
      if not file then errors.raise("invalid", "%s: %s", name, fault) end
      assert(file):close()
    end
  end
  if (fields.certificate_file == nil) ~= (fields.key_file == nil) then
    errors.raise("invalid", "MQTT_CERT and MQTT_KEY go together")
  end
end

---Raises if libmosquitto is not installed, or a variable is wrong.
---@param topic string
---@return (fun(): ffi.cdata*) make gives a `struct mqtt_settings`, which is good for as long as this function is kept
function broker.settings(topic)
  local url, missing = variable "MQTT_URL", C.mqtt_load()
  if missing ~= nil then errors.raise("io", "mqtt:%s: %s", topic, ffi.string(missing)) end
  if not url then errors.raise("invalid", "mqtt:%s needs MQTT_URL, such as mqtt://localhost:1883", topic) end
  local fields = parse_url(url --[[@as string]])
  secrets.add(fields.password)
  add_files(fields)
  fields.topic = topic
  return function() return (ffi.new("struct mqtt_settings", fields)) end
end

return broker
