require("eddy.stream.registry").add("postgres", { destination = "eddy.connectors.postgres.destination" })
