-- Durable state stays exact while the app that reads a source is killed. It takes a driver of conformance.lua, whose
-- source must give an event the same position each time. KILLS, an even number, and SEED set the kills and
-- their moments.
local run = require "spec.support.run"

local KILLS, SEED = tonumber(os.getenv "KILLS") or 2, tonumber(os.getenv "SEED") or 1
local EVENTS_A_ROUND, LONGEST_LIFE_MS = 1000, 40

-- The loop allows attempts enough that no kill makes a message count as its cause.
local APP = [[
  local cep = require "eddy.cep"
  local KEYS, kind, scheduler = 7, eddy.args[1], eddy.args[2]
  local Tally = eddy.actor("Tally", { durable = true, scheduler = scheduler,
    init = function(self) self.count, self.sum = 0, 0 end,
    on = {
      add = function(self, count, sum) self.count, self.sum = self.count + count, self.sum + sum; return count end,
      show = function(self) return self.count, self.sum end,
    } })
  if kind == "show" then
    return eddy.main(function()
      local count, sum = 0, 0
      for key = 0, KEYS - 1 do
        local own_count, own_sum = Tally:get(key):ask "show"
        count, sum = count + own_count, sum + own_sum
      end
      print(count .. " " .. sum)
    end)
  end
  local loop = { from = %s, failed = %s, to = "out", scheduler = scheduler, attempts = 1000, concurrency = 64 }
  if kind == "events" then
    function loop.script(e)
      local tally = Tally:get(e.n %% KEYS)
      if e.n %% 2 == 0 then return tally:ask("add", 1, e.n) end
      tally:tell("add", 1, e.n)
    end
  elseif kind == "lists" then
    loop.batch, loop.key = { size = 30, wait = 3 }, function(e) return e.n %% KEYS end
    function loop.script(events)
      local sum = 0
      for _, e in ipairs(events) do sum = sum + e.n end
      return Tally:get(events[1].n %% KEYS):ask("add", #events, sum)
    end
  else
    -- A key has four events, two in each of two rounds, so its instance lives through a kill.
    local function key(e) return math.floor((e.n - 1) / 2000) * 500 + (e.n - 1) %% 500 end
    loop.script = cep.rule("four", { key = key, on = {}, overlap = false, run = function(first)
      local numbers = { first.n }
      for place = 2, 4 do numbers[place] = cep.wait({}, "1d").event.n end
      table.sort(numbers)
      return numbers
    end })
  end
  eddy.loop("subject", loop)
]]

-- Results may repeat, and a kill may tear one, which is then written again whole.
local COUNT_RULE = [[grep -aE '^\[[0-9,]*\]$' out | sort -u | tr -d '[]' |
  awk -F, '{ count += NF; sum += $1 + $2 + $3 + $4 } END { printf "%d %.0f\n", count, sum }']]
local COUNT_ACTORS = "eddy run app.lua -- show main"

-- Most kills come soon after a run's first result, so that they hit its work on a slow machine too. The rest hit its
-- start.
local AWAIT_WORK = [[touch out; await_work() {
  : >began; for _ in {1..60}; do [ out -nt began ] && return; sleep 0.005; done
}]]

local function steps(kills, arguments, count)
  local total = kills * EVENTS_A_ROUND
  local start, lines = "start --threads 2 -- " .. arguments, { AWAIT_WORK }
  math.randomseed(SEED)
  for round = 1, kills do
    local step = "numbers $(seq %d %d) | put; %s; %s sleep %.3f; kill -9 $consumer; wait $consumer 2>&-"
    local life = math.random(LONGEST_LIFE_MS) / 1000
    local wait = math.random(4) > 1 and "await_work;" or ""
    lines[#lines + 1] = step:format((round - 1) * EVENTS_A_ROUND + 1, round * EVENTS_A_ROUND, start, wait, life)
  end
  -- The last run begins with events of its own, so that it is up by the time that it is stopped.
  local last = "%s; numbers $(seq %d %d) | put; await '[ \"$(pending)\" = 0 ]'; stop; failures; %s"
  return table.concat(lines, "\n") .. "\n" .. last:format(start, total + 1, total + 2 * EVENTS_A_ROUND, count)
end

-- The extra ones run only if KILLS is set.
local CASES = {
  { "durable actors", "events main", COUNT_ACTORS, is_extra = true },
  { "durable actors on a pool", "events pool", COUNT_ACTORS },
  { "durable actors that are given batches", "lists main", COUNT_ACTORS },
  { "a durable rule", "rule main", COUNT_RULE },
  { "a durable rule on a pool", "rule pool", COUNT_RULE, is_extra = true },
}

return function(it, assert, driver)
  local kills = math.min(KILLS, driver.most_kills or KILLS)
  local total = (kills + 2) * EVENTS_A_ROUND
  for _, case in ipairs(CASES) do
    local declare = (not case.is_extra or os.getenv "KILLS") and it or function() end
    declare(("counts each event once through %d #kills, in %s"):format(kills, case[1]), function()
      local result = run.app(APP:format(driver.from, driver.failed or "nil"), {
        shell = require("spec.support.queues").SHELL .. driver.shell() .. "\n" .. steps(kills, case[2], case[3]),
        keep = { "log" },
        seconds = 100 + 5 * KILLS,
      })
      assert.same(
        { "status 0", total .. " " .. total * (total + 1) / 2 },
        result.lines,
        result.stderr .. result.files.log
      )
    end)
  end
end
