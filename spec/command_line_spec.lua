local run = require "spec.support.run"

describe("the command line", function()
  it("has help on standard output", function()
    assert.matches("run APP.lua", run.shell("eddy --help").stdout)
    assert.matches("^Usage: eddy test .*%-%-filter", run.shell("eddy test --help").stdout)
    local result = run.shell "eddy run --help"
    assert.equal(0, result.status)
    assert.matches("%-%-from ADDRESS", result.stdout)
  end)

  for command, message in pairs {
    ["eddy"] = "no command",
    ["eddy rnu a.lua"] = "did you mean run",
    ["eddy app.lua"] = "did you mean `eddy run app.lua`",
    ["eddy run"] = "needs APP.lua",
    ["eddy run app.lua --form x"] = "did you mean %-%-from",
    ["eddy run app.lua --to"] = "needs a value",
    ["eddy run app.lua --to a --to b"] = "given twice",
    ["eddy run app.lua --clock fast"] = "real|virtual",
    ["eddy run app.lua --threads 0"] = "from 1 to",
    ["eddy run app.lua in.jsonl"] = "%-%-from",
    ["eddy run app.lua --from fiel:x"] = "unknown kind of address",
    ["eddy run missing.lua"] = "missing.lua: No such file",
    ["eddy run ."] = "Is a directory",
  } do
    it("refuses `" .. command .. "` with status 2", function()
      local result = run.app("return function(e) return e end", { shell = command })
      assert.same({ 2, "" }, { result.status, result.stdout })
      assert.matches(message, result.stderr)
    end)
  end

  it("hands arguments to the top level and to main", function()
    local source = "print(eddy.args[2]); eddy.main(function(...) print(...) end)"
    assert.same({ "--b", "a\t--b" }, run.output(source, { flags = "-- a --b" }))
  end)

  it("finds modules beside the app first, and reads an app saved with a BOM and CRLF", function()
    local files = {
      ["my?app/main.lua"] = '\239\187\191local name = require "lib.name"\r\nreturn function() return name end\r\n',
      ["my?app/lib/name/init.lua"] = 'return "beside"',
      ["lib/name.lua"] = 'return "working folder"',
    }
    assert.same({ '"beside"' }, run.shell("eddy run 'my?app/main.lua'", { files = files, input = "1" }).lines)
  end)

  for source, message in pairs {
    ["\nlocal x ="] = "app.lua:2:",
    ["\nerror 'no'"] = "app.lua:2: no",
    ["\nrequire 'absent'"] = "module 'absent' not found",
    ["\neddy.loop('a', { script = print, concurency = 2 })"] = 'app.lua:2: .*did you mean "concurrency"',
    ["\neddy.loop('a', { script = print, attempts = 0 })"] = "app.lua:2: .*attempts must be a whole number",
    ["eddy.loop('a', { script = print, to = { url = 'http://a', header = {} } })"] = 'did you mean "headers"',
    ["\neddy.loop('a', {})"] = "needs a script",
    ["\neddy.loop('a', { script = print, scheduler = 'poll' })"] = 'app.lua:2: .*did you mean "pool"',
    ["eddy.loop('a', { script = print })\neddy.loop('a', { script = print })"] = "app.lua:2: .*declared twice",
    ["eddy.main(print)\neddy.main(print)"] = "declared twice",
  } do
    it("gives status 2 and the cause for " .. ("%q"):format(source):gsub("\\\n", " "), function()
      for _, command in ipairs { "run", "check" } do
        local result = run.app(source, { shell = "eddy " .. command .. " app.lua" })
        assert.equal(2, result.status)
        assert.matches(message, result.stderr)
      end
    end)
  end

  it("gives an app `eddy` without a require", function()
    local files = { ["app.lua"] = "eddy.main(function() print(eddy == require 'eddy') end)" }
    assert.same({ "true" }, run.shell("eddy run app.lua", { files = files }).lines)
  end)

  it("is not disturbed by an app's globals, and blames the app for pairs of nil", function()
    local result = run.app(
      [[return function(event)
          type, next, error, table, string, select = event.type, 1, 2, 3, 4, 5
          eddy.sleep(1)
          for _, item in pairs(event.items) do eddy.emit(item) end
        end]],
      { input = { '{"type":"a"}', '{"items":[7]}' } }
    )
    assert.same({ "7" }, result.lines)
    assert.matches("failed: app.lua:4: bad argument #1 to 'pairs' (table expected, got nil)", result.stderr, 1, true)
  end)

  it("cuts a very long error in the log", function()
    local result = run.app "eddy.main(function() error(('x'):rep(1e6), 0) end)"
    assert.is_true(#result.stderr < 9000)
    assert.matches("x%.%.%. %(%d+ bytes in all%)", result.stderr)
  end)

  it("checks an app without starting it", function()
    local source = "eddy.main(function() print 'ran' end); eddy.loop('a', { script = print, to = 'out' })"
    local result = run.app(source, { shell = "eddy check app.lua", input = "1", keep = { "out" } })
    assert.same({ 0, "", {} }, { result.status, result.stdout, result.files })
  end)
end)

describe("the end of a run", function()
  it("has the line of a fault that ends a rule's instance or the user's coroutine", function()
    local source = [[return require("eddy.cep").rule("r", { on = {}, run = function(event)
      if event.n == 1 then return event.a.b end
      coroutine.wrap(function()
        return event.a.b
      end)()
    end })]]
    local log = run.app(source, { input = { '{"n":1}', '{"n":2}' } }).stderr
    assert.matches("\n +at app.lua:2\n.*\n +at app.lua:4\n", log)
  end)

  it("has status 1 and a traceback of the user's frames when main raises", function()
    local result = run.app [[
      local function deep() error "broken" end
      eddy.main(function() eddy.every(10, function() end); deep() end)]]
    assert.equal(1, result.status)
    assert.matches("app.lua:1: broken\n    at app.lua:1: in deep\n    at app.lua:2\n$", result.stderr)
  end)

  it("reports a handler that can never go on as a deadlock", function()
    local result = run.app "eddy.main(function()\n  eddy.future():await()\nend)"
    assert.equal(1, result.status)
    assert.matches("deadlock: app.lua:2", result.stderr)
  end)

  it("survives endless recursion, and names it whatever the size of the frames", function()
    for _, compiler in ipairs { "jit.on()", "jit.off()" } do
      for locals = 0, 12, 4 do
        local body = ("local _ = n; "):rep(locals) .. "return n > 0 and 1 + f(n) or n"
        local app = ("%s\nlocal function f(n) %s end\nreturn function(n) return (f(n)) end"):format(compiler, body)
        local result = run.app(app, { input = { "1", "0" } })
        assert.same({ 1, { "0" } }, { result.status, result.lines })
        assert.matches("stack overflow", result.stderr)
      end
    end
  end)

  it("takes its status from eddy.exit and os.exit, after writing what was printed", function()
    for _, call in ipairs { "eddy.exit", "os.exit" } do
      local result =
        run.app(("eddy.main(function() io.write('a', 1, '\\n'); %s(7); eddy.sleep '1h' end)"):format(call), {
          flags = "",
        })
      assert.same({ 7, "a1\n", "" }, { result.status, result.stdout, result.stderr })
    end
  end)

  local slow = [[
    eddy.loop("slow", {
      from = eddy.source.list { 1, 2, 3 },
      script = function(n) eddy.shutdown(%s); eddy.sleep "%s"; return n end,
    })]]

  it(
    "finishes the event in hand after eddy.shutdown, and takes no other",
    function() assert.same({ "1" }, run.output(slow:format("", "20s"))) end
  )

  it("releases the event after 30 s, or at once with `now`", function()
    for given, time in pairs { [""] = "00:00:30", ["{ now = true }"] = "00:00:00" } do
      local result = run.app(slow:format(given, "1h"))
      assert.same({ 0, "" }, { result.status, result.stdout })
      assert.matches(time .. ".*cut 1 event short", result.stderr)
    end
  end)

  for _, signal in ipairs { "INT", "TERM" } do
    it("drains on SIG" .. signal .. " though input, timers and main would go on", function()
      local result = run.app(
        [[
        local stopping = false
        eddy.main(function() eddy.every(5, function() end); eddy.sleep "1h" end)
        eddy.loop("watch", { from = eddy.source.custom { next = function()
          pcall(eddy.sleep, "1h"); stopping = true
        end }, script = print })
        return function(n)
          eddy.log.info "begun"
          while not stopping do eddy.sleep(1) end
          return n
        end]],
        {
          shell = ([[
            mkfifo in; set -m; eddy run app.lua <in 2>log & exec 3>in
            printf '1\n2\n' >&3; await 'grep -q begun log'; kill -%s $!; wait $!]]):format(signal),
        }
      )
      assert.same({ 0, { "1" } }, { result.status, result.lines })
    end)
  end

  it("lets a release that makes progress take its time", function()
    local source = [[
      local Slow = eddy.actor("Slow", { on_stop = function() os.execute "sleep 0.1"; print "stopped" end })
      eddy.main(function() for _ = 1, 20 do Slow:spawn() end; eddy.sleep(1); eddy.shutdown { now = true } end)]]
    assert.equal(20, #run.output(source))
  end)

  it("ends at a second signal even if Lua never waits", function()
    local result = run.app("eddy.main(function() eddy.log.info 'begun'; while true do end end)", {
      shell = [[
        set -m; eddy run app.lua 2>log & await 'grep -q begun log'
        kill -TERM $!; kill -INT $!; wait $!; echo $?]],
    })
    assert.same({ "1" }, result.lines)
  end)
end)

describe("a terminal", function()
  it("shows progress and then a summary, which a pipe does not get", function()
    local source = [[
      return function(n)
        while n == 2 and not io.open "seen" do eddy.sleep(5) end
        return n
      end]]
    local result = run.app(source, {
      files = { ["in"] = "1\n2\n3\n" },
      shell = [[
        script -qfc 'eddy run app.lua --from in --to out' screen >/dev/null &
        await 'grep -qs "2 events in .* 1 results" screen'; touch seen; wait; cat screen
        eddy run app.lua --from in >/dev/null]],
    })
    assert.matches("2 events in [%d.]+ s %(%d+/s%), 1 results, 0 failed, %d+%% read", result.stdout)
    assert.matches("3 events in [%d.]+ s %(%d+/s%), 3 results, 0 failed\r\n", result.stdout)
    assert.equal("", result.stderr)
  end)
end)
