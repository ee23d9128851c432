local json = require "eddy.json"
local run = require "spec.support.run"

local PRELUDE = 'local cep = require "eddy.cep"; '

local function lines_of(events)
  local lines = {}
  for index, event in ipairs(events) do
    lines[index] = type(event) == "string" and event or json.encode(event)
  end
  return lines
end

-- Runs one rule on the events. The result's `failures` are the records that went to `failed`.
local function rule(options, events, flags)
  local result = run.app(PRELUDE .. 'return cep.rule("r", { ' .. options .. " })", {
    input = lines_of(events),
    flags = "--failed failed.jsonl " .. (flags or "--clock virtual"),
    keep = { "failed.jsonl" },
  })
  result.failures = run.records(result.files["failed.jsonl"])
  return result
end

local function assert_failure(failure, kind, id, text)
  assert.same({ kind, id }, { failure.error.kind, failure.id })
  assert.matches(text, failure.error.message, 1, true)
end

-- A live source that gives each event after its `after` milliseconds, and then stays open until the shutdown.
local function live(events, options, seconds)
  local source = [[
    local events, taken = eddy.json.decode(%q), 0
    eddy.loop("l", { script = cep.rule("r", { %s }), from = eddy.source.custom { next = function()
      taken = taken + 1
      eddy.sleep(events[taken] and events[taken].after or "1d")
      return events[taken]
    end } })
    eddy.main(function() eddy.sleep(%d * 1000); eddy.shutdown { now = true } end)]]
  return run.app(PRELUDE .. source:format(json.encode(events), options, seconds))
end

local NOW = "on = {}, run = function() return cep.now() end"

describe("a rule's time", function()
  it("is read in its unit, by a path or a function", function()
    assert.same({ "1700000000123" }, rule('time = "a.t", unit = "s", ' .. NOW, { '{"a":{"t":1700000000.123}}' }).lines)
    assert.same({ "1700000000123.5" }, rule('time = "t", unit = "ns", ' .. NOW, { '{"t":1700000000123500000}' }).lines)
    assert.same({ "1.5" }, rule('time = "1", unit = "us", ' .. NOW, { "[[1500]]" }).lines)
    assert.same({ "8" }, rule("time = function(e) return 2 * e.t end, " .. NOW, { { t = 4 } }).lines)
  end)

  it("fails one event if it is missing, unreadable or late", function()
    local times = { 5000, json.null, "noon", 1700000000, 1.7e15, "03/01/2026", 3500, 5000 }
    local events = {}
    for index, value in ipairs(times) do
      events[index] = { at = value }
    end
    local result = rule('time = "at", lateness = 0, ' .. NOW, events)
    assert.same({ 0, { "5000", "5000" } }, { result.status, result.lines })
    assert_failure(result.failures[1], "invalid", 2, '"at" is missing')
    assert_failure(result.failures[2], "invalid", 3, '"at" is "noon"')
    assert_failure(result.failures[3], "invalid", 4, 'unit = "s"')
    assert_failure(result.failures[4], "invalid", 5, 'unit = "us"')
    assert_failure(result.failures[5], "invalid", 6, "time_format")
    assert_failure(result.failures[6], "late", 7, 'lateness = "1500ms"')
    assert.same({ at = 3500 }, result.failures[6].event)
  end)

  it("sorts events within the lateness, ties by arrival", function()
    local events =
      { { t = 5, n = 1 }, { t = 3, n = 2 }, { t = 5, n = 3 }, { t = 9, n = 4 }, { t = 4, n = 5 }, { t = 3 } }
    local result = rule('time = "t", lateness = 5, on = {}, run = function(e) return e.n end', events)
    assert.same({ "2", "5", "1", "3", "4" }, result.lines)
    assert_failure(result.failures[1], "late", 6, 'lateness = "6ms"')
  end)

  local WAIT = "on = { go = true }, run = function() return { cep.wait({ x = 1 }, '8s').outcome, eddy.now() } end"

  for _, scheduler in ipairs { "main", "pool" } do
    local placed = ('scheduler = "%s", '):format(scheduler)

    it("goes by the clock if there is none, on " .. scheduler, function()
      local result = live({ { after = 1000, go = true }, { after = 9000, go = true } }, placed .. WAIT, 12)
      assert.same({ '["timeout",9000]' }, result.lines)
      assert.matches('dropped 1 live instance of rule "r"', result.stderr)
    end)

    it("goes on during a live source's silence, and is set again by the next event, on " .. scheduler, function()
      local events = {
        { after = 0, t = 100, k = 1, go = true },
        { after = 20000, t = 101, k = 2, go = true },
        { after = 1, t = 102, k = 2, x = 1 },
      }
      local result = live(events, placed .. 'key = "k", time = "t", lateness = 0, advance_after = "5s", ' .. WAIT, 60)
      assert.same({ { '["timeout",8000]', '["matched",20001]' }, "" }, { result.lines, result.stderr })
    end)
  end

  it("waits for advance_after, and releases what is being sorted", function()
    local events = { { after = 0, t = 0, go = true } }
    assert.same({ '["timeout",30000]' }, live(events, 'time = "t", advance_after = "30s", ' .. WAIT, 60).lines)
    assert.same(
      { '["timeout",10000]' },
      live(events, 'time = "t", lateness = "2s", advance_after = "5s", ' .. WAIT, 60).lines
    )
    assert.same({}, live(events, 'time = "t", advance_after = false, ' .. WAIT, 60).lines)
  end)

  it("does not end while events can still be pushed", function()
    local source = [[
      local loop = eddy.loop("l", { from = eddy.source.list {}, script = cep.rule("r", { time = "t", %s }) })
      eddy.main(function()
        loop:push { t = 0, go = true }; eddy.sleep "1m"; loop:push { t = 1, x = 1 }; loop:push { t = 2, go = true }
      end)]]
    assert.same({ '["matched",60000]', '["timeout",60000]' }, run.output(PRELUDE .. source:format(WAIT)))
  end)
end)

