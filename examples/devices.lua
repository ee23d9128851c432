-- Watches freezers that report to MQTT. It raises an alert when one stays too warm for two minutes, or is silent for
-- five. The rules are durable, so a restart forgets neither.
--
--   /usr/sbin/mosquitto -p 1883 &              # with no configuration, it listens only on loopback
--   export MQTT_URL=mqtt://127.0.0.1:1883
--   eddy run examples/devices.lua &
--   mosquitto_sub -t alerts &
--   mosquitto_pub -t freezers/kitchen/reading -q 1 -m "{\"at\":\"$(date -Is)\",\"celsius\":-4}"
local cep = require "eddy.cep"
local eddy = require "eddy"

local WARMEST = -15

local too_warm = cep.rule("too warm", {
  key = "freezer",
  time = "at",
  on = { celsius = cep.gt(WARMEST) },
  overlap = false,
  run = function(first)
    if cep.wait({ celsius = cep.le(WARMEST) }, "2m").event then return end
    eddy.emit { alert = "too warm", freezer = first.freezer, since = first.at }
    -- One alert for each warm spell.
    cep.wait({ celsius = cep.le(WARMEST) }, "1d")
  end,
})

local silent = cep.rule("silent", {
  key = "freezer",
  time = "at",
  on = {},
  run = function(last)
    if not cep.wait({}, "5m").event then return { alert = "silent", freezer = last.freezer, since = last.at } end
  end,
})

eddy.loop("freezers", {
  from = "mqtt:freezers/+/reading",
  to = "mqtt:alerts",
  map = function(reading)
    reading.freezer = eddy.event().topic:match "^freezers/(.*)/"
    return reading
  end,
  script = { too_warm, silent },
})
