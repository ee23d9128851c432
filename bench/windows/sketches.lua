local cep = require "eddy.cep"

return cep.window("sketches", {
  key = "geo.country",
  time = "ts",
  tumbling = "10s",
  compute = { p95 = cep.quantile("amount", 0.95), users = cep.distinct "user" },
})
