require("eddy.stream.registry").add("queue", {
  source = "eddy.connectors.queue.source",
  destination = "eddy.connectors.queue.destination",
})
