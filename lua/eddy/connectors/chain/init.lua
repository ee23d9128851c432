local declarations = require "eddy.runtime.declarations"

require("eddy.stream.registry").add_kind(
  function(value) return type(value) == "table" and rawget(value, "inlet") and declarations.find("loop", value.name) end,
  "eddy.connectors.chain.source"
)
