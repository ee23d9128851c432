local cep = require "eddy.cep"

return cep.window("sliding", {
  key = "user",
  time = "ts",
  sliding = "1m",
  compute = { n = cep.count(), total = cep.sum "amount" },
  when = { n = cep.ge(7) },
})
