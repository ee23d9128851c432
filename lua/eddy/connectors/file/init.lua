require("eddy.stream.registry").add("file", {
  source = "eddy.connectors.file.source",
  destination = "eddy.connectors.file.destination",
})
