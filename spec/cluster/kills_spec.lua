-- KILLS and SEED set the number of kills and their moments.
local cluster = require "spec.support.cluster"

local KILLS, SEED = tonumber(os.getenv "KILLS") or 2, tonumber(os.getenv "SEED") or 1
local EVENTS_A_ROUND = 970

-- Each key's last event has the rule give its total.
local APP = [[
  local cep = require "eddy.cep"
  local Tally = eddy.actor("Tally", { durable = true, init = function(self) self.count = 0 end, on = {
    add = function(self) self.count = self.count + 1 end,
    count = function(self) return self.count end,
  } })
  if eddy.args[1] == "c" then
    return eddy.main(function()
      for _, loop in ipairs { "keyed", "leased" } do
        local count = 0
        for key = 0, 96 do count = count + Tally:get(loop .. key):with({ timeout = "1m" }):ask "count" end
        print(count)
      end
    end)
  end
  for loop, key in pairs { keyed = "k", leased = false } do
    eddy.loop(loop, { from = "nats:in?lease=1s", key = key or nil, attempts = 1000, concurrency = 16,
      script = function(event)
        local tally = Tally:get(loop .. event.k);
        (event.n % 2 == 0 and tally.ask or tally.tell)(tally, "add")
      end })
  end
  eddy.loop("rule", { from = "nats:in", to = "out", script = cep.rule("count", {
    key = "k", on = { last = cep.absent() }, overlap = false, run = function(first)
      local count = 1
      repeat count = count + 1 until cep.wait({}, "1h").event.last
      return { first.k, count }
    end }) })
]]

describe("a cluster", function()
  it(("counts each event once through %d #kills, in durable actors and a rule"):format(KILLS), function()
    local result = cluster.run(APP, ("RANDOM=%d; kills=%d; each=%d"):format(SEED, KILLS, EVENTS_A_ROUND) .. [[

      serve; lease=2s; last=0; names=(a b); join a; join b; members 2 a
      for round in $(seq $kills); do
        more $each; sleep 0.$((RANDOM % 300 + 100)); name=${names[RANDOM % 2]}
        kill -9 ${!name}; wait ${!name} 2>/dev/null; join $name
      done
      events 1 97 | sed 's/}/,"last":true}/' | publish in
      await '[ "$(unsettled in keyed) $(unsettled in leased)" = "0 0" ]'
      await '(($(sort -u out | wc -l) >= 97)) && [ -z "$(client read "eddy.app.inboxes.>")" ]'
      leave $a $b; join c; wait $c; sort -u out | awk -F, '{ sum += $2 } END { print sum }'
    ]], 150 + KILLS)
    local total = tostring(KILLS * EVENTS_A_ROUND + 97)
    assert.same({ "status 0", "status 0", total, total, total }, result.lines, result.logs)
  end)
end)
