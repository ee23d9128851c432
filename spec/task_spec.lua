local run = require "spec.support.run"

describe("time", function()
  it("fires other timers in order beside an `every` that never ticks", function()
    local result = run.app [[eddy.main(function()
      eddy.after(30, function() print(30) end)
      local never = eddy.every(math.huge, print)
      for _, delay in ipairs { 50, 20, 10, 40 } do eddy.after(delay, function() print(delay) end) end
      eddy.sleep(60); never:cancel()
    end)]]
    assert.same({ "10", "20", "30", "40", "50" }, result.lines)
  end)

  it(
    "starts at 0 under the virtual clock and reads every unit",
    function()
      assert.same(
        { "0", "250", "2250", "92250", "3692250", "608492250", "608493350", "613893350" },
        run.main [[
        print(eddy.now())
        for _, d in ipairs { "250ms", "2s", "1.5m", "1h", "7d", "1.1s", "1h30m" } do
          eddy.sleep(d); print(eddy.now())
        end]]
      )
    end
  )

  it("refuses what is no duration, at the user's line", function()
    local lines = run.main [[
      for _, d in ipairs { "soon", "5", "5 parsecs", -1, 0 / 0, "", "1..2s", {}, "-1s" } do
        local _, err = pcall(function() eddy.sleep(d); return 1 end)
        print(err.kind, err.where)
      end]]
    assert.equal(9, #lines)
    for _, line in ipairs(lines) do
      assert.equal("invalid\tapp.lua:2", line)
    end
  end)

  it("sleeps for at least as long on the real clock, which gives epoch time", function()
    local body = [[
      local began, at = eddy.clock(), eddy.now()
      eddy.sleep(3)
      print(eddy.clock() - began >= 3, math.abs(at / 1000 - os.time()) < 60)]]
    assert.same({ "true\ttrue" }, run.main(body, { flags = "" }))
  end)

  it(
    "fires equal deadlines in the order set, and lets one cancel the next",
    function()
      assert.same(
        { "1", "2", "4" },
        run.main [[
        local timers = {}
        for n = 1, 4 do
          timers[n] = eddy.after(10, function() print(n); timers[3]:cancel() end)
        end]]
      )
    end
  )

  it("repeats without drift or overlap, and goes on after an error", function()
    local result = run.app [[
      eddy.main(function()
        local count, timer = 0
        timer = eddy.every(100, function()
          count = count + 1
          print(eddy.now())
          if count == 1 then eddy.sleep(250) elseif count == 2 then error "tick" else timer:cancel() end
        end)
      end)]]
    assert.same({ "100", "400", "500" }, result.lines)
    assert.matches("app.lua:6: tick", result.stderr)
  end)

  it("rings timers while a task never stops being ready", function()
    local body = [[
      local done = false
      eddy.after(1, function() done = true end)
      while not done do eddy.task(function() end):await() end
      print "rang"]]
    assert.same({ "rang" }, run.main(body, { flags = "" }))
  end)
end)

describe("tasks and futures", function()
  it(
    "pass arguments and all results, and start when the caller waits",
    function()
      assert.same(
        { "first", "task", "nil\t3\tnil" },
        run.main [[
        local task = eddy.task(function(a, b, c) print "task"; return b, a + c, nil end, 1, nil, 2)
        print "first"
        print(task:await())]]
      )
    end
  )

  it(
    "keep the user's error value in a structured error",
    function()
      assert.same(
        { "failed\t7\ttrue", 'failed: app.lua:2: {"code":7}' },
        run.main [[
        local raised = { code = 7 }
        local _, err = pcall(function() eddy.task(function() error(raised) end):await() end)
        print(err.kind, err.value.code, err.value == raised)
        print(err)]]
      )
    end
  )

  it(
    "time an await out and leave the task running",
    function()
      assert.same(
        { "timeout\t50", "done\t100" },
        run.main [[
        local task = eddy.task(function() eddy.sleep(100); return "done" end)
        print(select(2, pcall(task.await, task, 50)).kind, eddy.now())
        print(task:await "1h", eddy.now())]]
      )
    end
  )

  it(
    "raise a cancellation at the current wait and at every later one",
    function()
      assert.same(
        { "cancelled", "cancelled", "cancelled\t10" },
        run.main [[
        local task = eddy.task(function()
          for _ = 1, 2 do print(select(2, pcall(eddy.sleep, "1h")).kind) end
        end)
        eddy.sleep(10); task:cancel(); eddy.sleep(0)
        print(select(2, pcall(task.await, task)).kind, eddy.now())]]
      )
    end
  )

  it(
    "never start a task that was cancelled first",
    function() assert.same({ "end" }, run.main [[eddy.task(print, "ran"):cancel(); eddy.sleep(1); print "end"]]) end
  )

  it(
    "settle once, and call back whether they have settled or not",
    function()
      assert.same(
        { "early\t1", "late\t1", "no" },
        run.main [[
        local future, success, failure = eddy.future()
        future:on(function(n) print("early", n) end)
        success(1); success(2); failure "ignored"
        future:on(function(n) print("late", n) end)
        local other, _, fail = eddy.future()
        fail "no"
        other:on(nil, function(err) print(err.value) end)]]
      )
    end
  )

  it("log a failure that nobody observes, but not one that is observed late", function()
    local result = run.app [[
      eddy.main(function()
        eddy.task(error, "dropped")
        local kept = eddy.task(error, "kept")
        eddy.sleep "1m"
        eddy.log.info "a minute later"
        pcall(kept.await, kept)
      end)]]
    assert.matches("dropped.*a minute later", result.stderr)
    assert.not_matches("kept", result.stderr)
  end)

  it(
    "run a hundred thousand at once",
    function()
      assert.same(
        { "5000050000" },
        run.main [[
        local tasks, sum = {}, 0
        for n = 1, 1e5 do tasks[n] = eddy.task(function() eddy.sleep(n % 7); return n end) end
        for _, task in ipairs(tasks) do sum = sum + task:await() end
        print(sum)]]
      )
    end
  )
end)

describe("waiting", function()
  it(
    "works inside the user's own coroutines, which others then cannot resume",
    function()
      assert.same(
        { "normal\tfalse", "1\t10", "2\t20" },
        run.main [[
        local inner = coroutine.create(function() for n = 1, 2 do eddy.sleep(10); coroutine.yield(n) end end)
        local outer = coroutine.wrap(function()
          while true do coroutine.yield(select(2, coroutine.resume(inner))) end
        end)
        eddy.after(5, function() print(coroutine.status(inner), (coroutine.resume(inner))) end)
        print(outer(), eddy.now())
        print(outer(), eddy.now())]]
      )
    end
  )

  it(
    "raises before doing anything where Lua cannot suspend",
    function()
      assert.same(
        { "invalid", "invalid", "invalid", "invalid", "invalid", "invalid", "0" },
        run.main(
          [[
        local function kind(...) print(select(2, pcall(...)).kind) end
        kind(table.sort, { 1, 2 }, function() eddy.sleep(5) end)
        kind(table.sort, { 1, 2 }, function() coroutine.wrap(function() eddy.sleep(5) end)() end)
        kind(coroutine.wrap(function() table.sort({ 1, 2 }, function() eddy.sleep(5) end) end))
        kind(coroutine.wrap(function() eddy.sleep(0); table.sort({ 1, 2 }, function() eddy.sleep(5) end) end))
        kind(require, "sleeper")
        kind(coroutine.yield)
        print(eddy.now())]],
          { files = { ["sleeper.lua"] = 'require("eddy").sleep(5)' } }
        )
      )
    end
  )

  it("at the top level points to eddy.main", function()
    for _, call in ipairs { "eddy.sleep(1)", "eddy.task(print)", "eddy.after(1, print)", "eddy.write('a', 1)" } do
      local result = run.app(call)
      assert.equal(2, result.status)
      assert.matches("app.lua:1: .*top level.*eddy.main", result.stderr)
    end
  end)
end)

describe("eddy.flow", function()
  it(
    "keeps input order within a limit",
    function()
      assert.same(
        { "[30,10,20]\t30", "[30,20]", "[1,2]\t70", "6", "[]" },
        run.main [[
        local flow, encode = eddy.flow, eddy.json.encode
        local function slow(n) eddy.sleep(n); return n end
        print(encode(flow.map({ 30, 10, 20 }, slow, 2)), eddy.now())
        print(encode(flow.filter({ 30, 10, 20 }, function(n) return slow(n) > 10 end)))
        print(encode(flow.series { function() slow(5); return 1 end, function() slow(5); return 2 end }), eddy.now())
        print(flow.reduce({ 1, 2, 3 }, function(sum, n) return sum + n end, 0))
        print(encode(flow.parallel {}))]]
      )
    end
  )

  it(
    "cancels the rest at the first failure, and starts no more",
    function()
      assert.same(
        { "cancelled", "bad\t10" },
        run.main [[
        local _, err = pcall(eddy.flow.parallel, {
          function() print(select(2, pcall(eddy.sleep, 100)).kind) end,
          function() eddy.sleep(10); error("bad", 0) end,
          function() print "third" end,
        }, 2)
        print(err.message, eddy.now())]]
      )
    end
  )

  it(
    "ends race, some and every as soon as the answer is known",
    function()
      assert.same(
        { "fast\t1", "true\t3", "false\t5", "false\ttrue" },
        run.main [[
        local flow = eddy.flow
        local function slow() eddy.sleep(9); print "slow" end
        print(flow.race { slow, function() eddy.sleep(1); return "fast" end }, eddy.now())
        print(flow.some({ 50, 2 }, function(n) eddy.sleep(n); return n == 2 end), eddy.now())
        print(flow.every({ 50, 2 }, function(n) eddy.sleep(n); return n ~= 2 end), eddy.now())
        print(flow.some({}, error), flow.every({}, error))]]
      )
    end
  )

  it(
    "cancels its steps when the caller is cancelled",
    function()
      assert.same(
        {},
        run.main [[
        local task = eddy.task(eddy.flow.map, { 1, 2 }, function() eddy.sleep(100); print "finished" end)
        eddy.sleep(1); task:cancel()]]
      )
    end
  )
end)

describe("eddy.log", function()
  it("keeps users' text inside one record", function()
    local result = run.app [[eddy.main(function() eddy.log.warn("a\nerror b\27\255", { ["k\n"] = "x\ny", n = 1 }) end)]]
    assert.equal('1970-01-01T00:00:00.000Z warn a\\nerror b\\x1b\\xff "k\\n"="x\\ny" n=1\n', result.stderr)
    assert.equal("", result.stdout)
  end)

  it("writes JSON records with exact fields", function()
    local source = [[eddy.main(function()
      eddy.log.debug "hidden"
      eddy.log.info('say "hi"', { id = eddy.json.integer "9007199254740993", bad = 0 / 0 })
    end)]]
    assert.equal(
      '{"time":"1970-01-01T00:00:00.000Z","level":"info","message":"say \\"hi\\"",'
        .. '"fields":{"bad":"nan","id":9007199254740993}}\n',
      run.app(source, { flags = "--clock virtual --log json" }).stderr
    )
    assert.matches("debug hidden", run.app(source, { flags = "--log-level debug" }).stderr)
  end)
end)

it("refuses to write or send a future in place of its value", function()
  local lines = run.main [[
    local future = eddy.future()
    for _, use in ipairs { eddy.json.encode, eddy.json.copy, require("eddy.value.message").to_string } do
      print(select(2, pcall(use, { result = future })).message:match "future:await", (pcall(use, {})))
    end]]
  assert.same({ "future:await\ttrue", "future:await\ttrue", "future:await\ttrue" }, lines)
end)

describe("a task that runs straight after its caller begins to wait", function()
  it("lets what it has started run before the caller goes on, at any depth", function()
    local lines = run.main [[
      local order = {}
      local function descend(depth)
        if depth == 20 then return depth end
        local deepest = eddy.task(function()
          local found = descend(depth + 1)
          eddy.task(function() order[#order + 1] = "side" .. depth end)
          return found
        end):await()
        order[#order + 1] = "back" .. depth
        return deepest
      end
      print(descend(0), #order)
      for depth = 19, 0, -1 do
        assert(table.remove(order, 1) == "side" .. depth and table.remove(order, 1) == "back" .. depth)
      end
      print "in order"]]
    assert.same({ "20\t40", "in order" }, lines)
  end)

  it("can cancel a task that waits for it, directly or not", function()
    local lines = run.main [[
      local outer
      outer = eddy.task(function()
        local _, err = pcall(function()
          eddy.task(function()
            eddy.task(function() outer:cancel() end):await()
            print "middle goes on"
          end):await()
        end)
        print(err.kind, err.where)
      end)
      print((select(2, pcall(outer.await, outer))).kind)
      eddy.sleep(1)
      print(eddy.task(function() eddy.sleep(1); return "not cancelled" end):await())]]
    assert.same({ "cancelled\tapp.lua:5", "cancelled", "middle goes on", "not cancelled" }, lines)
  end)

  it("goes on from any wait, with its variables, after its caller has given up", function()
    local lines = run.main [[
      local slow = setmetatable({}, { __index = function(_, key) eddy.sleep(10); return key end })
      local function descend(depth, ...)
        local own = depth
        local function raise() own = own + 1 end
        if depth == 0 then return slow[select("#", ...)] + coroutine.wrap(function() return slow[1] end)() end
        local _, below = pcall(descend, depth - 1, ...)
        raise()
        return below + own - depth
      end
      local wrong = 0
      for round = 1, 300 do
        local depth, outer = round % 100 == 0 and 3000 or round % 7, 0
        local task = eddy.task(function() outer = descend(depth, "a", "b") end)
        local _, err = pcall(task.await, task, 5)
        collectgarbage("step", 50)
        if err.kind ~= "timeout" or outer ~= 0 then wrong = wrong + 1 end
        task:await()
        if outer ~= depth + 3 then wrong = wrong + 1 end
      end
      print(wrong)]]
    assert.same({ "0" }, lines)
  end)

  it("has none of its caller's lines in a traceback, before or after a wait", function()
    local lines = run.main [[
      for _, delay in ipairs { false, 1 } do
        local task = eddy.task(function() if delay then eddy.sleep(delay) end; error "no" end)
        print((select(2, pcall(task.await, task))).traceback)
      end]]
    assert.same({ "app.lua:2", "app.lua:2" }, lines)
  end)

  it("leaves nothing behind when it has itself awaited a task", function()
    local lines = run.main [[
      local function inner(waits) eddy.task(type, 1):await(); if waits then eddy.sleep(0) end end
      local function kilobytes(rounds)
        for round = 1, rounds do eddy.flow.map({ 1 }, function() eddy.task(inner, round % 2 == 0):await() end) end
        jit.flush(); collectgarbage(); collectgarbage()
        return collectgarbage "count"
      end
      local before = kilobytes(1000)
      print(kilobytes(10000) - before < 100)]]
    assert.same({ "true" }, lines)
  end)

  it("sees one coroutine of its own", function()
    local lines = run.main [[
      local callers = coroutine.running()
      print(eddy.task(function()
        local own = coroutine.running()
        eddy.sleep(1)
        return own ~= callers, own == coroutine.running(), coroutine.status(own)
      end):await())]]
    assert.same({ "true\ttrue\trunning" }, lines)
  end)

  it("does not starve a timer", function()
    local body = [[
      local rang = false
      eddy.after(5, function() rang = true end)
      while not rang do eddy.task(function() end):await() end
      print "rang"]]
    assert.same({ "rang" }, run.main(body, { flags = "" }))
  end)

  it("is not lost when its caller's stack overflows", function()
    local lines = run.main [[
      local started, ended = 0, 0
      local function count() ended = ended + 1 end
      local function descend()
        local task = eddy.task(count)
        started = started + 1
        task:await()
        return 1 + descend()
      end
      print(pcall(descend) == false)
      eddy.sleep(1)
      print(ended >= started, eddy.task(function() return 7 end):await())]]
    assert.same({ "true", "true\t7" }, lines)
  end)
end)

describe("an error", function()
  it("reaches its pcall from inside a C function, and leaves a C function around that pcall unharmed", function()
    local lines = run.main [[
      local caught, list = 0, {}
      for n = 1, 500 do list[n] = n * 7919 % 500 end
      table.sort(list, function(a, b) return not xpcall(error, tostring, "inside") and a < b end)
      local text = ("ab"):rep(300):gsub("a", function() return select(2, pcall(error, "x", 0)) end)
      for _ = 1, 300 do
        if select(2, pcall(string.gsub, "a", "a", function() error("out", 0) end)) == "out" then caught = caught + 1 end
      end
      print(list[1], list[250], list[500], text == ("xb"):rep(300), caught)]]
    assert.same({ "0\t249\t499\ttrue\t300" }, lines)
  end)
end)
