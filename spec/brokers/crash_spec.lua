-- A durable window's totals stay exact, and reach a broker again, whatever befalls eddy and the brokers. `make
-- crash-test` runs more rounds: KILLS and SEED set their number and their faults.
local run = require "spec.support.run"

local KILLS, SEED = tonumber(os.getenv "KILLS") or 1, tonumber(os.getenv "SEED") or 1
local EVENTS_A_ROUND, WINDOW, KEYS = 2000, 700, 3

-- A last event, far ahead in each partition, closes every window.
local APP = ([[
  local cep = require "eddy.cep"
  eddy.loop("totals", { from = %%q, to = %%q, script = cep.window("totals", {
    key = "k", time = "n", lateness = 0, advance_after = "1h", tumbling = %d,
    compute = { count = cep.count(), sum = cep.sum "n" } }) })
]]):format(WINDOW)
local EVENTS = ([[events() { seq $1 $2 | awk '{ print "{\"k\":" $1 %% %d ",\"n\":" $1 "}" }'; }
  crash() { kill -9 $consumer; wait $consumer 2>/dev/null; }
]]):format(KEYS)

-- Each round puts half of its events before a kill, and half before the next of the faults.
local function rounds(count, faults)
  local steps, half = { "start" }, EVENTS_A_ROUND / 2
  math.randomseed(SEED)
  for round = 1, count do
    local first = (round - 1) * EVENTS_A_ROUND + 1
    steps[#steps + 1] = ("events %d %d | put; sleep %.3f; crash; start; events %d %d | put; %s"):format(
      first,
      first + half - 1,
      math.random(0, 150) / 1000,
      first + half,
      first + 2 * half - 1,
      faults[(round + SEED) % #faults + 1]
    )
  end
  return table.concat(steps, "\n") .. "\n"
end

-- A row may come twice, but never with other totals.
local function check(result, count)
  local total, expected, got = count * EVENTS_A_ROUND, {}, {}
  for n = 1, total do
    local name = ("%d from %d"):format(n % KEYS, n - n % WINDOW)
    local totals = expected[name] or { count = 0, sum = 0 }
    expected[name] = { count = totals.count + 1, sum = totals.sum + n }
  end
  for _, row in ipairs(run.records(result.files.out)) do
    local name = ("%d from %d"):format(row.key, row.from)
    got[name] = { count = row.count, sum = row.sum }
    assert.same(expected[name], got[name], name)
  end
  assert.same({ "status 0" }, result.lines, result.files.log)
  assert.same(expected, got)
end

local function last_row(count) return ('"from":%d,'):format(count * EVENTS_A_ROUND - count * EVENTS_A_ROUND % WINDOW) end

describe("a durable window", function()
  it("is exact from Kafka to Kafka, through #kills, outages, rebalances and errors", function()
    -- A round takes the mock some seconds.
    local count = math.min(KILLS, math.max(5, math.floor(KILLS / 10)))
    local faults = {
      "mock fail fetch 6 3 -195; mock fail commit 14 16 27 7; mock fail produce 6 19 20 -195; sleep 0.3",
      "mock down; sleep 4.5; mock up",
      -- Another member takes partitions for a while, and commits past what eddy has read.
      "timeout 8 kcat -b $KAFKA_BROKERS -G g -X partition.assignment.strategy=cooperative-sticky "
        .. "-X session.timeout.ms=3500 -X auto.commit.interval.ms=100 -q in >/dev/null 2>&1 & other=$!\n"
        .. "crash; wait $other; start",
      "mock fail heartbeat 27 25 22; mock fail join 16; sleep 1",
      "mock leader in $((RANDOM % 2)) $((RANDOM % 2 + 1)); mock leader totals 0 $((RANDOM % 2 + 1))",
    }
    local result = require("spec.support.kafka").run(
      APP:format("kafka:in?group=g", "kafka:totals?key=key"),
      EVENTS
        .. [[mock topic in 2; mock topic totals 1; put() { awk '{ print NR % 5 "|" $0 }' | produce in -K'|'; }; ]]
        .. rounds(count, faults)
        .. ([[for partition in 0 1; do events %d %d | produce in -p $partition; done
          until (($(consume totals | sort -u | tee out | grep -c '%s') == %d)); do sleep 0.3; done
          stop; consume in-poison]]):format(
          count * EVENTS_A_ROUND + 2 * WINDOW,
          count * EVENTS_A_ROUND + 2 * WINDOW,
          last_row(count),
          KEYS
        ),
      60 + 30 * count
    )
    check(result, count)
  end)

  it("is exact from MQTT to MQTT, through #kills and restarts of the broker", function()
    local count = math.max(KILLS, 3)
    local faults = { "unserve; serve", "kill -STOP $consumer; unserve; serve; kill -CONT $consumer", "crash; start" }
    local result = require("spec.support.mqtt").run(
      APP:format("mqtt:in", "mqtt:totals"),
      EVENTS
        .. "serve; subscribe totals -c -i reader -E; put() { eddy run copy.lua --to mqtt:in; }; "
        .. rounds(count, faults)
        .. ([[mosquitto_sub -h 127.0.0.1 -p $port -q 1 -t totals -c -i reader >out &
          events %d %d | put
          await '(($(sort -u out | grep -c %s) == %d))'; stop; eddy queue peek totals-poison]]):format(
          count * EVENTS_A_ROUND + 2 * WINDOW,
          count * EVENTS_A_ROUND + 2 * WINDOW,
          last_row(count):gsub('"', "."),
          KEYS
        ),
      60 + 3 * count
    )
    check(result, count)
  end)
end)
