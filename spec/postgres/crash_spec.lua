-- `make crash-test` runs this with more kills. KILLS and SEED set their number and their moments.
local KILLS, SEED = tonumber(os.getenv "KILLS") or 8, tonumber(os.getenv "SEED") or 1
local EVENTS_A_ROUND, LONGEST_LIFE_MS, ROUNDS_A_RESTART, REFUSED_EVERY = 3000, 120, 4, 500

local APP = [[
  eddy.loop("store", { from = "in.jsonl?follow=true", to = "postgres:" .. eddy.args[1], failed = "failed.jsonl",
    script = function(n) return { n = n } end })
]]

-- Some rounds also stop the server under the running app: in turn cleanly, and as a crash would.
local function script(address)
  local steps = {
    ("sql 'create table t (n int check (n %% %d > 0)); create table u (like t including all, unique (n))'"):format(
      REFUSED_EVERY
    ),
  }
  math.randomseed(SEED)
  for round = 1, KILLS do
    local function pause() return ("sleep %.3f"):format(math.random(LONGEST_LIFE_MS) / 1000) end
    local restart = ("unserve %s; serve; %s"):format(round % (2 * ROUNDS_A_RESTART) == 0 and "QUIT" or "INT", pause())
    steps[#steps + 1] = ("seq %d %d >>in.jsonl; start -- '%s'; %s; %s; kill -9 $consumer; wait $consumer"):format(
      (round - 1) * EVENTS_A_ROUND + 1,
      round * EVENTS_A_ROUND,
      address,
      pause(),
      round % ROUNDS_A_RESTART == 0 and restart or ":"
    )
  end
  local name, last = address:sub(1, 1), KILLS * EVENTS_A_ROUND + 1
  steps[#steps + 1] = ([[echo %d >>in.jsonl; start -- '%s'
    await '[ "$(sql "select max(n) from %s")" = %d ]'; stop
    sql 'select count(distinct n) from %s'; sql 'select count(*) from %s'
    grep -o '"event":[0-9]*,' failed.jsonl | sort -u | wc -l]]):format(last, address, name, last, name, name)
  return table.concat(steps, "\n")
end

describe("postgres:TABLE under kills of eddy and restarts of the server #kills", function()
  local beside_server = require "spec.support.postgres"(setup, teardown)

  for _, address in ipairs { "t", "u?upsert=n" } do
    it("loses no row, and fails only those that are refused, at postgres:" .. address, function()
      local result = beside_server(APP, script(address), { keep = { "log" }, seconds = 60 + KILLS })
      local refused = KILLS * EVENTS_A_ROUND / REFUSED_EVERY
      local stored, all = KILLS * EVENTS_A_ROUND + 1 - refused, table.remove(result.lines, 3)
      assert.same({ "status 0", tostring(stored), tostring(refused) }, result.lines, result.files.log)
      print(("\n%d kills, seed %d: %d rows, none lost, %d repeated"):format(KILLS, SEED, stored, all - stored))
    end)
  end
end)
