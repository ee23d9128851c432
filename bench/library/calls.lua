-- Prints the seconds that one call takes, and a sum of its results. calls.js is the same for Node.
local eddy = require "eddy"

local CALLS, INPUTS = 500000, 1000

local lines, times, mail_times = {}, {}, {}
for number = 0, INPUTS - 1 do
  local outcome = number % 4 == 0 and "Accepted" or "Failed"
  local format = "sshd[%d]: %s password for user%d from 192.0.2.%d port %d ssh2"
  lines[number] = format:format(number, outcome, number % 37, number % 256, 1024 + number * 7)
  times[number] = eddy.time.format(1772359200001 + number * 86399002)
  mail_times[number] = eddy.time.format(1772359200000 + number * 86399000, "%a, %d %b %Y %T GMT")
end

local failure = eddy.regex [[Failed password for (?<user>\S+) from (?<ip>\S+) port (?<port>\d+)]]
local digits = eddy.regex [[\d+]]

local WORKLOADS = {
  hmac = function(at) return eddy.crypto.hmac("sha256", "a shared secret", lines[at]):byte() end,
  ["hmac-keys"] = function(at) return eddy.crypto.hmac("sha256", times[at], lines[at]):byte() end,
  parse = function(at) return eddy.time.parse(times[at]) % 997 end,
  ["parse-mail"] = function(at) return eddy.time.parse(mail_times[at]) % 997 end,
  test = function(at) return failure:test(lines[at]) and 1 or 0 end,
  match = function(at)
    local found = failure:match(lines[at])
    return found and #found.user + #found.ip + #found.port or 0
  end,
  replace = function(at) return #digits:replace(lines[at], "#") end,
}

eddy.main(function(name)
  local call, sum, began = WORKLOADS[name], 0, eddy.clock()
  for number = 0, CALLS - 1 do
    sum = sum + call(number % INPUTS)
  end
  print((eddy.clock() - began) / 1000 / CALLS, sum)
end)
