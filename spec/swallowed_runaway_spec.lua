-- After `return pcall(...)` no instruction of the user's is left to raise a runaway at.
local run = require "spec.support.run"

local PRELUDE = [[local cep = require "eddy.cep"
  local function spin() return pcall(function() while true do end end) end
  -- Spins for the first event, row or call. Any other gives `value`.
  local function once(value)
    local calls = 0
    return function() calls = calls + 1; if calls == 1 then return spin() end; return value end
  end
  local function rest(value) eddy.sleep(1); return value end
  local function window(given)
    given.time, given.tumbling, given.compute = "t", "1s", given.compute or { n = cep.count() }
    given.run = given.run or function(row) return rest(row.from) end
    return cep.window("w", given)
  end
  local function echo(event) return rest(event.t) end
]]

-- The source of an app, and what it gives for two events if only the first call fails.
local CASES = {
  ["a window's run"] = { "return window { run = once(1000) }", "1000" },
  ["a window's key"] = { "return window { key = once 'k' }", "1000" },
  ["an aggregate's field"] = { "return window { compute = { n = cep.distinct(once(1)) } }", "1000" },
  ["a fold"] = { "return window { compute = { n = cep.fold(0, once(1)) } }", "1000" },
  ["a window's on"] = { "return window { on = once(true) }", "1000" },
  ["a rule's key"] = { "return cep.rule('r', { key = once 'k', time = 't', on = {}, run = echo })", "1000" },
  ["a rule's on"] = { "return cep.rule('r', { time = 't', on = once(true), run = echo })", "1000" },
  ["a step"] = {
    "local body = once(1000); return cep.rule('r', { time = 't', on = {}, run = function() "
      .. "return (cep.step('s', body, { attempts = 1 })) end })",
    "1000",
  },
  ["a loop's where"] = { "eddy.loop('l', { where = once(true), script = echo })", "1000" },
  ["a loop's key"] = { "eddy.loop('l', { key = once 'k', script = echo })", "1000" },
  ["a loop's map"] = { "eddy.loop('l', { map = once { t = 1000 }, script = echo })", "1000" },
  ["a loop's route"] = { "eddy.loop('l', { route = once 'k', routes = { a = 'a' }, script = echo })", "1000" },
  ["on_success"] = { "eddy.loop('l', { on_success = once(), script = echo })", "0", "1000" },
  ["eddy.retry"] = {
    "local body = once(1); return function(e) eddy.retry({ attempts = 1 }, body); return echo(e) end",
    "1000",
  },
  ["an actor's init"] = {
    "local A = eddy.actor('A', { init = once(), on = { get = function(_, t) return rest(t) end } })\n"
      .. "return function(e) return (A:get(e.t):ask('get', e.t)) end",
    "1000",
  },
  ["a durable actor's handler"] = {
    "local A = eddy.actor('A', { durable = true, on = { get = once(1000) } })\n"
      .. "return function(e) return (A:get(e.t):ask 'get') end",
    "1000",
  },
  ["a durable actor's init"] = {
    "local A = eddy.actor('A', { durable = true, init = once(), on = { get = function(_, t) return rest(t) end } })\n"
      .. "return function(e) return (A:get(e.t):ask('get', e.t)) end",
    "1000",
  },
  ["an actor's on_stop"] = {
    "local A = eddy.actor('A', { on_stop = once(), on = { get = function(_, t) return rest(t) end } })\n"
      .. "return function(e) local a = A:spawn(); local t = a:ask('get', e.t); a:stop(); return rest(t) end",
    "0",
    "1000",
  },
}

describe("a runaway that a tail call of pcall has caught", function()
  for name, case in pairs(CASES) do
    it("fails " .. name .. ", and nothing after it", function()
      local result = run.app(PRELUDE .. case[1], { input = { '{"t":0}', '{"t":1000}' }, flags = "--time-limit 50ms" })
      assert.same({ unpack(case, 2) }, result.lines, result.stderr)
      assert.matches("runaway: app.lua:2: [^\n]*the handler computed for 50ms", result.stderr)
    end)
  end

  for _, call in ipairs {
    "xpcall(loop, debug.traceback)",
    "pcall(eddy.retry, { attempts = 2 }, loop)",
    "coroutine.resume(coroutine.create(loop))",
    "pcall(pcall, coroutine.wrap(loop))",
    "pcall(function(...) return pcall(table.sort, { ... }, loop) end, 1, 2)",
  } do
    it("also fails after " .. call, function()
      local source = "local function loop() while true do end end; return window { run = function() return %s end }"
      local result = run.app(PRELUDE .. source:format(call), { input = '{"t":0}', flags = "--time-limit 50ms" })
      assert.same({ 1, {} }, { result.status, result.lines })
      assert.matches("runaway: app.lua", result.stderr)
    end)
  end

  it("leaves the protected calls around a failed task able to return, and to catch", function()
    local source = [[eddy.main(function()
      print(pcall(function() local task = eddy.task(spin); return select(2, pcall(task.await, task)).kind end))
      print(pcall(error, "caught"))
    end)]]
    assert.same({ "true\trunaway", "false\tcaught" }, run.output(PRELUDE .. source, { flags = "--time-limit 50ms" }))
  end)
end)
