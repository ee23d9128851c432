local cep = require "eddy.cep"

return cep.window("session", { key = "user", time = "ts", session = "30s", compute = { n = cep.count() } })
