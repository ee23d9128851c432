-- Random rules on events that are spread over several live inputs, with disorder, backlogs, pauses, outages, outliers,
-- a kill and a shutdown. The results are the naive matcher's on the sorted events that did not fail, and in a scenario
-- that stays within the bounds of docs/time.md none fails.
-- SEEDS sets the number of scenarios, and SEED the first.
local json = require "eddy.json"
local naive = require "spec.support.naive_rules"
local run = require "spec.support.run"

local SCENARIOS, FIRST_SEED, random = tonumber(os.getenv "SEEDS") or 6, tonumber(os.getenv "SEED") or 1, math.random
local SPAN_MS, DAY_MS, KEYS = 120000, 86400000, 12
local RUNS = { "0 31000 kill", "47000 80500 shutdown", "82000" }

local function pick(list) return list[random(#list)] end

local function random_member(depth)
  local pattern = { type = pick { "a", "b", "c" } }
  if depth == 0 or random(3) == 1 then
    local kind = pick { "on", "on", "on", "quiet", depth < 2 and "guard" or "on" }
    return { kind = kind, pattern = pattern, delay = kind == "quiet" and random(8000) or nil }
  end
  local members = {}
  for index = 1, random(3) do
    members[index] = random_member(depth - 1)
  end
  return { kind = pick { "all", "any", "seq" }, members = members }
end

local function naive_member(member)
  local made = { kind = member.kind, pattern = member.pattern, delay = member.delay, least = 1, most = 1 }
  for index, each in ipairs(member.members or {}) do
    made[index] = naive_member(each)
  end
  return made
end

local function by(name, tie)
  return function(one, other) return one[name] < other[name] or one[name] == other[name] and one[tie] < other[tie] end
end

local function random_input(scenario, rank)
  local is_wild, advance_after = scenario.is_wild, scenario.advance_after
  local disorder = pick { 0, scenario.lateness or 900, is_wild and 5000 or 0 }
  local delay, longest_gap = random(0, advance_after / 4), pick { 300, 2000, is_wild and 3 * advance_after or 1000 }
  local drafts, time = {}, 0
  while time < SPAN_MS do
    -- After a silence, an event that ties with one of another input would count as coming after it.
    local t = is_wild and time - time % 8 + rank - 1 or time - time % 100
    local event = { t = t, key = random(KEYS), type = pick { "a", "b", "c" }, start = random(3) == 1 }
    if #drafts > 0 and random(150) == 1 then event.t = 10 * DAY_MS + t end
    drafts[#drafts + 1] = { event = event, at = t + delay + random(0, disorder), number = #drafts + 1 }
    time = time + random(longest_gap)
  end
  table.sort(drafts, by("at", "number"))
  local input = { events = {}, arrivals = {}, outages = json.array(), batch_size = pick { 1, 5, 100 } }
  -- With no lateness, a pause amid disorder would put more than a second between two neighbours.
  local may_pause = is_wild or scenario.lateness or disorder == 0
  local pause_from, pause_ms = random(SPAN_MS), may_pause and random(is_wild and 3 * advance_after or advance_after / 4)
  local head_start = random(3) == 1 and random(SPAN_MS / 2) or 0
  for number, draft in ipairs(drafts) do
    local is_paused = pause_ms and draft.at >= pause_from and draft.at < pause_from + pause_ms
    draft.event.n = scenario.seed * 100000 + rank * 10000 + number
    input.events[number] = draft.event
    input.arrivals[number] = math.max((is_paused and pause_from + pause_ms or draft.at) - head_start, 0)
  end
  for number = 1, random(0, 2) do
    local from = random(SPAN_MS)
    input.outages[number] = { from = from, to = from + random(3 * advance_after) }
  end
  return input
end

local function random_scenario(seed)
  math.randomseed(seed)
  local scenario = { seed = seed, is_wild = seed % 2 == 0, inputs = {}, lateness = ({ 0, 3000 })[random(4)] }
  scenario.advance_after, scenario.scheduler = pick { 12000, 20000 }, random(4) == 1 and "pool" or nil
  scenario.member, scenario.limit = random_member(2), random(500, 30000)
  for rank = 1, random(8) do
    scenario.inputs[rank] = random_input(scenario, rank)
  end
  return scenario
end

local function expected_of(scenario, failed)
  local by_key, results = {}, {}
  for _, input in ipairs(scenario.inputs) do
    for _, event in ipairs(input.events) do
      by_key[event.key] = by_key[event.key] or {}
      if not failed[event.n] then table.insert(by_key[event.key], event) end
      assert(scenario.is_wild or not failed[event.n], ("event %d: %s"):format(event.n, failed[event.n]))
    end
  end
  for _, own in pairs(by_key) do
    table.sort(own, by("t", "n"))
    for index, start in ipairs(own) do
      local seen = start.start and naive.wait(naive_member(scenario.member), scenario.limit, start.t, own, index + 1)
      results[start.n] = seen and ("%s at %d: %s"):format(seen.outcome, seen.now, table.concat(seen.events, " ")) or nil
    end
  end
  return results
end

describe("rules on live inputs", function()
  it("give the results of the sorted events, through disorder, silence, outages and restarts", function()
    local scenarios, script = {}, ""
    for number = 1, SCENARIOS do
      scenarios[number] = random_scenario(FIRST_SEED + number - 1)
    end
    for _, arguments in ipairs(RUNS) do
      script = script .. "eddy run app.lua --clock virtual --threads 2 -- " .. arguments .. " 2>>log\n"
    end
    local files = { ["scenarios.json"] = json.encode(scenarios), ["app.lua"] = run.read "spec/time/simulation_app.lua" }
    local kept = run.shell(
      script,
      { files = files, keep = { "results.jsonl", "failed.jsonl", "log" }, seconds = 40 * SCENARIOS }
    ).files
    local results, failed, kinds = {}, {}, { by_key = 0, by_input = 0 }
    for _, result in ipairs(run.records(kept["results.jsonl"])) do
      assert.equal(results[result[1]] or result[2], result[2])
      results[result[1]] = result[2]
    end
    assert(next(results), kept.log)
    for _, record in ipairs(run.records(kept["failed.jsonl"])) do
      assert.equal("late", record.error.kind, record.error.message)
      local kind = record.error.message:find "its key" and "by_key" or "by_input"
      failed[record.event.n], kinds[kind] = record.error.message, kinds[kind] + 1
    end
    for _, scenario in ipairs(scenarios) do
      for n, expected in pairs(expected_of(scenario, failed)) do
        if results[n] ~= expected then assert.equal(expected, results[n], "the instance of event " .. n) end
        results[n] = nil
      end
    end
    assert.same({}, results)
    assert.is_true(kinds.by_key > 0 and kinds.by_input > 0)
  end)
end)
