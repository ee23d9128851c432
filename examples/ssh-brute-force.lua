-- One alert for each burst of failed SSH logins from an address: five within a minute start a burst, and a quiet minute
-- ends it. The alert says whether a login then succeeded. It reads /var/log/auth.log as syslog writes it.
-- eddy run ssh-brute-force.lua < ssh-brute-force.log
local cep = require "eddy.cep"
local eddy = require "eddy"

-- A user's name is the client's text and may imitate the rest, so the address is read from the end of the line.
local LOGIN =
  eddy.regex [[^(?:message repeated (\d+) times: \[ )?(Failed|Accepted) \S+ for .* from (\S+) port \d+ ssh2]]

local function parse(event)
  local found = LOGIN:match(event.message)
  return found and { time = event.time, count = tonumber(found[1]) or 1, verdict = found[2], ip = found[3] }
end

local FAILED = { verdict = "Failed" }

local bursts = cep.rule("ssh-brute-force", {
  key = "ip",
  time = "time",
  on = FAILED,
  run = function(first)
    local alert = { ip = first.ip, from = first.time, to = first.time, failures = first.count, got_in = false }
    local deadline = cep.now() + eddy.duration "1m"
    while alert.failures < 5 do
      local attempt = cep.wait(FAILED, deadline - cep.now()).event
      if not attempt then return end
      alert.to, alert.failures = attempt.time, alert.failures + attempt.count
    end
    -- Each later failure has started an instance too. This one speaks for the burst.
    cep.exclusive()
    while true do
      local attempt = cep.wait({}, "1m").event
      if not attempt then return alert end
      if attempt.verdict == "Failed" then alert.failures = alert.failures + attempt.count end
      alert.to, alert.got_in = attempt.time, alert.got_in or attempt.verdict == "Accepted"
    end
  end,
})

eddy.loop("auth-log", {
  from = "-?format=syslog",
  where = { app = cep.one_of { "sshd", "sshd-session" } },
  map = parse,
  script = bursts,
})
