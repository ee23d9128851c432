-- Shell code for specs that need Kafka. kafka.sh says what it defines.
local run = require "spec.support.run"

local START = (". %s\n"):format(run.quote(require("lfs").currentdir() .. "/spec/support/kafka.sh"))

-- `start` returns once the group has given the app a partition, since joining takes longer than most tests.
-- A test whose group has several members begins with `allow_members`; kafka_sync.js says why.
local JOINING = [[
  start() {
    touch log; local size=$(stat -c %s log)
    eddy run app.lua --log-level debug "$@" 2>>log & consumer=$!
    grep -qm1 'has assigned partitions \[[0-9]' < <(tail -c +$((size + 1)) -f -s 0.1 --pid=$consumer log)
  }
  allow_members() { node $support/kafka_sync.js >fronts & await '[ -s fronts ]'; KAFKA_BROKERS=$(<fronts); }
  complaints() { grep -E '^\S+ (warn|error) ' log | cut -d' ' -f2-; }
]]

local kafka = { START = START .. JOINING }

-- Runs a script beside the app and copy.lua, which passes its events on.
function kafka.run(app, script, seconds)
  return run.app(app, {
    shell = require("spec.support.queues").SHELL .. kafka.START .. "touch log out\n" .. script,
    files = { ["copy.lua"] = "return function(event) return event end" },
    keep = { "log", "out" },
    seconds = seconds,
  })
end

return kafka
