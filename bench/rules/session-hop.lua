-- Writes the outcome of each login: was it followed within a minute by one from elsewhere, and by its logout?
local cep = require "eddy.cep"
local eddy = require "eddy"

local function run(login, success)
  local seen = cep.wait(
    cep.all {
      { type = "login", ip = cep.ne(login.ip) },
      { type = "logout", ip = login.ip },
    },
    "60s"
  )
  success(seen.outcome)
end

-- Anything that is done before the wait gives each instance a coroutine.
local starts = 0
local function count_and_run(login, success)
  starts = starts + 1
  return run(login, success)
end

local first = eddy.args[2] == "counting" and count_and_run or run
local rules = { cep.rule("session-hop", { key = "user", time = "ts", on = { type = "login" }, run = first }) }

-- The first argument adds rules for kinds of event that never come.
for number = 2, tonumber(eddy.args[1]) or 1 do
  rules[number] =
    cep.rule("other-" .. number, { key = "user", time = "ts", on = { type = "kind-" .. number }, run = run })
end

eddy.loop("sessions", { script = rules, scheduler = eddy.args[3] })
