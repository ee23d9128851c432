require("eddy.stream.registry").add("azure", {
  source = "eddy.connectors.azure.source",
  destination = "eddy.connectors.azure.destination",
})
