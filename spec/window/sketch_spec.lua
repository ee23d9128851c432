-- `distinct` and `quantile` on more values than they keep, and on skewed ones.
local Driven = require "spec.support.driven_window"
local cep = require "eddy.cep"

local SHARES = { 0, 0.01, 0.5, 0.95, 0.999, 1 }

local DISTRIBUTIONS = {
  ["a power law"] = function() return math.floor(math.random() ^ -6) end,
  ["sixty orders of magnitude, of both signs"] = function()
    return (math.random(3) - 2) * 10 ^ (60 * math.random() - 30)
  end,
  ["one common value and a long tail"] = function() return math.random(2) == 1 and 200 or 1e6 * math.random() ^ 4 end,
  ["a narrow band far from zero"] = function() return 1.7e12 + math.random(1e6) end,
}

local function assert_near(expected, got, share)
  assert(
    math.abs(tonumber(got) - expected) <= share * math.abs(expected),
    ("%.17g is not near %.17g"):format(tonumber(got), expected)
  )
end

local function check(row, events)
  local values, seen, count = {}, {}, 0
  for _, event in ipairs(events) do
    if event.t >= row.from and event.t < row.to then
      values[#values + 1], seen[event.v], count = event.v, true, count + (seen[event.v] and 0 or 1)
    end
  end
  table.sort(values)
  assert_near(count, row.distinct, count <= 10000 and 0 or 0.01)
  for _, share in ipairs(SHARES) do
    local expected = values[math.max(math.ceil(share * #values - 1e-6), 1)]
    assert_near(expected, row["q" .. share], #values <= 10000 and 0 or 0.01)
  end
end

local function rows_of(given, events)
  given.time, given.compute = "t", { distinct = cep.distinct "v" }
  for _, share in ipairs(SHARES) do
    given.compute["q" .. share] = cep.quantile("v", share)
  end
  local driven = Driven.new(cep.window("w", given))
  for first = 1, #events, 7000 do
    driven:take(table.move(events, first, math.min(first + 6999, #events), 1, {}))
    driven:commit()
    if first % 3 == 0 then driven:restart() end
  end
  driven:advance(math.huge)
  driven.operator:close()
  return driven.results
end

describe("the sketches, through restarts,", function()
  for name, draw in pairs(DISTRIBUTIONS) do
    it("are exact up to 10,000 values and then within 1%, on " .. name, function()
      math.randomseed(#name)
      local events = {}
      for time, count in ipairs { 10000, 40000, 3000 } do
        for _ = 1, count do
          events[#events + 1] = { t = time, v = draw() }
        end
      end
      for _, given in ipairs { { tumbling = 1 }, { hopping = { 2, 1 } } } do
        local rows = rows_of(given, events)
        assert.equal(given.hopping and 4 or 3, #rows)
        for _, row in ipairs(rows) do
          check(row, events)
        end
      end
    end)
  end

  it("are exact in a sliding window whose values drift, with the commonest too", function()
    math.randomseed(3)
    local events, compute = {}, { p = cep.quantile("v", 0.3), top = cep.top("v", 2) }
    for time = 1, 6000 do
      events[time] = { t = time, v = math.floor(time % 2500 / 2 + 400 * math.random() ^ 2) }
    end
    local driven = Driven.new(cep.window("w", { time = "t", sliding = 900, compute = compute }))
    driven:take(events)
    for time = 1, #events, 7 do
      local values, counts = {}, {}
      for _, event in ipairs { unpack(events, math.max(time - 899, 1), time) } do
        values[#values + 1], counts[event.v] = event.v, (counts[event.v] or 0) + 1
      end
      table.sort(values)
      assert.equal(values[math.ceil(3 * #values / 10)], driven.results[time].p)
      table.sort(values, function(a, b) return counts[a] > counts[b] or counts[a] == counts[b] and a < b end)
      local top = driven.results[time].top
      assert.same({ values[1], values[counts[values[1]] + 1] }, { top[1].value, top[2] and top[2].value })
    end
  end)

  it("count a million values within 1%", function()
    local script = "seq 1000000 | sed 's/.*/{\"v\":&}/' | eddy run app.lua"
    local source = [[local cep = require "eddy.cep"
      return cep.window("w", { compute = { n = cep.distinct "v", p = cep.quantile("v", 0.9) } })]]
    local run = require "spec.support.run"
    local row = run.records(run.app(source, { shell = script }).stdout)[1]
    assert_near(1e6, row.n, 0.01)
    assert_near(9e5, row.p, 0.01)
  end)
end)
