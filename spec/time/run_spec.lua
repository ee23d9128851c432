-- Event time in whole runs of the binary, on files, pipes and queues.
local SHELL = require("spec.support.queues").SHELL
local run = require "spec.support.run"

---An app whose rule gives the outcome of each order, with these further options.
local function paid(options, limit)
  return ([[
    local cep = require "eddy.cep"
    return cep.rule("paid", { key = "k", on = { type = "placed" }, %s,
      run = function(placed) return placed.k .. " " .. cep.wait({ type = "paid" }, "%s").outcome end })
  ]]):format(options, limit or "3s")
end

local EVENTS = [[
  event() { echo "{\"type\":\"$1\",\"k\":$2,\"t\":$3}"; }
  events() { for k in $(seq "$2" "$3" "$4"); do event $1 $k $((k * 10 + $5)); done; }
  now() { date +%s%3N; }
  outcomes() { tr -d '"' | cut -d' ' -f2 | sort | uniq -c | xargs; }
]]

local function shell(app, script) return run.app(app, { shell = SHELL .. EVENTS .. script }) end

describe("event time", function()
  it("fires all deadlines of a durable rule with no time at the end of a file", function()
    local source = [[local cep = require "eddy.cep"
      return cep.rule("r", { durable = true, on = {}, run = function(e)
        return cep.wait({ n = 0 }, e.limit).outcome
      end })]]
    local lines = run.output(source, { input = { '{"limit":"1h"}', "{}" }, flags = "" })
    assert.same({ '"timeout"', '"ended"' }, lines)
  end)

  it("merges files of different density, also with no lateness", function()
    local result = shell(
      paid 'time = "t", lateness = 0',
      [[events placed 0 1 4999 0 >a; events paid 0 10 4999 5 >b; eddy run app.lua --from a --from b | outcomes]]
    )
    assert.same({ { "500 matched 4500 timeout" }, "" }, { result.lines, result.stderr })
  end)

  it("merges hundreds of files, whether they overlap in time or follow each other", function()
    local result = shell(
      paid 'time = "t", lateness = 0',
      [[mkdir in; events placed 0 1 5999 0 | (cd in; split -n r/150 - dealt)
        events paid 0 2 5999 5 | (cd in; split -l 20)
        eddy run app.lua --from in | outcomes]]
    )
    assert.same({ { "3000 matched 3000 timeout" }, "" }, { result.lines, result.stderr })
  end)

  it("merges the backlogs of two queues", function()
    local result = shell(
      paid 'time = "t"',
      [[events placed 0 1 9999 0 | push a; events paid 0 1 9999 1000 | push b
        eddy run app.lua --from 'queue:a?drain=true' --from 'queue:b?drain=true' | outcomes]]
    )
    assert.same({ { "10000 matched" }, "" }, { result.lines, result.stderr })
  end)

  it("names the one lateness that takes every event", function()
    local script = [[
      { event placed 1 9000; event placed 2 8000; event placed 3 2000; event placed 4 7000; } >in
      eddy run app.lua --from in 2>&1 | grep -o '[0-9]* events came late.*']]
    local result = shell(paid 'time = "t", lateness = "1s"', script)
    assert.same({ '2 events came late; lateness = "7s" would have taken them all' }, result.lines)
  end)

  it("fails the run with the cause if it cannot sort on disk", function()
    local result = shell(
      paid 'time = "t", lateness = "all"',
      [[pad=$(head -c 10000 /dev/zero | tr '\0' x)
        seq 8000 | sed "s/.*/{\"t\":&,\"pad\":\"$pad\"}/" | TMPDIR=$PWD/missing eddy run app.lua]]
    )
    assert.equal(1, result.status)
    assert.matches("cannot keep the events that it is sorting in .*missing: No such file", result.stderr)
  end)

  it("fires a deadline while a pipe is open but silent", function()
    local result = shell(
      paid('time = "t", advance_after = "100ms"', "100ms"),
      [[mkfifo in; eddy run app.lua <in >out & exec 3>in
        event placed 1 0 >&3; await 'test -s out'; cat out]]
    )
    assert.same({ '"1 timeout"' }, result.lines)
  end)

  it("fails an event that is older than a deadline of its key, and takes those of other keys", function()
    local result = shell(
      paid('time = "t", advance_after = "100ms"', "100ms"),
      [[mkfifo in; eddy run app.lua <in >out & exec 3>in
        event placed 1 0 >&3; await 'test -s out'
        { event paid 1 50; event placed 2 10; event paid 2 20; } >&3; exec 3>&-; wait; cat out]]
    )
    assert.same({ '"1 timeout"', '"2 matched"' }, result.lines)
    assert.matches("line 2 .*50ms older than .* its key", result.stderr)
    assert.matches("1 event came late after a silence", result.stderr)
  end)

  it("gives a rule that is not durable the events being sorted at a shutdown, and fires no deadline", function()
    local result = shell(
      paid 'time = "t", durable = false',
      [[{ event placed 1 0; event placed 2 1; event paid 1 2; } | push in
        start --from queue:in --to out; await 'test $(total in) = 0'; stop; cat out]]
    )
    assert.same({ "status 0", '"1 matched"' }, result.lines)
  end)

  it("gives the events being sorted when the source fails, also to a loop that reads the results", function()
    local result = run.app [[
      local cep, count = require "eddy.cep", 0
      local function rule(name)
        local function pass_on(e) eddy.emit(e) return cep.wait({ x = 1 }, "1m").outcome end
        return cep.rule(name, { time = "t", on = {}, run = pass_on })
      end
      local function next_event()
        count = count + 1
        return count < 3 and { t = 5 - count } or error "broken"
      end
      local a = eddy.loop("a", { from = eddy.source.custom { next = next_event }, script = rule "first" })
      eddy.loop("b", { from = a, script = rule "second" })
    ]]
    assert.same({ 1, { '{"t":3}', '{"t":4}' } }, { result.status, result.lines })
  end)

  it("keeps the events being sorted through a kill", function()
    local result = shell(
      paid 'time = "t", lateness = "1h"',
      [[{ event paid 1 2000; event placed 2 1000; } | push in
        start --from queue:in --to out; await 'test $(total in) = 0'; kill -9 $consumer; wait $consumer 2>/dev/null
        event placed 1 0 | push in; eddy run app.lua --from 'queue:in?drain=true']]
    )
    assert.same({ '"1 matched"', '"2 timeout"' }, result.lines)
  end)

  it(
    "leaves deadlines in the real future stored when a queue is drained, and fails an event from the future",
    function()
      local result = shell(
        paid('time = "t"', "10m"),
        [[{ event placed 1 $(($(now) - 700000)); event placed 2 $(now); event paid 3 $(($(now) + 7200000)); } | push in
        eddy run app.lua --from 'queue:in?drain=true'; echo next
        event paid 2 $(now) | push in; eddy run app.lua --from 'queue:in?drain=true']]
      )
      assert.same({ '"1 timeout"', "next", '"2 matched"' }, result.lines)
      assert.matches("in the future", result.stderr)
    end
  )

  it("goes by when a queue received each event if the rule has no time", function()
    local result = shell(
      paid("durable = true", "300ms"),
      [[event placed 1 0 | push in; sleep 0.4; { event paid 1 0; event placed 2 0; event paid 2 0; } | push in
        eddy run app.lua --from 'queue:in?drain=true']]
    )
    assert.same({ '"1 timeout"', '"2 matched"' }, result.lines)
  end)

  it("names the input that it waits for, in the log and in eddy ps", function()
    local result = shell(
      paid 'time = "t", lateness = 0',
      [[event placed 1 0 | push busy; start --from queue:busy --from queue:quiet
        await 'grep -q waiting log'; grep -o 'events are waiting.*' log
        eddy ps | grep -A1 'WAITING FOR' | awk '{ print $2 }']]
    )
    local logged = "events are waiting for the input queue:quiet, which is silent and holds them back by up to 1m"
    assert.same({ logged .. " (advance_after)", "WAITING", "queue:quiet" }, result.lines)
  end)
end)
