local hosted = require "spec.support.hosted"
local json = require "eddy.json"
local run = require "spec.support.run"

local IDLE = 'eddy.main(function() eddy.sleep "1h" end)'

local BANK = [[
  local Account = eddy.actor("Account", {
    init = function(self, opening) self.balance = opening end,
    on = {
      deposit = function(self, amount) self.balance = self.balance + amount; return self.balance end,
      nap = function() eddy.sleep "1h" end,
      adopt = function(self) eddy.state("all").Account:with { name = "child" }:spawn(0) end,
      fail = function() error "no luck" end,
    },
    on_error = function() end,
  })
  eddy.state("all").Account = Account
  local orders = eddy.loop("orders", { from = eddy.source.list {}, failed = "failed.jsonl", script = function(order)
    return order.id or error "no id"
  end })
  eddy.main(function(count)
    Account:with { name = "savings", scheduler = "pool" }:spawn(100):ask "adopt"
    local sleepy = Account:with { name = "sleepy" }:spawn(0)
    for _, word in ipairs { "nap", "deposit", "deposit" } do sleepy:tell(word, 1) end
    for _ = 1, tonumber(count or 0) do Account:spawn(0) end
    print "ready"
    eddy.sleep "1h"
  end)
]]
local function with_bank(script, count)
  return hosted(BANK, ("start app.lua -- %d; await 'grep -q ready host.out'\n"):format(count or 0) .. script)
end

