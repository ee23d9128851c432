-- Shell code for specs that need Kafka. kafka.sh says what it defines.
local run = require "spec.support.run"

local START = (". %s\n"):format(run.quote(require("lfs").currentdir() .. "/spec/support/kafka.sh"))

-- `start` returns once the group has given the app a partition, since joining takes longer than most tests.
local JOINING = [[
  start() {
    touch log; local size=$(stat -c %s log)
    eddy run app.lua --log-level debug "$@" 2>>log & consumer=$!
    grep -qm1 'has assigned partitions \[[0-9]' < <(tail -c +$((size + 1)) -f -s 0.1 --pid=$consumer log)
  }
  complaints() { grep -E '^\S+ (warn|error) ' log | cut -d' ' -f2-; }
]]

return { START = START .. JOINING, SHELL = require("spec.support.queues").SHELL .. START .. JOINING }
