-- Aggregates on the values and the failures that are easiest to get wrong.
local Driven = require "spec.support.driven_window"
local cep = require "eddy.cep"
local json = require "eddy.json"

-- The events have the values in `v`, a millisecond apart from 1 on. A crash follows each of the first few.
local function drive(given, values)
  given.time = "t"
  local driven = Driven.new(cep.window("w", given))
  for time, value in ipairs(values) do
    driven:take { { t = time, v = value } }
    if time <= 20 then driven:restart(driven:commit() and nil) end
  end
  driven:advance(1e6)
  driven.operator:close()
  return driven.results, driven.failures
end

describe("top", function()
  for _, shape in ipairs { "tumbling", "sliding" } do
    it("counts true, false and the empty string apart in a " .. shape .. " window", function()
      local rows = drive({ [shape] = 10, compute = { top = cep.top("v", 3) } }, { true, true, true, "", "", false })
      local expected = { { value = true, count = 3 }, { value = "", count = 2 }, { value = false, count = 1 } }
      assert.same(expected, rows[#rows].top)
    end)
  end
end)

describe("quantile", function()
  local SHARES = { 0, 0.25, 0.5, 0.75, 1 }
  local MIDDLES = { 2LL ^ 53, -2LL ^ 53, 1700000000000000000LL, 2LL ^ 60, -2LL ^ 62, 2ULL ^ 63 }
  MIDDLES[#MIDDLES + 1], MIDDLES[#MIDDLES + 2] = 0ULL - 1500, 2LL ^ 63 + 1500

  for _, shape in ipairs { "tumbling", "sliding" } do
    it("keeps 64-bit integers whole in a " .. shape .. " window", function()
      for seed, middle in ipairs(MIDDLES) do
        math.randomseed(seed)
        local offsets, values, compute = {}, {}, {}
        local function text_at(offset) return (tostring(middle + offset):gsub("U?LL$", "")) end
        for time = 1, 60 do
          offsets[time] = math.random(-11, 11) * (time % 2 == 0 and 128 or 1)
          values[time] = json.decode(text_at(0LL + offsets[time]))
        end
        for number, share in ipairs(SHARES) do
          compute["q" .. number] = cep.quantile("v", share)
        end
        local rows = drive({ [shape] = 16, compute = compute }, values)
        assert.equal(shape == "sliding" and 60 or 4, #rows)
        for _, row in ipairs(rows) do
          local first = math.max(shape == "sliding" and row.from + 1 or row.from, 1)
          local inside = { unpack(offsets, first, math.min(row.from + (shape == "sliding" and 16 or 15), 60)) }
          table.sort(inside)
          for number, share in ipairs(SHARES) do
            assert.equal(
              text_at(0LL + inside[math.max(math.ceil(share * #inside), 1)]),
              json.encode(row["q" .. number])
            )
          end
        end
      end
    end)
  end
end)

describe("a fold that changes its total in place", function()
  local function fails_on(bad)
    return function(count, event) return assert(event.v ~= bad) and count + 1 end
  end

  it("is undone if it raises, or a later fold does", function()
    local function add(total, event)
      table.insert(total.all, event.v)
      total[event.v], total.inner.last = true, event.v
      if event.v == "own" then json.remove(total.inner, "none") end
      return assert(event.v ~= "own") and total
    end
    local initial = { all = {}, inner = json.decode '{"none":null}' }
    local compute = { a = cep.fold(initial, add), b = cep.fold(0, fails_on "later"), n = cep.count() }
    local rows, failures = drive({ tumbling = 10, compute = compute }, { "own", "x", "own", "later", "y", "later" })
    assert.same({ all = { "x", "y" }, inner = { last = "y" }, x = true, y = true }, rows[1].a)
    assert.is_true(json.is_null(rows[1].a.inner, "none"))
    assert.same({ 2, 2, 4 }, { rows[1].b, rows[1].n, #failures })
  end)

  it("is undone in a large total, for few calls more", function()
    local values, expected, calls = {}, {}, 0
    for number = 1, 2000 do
      values[number] = number % 150 > 1 and number or "bad"
      expected[#expected + 1] = tonumber(values[number])
    end
    local function add(total, event)
      calls, total[#total + 1] = calls + 1, event.v
      return assert(event.v ~= "bad") and total
    end
    assert.same(expected, drive({ tumbling = 5000, compute = { all = cep.fold({}, add) } }, values)[1].all)
    assert.is_true(calls < 2 * #values)
  end)

  it("is undone in the app's own objects, and not in eddy's", function()
    local Sum, counter = { __index = {} }, require("eddy").counter("folded", { labels = { "v" } })
    local function add(total, event)
      total = total or { sum = setmetatable({ n = 0 }, Sum), counter = counter }
      total.sum.n, total.sum.total = total.sum.n + event.v, total
      total.counter:with(event.v):add()
      return assert(event.v ~= 2) and total
    end
    local function run(row) return { row.f.sum.n, getmetatable(row.f.sum) == Sum } end
    local window = cep.window("w", { compute = { f = cep.fold(false, add) }, run = run })
    assert.same({ { 5, true } }, (require("eddy.testing").feed(window, { { v = 1 }, { v = 2 }, { v = 4 } })))
    assert.equal(1, counter:with(2):value())
  end)
end)
