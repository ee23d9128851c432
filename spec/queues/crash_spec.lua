-- `make crash-test` runs this with more kills. KILLS and SEED set their number and their moments.
local run = require "spec.support.run"
local SHELL = require("spec.support.queues").SHELL

local KILLS, SEED = tonumber(os.getenv "KILLS") or 15, tonumber(os.getenv "SEED") or 1
local LINES_A_ROUND, LONGEST_LIFE_MS = 12000, 100
local CONCURRENCY = 8
-- As docs/queues.md states it.
local MOST_REPEATS_A_KILL = 8192 + CONCURRENCY

-- A followed file feeds a queue, which feeds a file. Each stage adds the round in which it ran.
local APP = ([[
  local round = tonumber(eddy.args[1])
  eddy.loop("enqueue", { from = "in.jsonl?follow=true", to = "queue:jobs",
    script = function(n) return { n, round } end })
  eddy.loop("work", { from = "queue:jobs", to = "out.jsonl", concurrency = %d, script = function(job)
    if job[1] %% 1000 == 0 then eddy.sleep(1) end
    return { job[1], job[2], eddy.event().id, round }
  end })
]]):format(CONCURRENCY)

local function script()
  local steps = { SHELL }
  math.randomseed(SEED)
  for round = 1, KILLS do
    steps[#steps + 1] = ("seq %d %d >>in.jsonl; start -- %d; sleep %.3f; kill -9 $consumer; wait $consumer"):format(
      (round - 1) * LINES_A_ROUND + 1,
      round * LINES_A_ROUND,
      round,
      math.random(LONGEST_LIFE_MS) / 1000
    )
  end
  steps[#steps + 1] = ([[echo 0 >>in.jsonl; start -- %d; await 'grep -qs "^\[0," out.jsonl'
    await '[ $(total jobs) = 0 ]'; stop; sqlite3 eddy-data/eddy.db 'PRAGMA integrity_check'
    eddy queue peek jobs-poison --limit 1000000 >poison]]):format(KILLS + 1)
  return table.concat(steps, "\n")
end

-- Counts a repeat against the round that did the work before, which is the one that was killed too soon.
local function tally()
  local self = { last_round = {}, by_round = {}, distinct = 0, repeats = 0, most = 0 }
  function self.add(item, round)
    local before = self.last_round[item]
    self.last_round[item] = round
    if not before then
      self.distinct = self.distinct + 1
      return true
    end
    self.by_round[before], self.repeats = (self.by_round[before] or 0) + 1, self.repeats + 1
    self.most = math.max(self.most, self.by_round[before])
  end
  return self
end

describe("#kills under load", function()
  it("loses no message, and repeats no more than the docs allow", function()
    local result = run.app(APP, { shell = script(), keep = { "out.jsonl", "poison", "log" }, seconds = 60 + KILLS })
    assert.same({ "status 0", "ok" }, result.lines, result.files.log)

    local lines, messages, poisoned = tally(), tally(), 0
    for n, pushed_in, id, ran_in in result.files["out.jsonl"]:gmatch "%[(%d+),(%d+),(%d+),(%d+)%]" do
      if messages.add(tonumber(id), tonumber(ran_in)) then lines.add(tonumber(n), tonumber(pushed_in)) end
    end
    -- One whose script was running alone at its last attempt cannot be told from their cause.
    for n, pushed_in, id in result.files.poison:gmatch '"event":%[(%d+),(%d+)%],"id":(%d+)' do
      if not messages.last_round[tonumber(id)] then lines.add(tonumber(n), tonumber(pushed_in)) end
      poisoned = poisoned + 1
    end

    local lost = KILLS * LINES_A_ROUND + 1 - lines.distinct
    print(
      ("\n%d kills, seed %d: %d messages, %d lost, %d poisoned"):format(KILLS, SEED, lines.distinct, lost, poisoned)
    )
    print(("the followed file repeated %d, at most %d a kill"):format(lines.repeats, lines.most))
    print(("the queue repeated %d, at most %d a kill"):format(messages.repeats, messages.most))
    assert.equal(0, lost)
    assert.is_true(math.max(lines.most, messages.most) <= MOST_REPEATS_A_KILL)
  end)
end)
