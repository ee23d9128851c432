local json = require "eddy.json"
local run = require "spec.support.run"

local function loop(options, given) return run.app("local l; l = eddy.loop('l', { " .. options .. " })", given) end

local function results(options, given)
  local result = loop(options, given)
  assert.same({ 0, "" }, { result.status, result.stderr })
  return result.lines
end

-- As `results`, where the first attempt fails and is all that the log shows.
local function retried_results(options, given)
  local result = loop(options, given)
  assert.equal(0, result.status)
  assert.matches("^%S+ warn [^\n]*line 1 of standard input failed attempt 1, [^\n]*\n    at [^\n]*\n$", result.stderr)
  return result.lines
end

local function failures(options, input)
  local result = loop("failed = 'failed', " .. options, { input = input, keep = { "failed" } })
  assert.equal(0, result.status)
  return run.records(result.files.failed), result
end

describe("a script", function()
  it(
    "emits nothing for nil, and false for false",
    function()
      assert.same({ "false" }, results("script = function(e) return e.v end", { input = { "{}", '{"v":false}' } }))
    end
  )

  it(
    "shares standard output with print, in order",
    function()
      assert.same(
        { "a", "1", "a", "2" },
        results("script = function(n) print 'a'; return n end", { input = { "1", "2" } })
      )
    end
  )

  it(
    "knows its event, also in a task that it starts",
    function()
      assert.same(
        { '{"attempt":1,"id":2,"raw":"{ \\"a\\": 1 }","source":"-"}' },
        results("script = function() return eddy.task(eddy.event):await() end", { input = { "", '{ "a": 1 }' } })
      )
    end
  )

  it("leaves its own event to a timer that outlives it", function()
    local options = "script = function() eddy.after(1, function() print(eddy.event().raw) end) end"
    assert.same({ "1", "2", "3" }, results(options, { input = { "1", "2", "3" } }))
  end)

  it("has its emitted results written only if it succeeds", function()
    local _, result =
      failures("script = function(n) eddy.emit(n); eddy.emit(-n); assert(n ~= 2); return 0 end", "1\n2\n")
    assert.same({ "1", "-1", "0" }, result.lines)
  end)

  it("cannot touch another event with a second or late call", function()
    local result = run.app(
      [[
      local earlier
      return function(n, success, failure)
        if earlier then earlier "stale" end
        earlier = success
        success(n); failure "second"
      end]],
      { input = { "1", "2" } }
    )
    assert.same({ 0, { "1", "2" } }, { result.status, result.lines })
    assert.matches("line 1 of standard input had already settled.*failure was ignored", result.stderr)
    assert.matches("success was ignored", result.stderr)
  end)

  it("has its value fixed when it calls success, and written though it goes on", function()
    local options = "script = function(e, success) success(e); e.n = 2; eddy.sleep(5); print(eddy.event().id) end"
    assert.same({ '{"n":1}', "1" }, results(options, { input = '{"n":1}' }))
  end)

  it("that forgets to settle fails alone, as a deadlock", function()
    local records, result = failures("script = function(n, success) if n ~= 2 then success(n) end end", "1\n2\n3\n")
    assert.same({ "1", "3" }, result.lines)
    assert.same({ "deadlock", 2 }, { records[1].error.kind, records[1].event })
  end)

  it("fails if its result is not JSON", function()
    local records, result = failures("script = function(n) return { x = 1 / n } end", "0\n1\n")
    assert.same({ '{"x":1}' }, result.lines)
    assert.equal("invalid", records[1].error.kind)
  end)

  it("shows its own line, the event's line and no frame of eddy's", function()
    local result = run.app("\nreturn function(e)\n  return e.a.b\nend", { input = { '{"a":{}}', "{}" } })
    assert.equal(1, result.status)
    assert.matches(
      "line 2 of standard input failed: app.lua:3: attempt to index[^\n]*\n    at app.lua:3\n$",
      result.stderr
    )
  end)

  it("shows the frames of the coroutines that its error came through", function()
    local result = run.app(
      [[local function inner()
          eddy.sleep(1); error { code = 5 }
        end
        return function()
          coroutine.wrap(function()
            coroutine.wrap(inner)()
          end)()
        end]],
      { input = "1" }
    )
    assert.matches('app.lua:2: {"code":5}\n    at app.lua:2\n    at app.lua:6\n    at app.lua:7\n$', result.stderr)
  end)

  it("is not blamed on eddy when it blames its caller", function()
    local app = "return function() eddy.flow.series { function() error('no', 2) end } end"
    assert.matches("failed: app.lua:1: no\n", run.app(app, { input = "1" }).stderr)
  end)

  it("may be returned in a list, as a whole app", function()
    local app = "return { function(n) return n end, function(n) return -n end }"
    assert.same({ "1", "-1" }, run.output(app, { input = "1" }))
  end)

  it("that fails a thousand times prints one traceback and a count", function()
    local result = run.app("return function(n) error('bad ' .. n) end", { shell = "seq 1000 | eddy run app.lua" })
    assert.equal(1, select(2, result.stderr:gsub("    at ", "")))
    assert.is_true(#run.lines(result.stderr) < 25)
    assert.matches("980 more like this.*line 1000", result.stderr)
  end)
end)

describe("a loop", function()
  local sleeper = "script = function(n) eddy.sleep(n); return { n, eddy.now() } end"

  it(
    "runs one script at a time by default",
    function() assert.same({ "[30,30]", "[10,40]" }, results(sleeper, { input = { "30", "10" } })) end
  )

  it("overlaps up to its concurrency, in input order unless told otherwise", function()
    local input = { "30", "10", "5" }
    assert.same({ "[30,30]", "[10,10]", "[5,15]" }, results("concurrency = 2, " .. sleeper, { input = input }))
    assert.same(
      { "[10,10]", "[5,15]", "[30,30]" },
      results("concurrency = 2, ordered = false, " .. sleeper, { input = input })
    )
  end)

  it("runs events of one key in order, and others beside them", function()
    local input =
      { '{"c":{"id":"a"},"n":30}', '{"c":{"id":"a"},"n":1}', '{"c":{"id":"b"},"n":5}', '{"n":2}', '{"n":2}' }
    local options = "concurrency = 3, key = 'c.id', script = function(e) eddy.sleep(e.n); return eddy.now() end"
    assert.same({ "30", "31", "5", "2", "4" }, results(options, { input = input }))
  end)

  it("keeps a key's order when map waits", function()
    local options = [[concurrency = 3, ordered = false, key = function() return 1 end,
      map = function(n) eddy.sleep(n); return n end, script = function(n) return n end]]
    assert.same({ "30", "10", "20" }, results(options, { input = { "30", "10", "20" } }))
  end)

  it("holds a key until the script has really ended", function()
    local options = [[concurrency = 2, key = function() return 1 end,
      script = function(_, success) success(eddy.now()); eddy.sleep(50) end]]
    assert.same({ "0", "50" }, results(options, { input = { "1", "2" } }))
  end)

  for name, option in pairs { key = "key = 'none'", turn = "ordered = true" } do
    it("holds back only so many bytes of large events that wait for their " .. name, function()
      local result = run.app([[local taken = 0
          eddy.loop("l", { concurrency = 4, ]] .. option .. [[, map = function(e) taken = taken + 1; return e end,
            script = function() if eddy.event().id == 1 then eddy.sleep(10); print(taken) end end })
          eddy.main(function() eddy.sleep(20); print(taken) end)]], {
        shell = [[for _ in $(seq 40); do printf '"%1048576s"\n'; done >in; eddy run app.lua --clock virtual <in]],
      })
      assert.same({ "17", "40" }, result.lines)
    end)
  end

  it("fails an event whose key is a table", function()
    local records = failures("key = 'k', script = function() end", '{"k":{}}')
    assert.matches('the key "k" must give', records[1].error.message)
  end)

  it("maps once, drops nil, and gives each attempt a fresh event after a doubling pause", function()
    local records, result = failures(
      [[attempts = 3, backoff = "1s",
      map = function(e) print "map"; return e.keep and { n = 0 } or nil end,
      script = function(e) e.n = e.n + 1; print(e.n, eddy.event().attempt, eddy.now()); error("no", 0) end]],
      '{}\n{"keep":true}\n'
    )
    assert.same({ "map", "map", "1\t1\t0", "1\t2\t1000", "1\t3\t3000" }, result.lines)
    assert.equal(
      '{"attempts":3,"error":{"kind":"failed","message":"no"},"event":{"keep":true},"id":2,"source":"-"}',
      json.encode(records[1])
    )
  end)

  it(
    "records the event as it arrived, not as the script left it",
    function() assert.equal(1, failures("script = function(e) e.n = 2; error 'no' end", '{"n":1}')[1].event.n) end
  )

  it("gives each attempt what map made, with its methods, functions, cycles and futures", function()
    local lines = retried_results(
      [[attempts = 2, map = function(e)
          e.self, e.later, e.double = e, eddy.task(function() return 10 end), function(n) return 2 * n end
          return setmetatable(e, { __index = { bump = function(self) self.n = self.n + 1 end } })
        end,
        script = function(e)
          e:bump()
          assert(eddy.event().attempt == 2)
          return e.double(e.self.n) + e.later:await()
        end]],
      { input = '{"n":1}' }
    )
    assert.same({ "14" }, lines)
  end)

  it("times a script out, even one that swallows the error or waits for a callback", function()
    local records, result = failures(
      [[timeout = "1s", script = function(n, success)
        if n == 1 then pcall(eddy.sleep, "1h"); pcall(eddy.sleep, "1h"); return end
        eddy.after(n == 2 and "2s" or 1, function() success(n) end)
      end]],
      "1\n2\n3\n"
    )
    assert.same({ "3" }, result.lines)
    assert.same({ "timeout", "timeout" }, { records[1].error.kind, records[2].error.kind })
  end)

  it("ignores an earlier attempt's late success", function()
    local options = [[timeout = 100, attempts = 2, backoff = 0, script = function(_, success)
      local attempt = eddy.event().attempt
      eddy.after(attempt == 1 and 120 or 50, function() success(attempt) end)
    end]]
    assert.same({ "2" }, loop(options, { input = "0" }).lines)
  end)

  it("gives every script of a list its own copy, and retries only the one that failed", function()
    local options = [[attempts = 2, script = {
      function(e) e.n = 9; return "first" end,
      function(e) assert(eddy.event().attempt == 2); return e.n end,
      function(e, success) success(e.n + 1) end }]]
    assert.same({ '"first"', "1", "2" }, retried_results(options, { input = '{"n":1}' }))
  end)

  it("calls back once an event, and survives the callbacks' errors", function()
    local result = loop(
      [[script = function(n) eddy.sleep(5); assert(n > 1, "small"); return n * 2 end, to = "out",
      on_success = function(value, at) print(value, at); error "in the callback" end,
      on_failure = function(err, event) eddy.sleep(1); print(err.kind, event) end]],
      { input = { "1", "2", "3" } }
    )
    assert.same({ "failed\t1", "4\t11", "6\t16" }, result.lines)
    assert.matches("on_success failed.*in the callback", result.stderr)
  end)

  it("stops, starts and restarts without losing or repeating an event", function()
    local source = [[
      local l
      l = eddy.loop("l", { autostart = false, script = function(n)
        if n == 1 then l:stop() elseif n == 2 then l:restart() end
        return { n, eddy.now() }
      end })
      eddy.main(function() eddy.sleep(10); l:start(); eddy.sleep(10); l:push(0); l:start() end)]]
    assert.same({ "[1,10]", "[0,20]", "[2,20]", "[3,20]" }, run.output(source, { input = { "1", "2", "3" } }))
  end)

  it("slows a pusher down rather than queue without end", function()
    local source = [[
      local seen = 0
      local l = eddy.loop("l", { from = eddy.source.list {}, script = function() seen = seen + 1 end })
      eddy.main(function() for n = 1, 100000 do l:push(n) end; print(seen > 30000); eddy.sleep(1); print(seen) end)]]
    assert.same({ "true", "100000" }, run.output(source))
  end)

  it("reports pushed events that never ran", function()
    local result =
      run.app "local l = eddy.loop('l', { autostart = false, script = print }); eddy.main(function() l:push(1) end)"
    assert.equal(1, result.status)
    assert.matches("never ran", result.stderr)
  end)

  it("gives the same results when it spins or has several readers", function()
    local shell = "seq 200000 >in; eddy run app.lua <in | cmp - in"
    assert.same({}, results("spin = true, readers = 3, script = function(n) return n end", { shell = shell }))
  end)

  it("shares standard input with another loop", function()
    local source = [[
      eddy.loop("a", { to = "a", script = function(n) return n end })
      eddy.loop("b", { to = "b", script = function(n) eddy.sleep(0); return n end })]]
    local shell = "seq 10000 >in; cat in | eddy run app.lua && cmp a in && cmp b in"
    assert.same({}, run.output(source, { shell = shell }))
  end)
end)

describe("sources", function()
  local echo = ", script = function(e) return e end"

  it("merge takes fair turns and priority prefers the earlier, files too", function()
    local files = { a = "1\n2\n3\n", b = "7\n8\n" }
    local function order(kind)
      return table.concat(
        results("from = eddy.source." .. kind .. " { 'a', 'b' }" .. echo, { files = files, flags = "" })
      )
    end
    assert.equal("17283", order "merge")
    assert.equal("12378", order "priority")
  end)

  it("priority returns to the earlier source as soon as it has an event", function()
    local options = [[from = eddy.source.priority { eddy.source.timer(15), eddy.source.list { 1, 2, 3 } },
      script = function(e) eddy.sleep(10); if e == 3 then l:stop() end; return type(e) == "table" and "tick" or e end]]
    assert.same({ "1", "2", '"tick"', '"tick"', "3" }, results(options))
  end)

  it("a timer gives its time and count", function()
    local options =
      "from = eddy.source.timer '1s', script = function(e) if e.count == 2 then l:stop() end; return e end"
    assert.same({ '{"count":1,"time":1000}', '{"count":2,"time":2000}' }, results(options))
  end)

  it("a list's events are copies, and one that is no value fails alone", function()
    local result = run.app [[
      local events = { { n = 1 }, { f = print }, { n = 3 } }
      eddy.loop("l", { from = eddy.source.list(events), script = function(e) e.n = -e.n; return events[1].n end })]]
    assert.same({ 1, { "1", "1" } }, { result.status, result.lines })
    assert.matches("event 2 of list failed", result.stderr)
  end)

  local custom = [[
    local feed = { 1, false, 2, 3 }
    eddy.loop("l", { to = %q, failed = %s, script = function(n) assert(n ~= 2); return n end,
    from = eddy.source.custom {
      next = function() eddy.sleep(1); return table.remove(feed, 1) end,
      ack = function(n)
        local stored = io.open(n == 2 and "failed" or "out"):read "*a"
        print("ack", n, stored:find(n == 2 and '"event":2' or n) ~= nil)
      end,
      nack = function(n, err) print("nack", n, err.kind) end,
    } })]]

  it("a custom source is acknowledged only after the result or the failure is stored", function()
    local result = run.app(custom:format("out", "'failed'"), { flags = "" })
    table.sort(result.lines)
    assert.same({ 0, { "ack\t1\ttrue", "ack\t2\ttrue", "ack\t3\ttrue" } }, { result.status, result.lines })
  end)

  it("a custom source is told of a failure that is stored nowhere", function()
    local result = run.app(custom:format("out", "nil"))
    assert.same({ 1, { "ack\t1\ttrue", "nack\t2\tfailed", "ack\t3\ttrue" } }, { result.status, result.lines })
  end)

  it("a custom source is never acknowledged for a result that a full disk refused", function()
    local result = run.app(custom:format("/dev/full", "nil"))
    assert.same({ 1, { "nack\t1\tcancelled" } }, { result.status, result.lines })
  end)

  it("a custom source may fill one table again, and is given that table back", function()
    local records, result = failures [[
      concurrency = 4, attempts = 2, script = function(e) eddy.sleep(5); assert(e.n ~= 2); return e.n end,
      from = eddy.source.custom {
        next = function() l.row = l.row or { n = 0 }; l.row.n = l.row.n + 1; return l.row.n <= 3 and l.row or nil end,
        ack = function(e) assert(e == l.row) end,
      }]]
    assert.same({ { "1", "3" }, { n = 2 } }, { result.lines, records[1].event })
  end)

  it("an event that is no value is described in its record", function()
    local records = failures("from = eddy.source.list { { n = 1, f = print } }" .. echo)
    assert.matches("n = 1", records[1].raw)
  end)

  it("a custom source that raises ends with status 1", function()
    local result = loop("from = eddy.source.custom { next = function() error 'gone' end }" .. echo)
    assert.equal(1, result.status)
    assert.matches("the source failed: app.lua:1: gone", result.stderr)
  end)
end)
