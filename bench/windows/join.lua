local cep = require "eddy.cep"

return cep.join("join", {
  key = "user",
  time = "ts",
  left = { type = "login" },
  right = { type = "logout" },
  within = { 0, "1m" },
  run = function(login, logout) return { login = login.ts, logout = logout.ts, user = login.user } end,
})
