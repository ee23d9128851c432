local cep = require "eddy.cep"
local eddy = require "eddy"
local run = require "spec.support.run"
local testing = require "eddy.testing"

describe("eddy.testing", function()
  it("settles without moving the time, and advances exactly", function()
    local seen = {}
    eddy.task(function() seen[1] = eddy.process.run({ "echo", "real" }).stdout end)
    eddy.after("15m", function() seen[2] = eddy.task(eddy.now):await() end)
    testing.settle()
    assert.same({ { "real\n" }, 0 }, { seen, eddy.now() })
    testing.advance(15 * 60000 - 1)
    assert.is_nil(seen[2])
    testing.advance(1)
    assert.equal(15 * 60000, seen[2])
  end)

  it("feeds a script that waits, fails and forgets to settle", function()
    local results, failures = testing.feed(function(event, success, failure)
      eddy.sleep "1h"
      if event.n == 1 then success(event) end
      if event.n == 2 then failure "two" end
    end, { { n = 1 }, { n = 2 }, { n = 3 } })
    assert.same({ { n = 1 } }, results)
    assert.same({ "two", { n = 2 }, "deadlock" }, { failures[1].message, failures[1].event, failures[2].error.kind })
  end)

  it("feeds a rule to the end of its input, call-outs included, as often as asked", function()
    local rule = cep.rule("late", {
      time = "t",
      on = { type = "a" },
      run = function()
        eddy.sleep "1m"
        return cep.wait({ type = "b" }, "15m").outcome
      end,
    })
    assert.same({ "timeout" }, (testing.feed(rule, { { t = 0, type = "a" } })))
    assert.same({ "matched" }, (testing.feed(rule, { { t = 0, type = "a" }, { t = 1, type = "b" } })))
  end)

  it("gives a probe that stands for its ref", function()
    local probe = testing.probe()
    local Echo = eddy.actor("Echo", { scheduler = "pool", otherwise = function(_, to, n) to:tell("got", n) end })
    Echo:spawn():tell(probe, 7)
    assert.same({ "got", 7 }, { probe:expect() })
    assert.equal("timeout", select(2, pcall(probe.expect, probe, "1h")).kind)
  end)

  it("stops a runaway script", function()
    local function spin()
      while true do
      end
    end
    assert.equal("runaway", select(2, testing.feed(spin, { 1 }, { time_limit = 20 }))[1].kind)
  end)
end)

describe("each test", function()
  local state = eddy.state("outside", { list = {} })
  local Calls = eddy.channel("Calls", { call = {} })
  local Counter = eddy.actor("Counter", {
    init = function(self) self.n = 0 end,
    otherwise = function(self)
      self.n = self.n + 1
      return self.n
    end,
  })
  local leaked, heard = 0, 0
  local function leak() leaked = leaked + 1 end
  Calls:subscribe("outside", { call = function() heard = heard + 1 end })

  for round = 1, 2 do
    it("gets a fresh host, round " .. round, function()
      assert.equal(0, eddy.now())
      assert.is_nil(eddy.find "/named")
      assert.same({ {}, {} }, { state.list, eddy.state "inside" })
      assert.equal(1, Counter:get("key"):ask "count")
      heard = 0
      Calls:subscribe("inside", { call = function() heard = heard + 1 end })
      Calls:publisher().call()
      testing.advance "1h"
      assert.same({ 0, 2 }, { leaked, heard })

      state.list[1], eddy.state("inside").n = 1, 1
      eddy.actor("Named", { otherwise = leak }):with({ name = "named" }):spawn():tell_after(1, "late")
      eddy.every(1, leak)
      eddy.task(function()
        eddy.sleep(1)
        leak()
      end)
      eddy.loop("ticks", { from = eddy.source.timer(1), script = leak })
    end)
  end
end)

describe("eddy test", function()
  it("loads, for each test, an app that uses the global eddy and declares a C type", function()
    local app = [[require("ffi").cdef "struct point { int x; };"; return eddy.actor("A", {})]]
    local spec = [[for _ = 1, 2 do it("spawns", function() require("app"):spawn() end) end]]
    local result = run.shell("eddy test", { files = { ["app.lua"] = app, ["spec/a_spec.lua"] = spec } })
    assert.matches("2 successes / 0 failures / 0 errors", result.stdout)
  end)

  it("fails a stuck or wrong test, survives a shutdown, and runs the rest, in every file", function()
    local spec = [[
      local eddy = require "eddy"
      it("is stuck", function() eddy.future():await() end)
      local function two() return 2 end
      it("is wrong", function() assert.equal(1, eddy.actor("A", { otherwise = two }):spawn():ask(0)) end)
      it("shuts down", function() eddy.shutdown(); eddy.sleep "1h" end)
      it("passes", function() assert.equal(0, eddy.now()) end)]]
    local result = run.shell("eddy test", { files = { ["spec/a_spec.lua"] = spec, ["spec/b_spec.lua"] = spec } })
    assert.equal(1, result.status)
    assert.matches("4 successes / 2 failures / 2 errors", result.stdout)
    assert.matches("deadlock: [^\n]*a_spec.lua:2", result.stdout)
  end)
end)

describe("eddy new", function()
  it("makes an app that runs and passes its spec, and overwrites nothing", function()
    local result = run.shell [[
      eddy new a/b && cd a/b && eddy run app.lua <events.jsonl && eddy test | grep -o '2 successes / 0 failures'
      echo mine >app.lua; eddy new .; echo $?; cat app.lua]]
    assert.same(
      { '{"alert":"not paid within 15 minutes","order":2}', "2 successes / 0 failures", "2", "mine" },
      result.lines
    )
  end)
end)

describe("a stub", function()
  it("lasts only for the test that made it, also on a module that this test was the first to load", function()
    local result = require("spec.support.run").shell("eddy test a_spec.lua", {
      files = {
        ["a_spec.lua"] = [[
          local eddy, getenv = require "eddy", os.getenv
          local function fake() return "fake" end
          for round = 1, 3 do
            it("round " .. round, function()
              local http = require "eddy.http"
              assert(http.get ~= fake and type(http.post) == "function" and not http.extra and eddy.fs.read)
              assert(os.getenv == getenv and eddy.sleep ~= fake)
              http.get, http.extra, eddy.sleep, eddy.fs = fake, fake, fake, {}
              stub(http, "post")
              stub(os, "getenv")
            end)
          end
          describe("with a stub from its setup", function()
            setup(function() eddy.http.get = fake end)
            for round = 1, 2 do
              it("round " .. round, function() assert.equal("fake", eddy.http.get()) end)
            end
          end)]],
      },
    })
    assert.matches("5 successes / 0 failures / 0 errors", result.stdout)
  end)
end)