describe("the control socket", function()
  it("is its owner's alone, and goes with the host", function()
    local result = hosted(
      IDLE,
      [[
      start app.lua; stat -c %a .hosts .hosts/*.sock
      eddy stop; wait $host; echo $?; ls .hosts
    ]]
    )
    assert.same({ "700", "600", "0" }, result.lines)
    assert.matches("stopped app.lua", result.stderr)
  end)

  it("is not made in a folder that others may write to, and the app runs all the same", function()
    local result = hosted(
      "eddy.main(function() print 'ran' end)",
      [[
      mkdir -m 777 .hosts; eddy run app.lua; ls .hosts; eddy ps; echo $?
    ]]
    )
    assert.same({ "ran", "1" }, result.lines)
    assert.matches("can hold no socket: it is another user's, or others may write to it", result.stderr)
    assert.matches("cannot reach a host through", result.stderr)
  end)

  it("works in a folder whose path is too long for an address", function()
    local result = hosted(
      IDLE,
      [[
      export EDDY_RUNTIME_DIR=$PWD/$(printf 'x%.0s' {1..200})
      eddy run app.lua & await 'eddy ps >/dev/null 2>&1'; eddy repl -e 1+1
    ]]
    )
    assert.same({ "2" }, result.lines)
  end)

  it("says so when no host is running", function()
    for _, command in ipairs { "ps", "top", "stats", "trace x", "reload", "stop" } do
      local result = run.shell("eddy " .. command)
      assert.equal(1, result.status)
      assert.matches("^eddy: no host is running", result.stderr)
    end
  end)

  it("lists several hosts to choose from, and takes --pid", function()
    local result = hosted(
      IDLE,
      [[
      cp app.lua other.lua; start app.lua; first=$host; start other.lua
      eddy stop; echo $?; eddy stop --pid 1; echo $?; eddy stop --pid x; echo $?
      eddy stop --pid $first; eddy ps | cut -d' ' -f1
    ]]
    )
    assert.same({ "2", "1", "2", "other.lua" }, result.lines)
    assert.matches("2 hosts are running; choose one:\n  %-%-pid %d+ +%a+.lua in /", result.stderr)
    assert.matches("no host has pid 1; these are running:", result.stderr)
  end)

  it("is not confused by a dead host's socket", function()
    local result = hosted(
      IDLE,
      [[
      start app.lua; kill -KILL $host; wait $host 2>/dev/null; start app.lua
      ls .hosts | wc -l; eddy repl -e 1+1; ls .hosts | wc -l
    ]]
    )
    assert.same({ "2", "2", "1" }, result.lines)
  end)

  it("names the field that a request lacks", function()
    local result = run.app [[
      require("ffi").cdef "int getpid(void);"
      local C = require("eddy.base.host").bind "app/control_socket"
      eddy.main(function()
        local stream = require("eddy.net.stream").new(C.control_socket_dial(C.getpid()), "io")
        stream:write '{"op":"trace"}\n'
        print(stream:read_line())
      end)
    ]]
    assert.matches("invalid: trace: name must be a string; got nil", result.stdout, 1, true)
  end)

  it("answers while the main cell is stuck", function()
    local source = [[
      local Spinner = eddy.actor("Spinner", { on = { spin = function() while true do end end } })
      eddy.main(function() local one = Spinner:with { name = "one" }:spawn(); one:tell "spin"; one:tell "spin" end)
    ]]
    local result = hosted(
      source,
      [[
      start app.lua --time-limit off; await 'eddy ps | grep -q stuck'
      eddy ps; eddy top --interval 10 | grep -c stuck; eddy stop --now; wait $host; echo $?; ls .hosts
    ]]
    )
    assert.matches('cell 0 has been stuck in behaviour "Spinner"', result.stdout)
    assert.matches("\n/one +Spinner +0 +1\n1\n1\n$", result.stdout)
  end)
end)

describe("eddy stop", function()
  it("waits for the work in hand, unless told --now", function()
    local source = [[
      eddy.loop("slow", { from = eddy.source.list { 1 }, script = function()
        print "began"
        repeat eddy.sleep(5) until require("eddy.runtime.lifecycle").reached.drain
        eddy.sleep(tonumber(eddy.args[1])); return "finished"
      end })
    ]]
    local result = hosted(
      source,
      [[
      start app.lua -- 300; await 'grep -q began host.out'; eddy stop; cat host.out; : >host.out
      start app.lua -- 3600000; await 'grep -q began host.out'; eddy stop --now; cat host.out
    ]]
    )
    assert.same({ "began", '"finished"', "began" }, result.lines)
  end)
end)

describe("eddy reload", function()
  it("reports what changed, or the file and line of what is broken", function()
    local source = 'eddy.actor("Old", {}); eddy.counter("n", { labels = { "a" } }); ' .. IDLE
    local result = hosted(
      source,
      [[
      start app.lua; await 'is Old.title Old'; eddy reload
      sed -i s/Old/New/ app.lua; eddy reload; echo $?
      printf '\nlocal = 1' >>app.lua; eddy reload; echo $?; eddy repl -e New
    ]]
    )
    assert.same({
      "reloaded; no declaration changed",
      'added   behaviour "New"',
      'removed behaviour "Old"',
      "0",
      "1",
      '<behaviour "New">',
    }, result.lines)
    assert.matches("nothing has changed: .*app.lua:2:", result.stderr)
  end)
end)

describe("eddy ps", function()
  it("shows the loops, and each actor after its parent with its cell and queue", function()
    local result = with_bank [[await 'eddy ps | grep -q started'; eddy ps]]
    assert.matches("\norders +started +0 ", result.stdout)
    assert.matches("\n/savings +Account +1 +0\n/savings/child +Account +1 +0\n/sleepy +Account +0 +2\n$", result.stdout)
  end)

  it("sums up a crowd", function()
    local result = with_bank("eddy ps; eddy ps --limit 3 --json", 200000)
    assert.matches("\n/%.%.%. 199,992 more +Account\n", result.stdout)
    assert.is_true(#result.lines < 25)
    local actors = json.decode(result.lines[#result.lines]).actors
    assert.same({ path = "", behaviour = "Account", more = 199999 }, actors[5])
  end)

  it("writes a name's control characters as text", function()
    local result = with_bank [[eddy repl -e 'Account:with { name = "a\27[2J\n\255" }:spawn(0)' >/dev/null; eddy ps]]
    assert.matches("/a\\x1b[2J\\x0a\\xff ", result.stdout, 1, true)
  end)
end)

describe("eddy stats", function()
  it("counts events, results, failures, messages and dead letters", function()
    local result = with_bank [[
      eddy repl -e 'for id = 1, 3000 do orders:push { id = id } end; orders:push {}
        local savings = eddy.find "/savings"; savings:tell "fail"; pcall(savings.ask, savings, "unknown")'
      await 'eddy stats | grep -qE "^orders +started +3,001 +3,000 +1 +0 "'; eddy stats --json
    ]]
    local stats = json.decode(result.stdout)
    assert.equal(3001, stats.loops.orders.latency_seconds.count)
    assert.same({ actors = 3, messages = 4, failures = 1, queued_messages = 2 }, stats.behaviours.Account)
    assert.equal(1, stats.dead_letters.unmatched)
    assert.equal("pool", stats.cells["1"].scheduler)
    assert.is_true(stats.cells["0"].memory_bytes > 100000 and stats.memory_bytes > stats.cells["0"].memory_bytes)
  end)

  it("counts every event of a file, for a script and for a rule, and the depth of a queue", function()
    local source = [[
      local cep = require "eddy.cep"
      eddy.loop("plain", { from = "in.jsonl", to = "/dev/null", script = function(event) return event end })
      eddy.loop("ruled", { from = "in.jsonl?follow=true", failed = "failed.jsonl", script = cep.rule("pair", {
        key = "n", on = { n = cep.le(10) },
        run = function(event) assert(event.n > 1); cep.wait { never = true } end,
      }) })
      eddy.loop("queued", { from = "queue:jobs", script = function() eddy.sleep "1h" end })
    ]]
    local result = hosted(
      source,
      [[
      seq 5000 | sed 's/.*/{"n":&}/' >in.jsonl; seq 7 | eddy queue push jobs; start app.lua
      rows='^(plain +started +5,000 +5,000|ruled +started +5,000 +0 +1 +0|queued +started +1|jobs +[0-9]) '
      await '[ $(eddy stats | grep -cE "$rows") = 4 ]'; eddy stats --json
    ]]
    )
    local stats = json.decode(result.stdout)
    assert.same({ 5000, 5000 }, { stats.loops.plain.results, stats.loops.plain.latency_seconds.count })
    assert.same({ starts = 10, instances = 9, failures = 1 }, stats.rules.pair)
    assert.equal(7, stats.queues.jobs.ready + stats.queues.jobs.leased)
  end)
end)

