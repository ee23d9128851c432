local run = require "spec.support.run"

local function loop(options, given)
  given = given or {}
  given.flags = given.flags or "--clock virtual --threads 2"
  return run.app(('eddy.loop("l", { %s })'):format(options), given)
end

local function numbers(count)
  local lines = {}
  for number = 1, count do
    lines[number] = tostring(number)
  end
  return lines
end

local function results(options, given)
  local result = loop(options, given)
  assert.same({ 0, "" }, { result.status, result.stderr })
  return result.lines
end

local function failures(options, input)
  local result = loop(options .. ', failed = "failed"', { input = input, keep = { "failed" } })
  local ids = {}
  for number, record in ipairs(run.records(result.files.failed)) do
    ids[number] = record.id .. "x" .. record.attempts
  end
  return ids, result
end

for _, scheduler in ipairs { "main", "pool" } do
  local ON = ("scheduler = %q, "):format(scheduler)

  describe("a loop's `batch` on " .. scheduler, function()
    local JOIN = 'script = function(list) return table.concat(list, "+") end'

    it("gives full lists, and a short one at the end", function()
      local lines = results(ON .. 'batch = { size = 2, wait = "1h" }, ' .. JOIN, { input = numbers(5) })
      assert.same({ '"1+2"', '"3+4"', '"5"' }, lines)
    end)

    it("gives a short list once its first event has waited", function()
      local options = ON
        .. [[from = eddy.source.timer(100), batch = { size = 100, wait = 250 }, script = function(ticks)
          if ticks[1].count == 4 then eddy.shutdown() end
          return #ticks .. "@" .. eddy.now()
        end]]
      assert.same({ '"3@350"', '"3@650"' }, results(options))
    end)

    it("takes more events into a list than may otherwise wait", function()
      local lines =
        results(ON .. "batch = { size = 9000 }, script = function(list) return #list end", { input = numbers(10000) })
      assert.same({ "9000", "1000" }, lines)
    end)

    it("makes a list for each key, after `map`", function()
      local options = "batch = { size = 2 }, map = function(n) if n ~= 3 then return n end end, "
      local lines = results(ON .. options .. "key = function(n) return n % 2 end, " .. JOIN, { input = numbers(6) })
      assert.same({ '"1+5"', '"2+4"', '"6"' }, lines)
    end)

    it("retries a list whole and afresh, and fails each of its events", function()
      local ids, result = failures(ON .. [[batch = { size = 2 }, attempts = 2, script = function(list)
          local first = table.remove(list, 1)
          assert(first ~= 3 and eddy.event().attempt == 2)
          return first + list[1]
        end]], numbers(6))
      assert.same({ { "3", "11" }, { "3x2", "4x2" } }, { result.lines, ids })
    end)

    it("calls back for each event", function()
      local options =
        [[batch = { size = 2 }, to = "out", script = function(list) return assert(list[1] > 1) and list[1] end,
        on_success = function(value) print("ok", value) end, on_failure = function(_, n) print("no", n) end]]
      assert.same({ "no\t1", "no\t2", "ok\t3", "ok\t3" }, loop(ON .. options, { input = numbers(4) }).lines)
    end)
  end)

  describe("a loop's `rate` on " .. scheduler, function()
    it("spaces scripts evenly, retries included, whatever the concurrency", function()
      local options =
        [[rate = "600/m", concurrency = 8, attempts = 2, backoff = 0, ordered = false, script = function(n)
        assert(n ~= 2 or eddy.event().attempt == 2)
        return eddy.now()
      end]]
      assert.same({ "0", "200", "300", "400" }, loop(ON .. options, { input = numbers(4) }).lines)
    end)

    it("does not count the wait towards the timeout, nor take events that a shutdown would have to wait for", function()
      local options = [[rate = "1/h", concurrency = 100, timeout = "1s", script = function(n)
        if n == 2 then eddy.shutdown() end
        return eddy.now()
      end]]
      assert.same({ "0", "3600000" }, results(ON .. options, { input = numbers(50) }))
    end)
  end)

  describe("a loop's `route` on " .. scheduler, function()
    it("sends each result by its route, in order, and one with no known route to `to`", function()
      local result = loop(ON .. [[route = "to.kind", routes = { a = "a", [7] = "seven" }, script = function(e)
          eddy.emit { to = { kind = 7 } }
          return e
        end]], {
        input = { '{"to":{"kind":"a"},"n":1}', '{"to":{"kind":"../b"}}', "3", '{"to":{"kind":"a"},"n":4}' },
        keep = { "a", "seven" },
      })
      assert.same({ '{"to":{"kind":"../b"}}', "3" }, result.lines)
      assert.equal('{"to":{"kind":"a"},"n":1}\n{"to":{"kind":"a"},"n":4}\n', result.files.a)
      assert.equal(('{"to":{"kind":7}}\n'):rep(4), result.files.seven)
    end)

    it("fails only the event whose route function raises", function()
      local options =
        'route = function(n) return assert(n ~= 2) and "a" end, routes = { a = "-" }, script = function(n) return n end'
      local ids, result = failures(ON .. options, numbers(3))
      assert.same({ { "1", "3" }, { "2x1" } }, { result.lines, ids })
    end)
  end)

  describe("a failed attempt on " .. scheduler, function()
    it("is the last if its error is permanent", function()
      local options = 'attempts = 3, script = function(n) error(n == 1 and eddy.permanent "no" or "later") end'
      assert.same({ "1x1", "2x3" }, (failures(ON .. options, numbers(2))))
    end)
  end)
end

describe("a large batch", function()
  for _, from in ipairs { "queue:in?drain=true", "in.jsonl?follow=true" } do
    it("is filled from " .. from, function()
      local source = [[eddy.loop("l", { batch = { size = 12000, wait = "1h" },
        script = function(events) eddy.shutdown(); return #events end })]]
      local shell = "seq 12000 >in.jsonl; eddy queue push in <in.jsonl; eddy run app.lua --from '" .. from .. "'"
      assert.same({ "12000" }, run.app(source, { shell = shell }).lines)
    end)
  end
end)

describe("a loop's options", function()
  for options, message in pairs {
    ['rate = "10"'] = 'rate must be a rate such as "10/s"',
    ["batch = 10"] = "batch must be a table such as",
    ['route = "kind"'] = "it needs both",
    ['fields = { "id", "geo.city" }, key = "geo.country"'] = 'its key reads "geo.country", which fields leaves out',
    ["fields = { 1 }"] = "fields must be a list of dotted paths",
    ['to = os.getenv "EDDY_UNSET"'] = "to is nil",
  } do
    it("refuse " .. options, function()
      local result = loop(options .. ", script = print")
      assert.equal(2, result.status)
      assert.matches(message, result.stderr, 1, true)
    end)
  end
end)
