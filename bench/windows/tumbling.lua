local cep = require "eddy.cep"

return cep.window("tumbling", {
  key = "geo.country",
  time = "ts",
  tumbling = "10s",
  compute = { n = cep.count(), most = cep.max "amount" },
})