describe("eddy trace", function()
  local TRACE = [[
    trace() { : >err; eddy trace "$@" >traced 2>err & tracer=$!; await 'grep -q tracing err'; }
    until_seen() { await "grep -q '$1' traced"; kill -INT $tracer; wait $tracer; cut -c15- traced; }
  ]]

  it("shows a loop's events and how they end", function()
    local result = with_bank(TRACE .. [[
      trace orders; eddy repl -e 'orders:push { id = 7 }; orders:push {}'; until_seen failed
    ]])
    assert.same({ 'orders: event 1 of push  event {"id":7}', "orders: event 1 of push  done 7" }, {
      unpack(result.lines, 1, 2),
    })
    assert.matches("^orders: event 2 of push  failed .*app.lua:%d+: no id", result.lines[4])
  end)

  it("shows the messages of a behaviour or one actor, on any cell, and leaves the handlers as they were", function()
    local result = with_bank(TRACE .. [[
      handler() { eddy repl --cell 1 -e Account.on.deposit; }
      before=$(handler); trace Account; await '[ "$(handler)" != "$before" ]'
      eddy repl -e 'eddy.find("/savings"):tell("deposit", 5)'; until_seen returns
      await '[ "$(handler)" = "$before" ]'
      trace /savings/child; await '[ "$(handler)" != "$before" ]'
      eddy repl -e 'eddy.find("/savings"):ask("deposit", 5); eddy.find("/savings/child"):tell "fail"'; until_seen failed
    ]])
    assert.same(
      { '/savings  message "deposit", 5', "/savings  returns 105", '/savings/child  message "fail"' },
      { unpack(result.lines, 1, 3) }
    )
    assert.matches("^/savings/child  failed .*no luck", result.lines[4])
  end)

  it("shows the start of just those instances that start while it follows, also after a reload", function()
    local source = [[
      local cep = require "eddy.cep"
      eddy.loop("in", { from = eddy.source.list {}, script = cep.rule("pair", {
        key = "k", on = { n = 1 }, run = function() cep.wait { n = 2 } end,
      }) })
    ]] .. IDLE
    local result = hosted(source, TRACE .. [[
      push() { eddy repl -e "app['in']:push { k = $1, n = $2 }"; }
      start app.lua; push 1 1; await 'is "#instances(pair)" 1'
      trace pair; eddy reload >/dev/null; push 2 1; push 1 2; until_seen ends
    ]])
    assert.same({
      'pair: event 2 of push  starts {"k":2,"n":1}',
      'pair: event 1 of push  matched [{"k":1,"n":2}]',
      "pair: event 1 of push  ends",
    }, result.lines)
  end)

  it("shows a rule's instances and a channel's calls", function()
    local source = [[
      local cep = require "eddy.cep"
      eddy.loop("in", { from = eddy.source.list {}, script = cep.rule("pair", {
        on = { n = 1 }, run = function() return cep.wait({ n = 2 }).outcome end,
      }) })
      eddy.channel("Slots", { on_slot = { "number" } }):subscribe("printer", { on_slot = function() end })
    ]] .. IDLE
    local result = hosted(source, TRACE .. [[
      start app.lua; trace pair; eddy repl -e 'for n = 1, 2 do app["in"]:push { n = n } end'; until_seen ends
      trace Slots; eddy repl -e 'Slots:publisher().on_slot(3)' >/dev/null; until_seen on_slot
    ]])
    assert.same({
      'pair: event 1 of push  starts {"n":1}',
      'pair: event 1 of push  matched [{"n":2}]',
      'pair: event 1 of push  result "matched"',
      "pair: event 1 of push  ends",
      '/Slots:printer/queue  message "on_slot", 3',
    }, result.lines)
  end)

  it("says how much of a flood it left out, and loses none of the app's events", function()
    local result = with_bank(TRACE .. [[
      trace orders; eddy repl -e 'for id = 1, 20000 do orders:push { id = id } end'
      await 'grep -q "too busy to show" err'; await '[ $(wc -l <host.out) = 20001 ]'; wc -l <traced
    ]])
    assert.is_true(tonumber(result.stdout) < 20000)
  end)

  it("suggests a name for one that it does not know", function()
    local result = with_bank "eddy trace order"
    assert.equal(2, result.status)
    assert.matches('is called "order"; did you mean "orders"?', result.stderr, 1, true)
  end)
end)
