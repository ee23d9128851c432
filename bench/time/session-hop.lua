-- The rule of the rules suite, with the first argument as its lateness. It writes the time of each login that hopped.
local cep = require "eddy.cep"
local eddy = require "eddy"

return cep.rule("session-hop", {
  key = "user",
  time = "ts",
  lateness = tonumber(eddy.args[1]) or eddy.args[1],
  on = { type = "login" },
  run = function(login)
    local seen =
      cep.wait(cep.all { { type = "login", ip = cep.ne(login.ip) }, { type = "logout", ip = login.ip } }, "60s")
    if seen.matched then return login.ts end
  end,
})
