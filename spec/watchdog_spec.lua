local run = require "spec.support.run"

local SPINS = {
  "while true do end",
  "local x = 0; for i = 1, math.huge do x = x + i % 7 end",
  "while true do pcall(function() while true do end end) end",
  "while true do xpcall(function() while true do end end, function(err) return err end) end",
  "return pcall(function() while true do end end)",
  "while true do coroutine.resume(coroutine.create(function() while true do end end)) end",
  "local function again() return again() end; again()",
  "::top:: goto top",
  "table.sort({ 1, 2 }, function() while true do end end)",
  "while true do eddy.json.encode { eddy.now() } end",
  "local t = {}; while true do t[1] = { ('x'):rep(10) } end",
  "local ffi = require 'ffi'; ffi.cdef 'void *memchr(const void *, int, size_t);';"
    .. "local big = ffi.new 'char[4000000]'; while true do ffi.C.memchr(big, 1, 4e6) end",
  "table.move({}, 1, 2e9, 1); while true do end",
  "eddy.sleep(1); while true do end",
}

local function app(options, spins, more)
  local bodies = {}
  for index, spin in ipairs(spins) do
    bodies[index] = "function() " .. spin .. " end"
  end
  local source = [[local spins = { %s }
    eddy.loop("l", { %s
      script = function(n) if n > 0 then return spins[n]() end; return n end,
      on_failure = function(err, n) print(err.kind, n) end })]]
  return source:format(table.concat(bodies, ",\n"), options) .. (more or "")
end

