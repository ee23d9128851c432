-- Windows through reloads and restarts, and what they keep in the store.
local Driven = require "spec.support.driven_window"
local cep = require "eddy.cep"
local reloading = require "spec.support.reloading"
local run = require "spec.support.run"

-- "a@5" is an event of the key a at the time 5, with 2 in `v`.
local function events_of(text)
  local events = {}
  for key, time in text:gmatch "(%a)@(%d+)" do
    events[#events + 1] = { k = key, t = tonumber(time), v = 2 }
  end
  return events
end

-- Rows as "key from-to n total", without those that a row lacks.
local function describe_rows(rows)
  local texts = {}
  for number, row in ipairs(rows) do
    texts[number] = ("%s %d-%d%s%s"):format(
      row.key,
      row.from,
      row.to,
      row.n and " n" .. row.n or "",
      row.sum and " sum" .. row.sum or ""
    )
  end
  return table.concat(texts, ", ")
end

local function window(given)
  given.key, given.time = "k", "t"
  return cep.window("w", given)
end

for _, how in ipairs { "a reload", "a restart" } do
  local function rows_across(former, before, fresh, after)
    local driven = Driven.new(former)
    driven:take(events_of(before))
    driven:commit()
    if how == "a reload" then former:update(fresh) end
    if how == "a restart" then driven:restart(fresh) end
    for _, event in ipairs(events_of(after)) do
      driven:take { event }
      driven:commit()
      if how == "a restart" then driven:restart() end
    end
    driven:advance(math.huge)
    driven:commit()
    assert.same({}, driven.failures)
    local headers = 0
    for key in pairs(driven.store) do
      headers = headers + (key:find "/h$" and 1 or 0)
    end
    assert.equal(1, headers)
    return driven.results
  end

  local function counting(given)
    given.compute = { n = cep.count() }
    return window(given)
  end

  local function summing(given)
    given.compute = { sum = cep.sum "v" }
    return window(given)
  end

  describe("after " .. how .. " that changes its definition,", function()
    it("an open tumbling window finishes as it began, and no event counts twice", function()
      local rows = rows_across(counting { tumbling = 10 }, "a@1", summing { tumbling = 5 }, "a@2 b@3 a@7 a@11")
      assert.equal("b 0-5 sum2, a 0-10 n3, a 10-15 sum2", describe_rows(rows))
    end)

    it("a session goes on until its gap", function()
      local rows = rows_across(counting { session = 10 }, "a@1", summing { session = 3 }, "a@9 a@18 a@30")
      assert.equal("a 1-18 n3, a 30-30 sum2", describe_rows(rows))
    end)

    it("each hopping window is given once, with all its events", function()
      local rows =
        rows_across(counting { hopping = { 10, 5 } }, "a@6", summing { hopping = { 10, 5 } }, "a@7 a@12 a@16")
      assert.equal("a 0-10 n2, a 5-15 n3, a 10-20 sum4, a 15-25 sum2", describe_rows(rows))
    end)

    it("a sliding window changes over for a key once the new one has all its events", function()
      local rows = rows_across(counting { sliding = 10 }, "a@10", summing { sliding = 10 }, "a@15 b@16 a@19 a@20")
      assert.equal("a 0-10 n1, a 5-15 n2, b 6-16 sum2, a 9-19 n3, a 10-20 sum6", describe_rows(rows))
    end)

    for _, case in ipairs {
      { { tumbling = 10 }, { hopping = { 10, 5 } }, "a 0-10 n3, a 5-15 sum2, a 10-20 sum4, a 15-25 sum2" },
      { { session = 5 }, { sliding = 10 }, "a 6-12 n4, a 8-18 sum2" },
      { { hopping = { 10, 5 } }, { tumbling = 10 }, "a 0-10 n3, a 5-15 n4, a 10-20 sum2" },
      { { sliding = 4 }, { session = 10 }, "a 2-6 n1, a 3-7 n2, a 5-9 n3, a 12-18 sum4" },
    } do
      local former, fresh, expected = unpack(case)
      it(
        ("no event counts in both a %s and a %s window"):format(next(former), (next(fresh))),
        function()
          assert.equal(
            expected,
            describe_rows(rows_across(counting(former), "a@6", summing(fresh), "a@7 a@9 a@12 a@18"))
          )
        end
      )
    end

    it("a join's waiting events still find their partners", function()
      local function join(within)
        return cep.join("w", { time = "t", left = { k = "a" }, right = { k = "b" }, within = within, kind = "full" })
      end
      local pairs_found = {}
      for number, row in ipairs(rows_across(join(10), "a@1", join(2), "b@8 a@9 b@20")) do
        pairs_found[number] = (row.left and row.left.t or "") .. "+" .. (row.right and row.right.t or "")
      end
      assert.same({ "1+8", "9+8", "+20" }, pairs_found)
    end)
  end)
end

describe("a reload of a running app", function()
  local APP = [[local cep = require "eddy.cep"
    local loop = eddy.loop("l", { from = eddy.source.list {}, scheduler = %q, script = cep.window("w", {
      key = "k", time = "t", lateness = 0, %s }) })
    local function send(...)
      for _, time in ipairs { ... } do loop:push { k = "a", t = time } end
      repeat eddy.sleep(1) until loop:is_started() and loop:count_pushed() + loop.sequencer.unfinished == 0
      local timeline = loop.operator.sets[0].timelines[1]
      while timeline.scheduler and timeline.operator:is_busy() do eddy.sleep(1) end
    end
    eddy.main(function() send(1, 2); reload(); send(3, 12) end)]]

  local function results(scheduler, former, fresh)
    local result = reloading({ APP:format(scheduler, former), APP:format(scheduler, fresh) }, { flags = "--threads 2" })
    local found = {}
    for _, line in ipairs(result.lines) do
      found[#found + 1] = line:match '^"(.*)"$'
    end
    return table.concat(found, " ")
  end

  for _, scheduler in ipairs { "main", "pool" } do
    it("keeps open windows with the run that they began with, on " .. scheduler, function()
      local given = "tumbling = 10, compute = { n = cep.count() }, run = function(row) return %q .. row.n end"
      assert.equal("old3 new1", results(scheduler, given:format "old", given:format "new"))
    end)
  end

  it("gives a sliding window its new threshold at once, over the events that it has", function()
    local given =
      "sliding = 5, compute = { n = cep.count() }, when = { n = %d }, run = function(row) return 'at ' .. row.to end"
    assert.equal("at 3", results("main", given:format(9), given:format(3)))
  end)

  for change, fresh in pairs {
    ["time, unit or zone"] = { "main", 'unit = "s",' },
    scheduler = { "pool", "" },
    durability = { "main", "durable = true," },
  } do
    it(("is refused if it changes the %s, so that no event counts twice"):format(change), function()
      local given = "tumbling = 10, compute = { n = cep.count() }"
      local result = reloading({ APP:format("main", given), APP:format(fresh[1], fresh[2] .. given) }, { flags = "" })
      assert.matches(('cannot change the %s of window "w"; restart'):format(change), result.lines[1])
      local rows = { '{"from":0,"key":"a","n":3,"to":10}', '{"from":10,"key":"a","n":1,"to":20}' }
      assert.same(rows, { unpack(result.lines, 2) })
    end)
  end

  it("is refused if it brings back a window whose former rows are still open", function()
    local app = APP:format("main", "tumbling = 10"):gsub("reload%(%)", "reload(); eddy.sleep(1); reload()")
    local result = reloading { app, (app:gsub('"w"', '"other"')), app }
    assert.matches('cannot bring back window "w" while', result.lines[2])
  end)

  it("leaves the events that were read without a field to the definition that they were read for", function()
    local app = [[local cep = require "eddy.cep"
      return cep.window("w", { time = "t", lateness = 15, tumbling = 10, compute = { %s = cep.sum %q } })]]
    local result = reloading({ app:format("a", "a"), app:format("b", "b") }, {
      shell = [[mkfifo in; eddy run app.lua <in >out 2>log & exec 3>in
        send() { for t in "$@"; do echo "{\"t\":$t,\"a\":1,\"b\":2}"; done >&3; }
        send 1 11 21 25; await '[ -s out ]'; mv v2.lua app.lua; eddy reload >/dev/null
        send 26 31 41 60; await '[ $(wc -l <out) = 4 ]'; send 61; exec 3>&-; wait; cat out]],
    })
    local rows = run.records(result.stdout)
    assert.same({ 1, 1, 3, 2, 2, 4 }, { rows[1].a, rows[2].a, rows[3].a, rows[4].b, rows[5].b, rows[6].b })
  end)
end)

describe("a durable window", function()
  it("keeps a store that does not grow with the events", function()
    local driven, most = Driven.new(window { sliding = 500, compute = { n = cep.count() }, when = { n = 0 } }), {}
    for time = 0, 59999, 100 do
      local events = {}
      for number = 1, 100 do
        events[number] = { k = (time + number) % 701, t = time + number }
      end
      driven:take(events)
      driven:commit()
      most[time < 20000 and 1 or 2] = math.max(most[time < 20000 and 1 or 2] or 0, driven:stored_bytes())
    end
    assert.is_true(most[2] < 1.1 * most[1] and most[1] < 400000)
    driven:advance(1e6)
    driven:commit()
    assert.is_true(driven:stored_bytes() < 1000)
  end)

  it("writes little for an event of a key with much state, and has it all after a crash", function()
    local driven, events =
      Driven.new(window { session = 10, compute = { top = cep.top("v", 1), n = cep.distinct "v" } }), {}
    for number = 1, 5000 do
      events[number] = { k = "a", t = 1, v = number }
    end
    driven:take(events)
    assert.is_true(driven:commit() > 100000)
    driven:take { { k = "a", t = 9, v = 77 } }
    assert.is_true(driven:commit() < 200)
    driven:restart()
    driven:advance(18)
    assert.same({}, driven.results)
    driven:advance(19)
    assert.same({ { key = "a", from = 1, to = 9, n = 5000, top = { { value = 77, count = 2 } } } }, driven.results)
  end)

  it(
    "goes on with the code of aggregates that are renamed across a restart, and leaves out those that are gone",
    function()
      local function define(suffix, more)
        more["big" .. suffix], more["sum" .. suffix] = cep.count { v = cep.ge(1) }, cep.sum(function(e) return e.v end)
        more["fold" .. suffix] = cep.fold(0, function(total, e) return total + e.t end)
        return window { tumbling = 10, compute = more }
      end
      local driven = Driven.new(define("", { gone = cep.max(function(e) return e.t end) }))
      driven:take(events_of "a@1")
      for _, event in ipairs(events_of "a@2 a@3") do
        driven:commit()
        driven:restart(define("_2", {}))
        driven:take { event }
      end
      driven:advance(math.huge)
      assert.same({ { key = "a", from = 0, to = 10, big = 3, sum = 6, fold = 6 } }, driven.results)
    end
  )

  it("refuses a store whose log is cut short", function()
    local driven = Driven.new(window { tumbling = 10 })
    driven:take(events_of "a@1")
    driven:commit()
    for key, value in pairs(driven.store) do
      driven.store[key] = key:find "/l%d" and value:sub(1, -2) or value
    end
    assert.error_matches(function() driven:restart() end, 'the stored state of window "w" is corrupt')
  end)

  it("with no size gives its rows when a queue is drained, and only then", function()
    local result = run.shell(require("spec.support.queues").SHELL .. [[
      numbers 1 1 2 | push in; eddy run :count --from queue:in -- n 2>log & await '[ $(total in) = 0 ]'; kill -9 $!
      wait; numbers 1 | push in; for _ in 1 2; do eddy run :count --from 'queue:in?drain=true' -- n 2>>log; done]])
    assert.same({ '{"count":3,"value":1}', '{"count":1,"value":2}' }, result.lines)
  end)
end)
