-- `make crash-test` runs this with more kills. KILLS and SEED set their number and their moments.
local KILLS, SEED = tonumber(os.getenv "KILLS") or 8, tonumber(os.getenv "SEED") or 1
local EVENTS_A_ROUND, LONGEST_LIFE_MS, ROUNDS_A_RESTART, REFUSED_EVERY = 2000, 120, 4, 500
local EVENTS = KILLS * EVENTS_A_ROUND

local APP = [[
  local cep = require "eddy.cep"
  local function loop(name, to, script)
    eddy.loop(name, { from = "in.jsonl?follow=true", to = to, failed = name .. ".jsonl", script = script })
  end
  loop("copied", "postgres:copied", function(event) return event end)
  loop("upserted", "postgres:upserted?upsert=n", function(event) return event end)
  loop("totals", "postgres:totals?upsert=key,from", cep.window("totals", {
    key = "k", time = "n", lateness = 0, advance_after = "1h", tumbling = 100,
    compute = { events = cep.count(), total = cep.sum "n" },
  }))
]]

local SET_UP = ([[
  sql 'create table copied (n int check (n %% %d > 0), k int);
    create table upserted (like copied including all, unique (n));
    create table totals (key int, "from" bigint, "to" bigint, events int, total bigint, primary key (key, "from"))'
  add() { seq $1 $2 | awk '{ printf "{\"n\":%%d,\"k\":%%d}\n", $1, $1 %% 3 }' >>in.jsonl; }
  has() { [ "$(sql "select max($1) from $2")" = $3 ]; }
]]):format(REFUSED_EVERY)

-- The last event closes the last window.
local ENDING = [[
  add $((events + 101)) $((events + 101)); start
  await 'has n copied $((events + 101)) && has n upserted $((events + 101)) && has \"from\" totals $events'; stop
  for name in copied upserted; do
    sql "select count(distinct n) from $name"; grep -o '"n":[0-9]*' $name.jsonl | sort -u | wc -l
  done
  sql 'select sum(events), sum(total) from totals'; sql 'select count(*) - count(distinct n) from copied'
]]

local function pause() return ("sleep %.3f"):format(math.random(LONGEST_LIFE_MS) / 1000) end

-- Some rounds also stop the server under the running app: in turn cleanly, and as a crash would.
local function script()
  local steps = { SET_UP, "events=" .. EVENTS }
  math.randomseed(SEED)
  for round = 1, KILLS do
    steps[#steps + 1] = ("add %d %d; start; "):format((round - 1) * EVENTS_A_ROUND + 1, round * EVENTS_A_ROUND)
      .. pause()
    if round % ROUNDS_A_RESTART == 0 then
      steps[#steps + 1] = ("unserve %s; serve; "):format(round % (2 * ROUNDS_A_RESTART) == 0 and "QUIT" or "INT")
        .. pause()
    end
    steps[#steps + 1] = "kill -9 $consumer; wait $consumer"
  end
  return table.concat(steps, "\n") .. "\n" .. ENDING
end

describe("postgres:TABLE under kills of eddy and restarts of the server #kills", function()
  local beside_server = require "spec.support.postgres"(setup, teardown)

  it("loses no row, fails only those that are refused, and gets a durable window's exact totals", function()
    local result = beside_server(APP, script(), { keep = { "log" }, seconds = 60 + 2 * KILLS })
    local repeated = table.remove(result.lines)
    local refused = tostring(EVENTS / REFUSED_EVERY)
    local stored, totals = tostring(EVENTS + 1 - refused), ("%d|%d"):format(EVENTS, EVENTS * (EVENTS + 1) / 2)
    assert.same({ "status 0", stored, refused, stored, refused, totals }, result.lines, result.files.log:sub(-2000))
    print(
      ("\n%d kills, seed %d: %s rows, none lost; without upsert, %s repeated"):format(KILLS, SEED, stored, repeated)
    )
  end)
end)
