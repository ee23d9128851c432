-- `from = other_loop`, in whole runs of the binary.
local SHELL = require("spec.support.queues").SHELL
local run = require "spec.support.run"

local PRELUDE = [[
  local cep, eddy = require "eddy.cep", require "eddy"
  local function same(event) return event end
  local function now_of(options)
    options.on, options.run = options.on or {}, function(event) return { event.k, cep.now() } end
    return cep.rule("now", options)
  end
  local function timeouts(options)
    options.key, options.time, options.on = "k", "t", { type = "placed" }
    options.run = function(placed)
      local seen = cep.wait({ type = "paid" }, 1000)
      if placed.slow then eddy.sleep(placed.slow) end
      if not seen.matched then return { k = placed.k } end
    end
    return cep.rule("timeouts", options)
  end
]]

local EVENTS = [[
  event() { echo "{\"type\":\"$1\",\"k\":$2,\"t\":$3${4:+,$4}}"; }
  count_to() { seq "$1" | sed 's/.*/{"type":"placed","k":&,"t":&}/'; }
]]

local function shell(app, script) return run.app(PRELUDE .. app, { shell = SHELL .. EVENTS .. script }) end

local function assert_lines(expected, result) assert.same({ expected, "" }, { result.lines, result.stderr }) end

describe("a loop that reads another", function()
  for _, scheduler in ipairs { "main", "pool" } do
    local placed = ("local scheduler = %q\n"):format(scheduler)

    it("gets its results in order, and that one writes only to a `to` of its own, on " .. scheduler, function()
      local app = [[
        local a = eddy.loop("a", { scheduler = scheduler, script = function(e) eddy.emit { e.k } return -e.k end })
        local b = eddy.loop("b", { from = a, scheduler = scheduler, to = "b", script = same })
        eddy.loop("c", { from = b, script = same })
      ]]
      local script = "count_to 20000 | eddy run app.lua >c; cmp b c; head -3 c; wc -l <c; grep -v , c | tail -1"
      assert_lines({ "[1]", "-1", "[2]", "40000", "-20000" }, shell(placed .. app, script))
    end)

    it("goes by the time at which each result fell due, through a script and a slow call, on " .. scheduler, function()
      local app = [[
        local a = eddy.loop("a", { script = timeouts { scheduler = scheduler, lateness = 0 } })
        local b = eddy.loop("b", { from = a, scheduler = scheduler, script = same })
        eddy.loop("c", { from = b, script = now_of {} })
      ]]
      local script = [[{ event placed 1 10 '"slow":100'; event placed 2 20; event placed 3 5000; } | eddy run app.lua]]
      assert_lines({ "[1,1010]", "[2,1020]", "[3,6000]" }, shell(placed .. app, script))
    end)

    it("reaches its deadlines while the other has nothing to do, on " .. scheduler, function()
      local app = [[
        local sent
        local from = eddy.source.custom { next = function()
          if sent then eddy.sleep "1h" end
          sent = not sent or nil
          return sent and { type = "placed", k = 1, t = 0 }
        end }
        local a = eddy.loop("a", { from = from, script = timeouts { scheduler = scheduler } })
        local function wait() return { cep.wait({}, "10m").outcome, cep.now(), eddy.now() < 602000 } end
        eddy.loop("b", { from = a, script = cep.rule("quiet", { on = {}, run = wait }) })
      ]]
      assert_lines({ '["timeout",601000,true]' }, shell(placed .. app, "eddy run app.lua --clock virtual"))
    end)
  end

  it("merges by time the inputs that a script read one after another", function()
    local app = [[
      local a = eddy.loop("a", { from = "in/*", script = same })
      eddy.loop("b", { from = a, script = timeouts { lateness = 0 } })
    ]]
    local script = "mkdir in; count_to 9000 >in/1; sed 's/placed/paid/; 7d' in/1 >in/2; eddy run app.lua"
    assert_lines({ '{"k":7}' }, shell(app, script))
  end)

  it("merges two loops by their results' times, also if one reads the other", function()
    local app = [[
      local a = eddy.loop("a", { script = timeouts {} })
      local function later(e) cep.wait({ never = true }, 0.5) return { k = -e.k } end
      local b = eddy.loop("b", { from = a, script = cep.rule("later", { key = "k", on = {}, run = later }) })
      eddy.loop("c", { from = eddy.source.merge { b, a }, script = now_of {} })
    ]]
    local script = "count_to 120000 | eddy run app.lua >out; head -3 out; wc -l <out; cut -d, -f2 out | sort -nc"
    assert_lines({ "[1,1001]", "[-1,1001.5]", "[2,1002]", "240000" }, shell(app, script))
  end)

  it("gets the results of events that are pushed after the source has ended", function()
    local app = [[
      local a = eddy.loop("a", { from = eddy.source.list {}, script = same })
      eddy.loop("b", { from = a, script = timeouts {} })
      eddy.main(function()
        for _, event in ipairs { { type = "placed", k = 1 }, { type = "placed", k = 2 }, { type = "paid", k = 1 } } do
          eddy.sleep(10)
          event.t = eddy.now()
          a:push(event)
        end
      end)
    ]]
    assert_lines({ '{"k":2}' }, shell(app, "eddy run app.lua --clock virtual"))
  end)

  it("gets whole lists with `batch`, and leaves out what `where` rules out", function()
    local app = [[
      local a = eddy.loop("a", { script = function(e) eddy.sleep(1) return e end })
      eddy.loop("b", { from = a, where = { k = cep.gt(1) }, batch = { size = 3, wait = "1h" },
        script = function(list) return #list end })
    ]]
    assert_lines({ "3", "3", "1" }, shell(app, "count_to 8 >in; eddy run app.lua --from in"))
  end)

  it("finishes the other's events in progress at a shutdown", function()
    local app = [[
      local function slow(e) eddy.shutdown() eddy.sleep(20) return e end
      local a = eddy.loop("a", { from = "queue:in", script = slow })
      eddy.loop("b", { from = a, script = now_of { time = "t", durable = false } })
    ]]
    assert_lines({ "[1,5]", "0" }, shell(app, "event placed 1 5 | push in; eddy run app.lua; total in"))
  end)

  it("finishes them also if the shutdown comes before it has begun", function()
    local app = [[
      local b
      local function slow(e) eddy.shutdown() b:start() eddy.sleep(20) return e end
      local a = eddy.loop("a", { from = "queue:in", script = slow })
      b = eddy.loop("b", { from = a, autostart = false, script = now_of { time = "t", durable = false } })
    ]]
    assert_lines({ "[1,5]", "0" }, shell(app, "event placed 1 5 | push in; eddy run app.lua; total in"))
  end)

  it("keeps an event unsettled until every reader has its results", function()
    local app = [[
      local a = eddy.loop("a", { from = "queue:in", script = same })
      eddy.loop("b", { from = a, to = "b", script = same })
      eddy.loop("c", { from = a, script = same, autostart = eddy.args[1] ~= nil })
    ]]
    local script = [[numbers 1 | push in; start; await 'test -s b'; total in; stop; total in
      start -- all; await 'test $(total in) = 0'; stop]]
    assert.same({ "1", "status 0", "1", '{"n":1}', "status 0" }, shell(app, script).lines)
  end)

  it("keeps its failures apart from the first loop's, for a retry of its own", function()
    local app = [[
      local a = eddy.loop("a", { from = "queue:in?drain=true", script = function(e) return { m = e.n } end })
      eddy.loop("b", {
        from = eddy.source.merge { a, "queue:loop.b?drain=true" },
        script = function(e) return assert(e.m ~= 2 or eddy.args[1], eddy.permanent "no") and e.m end,
      })
    ]]
    local script = [[numbers 1 2 3 | push in; eddy run app.lua; echo $?; total in-poison; total loop.b-poison
      eddy queue retry loop.b; eddy run app.lua -- mended]]
    local result = shell(app, script)
    assert.same({ "1", "3", "0", "0", "1", "2" }, result.lines)
    assert.matches('loop "b": result 2 of loop:a/queue:in failed', result.stderr, 1, true)
  end)

  it("fails the run if it was never started", function()
    local app = [[eddy.loop("b", { from = eddy.loop("a", { script = same }), script = same, autostart = false })]]
    local result = shell(app, "numbers 1 2 | eddy run app.lua")
    assert.equal(1, result.status)
    assert.matches('2 results of loop "a" never ran', result.stderr)
  end)

  local SOURCES = { ["queue:in"] = "push in", ["in?follow=true"] = "cat >>in" }
  local FIRSTS = {
    script = "function(e) eddy.emit(e) return e end",
    rule = [[cep.rule("r", { key = "k", time = "t", lateness = 0, scheduler = "pool", on = {},
      run = function(e) eddy.emit { k = e.k, luck = math.random() } return { k = e.k } end })]],
  }
  for from, put in pairs(SOURCES) do
    for kind, first in pairs(FIRSTS) do
      -- A second reader that has not started makes every result come again.
      it(("counts each result of a %s on %s once, through a kill"):format(kind, from), function()
        local app = ([[
          local a = eddy.loop("a", { from = %q, script = %s })
          local function twice(e)
            eddy.emit { e.k, cep.wait({}).outcome }
            cep.wait({})
            return "a third"
          end
          local rule = cep.rule("twice", { key = "k", on = {}, overlap = false, run = twice })
          eddy.loop("b", { from = a, to = "b", script = rule })
          eddy.loop("c", { from = a, to = "c", script = same, autostart = eddy.args[1] ~= nil })
        ]]):format(from, first)
        local script = ([[count_to 100 | %s; touch b c
          start; await 'test $(wc -l <b) = 100'; sleep 0.1; kill -9 $consumer; wait $consumer 2>/dev/null
          start -- all; await 'test $(wc -l <c) = 200'; stop; sort -u b | wc -l; grep -c third b]]):format(put)
        assert.same({ "status 0", "100", "0" }, shell(app, script).lines)
      end)
    end
  end

  it("is not passed by its rule's clock while the first loop tries a queue's message again", function()
    local app = [[
      local a = eddy.loop("a", { from = "queue:a?drain=true", backoff = 50, script = function(e)
        return e.type == "paid" and eddy.event().attempt == 1 and error "down" or e
      end })
      eddy.loop("b", { from = a, script = timeouts { lateness = 0 } })
    ]]
    local script = "{ event placed 1 0; event paid 1 10; event placed 2 5000; } | push a; eddy run app.lua 2>log"
    local result = shell(app, script)
    assert.same({ 0, { '{"k":2}' } }, { result.status, result.lines })
  end)

  it("counts each result of a batch once, though a restart would have its lists form otherwise", function()
    local app = [[
      local a = eddy.loop("a", { from = "queue:a" .. (eddy.args[2] or ""), key = "type",
        batch = { size = tonumber(eddy.args[1]), wait = 10 },
        script = function(list) for _, e in ipairs(list) do eddy.emit(e) end end })
      eddy.loop("b", { from = a, to = "b", script = cep.rule("each", { on = {}, run = function(e) return e.k end }) })
      eddy.loop("c", { from = a, to = "c", script = same, autostart = eddy.args[2] ~= nil })
    ]]
    local script = [[count_to 12 | push a; touch b; start -- 4; await 'test $(wc -l <b) = 12'; stop
      eddy run app.lua -- 3 '?drain=true' 2>>log; sort -n b | xargs; wc -l <c]]
    assert.same({ "status 0", "1 2 3 4 5 6 7 8 9 10 11 12", "12" }, shell(app, script).lines)
  end)

  it("keeps results in order of time across a restart", function()
    local app = [[
      local a = eddy.loop("a", { from = "queue:a?drain=true", script = timeouts { lateness = 0 } })
      local b = eddy.loop("b", { from = "queue:b?drain=true", script = now_of { time = "t" },
        autostart = eddy.args[1] ~= nil })
      local function first(e) return e.k or e[1] end
      eddy.loop("c", { from = eddy.source.merge { a, b }, script = cep.rule("first", { on = {}, run = first }) })
    ]]
    local script = "event placed 1 5000 | push a; event placed 2 10 | push b; eddy run app.lua; eddy run app.lua -- all"
    assert.same({ "2", "1" }, shell(app, script).lines)
  end)

  it("may be added and removed by a reload", function()
    local app = [[
      local a = eddy.loop("a", { from = "queue:in", script = same })
      if io.open "read" then eddy.loop("b", { from = a, script = function(e) return e.n end }) end
    ]]
    local script = [[give() { numbers $1 | push in; await 'test $(total in) = 0'; }
      start; give 1; touch read; eddy reload >/dev/null; give 2; eddy reload >/dev/null; give 3
      rm read; eddy reload >/dev/null; give 4; stop]]
    assert.same({ '{"n":1}', "2", "3", '{"n":4}', "status 0" }, shell(app, script).lines)
  end)

  it("cannot form a circle, or read a loop twice", function()
    local circle = run.app [[
      local eddy, b = require "eddy", nil
      local a = eddy.loop("a", { from = b, script = print })
      b = eddy.loop("b", { from = a, script = print })
    ]]
    assert.matches("app.lua:2.*circle", circle.stderr)
    local merged = run.app [[
      local eddy, b = require "eddy", nil
      local a = eddy.loop("a", { from = eddy.source.merge { "-", b }, script = print })
      b = eddy.loop("b", { from = a, script = print })
    ]]
    assert.matches("app.lua:2.*item 2 is nil.*circle", merged.stderr)
    local nested = [[local s, one = eddy.source, "-"
      eddy.loop("a", { from = s.merge { s.merge { one }, s.list { 2 } }, script = same })]]
    assert.same({ "2" }, shell(nested, "eddy run app.lua </dev/null").lines)
    local twice = run.app [[
      local eddy = require "eddy"
      local a = eddy.loop("a", { script = print })
      eddy.loop("b", { from = eddy.source.merge { a, a }, script = print })
    ]]
    assert.matches('app.lua:3.*reads loop "a" twice', twice.stderr)
  end)
end)
