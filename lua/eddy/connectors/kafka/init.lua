require("eddy.stream.registry").add("kafka", {
  source = "eddy.connectors.kafka.source",
  destination = "eddy.connectors.kafka.destination",
})
