require("eddy.stream.registry").add("mqtt", {
  source = "eddy.connectors.mqtt.source",
  destination = "eddy.connectors.mqtt.destination",
})
