local hosted = require "spec.support.hosted"
local run = require "spec.support.run"

local APP = [[
  local cep = require "eddy.cep"
  local Account = eddy.actor("Account", {
    init = function(self, opening) self.balance, self.itself, self.show = opening, self, tostring end,
    on = {
      deposit = function(self, amount) self.balance = self.balance + amount; return self.balance end,
      nap = function() eddy.sleep "1h" end,
    },
  })
  eddy.loop("logins", { from = eddy.source.list {}, script = cep.rule("hop", {
    key = "user", time = "ts", on = { type = "login" }, scheduler = "pool",
    run = function() cep.wait(cep.all { { type = "view" }, { type = "logout" } }, "1h") end,
  }) })
  eddy.main(function()
    Account:with { name = "savings", scheduler = "pool" }:spawn(100)
    print "ready"
    eddy.sleep "1h"
  end)
]]

local function attached(script) return hosted(APP, "start app.lua; await 'grep -q ready host.out'\n" .. script) end

describe("eddy repl -e", function()
  it("waits, asks, and prints values and what the code prints", function()
    local result = attached [[
      eddy repl -e 'eddy.sleep(1); print("a", 1)
        return eddy.find("/savings"):ask("deposit", 5), "b", { "c", d = 0.1 + 0.2 }'
      cat host.out
    ]]
    assert.same({ "a\t1", '105\tb\t{ "c", d = 0.30000000000000004 }', "ready" }, result.lines)
  end)

  it("fails with the error, and leaves the host running", function()
    local result = attached [[
      for code in 'error "oops"' '1 +' 'os.exit()'; do eddy repl -e "$code"; echo $?; done
      eddy repl --cell 99 -e 1; echo $?; eddy repl -e '"alive"'
    ]]
    assert.same({ "1", "1", "1", "1", "alive" }, result.lines)
    assert.matches("repl:1: oops\n.*repl:1: .*os.exit would end the host.*no such cell", result.stderr)
  end)

  it("looks at the state and mailbox of a waiting actor on another cell", function()
    local result = attached [[
      eddy repl -e 'local one = eddy.find "/savings"; one:tell "nap"; one:tell("deposit", { 1 }); one:tell "more"'
      await "is 'mailbox(\"/savings\").busy' true"
      eddy repl -e 'state "/savings"'; eddy repl -e 'mailbox(eddy.find "/savings", 1)'; eddy repl -e 'state "/nobody"'
    ]]
    assert.matches('^{ balance = 100, itself = "<cycle>", show = "<function.*>" }$', result.lines[1])
    assert.equal('{ busy = true, messages = { { "deposit", { 1 } } }, size = 2 }', result.lines[2])
    assert.matches('no actor is at "/nobody"', result.stderr)
  end)

  it("looks into a mailbox that has an order of its own", function()
    local result = run.shell [[eddy repl --new -e '
      local Sorted = eddy.actor("Sorted", { mailbox = { priority = tonumber },
        otherwise = function() eddy.defer()(); eddy.sleep "1h" end })
      local one = Sorted:spawn(); one:tell(3); one:with { timeout = "1m" }:ask(1); one:tell(2)
      local found = mailbox(one).messages; one:kill(); return found']]
    assert.same({ "{ { 3 }, { 2 } }" }, result.lines, result.stderr)
  end)

  it("looks at a rule's waiting instances on all cells", function()
    local result = attached [[
      eddy repl -e 'for user = 1, 30 do logins:push { type = "login", user = user, ts = 0 } end
        logins:push { type = "login", user = json.integer "18446744073709551615", ts = 0 }
        logins:push { type = "view", user = 7, ts = 5 }'
      await "is '#instances(hop, 7)[1].events' 1"; await "is '#instances(hop, nil, 99)' 31"
      eddy repl -e '#instances "hop", #instances(hop, json.integer "18446744073709551615")'
      eddy repl -e 'instances(hop, 7)[1]'
    ]]
    assert.same({
      "20\t1",
      '{ at = "app.lua:11", deadline = 3600000, event = { ts = 0, type = "login", user = 7 }, '
        .. 'events = { { ts = 5, type = "view", user = 7 } }, key = 7, now = 5 }',
    }, result.lines)
  end)

  it("cuts a huge value short", function()
    local result =
      attached [[eddy repl -e 'local t = {}; for i = 1, 1e6 do t[i] = t end; return t, { ("x"):rep(1e6) }']]
    assert.is_true(#result.stdout < 20000)
    assert.matches("999900 more.*990000 more bytes", result.stdout)
  end)

  it("ends the code of a client that has gone", function()
    local result = hosted(
      APP,
      [[
      start app.lua --time-limit off
      eddy repl -e 'print "in"; while true do end' >out & await 'grep -q in out'; kill -KILL $!
      eddy repl -e '"alive"'
    ]]
    )
    assert.same({ "alive" }, result.lines)
  end)

  it("does not keep the host from ending, nor change its status", function()
    local result = attached [[
      eddy repl -e 'print "in"; eddy.future():await()' >out & client=$!; await 'grep -q in out'
      eddy stop; wait $host; echo $?; wait $client; echo $?
    ]]
    assert.same({ "0", "1" }, result.lines)
    assert.matches("the host has ended", result.stderr)
  end)
end)

describe("eddy repl with no host", function()
  it("starts an empty one, and reads whole chunks from a pipe", function()
    local input = {
      'local Echo = eddy.actor("Echo", {',
      "  otherwise = function(self, ...) return ... end,",
      "})",
      "Echo:spawn():ask(1, 2)",
      "_ + 1",
      "error 'last'",
      "'never'",
    }
    local result = run.shell("eddy repl", { input = input })
    assert.same({ 1, { "1\t2", "2" } }, { result.status, result.lines })
    assert.matches("no host is running.*repl:1: last", result.stderr)
  end)

  it(
    "ends with the status that the code chooses",
    function() assert.equal(3, run.shell("eddy repl --new -e 'eddy.exit(3)'").status) end
  )

  it(
    "prints an expression that follows statements, and an object by its kind",
    function()
      assert.same({ "6\t<future>" }, run.shell("eddy repl --new -e 'local a = 2; a * 3, (eddy.future())'").lines)
    end
  )

  it("is the only command that loads libedit", function()
    local maps = 'eddy.main(function() print(io.open("/proc/self/maps"):read("*a"):find "libedit") end)'
    assert.same({ "nil" }, run.output(maps))
  end)
end)

describe("in a terminal", function()
  it("the REPL edits, completes, continues lines and keeps its history", function()
    local result = attached [[
      open 'eddy repl; eddy repl'; shows 'attached to app.lua'; shows '^eddy>'
      keys -l '"é" .. 1 + 41'; keys Left Left Left Left BSpace BSpace; enter '2 '; shows '^"é43"$'
      keys -l 'eddy.hist'; keys Tab; shows 'eddy> eddy.histogram$'; keys C-u
      keys -l 'Account:'; keys Tab; shows '(^| )spawn( |$)'; keys C-c; shows '^eddy>$'
      enter 'local function twice(n)'; shows '^\.\.\.\.>'; enter 'return 2 * n end'; enter 'twice(111)'; shows '^222$'
      enter 'eddy.after(1, function() print("la" .. "ter") end) and nil'; shows '^later$'
      enter '.cell 1'; shows '^eddy:1>$'; enter '1000 + 1'; shows '^1001$'
      leave; await '[ $(terminal capture-pane -p | grep -c attached) = 2 ]'; shows '^eddy>$'
      keys Up Enter; await '[ $(terminal capture-pane -p | grep -c ^1001) = 2 ]'
      leave; shows 'status 0'; stat -c %a history
    ]]
    assert.same({ "600" }, result.lines)
  end)

  it("a completion waits for a host that is slow to answer", function()
    local result = attached [[
      open 'eddy repl'; shows '^eddy>'
      kill -STOP $host; keys -l 'eddy.hist'; keys Tab; sleep 2.4; terminal resize-window -x 90; kill -CONT $host
      shows 'eddy> eddy.histogram$'
    ]]
    assert.equal("", result.stderr)
  end)

  it("Ctrl-C interrupts a wait or a loop, and not the host", function()
    local result = hosted(
      APP,
      [[
      start app.lua --time-limit off; open 'trap : INT; eddy repl'; shows '^eddy>'
      enter 'kept = 7; print(1 + 1); eddy.sleep "1h"'; shows '^2$'; keys C-c; shows '^interrupted'
      enter 'print(2 + 1); while true do pcall(function() while true do end end) end'; shows '^3$'
      ticks() { cut -d' ' -f14 /proc/$host/stat; }; began=$(ticks); await '(($(ticks) > began + 110))'; keys C-c
      await '[ $(terminal capture-pane -p | grep -c ^interrupted) = 2 ]'
      enter 'kept * 6'; shows '^42$'
      eddy stop; shows 'the host has ended'; wait $host; echo $?; grep -c 'cannot be stopped' host.err
    ]]
    )
    assert.same({ "0", "0" }, result.lines)
  end)

  it("the REPL's own host runs while the line is edited", function()
    local result = hosted(
      "",
      [[
      open 'trap : INT; eddy repl'; shows 'an empty host'; shows '^eddy>'
      enter 'eddy.after(50, function() print(6 * 7) end) and nil'; shows '^42$'
      enter 'print(2 + 1); while true do end'; shows '^3$'; keys C-c; shows '^interrupted'; shows '^eddy>$'
      enter 'eddy.actor("Sleeper", { init = function() print(4); eddy.sleep "1h" end }):spawn()'; shows '^4$'
      leave; shows 'status 0'; ls .hosts 2>/dev/null | wc -l
    ]]
    )
    assert.same({ "0" }, result.lines)
  end)

  it("top shows rates and the busiest actor, fits the window, and gives the screen back", function()
    local source = [[
      local Worker = eddy.actor("Worker", { otherwise = function() end })
      eddy.loop("ticks", { from = eddy.source.timer(5), script = function() eddy.find("/hot"):tell(1) end })
      eddy.main(function()
        Worker:with { name = "hot" }:spawn()
        for _ = 1, 40 do eddy.every(100, (function(one) return function() one:tell(1) end end)(Worker:spawn())) end
      end)
    ]]
    local result = hosted(
      source,
      [[
      start app.lua; open 'echo before; eddy top --interval 200' 20
      shows '^ticks +started +[1-9]'; shows '^\.\.\. [0-9]+ more'; shows '^0 +main'; shows '^app.lua +pid'
      await 'terminal capture-pane -p | grep -A1 ^ACTOR | grep -q ^/hot'
      terminal resize-window -x 60 -y 40; await '[ $(terminal capture-pane -p | grep -c Worker) -gt 15 ]'
      keys q; shows 'status 0'; terminal capture-pane -p | grep .
    ]]
    )
    assert.same({ "before", "status 0" }, result.lines)
  end)
end)