describe("a rule", function()
  it("beside another gets every event for a wait on anything that it began straight after a call", function()
    local lines = run.output(PRELUDE .. [[
      local function after_a_call(name)
        local function count() eddy.sleep(1); return #cep.collect({}, 100) end
        return cep.rule(name, { on = { start = true }, run = count })
      end
      local loop = eddy.loop("l", { from = eddy.source.list {}, script = { after_a_call "a", after_a_call "b" } })
      eddy.main(function() loop:push { start = true }; eddy.sleep(10); loop:push {}; loop:push {} end)]])
    assert.same({ "2", "2" }, lines)
  end)

  it("fails a starting event with no key, or past max_instances", function()
    local options =
      'key = "k", max_instances = 2, on = { go = true }, run = function(e) cep.wait {a = 1}; return e.k end'
    local events = { { go = true }, {}, { go = true, k = {} }, { go = true, k = 1 }, { go = true, k = false } }
    events[6] = { go = true, k = 3 }
    local result = rule(options, events)
    assert.same({ "1", "false" }, result.lines)
    assert_failure(result.failures[1], "invalid", 1, '"k" is missing')
    assert_failure(result.failures[2], "invalid", 3, '"k" must give a string')
    assert_failure(result.failures[3], "full", 6, "max_instances")
  end)

  it("reads fields as a script would", function()
    local events = {
      '{"x":1,"skipped":[{"x":2,"y":null},"' .. ("z"):rep(300) .. '"],"x":2}',
      '{"x":2,"x":1}',
      '{"x":2,"x":null}',
      '{"y":{"x":2}}',
      "[[2]]",
      "2",
      '{"y":null,"x":2.0}',
    }
    assert.same({ "1", "7" }, rule("on = { x = 2 }, run = function() return eddy.event().id end", events).lines)
    local source = [[eddy.loop("l", { from = eddy.source.list { { 5, x = 2 }, { 5, x = 3 } },
      script = cep.rule("r", { on = { 5, x = 2 }, run = function(e) return e.x end }) })]]
    assert.same({ "2" }, run.output(PRELUDE .. source))
  end)

  it("refuses to wait where Lua cannot suspend, and to be yielded from", function()
    local options = "on = {}, run = function() %s end"
    local sorting = "table.sort({ 1, 2 }, function() cep.wait {} end)"
    assert_failure(rule(options:format(sorting), { {} }).failures[1], "invalid", 1, "cannot wait here")
    assert_failure(rule(options:format "coroutine.yield()", { {} }).failures[1], "invalid", 1, "of your own")
  end)

  it("keeps 64-bit keys apart", function()
    local options = "on = { go = true }, run = function() return cep.wait({}).event or 0 end"
    local events = { '{"k":9007199254740993,"go":true}', '{"k":9007199254740992}', '{"k":9007199254740993}' }
    for _, key in ipairs { 'key = "k", ', "key = function(e) return e.k end, ", 'key = "k", scheduler = "pool", ' } do
      assert.same({ events[3] }, rule(key .. options, events).lines)
    end
  end)

  it("fails only the event or the instance whose code raises", function()
    local result = rule(
      [[key = function(e) return e.k:lower() end, on = { n = function(n) return n < 3 end },
        run = function(e) return cep.wait { v = function(v) return v > e.n end }.event.v end]],
      { { k = "A", n = 1 }, { k = "B", n = 2 }, {}, { k = "a", n = "x" }, { k = "a", v = "x" }, { k = "b", v = 7 } }
    )
    assert.same({ "7" }, result.lines)
    assert_failure(result.failures[1], "failed", 3, "app.lua:1:")
    assert_failure(result.failures[2], "failed", 4, "app.lua:1:")
    assert_failure(result.failures[3], "failed", 1, "app.lua:2:")
    assert.same({ k = "A", n = 1 }, result.failures[3].event)
  end)

  for _, scheduler in ipairs { "main", "pool" } do
    it("fails an event once, and names a rule, if the key or the time of two raises on " .. scheduler, function()
      local source = [[
        local function key(e) return e.k or error "no key" end
        local function time(e) return e.t or error "no time" end
        local function rule(name) return cep.rule(name, { key = key, time = time, on = {}, run = function() end }) end
        eddy.loop("l", { from = "-", script = { rule "a", rule "b" }, failed = "failed.jsonl", scheduler = %q })]]
      local input = lines_of { { t = 1 }, { k = 1 }, { k = {}, t = 1 }, { k = 1, t = 1 } }
      local result = run.app(PRELUDE .. source:format(scheduler), { input = input, keep = { "failed.jsonl" } })
      local failures = run.records(result.files["failed.jsonl"])
      table.sort(failures, function(one, other) return one.id < other.id end)
      assert.equal(3, #failures)
      assert_failure(failures[1], "failed", 1, 'rule "a": app.lua:1: no key')
      assert_failure(failures[2], "failed", 2, 'rule "a": app.lua:2: no time')
      assert_failure(failures[3], "invalid", 3, 'rule "a": the key function must give')
    end)
  end

  it("names the user's line for a malformed member", function()
    for member, text in pairs {
      ['cep.on({}, { pause = "nobody" })'] = 'unknown id "nobody"',
      ["cep.on({}, { count = { 3, 2 } })"] = "count must be",
      ["cep.on({}, { optinal = true })"] = 'did you mean "optional"',
      ['cep.all { type = "x" }'] = "needs a list of members",
      ["cep.seq { {}, strct = true }"] = 'did you mean "strict"',
      ["cep.any { {}, 5 }"] = "got 5",
      ["cep.all { {}, nil, {} }"] = "nil",
      ["{ x = cep.any {} }"] = "use cep.one_of",
      ["{ x = eddy.json.null }"] = "use cep.absent()",
      ["cep.no(cep.all {})"] = "must be a pattern; got a group",
      ['cep.all { cep.on({}, { id = "a" }), cep.on({}, { id = "a" }) }'] = 'have the id "a"',
      ['{}, "soon"'] = "needs a duration",
    } do
      local result = rule("on = {}, run = function()\nlocal _ = cep.wait(" .. member .. ")\nend", { {} })
      assert_failure(result.failures[1], "invalid", 1, text)
      assert.matches("app.lua:2", result.stderr, 1, true)
    end
  end)

  it("does not load if its options are wrong", function()
    for options, text in pairs {
      ["on = {}"] = "needs run",
      ["run = print"] = "needs on",
      ["on = cep.any {}, run = print"] = "must be a pattern",
      ["on = {}, run = print, lateness = 5"] = "lateness needs time",
      ['on = {}, run = print, scheduler = "pol"'] = 'did you mean "pool"',
    } do
      local result = rule(options, {})
      assert.equal(2, result.status)
      assert.matches(text, result.stderr, 1, true)
    end
  end)

  it("gives each instance events of its own, and reads a pattern as the wait begins", function()
    local result = rule(
      [[on = { go = true }, run = function(e)
        SHARED = SHARED or { inner = {}, list = {} }
        SHARED.inner.n, SHARED.list[1], e.inner.n = e.next, e.next, "changed"
        local seen = cep.wait(SHARED).event
        if seen then eddy.emit(seen.inner.n); seen.inner.n = "changed" end
      end]],
      {
        { go = true, next = 2, inner = { n = 1 } },
        { go = true, next = 2, inner = { n = 1 } },
        { go = true, next = 3, inner = { n = 1 } },
        { go = true, next = 9, inner = { n = 2 }, list = { 2 } },
      }
    )
    assert.same({ "2", "2" }, result.lines)
  end)

  it("ends the others when one is exclusive, and starts none on the event that ends it", function()
    local options =
      "on = {}, run = function(e) cep.wait { n = 3 }; cep.exclusive(); %s; cep.wait { n = 5 }; return e.n end"
    local events = { { n = 1 }, { n = 2 }, { n = 3 }, { n = 4 }, { n = 5 }, { n = 6 } }
    assert.same({ "1", "6" }, rule(options:format "local _", events).lines)
    assert.same({ "1", "6" }, rule(options:format "eddy.sleep(5)", events).lines)
  end)

  it("keeps only a key's newest instance, which a starting event may still end by itself", function()
    for _, first in ipairs { "", "cep.now()" } do
      local options = [[key = "k", time = "t", on = { start = true }, overlap = "newest", max_instances = 2,
        run = function(e) %s return cep.wait({ stop = true }, 9).outcome .. e.t end]]
      local result = rule(options:format(first), {
        { t = 0, k = 1, start = true },
        { t = 1, k = 2, start = true },
        { t = 2, k = 1, start = true },
        { t = 3, k = 1, start = true, stop = true },
      })
      assert.same({ '"matched2"', '"timeout1"', '"timeout3"' }, result.lines)
    end
  end)

  it("finds among many instances of a key exactly those whose bound an event passes", function()
    math.randomseed(1)
    local SPELLINGS = {
      function(v) return v end,
      function(v) return ("2026-03-01T%04d"):format(v + 5000) end,
      function(v) return math.random(2) == 1 and v + 5000 or tostring(v + 5000) end,
    }
    for round = 0, 11 do
      local name, spell = ({ "gt", "ge", "lt", "le" })[round % 4 + 1], SPELLINGS[round % 3 + 1]
      local events, open, expected = {}, {}, {}
      for t = 1, 600 do
        local v, left = math.random(-40, 40) + (name < "l" and -t or t), {}
        for _, first in ipairs(open) do
          local passes = ({ gt = v > first.v, ge = v >= first.v, lt = v < first.v, le = v <= first.v })[name]
          table.insert(passes and expected or left, passes and json.encode { first.t, t } or first)
        end
        events[t], open = { t = t, v = spell(v) }, left
        open[#open + 1] = { t = t, v = v }
      end
      local options = [[time = "t", on = {}, run = function(e)
        local seen = cep.wait { v = cep.%s(e.v) }
        return seen.event and { e.t, seen.event.t }
      end]]
      assert.is_true(#open > 32)
      assert.same(expected, rule(options:format(name), events).lines)
    end
  end)

  it("settles once, also later from a callback", function()
    local result = rule(
      [[on = {}, run = function(e, success, failure)
        if e.n == 1 then eddy.after(5, function() success(eddy.event().id) end) end
        if e.n == 2 then success "first"; success "second" end
        if e.n == 3 then return failure "refused" end
        if e.n == 4 then success(print) end
      end]],
      { { n = 1 }, { n = 2 }, { n = 3 }, { n = 4 }, { n = 5 } }
    )
    assert.same({ '"first"', "1" }, result.lines)
    assert.matches("line 2 of standard input started had already settled", result.stderr)
    assert_failure(result.failures[1], "failed", 3, "refused")
    assert_failure(result.failures[2], "invalid", 4, "JSON")
  end)

  it("waits inside the user's coroutines and probes, and not in tasks", function()
    local result = rule(
      [[time = "t", on = { t = 0 }, run = function()
        local probe = function(e) eddy.sleep(50); eddy.emit(e.t) end
        coroutine.wrap(function() cep.wait(cep.on({}, { count = 2, probe = probe })) end)()
        return select(2, pcall(function() return eddy.task(cep.wait, {}):await() end)).kind
      end]],
      { { t = 0 }, { t = 1 }, { t = 2 }, { t = 3 } }
    )
    assert.same({ "1", "2", '"invalid"' }, result.lines)
  end)

  it("finds fields wherever each event has them", function()
    local result = rule(
      [[key = "k", time = "t", on = { a = { b = 1 } }, run = function(first)
        local seen = cep.wait({ n = cep.gt(first.n) }, 100)
        return { first.n, seen.event and seen.event.n or false }
      end]],
      {
        '{"k":1,"t":1,"n":5,"a":{"x":0,"y":0,"z":0,"b":1}}',
        '{"n":6,"k":2,"a":{"b":1,"k":1,"t":0,"n":9},"t":2}',
        '{"k":1,"t":3,"n":null,"a":7}',
        '{"t":4,"k":1,"a":8,"n":4}',
        '{"' .. ("w"):rep(600) .. '":1,"t":5,"n":7,"k":2}',
        '{"n":9,"t":6,"k":1,"n":1}',
        '{"n":1,"t":7,"k":1,"n":8}',
      }
    )
    assert.same({ "[6,7]", "[5,8]" }, result.lines)
  end)

  it("gives failure to a run that takes it among its varargs", function()
    local result = rule([[on = {}, run = function(_, _, ...) (...)("refused") end]], { { n = 1 } })
    assert_failure(result.failures[1], "failed", 1, "refused")
  end)

  it("lets other keys go on during a call, and holds back no more than it may", function()
    local events = { { k = 1, slow = true }, { k = 2 } }
    for index = 3, 70000 do
      events[index] = '{"k":1,"more":true}'
    end
    events[#events + 1] = { k = 3 }
    local options = [[key = "k", on = { more = cep.absent() },
      run = function(e) if e.slow then eddy.sleep "1m" end; return { e.k, eddy.now() } end]]
    assert.same({ "[2,0]", "[1,60000]", "[3,60000]" }, rule(options, events).lines)
  end)

  it("stops an instance that would never end", function()
    for body, text in pairs {
      ['while true do cep.wait({}, "1m") end'] = "after the end of input",
      ["while true do cep.wait({}, 0) end"] = "limit of 0",
      ["while true do pcall(math.sin, 1) end"] = "without waiting",
    } do
      local result = rule('time = "t", time_limit = 200, on = {}, run = function() ' .. body .. " end", { { t = 0 } })
      assert_failure(result.failures[1], "runaway", 1, text)
    end
    local result = rule("on = {}, run = function() eddy.future():await() end", { {} })
    assert_failure(result.failures[1], "deadlock", 1, "waits for what")
  end)

  it("takes no event after a shutdown, and fires no deadline", function()
    local options =
      "on = {}, run = function(e) if e.n == 2 then eddy.shutdown() end; return cep.wait({ x = 1 }, '1h') end"
    local result = rule(options, { { n = 1 }, { n = 2 }, { n = 3 }, "broken" })
    assert.same({ 0, {}, {} }, { result.status, result.lines, result.failures })
    assert.matches("dropped 2 live instances", result.stderr)
  end)

  it("goes on around a line that is not JSON", function()
    local result =
      rule("on = {}, run = function(e) return e.n end", { { n = 1 }, { n = 2 }, "{", { n = 4 }, { n = 5 } })
    assert.same({ { "1", "2", "4", "5" }, 3 }, { result.lines, result.failures[1].id })
  end)

  it("is given events in order beside a concurrent script, with no timeout", function()
    local source = [[
      eddy.loop("l", { from = eddy.source.list { 30, 20, 10 }, concurrency = 3, timeout = 100,
        map = function(n) eddy.sleep(n); return { n = n } end,
        script = { function(e) e.n = 0 end,
          cep.rule("r", { on = {}, run = function(e) eddy.sleep "1s"; return e.n end }) } })]]
    assert.same({ "30", "20", "10" }, run.output(PRELUDE .. source))
  end)

  it("gives the same results and failures on several threads as on one", function()
    local events = {}
    math.randomseed(7)
    for index = 1, 20000 do
      events[index] =
        { t = index + math.random(0, 12), k = index % 997 > 0 and math.random(200) or nil, v = math.random(9) }
    end
    local options = [[key = "k", time = "t", lateness = 10, on = { v = cep.lt(4) }, run = function(e)
      local seen = cep.wait(cep.seq { { v = e.v }, cep.no({ v = 9 }, 300) }, 2000)
      if e.t % 50 == 0 then eddy.sleep(1) end
      assert(e.t % 1001 > 0, "unlucky")
      return { e.k, e.t, seen.outcome, cep.now(), cep.wait({ v = 1 }).outcome }
    end]]
    local function outcome(more)
      local result = rule(more .. options, events, "--threads 3")
      local failures = run.lines(result.files["failed.jsonl"])
      table.sort(result.lines)
      table.sort(failures)
      return { result.status, result.lines, failures }
    end
    local alone = outcome ""
    assert.is_true(#alone[2] > 5000 and #alone[3] > 10)
    assert.same(alone, outcome 'scheduler = "pool", ')
  end)

  it("leaves nothing behind for keys that are finished", function()
    local events = {}
    for index = 1, 40000 do
      events[index] = ('{"k":%d,"t":0}'):format(index)
    end
    events[#events + 1] = { k = 0, t = 9 }
    local options = [[key = "k", time = "t", on = {}, run = function(e)
      if e.k > 0 then cep.wait({ x = 1 }, 5); return end
      for _ = 1, 8 do collectgarbage() end
      return collectgarbage "count"
    end]]
    assert.is_true(tonumber(rule(options, events).lines[1]) < 4000)
  end)

  it("does not look at every rule for each report from another cell", function()
    local lines = run.output [[
      local Timeline, looks, rules = require "eddy.stream.operator.timeline", 0, {}
      local look = Timeline.has_work
      function Timeline.has_work(...) looks = looks + 1; return look(...) end
      for n = 1, 100 do
        rules[n] = require("eddy.cep").rule("r" .. n, { key = function() return 1 end, on = {}, run = function() end })
      end
      eddy.loop("l", { from = eddy.source.list { {} }, scheduler = "pool", script = rules })
      eddy.main(function() eddy.sleep "1s"; print(looks) end)]]
    assert.is_true(tonumber(lines[1]) < 100 * 100 / 4)
  end)

  for _, scheduler in ipairs { "main", "sticky" } do
    it("keeps its instances on their own code over a reload, on " .. scheduler, function()
      local source = PRELUDE
        .. [[return cep.rule("r", { key = "k", overlap = false, on = { go = true }, scheduler = "%s",
          run = function(e) eddy.emit "started"; cep.wait { stop = true }; return "old " .. e.k end })]]
      local result = run.app(source:format(scheduler), {
        shell = [[mkfifo in; eddy run app.lua <in >out 2>log & exec 3>in
          echo '{"k":"a","go":true}' >&3; await 'grep -q started out'
          sed -i 's/old /new /' app.lua; kill -HUP $!; await 'grep -qi reloaded log'
          printf '{"k":"%s","go":true}\n' a b >&3; exec 3>&-; wait; sort out]],
      })
      assert.same({ '"new b"', '"old a"', '"started"', '"started"' }, result.lines)
    end)
  end
end)
