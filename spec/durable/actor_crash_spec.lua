-- KILLS and SEED set the number of kills and their moments.
local SHELL = require("spec.support.nats").SHELL
local run = require "spec.support.run"

local KILLS, SEED = tonumber(os.getenv "KILLS") or 4, tonumber(os.getenv "SEED") or 1
local EVENTS_A_ROUND, LONGEST_LIFE_MS, KEYS = 1000, 160, 7

-- The loop allows attempts enough that no kill makes a message count as its cause.
local APP = [[
  local Tally = eddy.actor("Tally", { durable = true, scheduler = eddy.args[1],
    init = function(self) self.count, self.sum = 0, 0 end,
    on = {
      add = function(self, count, sum) self.count, self.sum = self.count + count, self.sum + sum; return count end,
      show = function(self) return self.count, self.sum end,
    } })
  if eddy.args[2] == "show" then
    return eddy.main(function()
      local count, sum = 0, 0
      for key = 0, KEYS - 1 do
        local own_count, own_sum = Tally:get(key):ask "show"
        count, sum = count + own_count, sum + own_sum
      end
      print(count .. " " .. sum)
    end)
  end
  local function each(e)
    local tally = Tally:get(e.n % KEYS)
    if e.n % 2 == 0 then return tally:ask("add", 1, e.n) end
    tally:tell("add", 1, e.n)
  end
  local function list(events)
    local sum = 0
    for _, e in ipairs(events) do sum = sum + e.n end
    return Tally:get(events[1].n % KEYS):ask("add", #events, sum)
  end
  local in_lists = eddy.args[2] == "lists"
  eddy.loop("app", { to = "out", scheduler = eddy.args[1], attempts = 1000, script = in_lists and list or each,
    batch = in_lists and { size = 30, wait = 3 } or nil, key = in_lists and function(e) return e.n % KEYS end or nil })
]]

local SOURCES = {
  { name = "a queue", feed = "push in", from = "queue:in", last = "queue:in?drain=true" },
  { name = "a followed file", feed = "cat >>in", from = "in?follow=true" },
  { name = "NATS", feed = "eddy run :where --to nats:in -- n 2>>log", from = "nats:in?lease=1s", before = "serve" },
}

local function script(source, arguments, total)
  local flags = "--threads 2 -- " .. arguments
  local steps = { SHELL, source.before or "", "show() { eddy run app.lua --threads 2 -- main show; }" }
  math.randomseed(SEED)
  for round = 1, KILLS do
    local step =
      "numbers $(seq %d %d) | %s; start --from '%s' %s; sleep %.3f; kill -9 $consumer; wait $consumer 2>/dev/null"
    local first, life = (round - 1) * EVENTS_A_ROUND + 1, math.random(LONGEST_LIFE_MS) / 1000
    steps[#steps + 1] = step:format(first, round * EVENTS_A_ROUND, source.feed, source.from, flags, life)
  end
  local drained = source.before and source.from .. "&drain=true" or source.last
  local until_counted =
    "until start --from '%s' %s; sleep 0.4; stop >/dev/null; [ $(show | cut -d' ' -f1) -ge %d ]; do :; done"
  steps[#steps + 1] = drained and ("eddy run app.lua --from '%s' %s 2>>log"):format(drained, flags)
    or until_counted:format(source.from, flags, total)
  return table.concat(steps, "\n") .. "\nshow"
end

describe("durable actors, in a run that is killed at random moments,", function()
  local total = KILLS * EVENTS_A_ROUND
  for _, source in ipairs(SOURCES) do
    for _, arguments in ipairs { "main", "pool", "main lists" } do
      it(("count each event of %s once, with the arguments %s"):format(source.name, arguments), function()
        local given = { shell = script(source, arguments, total), keep = { "log" }, seconds = 100 + KILLS }
        local result = run.app((APP:gsub("KEYS", KEYS)), given)
        assert.same({ total .. " " .. total * (total + 1) / 2 }, result.lines, result.files.log)
      end)
    end
  end
end)
