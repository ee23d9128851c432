local cep = require "eddy.cep"
local eddy = require "eddy"
local json = require "eddy.json"
local run = require "spec.support.run"
local testing = require "eddy.testing"

local function output(window, input, flags)
  local result = run.app('local cep = require "eddy.cep"; return ' .. window, { input = input, flags = flags })
  return result.lines, result
end

describe("a window", function()
  it("stops the app from loading, at the user's line, if it is malformed", function()
    for given, message in pairs {
      ["compute = { n = cep.median }"] = "a field of compute is nil; it must be an aggregate",
      ['compute = { n = cep.median "x" }'] = "'median'",
      ['compute = { n = "count" }'] = 'compute.n must be an aggregate.*got "count"',
      ["compute = { n = cep.count }"] = "compute.n must be an aggregate.*got a function",
      ["compute = { cep.count() }"] = "needs a name",
      ["compute = { from = cep.count() }"] = 'cannot use the name "from"',
      ['compute = { p = cep.quantile("x", 95) }'] = "must be a number from 0 to 1",
      ['hopping = { "1m", "5m" }'] = "a step of 5m, which is larger than its size of 1m",
      ['tumbling = "1m", session = "1m"'] = "has both tumbling and session",
      ["compute = { tries = cep.count() }, when = { trys = 3 }"] = 'No row has the field "trys".*tries',
      ["tumbling = 0"] = "tumbling must be a finite duration",
      ['sliding = "1m", compute = { f = cep.fold(0, print) }'] = "a sliding window cannot have",
    } do
      local _, result = output('\ncep.window("w", { ' .. given .. " })", "")
      assert.equal(2, result.status, given)
      assert.matches("app.lua:2", result.stderr)
      assert.matches(message, result.stderr)
    end
  end)

  it("fails an event alone, whole and at its line, and no aggregate has it", function()
    local lines, result = output(
      'cep.window("w", { key = "k", time = "t", tumbling = 10, compute = { n = cep.count(), total = cep.sum "v" } })',
      { '{"t":1,"k":1,"v":"1.5"}', '{"t":2,"k":"1","v":"n/a","more":true}', '{"t":3,"v":1}', '{"t":4,"k":1,"v":null}' },
      "--failed -"
    )
    table.sort(lines)
    assert.equal('{"from":0,"key":1,"n":2,"to":10,"total":1.5}', lines[3])
    assert.matches('"event":{"t":3,"v":1},"id":3', table.concat(lines))
    assert.matches('"event":{"t":2,"k":"1","v":"n/a","more":true},"id":2', table.concat(lines))
    assert.matches('line 2 of .*the sum "total" needs a number, but the field "v" is "n/a"', result.stderr)
    assert.matches('line 3 of .*the key field "k" is missing', result.stderr)
  end)

  it("keeps every digit of keys and of 64-bit integers, and adds without drift", function()
    local lines = output(
      'cep.window("w", { key = "k", compute = { sum = cep.sum "v", max = cep.max "v", n = cep.distinct "v" } })',
      {
        '{"k":"007","v":9007199254740993}',
        '{"k":"007","v":"9007199254740992"}',
        '{"k":9007199254740993,"v":1e20}',
        '{"k":"9007199254740993","v":0.1}',
        '{"k":9007199254740993,"v":-1e20}',
        '{"k":25000000000000000001}',
        '{"k":25000000000000000002}',
        '{"k":"25000000000000000001","v":1}',
      }
    )
    assert.same({
      '{"key":"007","max":9007199254740993,"n":2,"sum":18014398509481985}',
      '{"key":9007199254740993,"max":1e+20,"n":3,"sum":0.1}',
      '{"key":25000000000000000001,"max":1,"n":1,"sum":1}',
      '{"key":25000000000000000002,"n":0,"sum":0}',
    }, lines)
  end)

  it("takes objects for one value whatever the order of their keys, and arrays only in one order", function()
    local input = {}
    for value in
      ([=[{"a":1,"b":[{"x":1,"y":null}]} {"b":[{"y":null,"x":1}],"a":1} {"a":1,"b":[{"x":1}]} {"a":1,"b":2}
      {"a":2,"b":1} [1,2] [2,1] [[1],2] [null] [] {} ]=]):gmatch "%S+"
    do
      input[#input + 1] = '{"v":' .. value .. "}"
    end
    local lines = output('cep.window("w", { compute = { n = cep.distinct "v", top = cep.top("v", 1) } })', input)
    assert.same({ '{"n":10,"top":[{"count":2,"value":{"a":1,"b":[{"x":1,"y":null}]}}]}' }, lines)
  end)

  it("of a day follows its zone through a change of the clocks", function()
    local events = { { t = "2026-03-28T23:30:00Z" }, { t = "2026-03-29T21:59:59Z" }, { t = "2026-03-29T22:00:00Z" } }
    local function spans(given)
      given.time, given.zone, given.compute, given.max_ahead = "t", "Europe/Berlin", { n = cep.count() }, false
      function given.run(row)
        return ("%s %dh %d"):format(os.date("!%d %H", row.from / 1000), (row.to - row.from) / 36e5, row.n)
      end
      return (testing.feed(cep.window("w", given), events))
    end
    assert.same({ "28 23 23h 2", "29 22 24h 1" }, spans { tumbling = "1d" })
    assert.same({ "27 23 47h 2", "28 23 47h 3", "29 22 48h 1" }, spans { hopping = { "2d", "1d" } })
  end)

  it("calls run as a script, which may wait, emit, settle later or fail", function()
    local window = cep.window("w", {
      time = "t",
      tumbling = 10,
      run = function(row, success)
        eddy.emit "before"
        eddy.sleep "1m"
        if row.from == 10 then error "no" end
        eddy.after("1s", function() success(row.from) end)
      end,
    })
    local results, failures = testing.feed(window, { { t = 1 }, { t = 11 }, { t = 21 } })
    assert.same({ "before", 0, "before", 20 }, results)
    assert.same({ { from = 10, to = 20 } }, { failures[1].event, failures[2] })
  end)

  it("fails only the event for which a function raises, waits or gives no number", function()
    local function value(event) return event.v == "wait" and eddy.sleep(1) or event.v == "nan" and 0 / 0 or event.v + 0 end
    local compute = { total = cep.sum(value), seen = cep.fold(0, function(total, event) return total + event.step end) }
    local events = { { v = 1, step = 1 }, { v = "x" }, { v = "wait" }, { v = "nan" }, { v = 8 }, { v = 2, step = 1 } }
    local results, failures = testing.feed(cep.window("w", { compute = compute }), events)
    assert.same({ { total = 3, seen = 2 } }, results)
    assert.equal(4, #failures)
  end)

  it("closes by the real clock when it has no time, and leaves nothing open", function()
    local rows = {}
    local window = cep.window(
      "w",
      { key = "k", session = "1m", compute = { n = cep.count() }, run = function(row) rows[#rows + 1] = row end }
    )
    local loop = eddy.loop("l", { script = window })
    loop:push { k = "a" }
    testing.advance "50s"
    loop:push { k = "a" }
    testing.advance "59s"
    assert.same({ { key = "a", from = 0, to = 50000, n = 2 } }, window:open_rows("a", 10))
    assert.same({}, rows)
    testing.advance "1s"
    assert.same({ { key = "a", from = 0, to = 50000, n = 2 } }, rows)
    assert.same({}, window:open_rows(nil, 10))
  end)

  it("reads the same when only some fields are packed", function()
    local input = { '{"t":1,"a":{"b":2,"c":3},"a.d":4,"l":[5,6],"x":1.00000000000000000001}', "[]", '{"t":2,"a":7}' }
    local window = [[cep.window("w", { time = "t", compute = {
      b = cep.sum "a.b", d = cep.sum "a.d", l = cep.sum "l.2", x = cep.first "x", %s } })]]
    for _, more in ipairs {
      "c = cep.sum(function(e) return type(e.a) == 'table' and e.a.c or nil end)",
      "c = cep.sum(function(e) local copy = e; return copy.t == 1 and copy['a'].c or nil end)",
      "c = cep.sum(function(e) return (function() return e.t == 1 and e.a.c or nil end)() end)",
      "c = cep.sum(function(...) return (...).t == 1 and (...).a.c or nil end)",
      "c = cep.sum(function(e) return rawget(e, 't') == 1 and rawget(e, 'a').c or nil end)",
      "c = cep.fold(0, function(total, e) for name in pairs(e) do\n"
        .. "total = total + (#name > 1 and 3 or 0) end return total end)",
    } do
      assert.same({ '{"b":2,"c":3,"d":4,"l":6,"x":1.00000000000000000001}' }, (output(window:format(more), input)))
    end
  end)

  it("refuses new keys past --memory-limit, and finishes those that it has", function()
    local shell = [[seq 150000 | sed 's/.*/{"k":&}/' >in; echo '{"k":1}' >>in
      eddy run app.lua --memory-limit 16MB --failed failed <in 2>log >out
      head -1 out; cat out failed | wc -l; head -1 failed]]
    local result = run.app(
      'local cep = require "eddy.cep"; return cep.window("w", { key = "k", compute = { n = cep.count() } })',
      { shell = shell }
    )
    assert.same({ '{"key":1,"n":2}', "150000" }, { unpack(result.lines, 1, 2) })
    assert.matches("cannot hold more: the app holds %d+ MB", json.decode(result.lines[3]).error.message)
  end)

  it("shows in trace, ps and the metrics", function()
    local result = run.app(
      [[local cep = require "eddy.cep"
      return cep.window("w", { on = { ok = true }, key = "k", time = "t", lateness = 0, tumbling = 10,
        compute = { n = cep.count() } })]],
      {
        shell = [[mkfifo in; eddy run app.lua --trace w <in >out 2>log & exec 3>in
        printf '%s\n' '{"t":1,"k":1,"ok":true}' '{"t":2}' '{"t":11,"k":1,"ok":true}' '{"t":12,"k":2,"ok":true}' >&3
        await 'eddy ps | grep -E "^w +2 +1 +0"'; eddy stats --json; exec 3>&-; wait; cut -c15- log]],
      }
    )
    assert.same({ 2, 1 }, { json.decode(result.lines[2]).windows.w.open, json.decode(result.lines[2]).windows.w.rows })
    assert.matches("w: line 2 of standard input  passed over", result.stdout, 1, true)
    assert.matches('w  result {"from":0,"key":1,"n":1,"to":10}', result.stdout, 1, true)
  end)
end)

describe("a join", function()
  it("gives all the pairs of an event that has very many", function()
    local events = {}
    for number = 1, 5000 do
      events[number] = { side = "left", number = number }
    end
    events[5001] = { side = "right" }
    local results =
      testing.feed(cep.join("j", { left = { side = "left" }, right = { side = "right" }, within = "1m" }), events)
    assert.same({ 5000, 5000 }, { #results, results[5000].left.number })
  end)

  it("needs both sides, a reach, and keys of one length", function()
    assert.error_matches(function() cep.join("j", { left = {}, within = 1 }) end, "needs left and right")
    assert.error_matches(function() cep.join("j", { left = {}, right = {} }) end, "needs within")
    assert.error_matches(
      function() cep.join("j", { left = {}, right = {}, within = 1, left_key = "a" }) end,
      "same number of fields"
    )
  end)
end)

describe("the stock script", function()
  local input = { '{"t":1,"k":42,"v":2}', '{"t":2,"k":"42","v":3}', '{"t":1500,"k":{"a":1}}', '{"t":1600}' }

  it(
    ":count tells every value from every other",
    function()
      assert.same({
        '{"count":1,"value":42}',
        '{"count":1,"value":"42"}',
        '{"count":1,"value":{"a":1}}',
        '{"count":1,"value":null}',
      }, run.shell("eddy run :count -- k", { input = input }).lines)
    end
  )

  it(":window counts, and works out what it is asked to", function()
    assert.same(
      { '{"count":2,"from":0,"key":42,"p50_v":2,"sum_v":5,"to":1000}' },
      run.shell("head -2 | eddy run :window -- 1s t k sum:v p50:v", { input = input }).lines
    )
    assert.equal(2, #run.shell("eddy run :window -- 1s t", { input = input }).lines)
    assert.equal(4, #run.shell("eddy run :window -- 1s t unit=s lateness=0", { input = input }).lines)
    assert.equal(2, run.shell("eddy run :window -- 1s t avg:v").status)
  end)
end)
