local cep = require "eddy.cep"

return cep.window("many-keys", {
  key = "user",
  time = "ts",
  tumbling = "1m",
  compute = { n = cep.count(), most = cep.max "amount" },
})
