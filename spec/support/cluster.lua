-- Runs an app as several processes; see nats.lua for the shell's commands.
local nats = require "spec.support.nats"
local run = require "spec.support.run"

local cluster = {}

-- `events FIRST LAST` prints numbered events of 97 keys, `publish SUBJECT` stores its input, and
-- `more COUNT` publishes the events after $last to `in`. `complaints` counts the warnings and errors, but for those
-- that a slow server causes.
local SHELL = nats.CLUSTER_SHELL
  .. [[
  events() { seq $1 $2 | awk '{ print "{\"k\":" $1 % 97 ",\"n\":" $1 "}" }'; }
  publish() { eddy run copy.lua --to nats:$1 2>>publish.log; }
  more() { events $((last + 1)) $((last + $1)) | publish in; ((last += $1)); }
  complaints() { cat ?.log | grep -vcE ' info |will be retried: .* does not answer$'; }
  count() { cat "$@" 2>/dev/null | wc -l; }
]]

function cluster.run(app, script, seconds)
  local result = run.app(app, {
    shell = SHELL .. script,
    files = { ["copy.lua"] = "return function(event) return event end" },
    keep = { "out", "instances", "a.log", "b.log", "c.log" },
    seconds = seconds or 150,
  })
  result.logs = ""
  for _, name in ipairs { "a.log", "b.log", "c.log" } do
    result.logs = ("%s\n%s:\n%s"):format(result.logs, name, (result.files[name] or ""):sub(-3000))
  end
  return result
end

-- A result is out of order if it is new, and a later one of its key came before it.
function cluster.tally(text)
  local tally, seen, last = { distinct = 0, repeats = 0, out_of_order = 0 }, {}, {}
  for _, result in ipairs(run.records(text)) do
    local kind = seen[result.n] and "repeats" or result.n < (last[result.k] or 0) and "out_of_order" or "distinct"
    tally[kind], seen[result.n], last[result.k] = tally[kind] + 1, true, math.max(last[result.k] or 0, result.n)
  end
  return tally
end

return cluster
