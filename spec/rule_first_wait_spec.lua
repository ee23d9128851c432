-- Instances that are dormant until their first wait has an outcome. Nothing but their cost may tell them from others.
local cep = require "eddy.cep"
local eddy = require "eddy"
local testing = require "eddy.testing"

local ROUNDS, FIRST_SEED = 200, tonumber(os.getenv "EDDY_SEED") or 1
local random = math.random

local function pick(list) return list[random(#list)] end

local function rule_of(run)
  return cep.rule("r", { key = "k", time = "t", lateness = 0, advance_after = 0, on = { start = true }, run = run })
end

local function dormant_in(rule)
  local count = 0
  for engine in pairs(rule.engines) do
    for _ in engine:dormant() do
      count = count + 1
    end
  end
  return count
end

-- A loop whose input stays open, so that its instances go on waiting.
local function started(run, events)
  local rule, results = rule_of(run), {}
  local loop = eddy.loop("l", {
    from = eddy.source.custom { next = function() return eddy.future():await() end },
    script = rule,
    to = require("eddy.stream.destinations").target {
      name = tostring(results),
      open = function()
        return { store = function(_, buffer) results[#results + 1] = buffer:get() end }
      end,
    },
  })
  local function push(more)
    for _, event in ipairs(more) do
      loop:push(event)
    end
    testing.settle()
    return table.concat(results):gsub("\n", " ")
  end
  push(events)
  return rule, push
end

local function random_value()
  return pick { "e.v", "e.v", "e.w", "e.inner.v", "inner.w", "held", "2", "'2'", "true", "-1.5", "BOUND" }
end

local function random_pattern()
  local fields = { ("type = %q"):format(pick { "a", "b" }) }
  local comparison = ("cep.%s(%s)"):format(pick { "ne", "ne", "gt", "le" }, random_value())
  local expected = pick { random_value(), comparison, "cep.one_of { 1, '2' }", "cep.present()" }
  fields[2] = pick { "v = %s", "v = %s", "inner = { v = %s }", "w = %s" }:format(expected)
  return "{ " .. table.concat(fields, ", ", 1, random(4) == 1 and 1 or 2) .. " }"
end

local function random_member(depth)
  if depth == 0 then
    local leaf = pick { "%s", "%s", "%s", "cep.no(%s)", "cep.no(%s, 4)", "cep.on(%s, { count = { 2, 3 } })" }
    return leaf:format(random_pattern())
  end
  local members = {}
  for index = 1, random(3) do
    members[index] = random_member(random(0, depth - 1))
  end
  return ("cep.%s { %s }"):format(pick { "all", "any", "seq" }, table.concat(members, ", "))
end

-- The `run` whose first statement is the given one.
local function random_run()
  local wait = ("cep.wait(%s%s)"):format(random_member(random(0, 2)), pick { ", 9", ", '12ms'", ", BOUND", "" })
  if random(8) == 1 then wait = ("cep.collect(%s, 6)"):format(random_pattern()) end
  local rest = pick { "", "", "cep.exclusive()", "eddy.sleep(1)", "seen = { seen, cep.wait({ v = held }, 3) }" }
  local source = [[
    local cep, eddy, BOUND = ...
    return function(e, success)
      FIRST local inner, held = e.inner, e.w local seen = %s %s
      success { e = e, seen = seen, now = cep.now(), held = held, id = eddy.event().id }
    end]]
  source = source:format(wait, rest)
  return function(first) return assert(load((source:gsub("FIRST", first)), "@run.lua"))(cep, eddy, 3) end, source
end

local function random_events()
  local events, time = {}, 0
  local function value() return pick { 1, 2, 3, 1, 2, 3, "2", false, 2LL ^ 60, {}, eddy.json.null } end
  for n = 1, 40 do
    time = time + random(0, 2)
    events[n] = { t = time, k = random(2), type = pick { "a", "b" }, start = random(3) == 1, v = value(), w = value() }
    events[n].inner = random(10) > 1 and { v = value(), w = value() } or pick { "text", false }
  end
  return events
end

-- Sorted, as a call-out lets the other key's results pass.
local function outcome_of(rule, events)
  local results, failures = testing.feed(rule, events)
  local texts = {}
  for _, each in ipairs(results) do
    texts[#texts + 1] = eddy.json.encode(each)
  end
  for _, each in ipairs(failures) do
    texts[#texts + 1] = each.id .. " " .. each.message
  end
  table.sort(texts)
  return texts
end

describe("a rule that opens with its wait", function()
  it("gives what the same rule does with a coroutine for each instance", function()
    local opened = 0
    for seed = FIRST_SEED, FIRST_SEED + ROUNDS - 1 do
      math.randomseed(seed)
      local make, source = random_run()
      local events, rule = random_events(), rule_of(make "")
      local expected = outcome_of(rule_of(make "cep.now()"), events)
      assert.same(expected, outcome_of(rule, events), ("seed %d: %s"):format(seed, source))
      opened = opened + #next(rule.engines).first_waits
    end
    assert.is_true(opened > ROUNDS / 2)
  end)

  it("keeps its waiting instances out of Lua's heap", function()
    local function heap_kb()
      collectgarbage()
      return collectgarbage "count"
    end
    local rule, push = started(function(e) return cep.wait({ paid = e.k }, "1h").outcome end, {})
    local before = heap_kb()
    for k = 1, 2000 do
      push { { start = true, k = k, t = 0 } }
    end
    assert.equal(2000, dormant_in(rule))
    assert.is_true(heap_kb() - before < 1000)
    assert.equal('"matched" ', push { { k = 7, t = 1, paid = 7 } })
    assert.equal(1999, dormant_in(rule))
  end)

  it("takes a variable as it was when the instance started", function()
    local wanted = 1
    local rule, push = started(
      function(e) return cep.wait({ n = wanted }).event.n + e.t end,
      { { start = true, k = 1, t = 0 } }
    )
    wanted = 2
    push { { start = true, k = 1, t = 10 } }
    assert.equal(1, dormant_in(rule))
    assert.equal("12 1 ", push { { k = 1, t = 11, n = 2 }, { k = 1, t = 12, n = 1 } })
  end)

  it("comes to its wait with the variables that it started with, and goes on with their later values", function()
    local least, limit, wait = 1, 50, cep.wait
    local rule, push = started(function()
      local own = least
      local seen = wait({ n = cep.gt(least) }, limit)
      return ("%s %s %s %s"):format(seen.outcome, own, least, limit)
    end, { { start = true, k = 1, t = 0 } })
    assert.equal(1, dormant_in(rule))
    least, limit, wait = nil, false, error
    assert.equal('"matched 1 nil false" ', push { { k = 1, t = 1, n = 2 } })
    assert.equal(error, wait)
  end)

  it("may build its wait from top-level tables, numbers and functions", function()
    local PAID, settings = { type = "paid", n = cep.gt(0) }, { minutes = 2 }
    local function same_order(e) return { order = e.k } end
    local rule, push = started(function(e)
      local minutes = settings.minutes
      return minutes .. cep.wait(cep.all { PAID, same_order(e) }, minutes * 60000).outcome
    end, { { start = true, k = 1, t = 0 }, { start = true, k = 2, t = 0 } })
    assert.equal(2, dormant_in(rule))
    PAID.type, PAID.extra, settings.minutes = "sent", true, 3
    push { { start = true, k = 1, t = 1 } }
    assert.equal(2, dormant_in(rule))
    local paid = { k = 1, t = 2, type = "paid", n = 1, order = 1 }
    assert.equal('"2matched" "2timeout" "3timeout" ', push { paid, { k = 1, t = 1e6 } })
    assert.same({ "sent", true, 3 }, { PAID.type, PAID.extra, settings.minutes })
  end)

  it("may ask for a field to be present", function()
    local rule = started(function() return cep.wait { n = cep.present() } end, { { start = true, k = 1, t = 0 } })
    assert.equal(1, dormant_in(rule))
  end)

  for what, run in pairs {
    bound = function(e)
      local later = { n = cep.gt(e.v) }
      return cep.wait({}, 9).outcome, later
    end,
    id = function(e)
      local later = cep.on({}, { id = e.v })
      return cep.wait({}, 9).outcome, later
    end,
  } do
    it("fails at once for a bad " .. what .. " that only a later wait would use", function()
      local rule = cep.rule("r", { time = "t", on = {}, overlap = false, run = run })
      local results, failures = testing.feed(rule, { { t = 0, v = true }, { t = 1, v = 1 } })
      assert.same({ { "timeout" }, 1 }, { results, #failures })
    end)
  end

  it("ends dormant instances for one that becomes exclusive", function()
    local rule, push = started(function(e)
      cep.wait { n = e.t }
      cep.exclusive()
      return e.t
    end, { { start = true, k = 1, t = 1 }, { start = true, k = 1, t = 2 }, { start = true, k = 1, t = 3 } })
    local live = rule.live_count[0]
    assert.equal("2 ", push { { k = 1, t = 4, n = 2 }, { k = 1, t = 5, n = 1 } })
    assert.same({ 0, live - 3 }, { dormant_in(rule), rule.live_count[0] })
  end)
end)

describe("an instance starts at once", function()
  local count, shared, alias = 0, { n = 1 }, nil
  local function note() count = count + 1 end
  for why, run in pairs {
    ["after a call"] = function() return note(), cep.wait {} end,
    ["after a branch"] = function(e) return e.t == 0 and cep.wait {} end,
    ["after it has changed its event"] = function(e)
      e.n = 1
      return cep.wait { n = e.n }
    end,
    ["after it has kept its event"] = function(e)
      alias = e
      return cep.wait {}, alias
    end,
    ["after it has changed a table"] = function()
      shared.n = 1
      return cep.wait(shared)
    end,
    ["if its limit is a field"] = function(e) return cep.wait({}, e.k) end,
    ["if it needs a field both whole and in part"] = function(e)
      local place = e.place
      return cep.wait { place = place, city = place.city }
    end,
    ["if a member has an id"] = function() return cep.wait(cep.on({}, { id = "x" })) end,
    ["if a field is missing"] = function(e)
      local missing = e.missing
      return cep.wait { n = 1 }, missing
    end,
  } do
    it(why, function()
      local rule = started(run, { { start = true, k = 5, t = 0, place = { city = "Oslo" } } })
      assert.same({ 0, 1 }, { dormant_in(rule), next(rule.engines).count })
    end)
  end
end)
