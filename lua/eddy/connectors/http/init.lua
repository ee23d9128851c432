local registry = require "eddy.stream.registry"

local SOURCE, DESTINATION = "eddy.connectors.http.source", "eddy.connectors.http.destination"

local secure_source = { new = function(rest, given) return require(SOURCE).new("https:" .. rest, given) end }

registry.add("http", { source = SOURCE, destination = DESTINATION })
registry.add("https", { source = secure_source, destination = DESTINATION })
