-- Random nested rules on random events, against the naive matcher. Each round is one loop, in which many keys wait for
-- members of their own. EDDY_SEED picks other rounds.
local cep = require "eddy.cep"
local eddy = require "eddy"
local naive = require "spec.support.naive_rules"

local ROUNDS, KEYS, FIRST_SEED = 60, 20, tonumber(os.getenv "EDDY_SEED") or 1
local TYPES = { "a", "b", "c", "d" }
local random = math.random

local function pick(list) return list[random(#list)] end

local function is_even(value) return value % 2 == 0 end

local EXPECTATIONS = {
  function() return random(4) end,
  function() return pick { cep.ne, cep.gt, cep.ge, cep.lt, cep.le }(random(4)) end,
  function() return cep.one_of { random(4), random(4), "2" } end,
  function() return pick { cep.absent(), cep.present(), cep.ne "2", 2LL, cep.gt(2ULL) } end,
  function() return cep.one_of { 1, cep.gt(3) } end,
  function() return pick { tostring(random(4)), cep.none_of { random(4), "3" } } end,
}

local function random_pattern()
  local sort = random(20)
  if sort == 1 then return {} end
  if sort == 2 then
    return function(event) return is_even(event.n) end
  end
  local made =
    { type = sort == 3 and cep.one_of { pick(TYPES), pick(TYPES) } or sort == 4 and cep.like "[ab]" or pick(TYPES) }
  if random(5) == 1 then made.v = pick(EXPECTATIONS)() end
  if random(10) == 1 then made.inner = { v = pick(EXPECTATIONS)() } end
  if random(10) == 1 then made["inner.v"] = pick(EXPECTATIONS)() end
  if random(20) == 1 then made.n = is_even end
  return made
end

local function random_leaf(leaves)
  local leaf = { kind = pick { "on", "on", "on", "on", "on", "on", "guard", "quiet" }, pattern = random_pattern() }
  leaves[#leaves + 1] = leaf
  leaf.id, leaf.paused = random(3) == 1 and "m" .. #leaves or nil, random(12) == 1 or nil
  leaf.probe, leaf.delay = random(12) == 1 or nil, random(0, 8)
  leaf.where = random(12) == 1 and function(event) return event.n % 3 > 0 end or nil
  if leaf.kind ~= "on" then return leaf end
  leaf.optional, leaf.least = random(6) == 1 or nil, random(4) == 1 and random(0, 3) or 1
  leaf.most = math.max(1, leaf.least + pick { 0, 0, 0, 1, math.huge })
  return leaf
end

local function random_tree(depth, leaves)
  if depth == 0 or random(5) == 1 then return random_leaf(leaves) end
  local group = { kind = pick { "all", "any", "seq", "seq" } }
  group.strict = group.kind == "seq" and random(6) == 1 or nil
  for index = 1, random(30) == 1 and 0 or random(4) do
    group[index] = random_tree(random(0, depth - 1), leaves)
  end
  return group
end

local function random_member()
  local leaves, ids = {}, {}
  local root = random_tree(3, leaves)
  for _, leaf in ipairs(leaves) do
    ids[#ids + 1] = leaf.id
  end
  for _, leaf in ipairs(leaves) do
    if leaf.kind == "on" and #ids > 0 and random(4) == 1 then leaf[pick { "pause", "resume", "stop" }] = pick(ids) end
  end
  return root
end

local function build(member, probe)
  if cep[member.kind] and member.kind ~= "on" then
    local list = { strict = member.strict }
    for index, each in ipairs(member) do
      list[index] = build(each, probe)
    end
    return cep[member.kind](list)
  end
  local options = { probe = member.probe and probe }
  for _, name in ipairs { "id", "where", "optional", "paused", "pause", "resume", "stop" } do
    options[name] = member[name]
  end
  if member.kind == "on" and (member.least ~= 1 or member.most ~= 1) then
    options.count = { member.least, member.most }
  end
  local leaf = next(options) and cep.on(member.pattern, options) or member.pattern
  return member.kind == "on" and leaf or cep.no(leaf, member.kind == "quiet" and member.delay or nil)
end

-- Key 1 is crowded, which gives it an index.
local function random_events()
  local events, time = {}, 0
  for n = 1, 500 do
    local key = n <= 40 and 1 or random(8) == 1 and 1 or random(KEYS)
    time = time + (n > 40 and random(8) == 1 and random(2) or 0)
    local function value() return pick { 1, 2, 3, 4, "2", "3", "2.5", "02", false } or nil end
    local is_start = n <= 40 or random(n < 200 and 4 or 20) == 1
    events[n] = { n = n, t = time, key = key, type = pick(TYPES), v = value(), inner = { v = value() } }
    events[n].spelled_key = random(2) == 1 and key or tostring(key)
    events[n].start = is_start or nil
    if n <= 40 then events[n].type = "none" end
  end
  return events
end

local function expected_of(waits, events)
  local by_key, results = {}, {}
  for _, event in ipairs(events) do
    by_key[event.key] = by_key[event.key] or {}
    table.insert(by_key[event.key], event)
  end
  for key, own in pairs(by_key) do
    for index, start in ipairs(own) do
      local now, position = start.t, index + 1
      for number, wait in ipairs(start.start and waits[key] or {}) do
        local result
        result, position = naive.wait(wait.member, wait.limit, now, own, position)
        results[start.n .. "/" .. number], now = result, result.now
      end
    end
  end
  return results
end

local function numbers(events)
  local found = {}
  for index, event in ipairs(events) do
    found[index] = event.n
  end
  return found
end

local function rule_of(waits, results, lateness)
  return cep.rule("random", {
    key = "spelled_key",
    time = "t",
    lateness = lateness,
    on = { start = true },
    run = function(start)
      for number, wait in ipairs(waits[start.key]) do
        local probed = 0
        if wait.pause_ms then eddy.sleep(wait.pause_ms) end
        local seen = cep.wait(build(wait.member, function() probed = probed + 1 end), wait.limit)
        local result =
          { outcome = seen.outcome, events = numbers(seen.events), by = {}, now = cep.now(), probed = probed }
        for id, own in pairs(seen.by) do
          result.by[id] = numbers(own)
        end
        results[start.n .. "/" .. number] = result
      end
    end,
  })
end

-- Events of one time keep their order, as ties go by arrival.
local function out_of_order(events, span)
  local delays, shuffled = {}, { unpack(events) }
  for _, event in ipairs(events) do
    delays[event.t] = random(0, span)
  end
  table.sort(shuffled, function(one, other)
    local first, second = one.t + delays[one.t], other.t + delays[other.t]
    return first < second or first == second and one.n < other.n
  end)
  return shuffled
end

describe("random rules", function()
  it("agree with the naive matcher, also with call-outs, late events and other rules on the stream", function()
    local outcomes = { matched = 0, impossible = 0, timeout = 0, ended = 0 }
    for seed = FIRST_SEED, FIRST_SEED + ROUNDS - 1 do
      math.randomseed(seed)
      local events, lateness, rules, checks = random_events(), seed % 3 == 0 and 5 or 0, {}, {}
      for number = 1, seed % 2 + 1 do
        local waits, results = {}, {}
        for key = 1, KEYS do
          waits[key] = {}
          for index = 1, random(2) do
            local limit, pause_ms = random(5) > 1 and random(0, 40) or nil, random(6) == 1 and random(0, 9) or nil
            waits[key][index] = { member = random_member(), limit = limit, pause_ms = pause_ms }
          end
        end
        rules[number], checks[results] = rule_of(waits, results, lateness), expected_of(waits, events)
      end
      eddy.loop("random", { from = eddy.source.list(out_of_order(events, lateness)), script = rules })
      eddy.sleep "1h"
      for results, expected in pairs(checks) do
        for name, result in pairs(expected) do
          local same = results[name] and eddy.json.encode(result) == eddy.json.encode(results[name])
          if not same then assert.same(result, results[name], ("seed %d, start and wait %s"):format(seed, name)) end
          outcomes[result.outcome], results[name] = outcomes[result.outcome] + 1, nil
        end
        assert.same({}, results)
      end
    end
    for outcome, count in pairs(outcomes) do
      assert.is_true(count > 200, outcome)
    end
  end)
end)
