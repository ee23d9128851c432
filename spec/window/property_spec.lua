-- Random windows and joins against spec/support/naive_windows.lua. SEEDS=20000 runs more of them.
local Driven = require "spec.support.driven_window"
local json = require "eddy.json"
local naive = require "spec.support.naive_windows"
local run = require "spec.support.run"
local testing = require "eddy.testing"

local SEEDS = tonumber(os.getenv "SEEDS") or 700

local function assert_agrees(seed, case, events, results, failures)
  local rows, failed = naive.expect(case, events)
  local numbers = {}
  for place, failure in ipairs(failures) do
    numbers[place] = failure.event.n
  end
  table.sort(numbers)
  local about = ("seed %d, %s"):format(seed, case.shape)
  assert.equal(table.concat(naive.lines(rows), "\n"), table.concat(naive.lines(results), "\n"), about)
  assert.equal(table.concat(failed, " "), table.concat(numbers, " "), about)
end

describe("a random window or join", function()
  it("gives the reference's rows for events out of order, in the order in which they close", function()
    for seed = 1, SEEDS do
      local case, events = naive.case(seed), naive.events(seed, 30)
      local window = naive.declare("w", case, { lateness = seed % 2 == 0 and 15 or nil })
      local results, failures = testing.feed(window, naive.disorder(seed, events, 15))
      assert_agrees(seed, case, events, results, failures)
      for place = 2, results[1] and results[1].to and #results or 0 do
        assert(results[place - 1].to <= results[place].to, seed)
      end
    end
  end)

  it("gives them through crashes at any point, and leaves next to nothing in the store", function()
    for seed = SEEDS + 1, 2 * SEEDS do
      math.randomseed(seed)
      local case, events = naive.case(seed), naive.events(seed, 40)
      local driven, committed, taken = Driven.new(naive.declare("w", case, {})), 0, 0
      while taken < #events do
        local last = math.min(taken + math.random(6), #events)
        driven:take { unpack(events, taken + 1, last) }
        taken = last
        if math.random(3) > 1 then committed = driven:commit() and taken end
        if math.random(4) == 1 then taken = driven:restart() or committed end
      end
      driven:advance(math.huge)
      driven:commit()
      assert_agrees(seed, case, events, driven.results, driven.failures)
      assert.equal(0, driven.counts[0])
      assert.is_true(driven:stored_bytes() < 1500)
      driven.operator:close()
    end
  end)

  it("is right on the events that it does not fail as late, when silence has run the clock ahead", function()
    local late_count = 0
    for seed = 2 * SEEDS + 1, 3 * SEEDS do
      math.randomseed(seed)
      local case, events = naive.case(seed), naive.events(seed, 30)
      local driven, is_late, accepted, failures = Driven.new(naive.declare("w", case, {})), {}, {}, {}
      for _, event in ipairs(naive.disorder(seed, events, 8)) do
        driven:take({ event }, event.t - 9)
        if math.random(6) == 1 then driven:advance(event.t + math.random(30), event.t - 9) end
        if math.random(6) == 1 then driven:restart(driven:commit() and nil) end
      end
      driven:advance(math.huge)
      for _, failure in ipairs(driven.failures) do
        is_late[failure.event.n] = failure.error.kind == "late"
        failures[#failures + 1] = failure.error.kind ~= "late" and failure or nil
      end
      for _, event in ipairs(events) do
        accepted[#accepted + 1] = not is_late[event.n] and event or nil
      end
      late_count = late_count + #events - #accepted
      assert_agrees(seed, case, accepted, driven.results, failures)
      driven.operator:close()
    end
    assert.is_true(late_count > SEEDS and late_count < 15 * SEEDS, late_count)
  end)
end)

describe("many random windows and joins in one process", function()
  local COUNT, events = 24, naive.events(5, 400)
  local lines = {}
  for number, event in ipairs(naive.disorder(5, events, 15)) do
    lines[number] = json.encode(event)
  end
  local APP = ([[
    local naive, windows = require "naive", {}
    for seed = 1, %d do
      local given = { lateness = 15, advance_after = false, scheduler = seed %% 2 == 0 and "pool" or nil }
      windows[seed] = naive.declare("w" .. seed, naive.case(seed), given, seed)
    end
    -- A message that every kill interrupts must have an attempt left.
    eddy.loop("all", { script = windows, from = eddy.args[1], to = "out", failed = "failed", attempts = 9 })
  ]]):format(COUNT)

  -- A kill during a write may leave the start of a line, which the next run must write again whole.
  local function whole_records(text, kills)
    local records, torn = {}, {}
    for _, line in ipairs(run.lines(text)) do
      local is_whole, record = pcall(json.decode, line)
      table.insert(is_whole and records or torn, is_whole and record or line)
    end
    assert(#torn <= kills, torn[1])
    for _, start in ipairs(torn) do
      assert(text:find("\n" .. start:gsub("%p", "%%%0") .. "[^\n]"), start)
    end
    return records
  end

  local function rows_by_seed(shell, kills)
    local files =
      { ["naive.lua"] = run.read "spec/support/naive_windows.lua", events = table.concat(lines, "\n") .. "\n" }
    local result = run.app(APP, { shell = shell, files = files, keep = { "out" } })
    local by_seed = {}
    for _, tagged in ipairs(whole_records(result.files.out, kills or 0)) do
      by_seed[tagged[1]] = by_seed[tagged[1]] or {}
      table.insert(by_seed[tagged[1]], tagged[2])
    end
    return by_seed
  end

  local function without_repeats(sorted)
    local kept = {}
    for _, line in ipairs(sorted) do
      kept[#kept + 1] = line ~= kept[#kept] and line or nil
    end
    return table.concat(kept, "\n")
  end

  it("give the same rows in the same order on any number of threads", function()
    local alone, spread =
      rows_by_seed "eddy run app.lua --threads 1 -- events", rows_by_seed "eddy run app.lua --threads 4 -- events"
    assert.equal(json.encode(alone), json.encode(spread))
    for seed = 1, COUNT do
      assert.same(naive.lines((naive.expect(naive.case(seed), events))), naive.lines(spread[seed] or {}))
    end
  end)

  it("give each row at least once, and no other, when the process is killed", function()
    local by_seed = rows_by_seed(require("spec.support.queues").SHELL .. [[
      touch out; split -l 80 events part-
      for part in part-*; do
        size=$(wc -c <out); push in <$part
        eddy run app.lua --threads 2 -- queue:in 2>>log & pid=$!
        await "[ \$(wc -c <out) -gt $size ]"; kill -9 $pid; wait $pid 2>/dev/null
      done
      eddy run app.lua -- 'queue:in?drain=true' 2>>log]], #events / 80)
    for seed = 1, COUNT do
      local expected = naive.lines((naive.expect(naive.case(seed), events)))
      assert.equal(without_repeats(expected), without_repeats(naive.lines(by_seed[seed] or {})), seed)
    end
  end)
end)
