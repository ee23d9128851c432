local cluster = require "spec.support.cluster"

local function app(from, options)
  return ([[
    local cep = require "eddy.cep"
    eddy.loop("watch", { from = %s, to = "out", failed = "failed", script = cep.rule("paid", {
      key = "id", %s on = { type = "order" },
      run = function(order) return cep.wait({ type = "paid" }, order.limit).outcome end,
    }) })
  ]]):format(from, options)
end

-- `typed TYPE FIRST LAST TIME [LIMIT]` prints events whose times count on from TIME.
local SHELL = [[
  typed() {
    seq $2 $3 | awk -v type=$1 -v time=$4 -v limit=${5:-60000} \
      '{ printf "{\"type\":\"%s\",\"id\":%d,\"ts\":%d,\"limit\":%s}\n", type, $1, time + $1, limit }'
  }
  outcomes() { await "((\$(count out failed) >= $1))"; sort out | uniq -c | xargs; count failed; }
  settled() { await '[ "$(unsettled in watch)" = 0 ] && [ -z "$(client read "eddy.app.inboxes.>")" ]'; }
  serve
]]

describe("event time in a cluster", function()
  it("merges the backlogs of two subjects", function()
    local result =
      cluster.run(app('eddy.source.merge { "nats:paid", "nats:in" }', 'time = "ts", advance_after = 1000,'), SHELL .. [[
      typed order 1 5000 0 50 | publish in; typed paid 1 5000 10 | publish paid
      join a; join b; outcomes 5000; leave $a $b
    ]])
    assert.same({ "5000 matched", "0", "status 0", "status 0" }, result.lines, result.logs)
  end)

  it("sorts a file, and gives all of its results before the process ends", function()
    local result = cluster.run(app('"in"', 'time = "ts", advance_after = false,'), SHELL .. [[
      { typed order 1 500 0 50; typed paid 1 500 10; } | tac >in
      join a; wait $a; echo $?; sort out | uniq -c | xargs
    ]])
    assert.same({ "0", "500 matched" }, result.lines, result.logs)
  end)

  it("fires deadlines up to the real clock once a drained source has ended, and keeps the others", function()
    local result = cluster.run(app('"nats:in?drain=true"', 'time = "ts",'), SHELL .. [[
      typed order 1 100 0 900000 | publish in; typed order 101 110 0 9000000000000 | publish in
      join a; join b; wait $a; echo $?; wait $b; echo $?; sort out | uniq -c | xargs
      typed paid 101 110 200 | publish in; join a; wait $a; sort out | uniq -c | xargs; count failed
    ]], 45)
    assert.same({ "0", "0", "100 timeout", "10 matched 100 timeout", "0" }, result.lines, result.logs)
  end)

  it("passes in every partition with the events of any key, and only with them", function()
    local result = cluster.run(app('"nats:in"', 'time = "ts", advance_after = 2500,'), SHELL .. [[
      join a; join b; members 2 a
      typed order 1 200 0 300 | cat - <(for _ in {1..50}; do typed other 1 1 250; sleep 0.1; done; typed paid 1 100 260
        typed other 1 1 900; while [ ! -e enough ]; do typed other 1 1 900; sleep 0.1; done) | publish in &
      outcomes 200; touch enough; leave $a $b
    ]])
    assert.same({ "100 matched 100 timeout", "0", "status 0", "status 0" }, result.lines, result.logs)
  end)

  it("finds no input silent while NATS is down", function()
    local from = 'eddy.source.merge { "nats:in", "later?follow=true" }'
    local result = cluster.run(app(from, 'time = "ts", advance_after = "4s",'), SHELL .. [[
      touch later; join a; members 1 a; typed order 1 200 0 500 | publish in; await '[ "$(unsettled in watch)" = 0 ]'
      unserve; typed paid 1 200 300 >>later; sleep 5; serve; outcomes 200; leave $a
    ]])
    assert.same({ "200 matched", "0", "status 0" }, result.lines, result.logs)
  end)

  it("finds no input silent while a partition has no owner", function()
    local result = cluster.run(app('"nats:in"', ""), SHELL .. [[
      lease=5s; join a; members 1 a; join b; members 2 a; sleep 1; kill -STOP $b
      { typed order 1 200 0 2000; typed paid 1 200 0; } | publish in; outcomes 200; kill -9 $b; leave $a
    ]])
    assert.same({ "200 matched", "0", "status 0" }, result.lines, result.logs)
  end)
end)