describe("the watchdog", function()
  for _, options in ipairs { "", "scheduler = 'pool', ordered = false," } do
    it("stops every kind of endless loop, and the events around it run: " .. options, function()
      local input, expected = {}, {}
      for index = 1, #SPINS do
        input[#input + 1], input[#input + 2] = index, 0
        expected[#expected + 1], expected[#expected + 2] = "runaway\t" .. index, "0"
      end
      local result = run.app(app(options, SPINS), { input = input, flags = "--time-limit 50ms --threads 4" })
      table.sort(expected)
      table.sort(result.lines)
      assert.same({ 1, expected }, { result.status, result.lines })
      assert.matches("runaway: app.lua:1: the handler computed for 50ms", result.stderr)
    end)
  end

  local BUSY = "local began = os.clock(); while os.clock() - began < %s do end"

  it("counts each handler apart, and starts again after a wait", function()
    local spin = ("for _ = 1, 3 do %s; eddy.sleep(0) end; %s"):format(BUSY:format(0.04), BUSY:format(0.04))
    assert.same({}, run.output(app("", { spin }), { input = { 1, 1, 1 }, flags = "--time-limit 150" }))
  end)

  it(
    "does not count a blocking call",
    function()
      assert.same({}, run.output(app("", { "os.execute 'sleep 0.3'" }), { input = "1", flags = "--time-limit 100ms" }))
    end
  )

  it("takes a declaration's own limit, also in its tasks", function()
    local spin = "eddy.task(function() " .. BUSY:format(0.25) .. " end):await()"
    assert.same({}, run.output(app("time_limit = false,", { spin }), { input = "1", flags = "--time-limit 100ms" }))
    assert.same({ "runaway\t1" }, run.app(app("time_limit = 20,", { spin }), { input = "1" }).lines)
  end)

  it("fails a task, a step, an actor, a timer and main that return what pcall gives", function()
    local result = run.app(
      [[local function spin() return pcall(function() while true do end end) end
      local function rest() eddy.sleep(1); return "rested" end
      local Spinner = eddy.actor("Spinner", { on = { spin = spin, rest = rest } })
      local function kind(...) return select(2, pcall(...)).kind end
      eddy.main(function()
        local task, ref = eddy.task(spin), Spinner:spawn()
        print(kind(task.await, task), kind(eddy.flow.parallel, { spin }), kind(ref.ask, ref, "spin"))
        Spinner:spawn():tell "spin"
        print(Spinner:spawn():ask "rest")
        eddy.after(1, spin)
        eddy.sleep(5)
        return spin()
      end)]],
      { flags = "--time-limit 50ms" }
    )
    assert.same({ 1, { "runaway\trunaway\trunaway", "rested" } }, { result.status, result.lines })
    assert.matches("a timer failed: runaway", result.stderr)
  end)

  it("does not count an actor's time against its asker", function()
    local more = ([[
      Slow = eddy.actor("Slow", { time_limit = false, on = { go = function() %s end } })]]):format(BUSY:format(0.4))
    local spin = "local slow = Slow:spawn(); eddy.sleep(20); slow:ask 'go'; " .. BUSY:format(0.06)
    local source = "local Slow\n" .. app("", { spin }, more)
    assert.same({}, run.output(source, { input = "1", flags = "--time-limit 200ms" }))
  end)

  it("stops main, a timer and the top level", function()
    local flags = { flags = "--time-limit 100ms" }
    assert.equal(1, run.app("eddy.main(function() while true do end end)", flags).status)
    assert.equal(2, run.app("while true do end", flags).status)
    local result =
      run.app("eddy.main(function() eddy.after(1, function() while true do end end); eddy.after(2, print) end)", flags)
    assert.equal("\n", result.stdout)
    assert.matches("a timer failed: runaway", result.stderr)
  end)

  it("names a handler that is stuck in a C call, and still stops those on other cells", function()
    local source = [[
      local stuck = eddy.script("backtrack", function() return ("a"):rep(60):find(("a*"):rep(20) .. "b") end,
        { time_limit = 20 })
      local spin = eddy.script("spin", function() while true do end end, { scheduler = "sticky", time_limit = 200 })
      eddy.main(function() stuck:run(); spin:run(nil, nil, function(err) print(err.kind) end) end)]]
    local shell = [[
      eddy run app.lua >out 2>log &
      await 'grep -qs runaway out && grep -qs stuck log'; kill -KILL $!; cat out log]]
    local result = run.app(source, { shell = shell })
    assert.matches('^runaway\n.*script "backtrack" is past its time limit', result.stdout)
  end)

  it("refuses a limit that is no duration", function()
    local result = run.app("return print", { flags = "--time-limit soon" })
    assert.equal(2, result.status)
    assert.matches("%-%-time%-limit must be a duration", result.stderr)
  end)
end)

describe("the memory limit", function()
  local HOGS = {
    "local t = {}; while true do t[#t + 1] = { #t } end",
    "local t = {}; for i = 1, math.huge do t[i] = i end",
    "local s = 'x'; while true do s = s .. s end",
    "return #('x'):rep(1e9)",
    "local t = {}; while true do t[#t + 1] = tostring(#t):rep(1e4); eddy.sleep(0) end",
  }
  local flags = "--memory-limit 32MB --time-limit 1m --threads 2"

  for _, options in ipairs { "", "scheduler = 'pool', concurrency = 1," } do
    it("fails the handler that allocates, and no other: " .. options, function()
      local result = run.app(app(options, HOGS), { input = { 1, 0, 2, 0, 3, 0, 4, 0, 5, 0 }, flags = flags })
      table.sort(result.lines)
      assert.equal("0 0 0 0 0 memory\t1 memory\t2 memory\t3 memory\t4 memory\t5", table.concat(result.lines, " "))
      -- On a pool, the figure includes what other cells have not yet had the time to collect.
      local held = options == "" and "3%d" or "[34]%d"
      assert.matches(
        "memory: app.lua:5: the app holds " .. held .. " MB, and %-%-memory%-limit is 32 MB",
        result.stderr
      )
    end)
  end

  for _, size in ipairs { 100, 10000 } do
    it(("soon fails a compiled loop that waits after each %d bytes"):format(size), function()
      local source = [[
        eddy.main(function()
          local kept = {}
          local most, size = 3e7 / %d, %d
          while #kept < most do kept[#kept + 1] = { ("x"):rep(size) .. #kept }; eddy.sleep(0) end
        end)]]
      local result = run.app(source:format(size, size), { flags = "--memory-limit 16MB" })
      assert.is_true(tonumber(result.stderr:match "the app holds (%d+) MB" or 99) <= 24, result.stderr)
    end)
  end

  for _, first in ipairs { "", "cep.now()" } do
    it("refuses a rule's starts until its instances have made room: " .. first, function()
      local source = [[
        local cep = require "eddy.cep"
        return cep.rule("r", { time = "t", on = {}, run = function(e) %s cep.wait({ never = true }, 5); return e.t end })]]
      local input, filler = {}, ("x"):rep(20000)
      for count = 1, 1201 do
        input[count] = ('{"t":%d,"filler":"%s%d"}'):format(count <= 1200 and 0 or 10, filler, count)
      end
      local result = run.app(source:format(first), { input = input, flags = "--memory-limit 16MB --time-limit 1m" })
      assert.matches('rule "r" cannot start an instance: the app holds 1%d MB', result.stderr)
      assert.is_true(#result.lines > 300 and #result.lines < 900, #result.lines)
      assert.equal("10", result.lines[#result.lines])
    end)
  end

  local function bulky(count, event_at)
    local input, filler = {}, ("x"):rep(20000)
    for number = 1, count do
      input[number] = ('{%s,"filler":"%s%d"}'):format(event_at(number), filler, number)
    end
    return input
  end

  local ENDLESS = "cep.on({ n = 0 }, { count = { 1e9, math.huge } })"
  for name, case in pairs {
    dormant = { "", "cep.wait(" .. ENDLESS .. ", 5)" },
    awake = { "", "cep.now(); cep.collect({ n = 0 }, 5)" },
    ["with a predicate"] = { "", "cep.collect(function(other) return other.n == 0 end, 5)" },
    ["with a predicate that cannot be interrupted"] = { "", "cep.collect(type, 5)" },
    ["dormant and durable"] = { "durable = true,", "cep.wait(" .. ENDLESS .. ", 5)" },
    ["awake and durable"] = { "durable = true,", "cep.now(); cep.collect({ n = 0 }, 5)" },
  } do
    it("fails the instance whose trace outgrows it: " .. name, function()
      local source = [[
        local cep = require "eddy.cep"
        return cep.rule("r", { time = "t", on = { n = cep.gt(0) }, %s run = function(e) %s; return e.n end })]]
      local input = bulky(1500, function(number) return ('"t":0,"n":%d'):format(({ 1, [1500] = 2 })[number] or 0) end)
      local result =
        run.app(source:format(unpack(case)), { input = input, flags = "--memory-limit 16MB --time-limit 1m" })
      assert.same({ 1, { "2" } }, { result.status, result.lines }, result.stderr)
      assert.matches("line 1 of .*memory: .*the app holds 2%d MB", result.stderr)
    end)
  end

  it("sends events that wait to be sorted to the disk, and fails none", function()
    local source = [[return require("eddy.cep").rule("r", {
      time = "t", lateness = 5, on = { t = 20 }, run = function(e) return e.t end })]]
    local input = bulky(1502, function(number) return '"t":' .. math.max(0, 10 * (number - 1500)) end)
    local result = run.app(source, { input = input, flags = "--memory-limit 16MB --time-limit 1m" })
    assert.same({ 0, { "20" }, "" }, { result.status, result.lines, result.stderr })
    local shell = "TMPDIR=missing eddy run app.lua --memory-limit 16MB"
    assert.matches("missing", run.app(source, { input = input, shell = shell }).stderr)
  end)

  it("does not refuse a rule's starts for what a failed instance has left behind", function()
    local source = [[
      return require("eddy.cep").rule("r", { on = {}, run = function(n)
        local kept = {}
        while n == 1 do kept[#kept + 1] = ("x"):rep(1e4) .. #kept end
        return n
      end })]]
    local result = run.app(source, { input = { "1", "2", "3" }, flags = "--memory-limit 16MB --time-limit 1m" })
    assert.same({ "2", "3" }, result.lines, result.stderr)
  end)

  it("is not passed by garbage, in this cell or another", function()
    local source = [[
      local function churn(kept_mb)
        local kept = {}
        for i = 1, kept_mb * 100 do kept[i] = tostring(i):rep(1e4):sub(1, 1e4) end
        for i = 1, 10000 do kept.last = ("x"):rep(1e4) .. i end
        return #kept
      end
      local elsewhere = eddy.script("elsewhere", churn)
      eddy.main(function() print(elsewhere:call(15), churn(24)) end)]]
    assert.same({ "1500\t2400" }, run.output(source, { flags = flags }))
  end)

  it(
    "refuses a size that it cannot read",
    function() assert.equal(2, run.app("return print", { flags = "--memory-limit lots" }).status) end
  )
end)
