local cluster = require "spec.support.cluster"

describe("a keyed loop in a cluster reads", function()
  it("a partitioned log in every process, and has each event once although its partitions move", function()
    local result = cluster.run(
      ("dofile %q\n"):format(require("lfs").currentdir() .. "/spec/support/partitioned_log.lua")
        .. [[eddy.loop("l", { from = "log:topic", to = "out", key = "k", failed = "failed",
          map = function(event) event.reader = eddy.args[1]; return event end,
          script = function(event) return event end })]],
      [[
      serve; mkdir topic; touch topic/{0..3}; names=(a b)
      assign() { echo "$2 $((++generation))" >topic/next; mv topic/next topic/$1.owner; }
      put() { events $1 $2 | awk -F'[:,]' '{ print >>("topic/" $2 % 4) }'; }
      for p in {0..3}; do assign $p ${names[p % 2]}; done
      MEMBER=a join a; MEMBER=b join b; members 2 a; put 1 2000; await '(($(count out) == 2000))'
      grep -o '"reader":"."' out | sort -u | wc -l
      for round in {1..8}; do
        put $((round * 2000 + 1)) $((round * 2000 + 2000)); assign $((round % 4)) ${names[round / 4 % 2]}
      done
      await '(($(count out) >= 18000))'; leave $a $b
    ]]
    )
    assert.same({ "2", "status 0", "status 0" }, result.lines, result.logs)
    assert.same({ distinct = 18000, repeats = 0, out_of_order = 0 }, cluster.tally(result.files.out))
  end)

  it("every event of a message that holds several", function()
    local result = cluster.run(
      'eddy.loop("l", { to = "out", key = "k", script = function(event) return event end })',
      [[
      serve; for first in 1 301 601; do echo "{\"all\":[$(events $first $((first + 299)) | paste -sd,)]}"; done >in
      publish in <in; join a --from 'nats:in?drain=true&each=all'; wait $a; echo $?
    ]]
    )
    assert.same({ "0" }, result.lines, result.logs)
    assert.same({ distinct = 900, repeats = 0, out_of_order = 0 }, cluster.tally(result.files.out))
  end)
end)
