require("eddy.stream.registry").add("nats", {
  source = "eddy.connectors.nats.source",
  destination = "eddy.connectors.nats.destination",
})
