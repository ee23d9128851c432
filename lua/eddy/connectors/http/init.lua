require("eddy.stream.registry").add("http", {
  source = "eddy.connectors.http.source",
  destination = "eddy.connectors.http.destination",
})
require("eddy.stream.registry").add("https", { destination = "eddy.connectors.http.destination" })
