local cluster = require "spec.support.cluster"
local json = require "eddy.json"

local KEYED = [[
  eddy.loop("work", { key = "k", concurrency = 4, to = "out", script = function(event)
    if event.n % 20 == 0 then eddy.sleep(1) end
    return { k = event.k, n = event.n, by = eddy.args[1] }
  end })
]]

describe("a keyed loop in a cluster", function()
  it("runs each event once and each key in order, while processes join and leave", function()
    local result = cluster.run(
      KEYED,
      [[
      serve; join a --from nats:in; events 1 2000 | publish in; await '(($(count out) == 2000))'
      events 2001 12000 | publish in & feeder=$!
      join b --from nats:in; join c --from nats:in; wait $feeder; members 3 a
      last=12000; await 'more 200; grep -q \"b\" out && grep -q \"c\" out'
      more 5000; leave $a; await '(($(count out) >= last))'; leave $b $c; echo $last
    ]]
    )
    local tally = cluster.tally(result.files.out)
    assert.same({ "status 0", "status 0", "status 0", tostring(tally.distinct) }, result.lines)
    assert.same({ 0, 0 }, { tally.repeats, tally.out_of_order })
  end)

  it("ends once a finite source and every inbox are empty, and leaves nothing stored", function()
    local result = cluster.run(
      KEYED,
      [[
      serve; events 1 3000 | publish in; join a --from 'nats:in?drain=true'; join b --from 'nats:in?drain=true'
      wait $a $b; events 3001 4000 | eddy run app.lua --cluster $NATS_URL -- c 2>c.log; echo $?
      unsettled in work; client read 'eddy.app.inboxes.>'
    ]]
    )
    assert.same({ "0", "0" }, result.lines)
    assert.same({ distinct = 4000, repeats = 0, out_of_order = 0 }, cluster.tally(result.files.out))
  end)

  it("ends although a request to empty an inbox was lost", function()
    local result = cluster.run(KEYED .. [[
      local JetStream = require "eddy.connectors.nats.jetstream"
      local purge, has_lost_one = JetStream.purge, false
      function JetStream.purge(...)
        if has_lost_one then purge(...) end
        has_lost_one = true
      end
    ]], "serve; events 1 1 | timeout 20 eddy run app.lua --cluster $NATS_URL -- a 2>a.log; echo $?; count out")
    assert.same({ "0", "1" }, result.lines, result.logs)
  end)

  it("takes over from a frozen process, whose results are then dropped", function()
    local result = cluster.run(
      [[
      eddy.loop("work", { key = "k", from = "nats:in", to = "out", script = function(event)
        if eddy.args[1] == "a" then
          eddy.fs.write("begun", "")
          while not eddy.fs.exists "thawed" do eddy.sleep(5) end
        end
        return { k = event.k, n = event.n, by = eddy.args[1] }
      end })
    ]],
      [[
      serve; lease=1s join a; events 1 300 | publish in; await '[ -e begun ]'; kill -STOP $a
      join b; await '(($(count out) == 300))'; touch thawed; kill -CONT $a; members 2 b; leave $a $b
      grep -c \"a\" out; grep -m1 -c 'lease ran out' a.log
    ]]
    )
    assert.same({ "status 0", "status 0", "0", "1" }, result.lines)
    assert.same({ distinct = 300, repeats = 0, out_of_order = 0 }, cluster.tally(result.files.out))
  end)

  it("cancels a script that holds a handover up, and runs it in the next owner", function()
    local result = cluster.run(
      [[
      eddy.loop("work", { key = "k", to = "out", concurrency = 97, ordered = false, script = function(event)
        if eddy.args[1] == "a" then
          eddy.fs.append("begun", "\n")
          eddy.log.info(select(2, pcall(eddy.sleep, "1h")).message)
        end
        return event
      end })
    ]],
      [[
      lease='10s&handover=100ms'; serve; join a --from nats:in; events 1 97 | publish in
      await '(($(count begun) == 97))'; join b --from nats:in
      await '[ -s out ] && (($(count out) == $(grep -c "key has moved" a.log)))'
      grep -q 'a handover cut events short' a.log && echo logged; kill -9 $a $b
    ]]
    )
    assert.same({ "logged" }, result.lines, result.logs)
  end)

  it("ends at a forced shutdown although the server is silent", function()
    local result = cluster.run(
      KEYED,
      [[
      serve; join a --from nats:in; events 1 100 | publish in; await '(($(count out) == 100))'
      kill -STOP $server; kill $a; kill -INT $a; wait $a
      kill -CONT $server; grep -c 'gave up' a.log
    ]]
    )
    assert.same({ "0" }, result.lines, result.logs)
  end)

  it("maps once, takes pushed events, and reports failures by their first source", function()
    local result = cluster.run(
      [[
      local loop = eddy.loop("work", { from = "nats:in?drain=true", key = "id", to = "out", attempts = 2, backoff = 0,
        map = function(event)
          if event.n == 1 then eddy.emit "mapped" end
          return { id = event.n == 3 and {} or event.n }
        end,
        script = function(event) return assert(event.id ~= 2, "no good") and event.id end })
      eddy.main(function() loop:push { n = 4 } end)
    ]],
      "serve; events 1 3 | publish in; join a; wait $a; echo $?; sort out; client read in-poison | sort"
    )
    assert.same({ "0", '"mapped"', "1", "4" }, { unpack(result.lines, 1, 4) })
    local no_key, failed = json.decode(result.lines[5]), json.decode(result.lines[6])
    assert.same({ "invalid", 3 }, { no_key.error.kind, no_key.id })
    assert.same({ "nats:in", 2, 2, { id = 2 } }, { failed.source, failed.id, failed.attempts, failed.event })
  end)

  it("loses no event or order to restarts of its intake, on a work queue too", function()
    local result = cluster.run(
      KEYED:gsub("eddy.loop", "local loop = %0")
        .. "eddy.main(function() for _ = 1, 300 do eddy.sleep(2); loop:restart() end end)",
      [[
      serve; client api STREAM.CREATE.in '{"name":"in","subjects":["in"],"retention":"workqueue"}' >/dev/null
      events 1 20000 | publish in; join a --from 'nats:in?drain=true'; wait $a; echo $?; client read in
    ]]
    )
    assert.same({ "0" }, result.lines)
    assert.same({ distinct = 20000, repeats = 0, out_of_order = 0 }, cluster.tally(result.files.out))
  end)

  it("goes on through a reload and a restart of the server", function()
    local result = cluster.run(
      KEYED,
      [[
      serve; last=0; join a --from nats:in; more 500; await '(($(count out) == last))'
      sed -i 's/eddy.args.1./"new"/' app.lua; kill -HUP $a; await 'grep -qi reload a.log'
      more 500; await '(($(count out) == last))'; unserve; serve; more 500; await 'grep -q ":1500}" out'
      await '(($(sort -u out | wc -l) >= last))'; leave $a; sort -u out | grep -c new
    ]]
    )
    assert.same({ "status 0", "1000" }, result.lines, result.logs)
    assert.equal(0, cluster.tally(result.files.out).out_of_order)
  end)

  it("ends with status 1 if the servers refuse it, and on a signal if they are away", function()
    local result = cluster.run(
      KEYED,
      [[
      lease=1s; serve --auth s3cret; join a --from nats:in; wait $a; echo $?
      grep -m1 -o 'Authorization Violation' a.log
      unserve; join b --from nats:in; await 'grep -q unavailable b.log'; leave $b
      serve; join c --from nats:in; members 1 c; unserve; await 'grep -q unavailable c.log'; leave $c
    ]]
    )
    assert.same({ "1", "Authorization Violation", "status 0", "status 0" }, result.lines, result.logs)
  end)

  it("leaves at a second signal, whether or not the server answers", function()
    local result = cluster.run(
      KEYED,
      [[
      hurry() { kill -INT $1; kill $1; wait $1; echo "status $?"; }
      lease=10m; serve; join a --from nats:in; members 1 a; join b --from nats:in; members 2 a; members 2 b
      hurry $b; members 1 a
      events 1 97 | publish in; await '(($(count out) == 97))'; await '[ -z "$(client read "eddy.app.inboxes.>")" ]'
      kill -STOP $server; hurry $a; kill -CONT $server; cat ?.log | grep -c 'gave up'
    ]]
    )
    assert.same({ "status 0", "status 0", "0" }, result.lines, result.logs)
  end)

  it("refuses a bad flag before it starts", function()
    for flags, fault in pairs {
      ["--cluster http://127.0.0.1:1"] = "--cluster must be nats://HOST:PORT",
      ["--cluster 'nats://127.0.0.1:1?leas=2s'"] = "lease",
      ["--cluster nats://127.0.0.1:1 --clock virtual"] = "--cluster needs the real clock",
    } do
      local result = cluster.run(KEYED, "eddy check app.lua " .. flags)
      assert.equal(2, result.status)
      assert.matches(fault, result.stderr, 1, true)
    end
  end)
end)
