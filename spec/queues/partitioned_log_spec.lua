local run = require "spec.support.run"

local CONNECTOR = ("dofile %q"):format(require("lfs").currentdir() .. "/spec/support/partitioned_log.lua")
-- Three messages in a row share a partition.
local LOG = [[
  mkdir topic; touch topic/{0..3} failed.jsonl
  assign() { echo "$2 $((++generation))" 2>/dev/null >topic/next && mv topic/next topic/$1.owner 2>/dev/null; }
  for p in {0..3}; do assign $p a; done
  put() { awk -F'[:}]' '{ print >>("topic/" int(($2 - 1) / 3) % 4) }'; }
  offset() { sort -n topic/$1.offset.? 2>/dev/null | tail -1; }
  pending() { for p in {0..3}; do tail -c +$(($(offset $p) + 1)) topic/$p; done | wc -l; }
  failures() { cat failed.jsonl; }
]]

describe("a partitioned log that the specs define", function()
  require "spec.support.conformance"(it, assert, {
    from = ('(function() %s; return "log:topic" end)()'):format(CONNECTOR),
    failed = '"failed.jsonl"',
    has_positions = true,
    shell = function()
      return LOG
        .. [[
          while sleep 0.03; do assign $((RANDOM % 4)) a; done &
          away() { mv topic elsewhere; }
          back() { mv elsewhere topic; }
        ]]
    end,
  })

  it("runs a list that comes again in part once its partition is handed over, which waits for that list", function()
    local app = CONNECTOR
      .. [[; local Sum = eddy.actor("Sum", { durable = true,
        on = { add = function(self, count) self.total = (self.total or 0) + count; return self.total end } })
      eddy.loop("l", { from = "log:topic", to = "out", failed = "failed.jsonl", batch = { size = 3, wait = "5s" },
        map = function(event) io.open("taken" .. event.n, "w"):close(); return event end,
        script = function(events)
          local total = Sum:get(1):ask("add", #events)
          if os.remove "armed" then os.execute "kill -9 $PPID" end
          return { #events, total }
        end })]]
    local script = require("spec.support.queues").SHELL
      .. LOG
      .. [[
      touch armed; numbers 1 2 3 | put; start; wait $consumer; rm taken*
      numbers 1 >topic/0; start; await '[ -e taken1 ]'; assign 0 a; await '[ $(pending) = 0 ]'
      # The list's outcome must outlast further handovers, until its last member has come.
      for n in 2 3; do numbers $n | put; await '[ $(pending) = 0 ]'; assign 0 a; done
      stop; cat out; failures]]
    assert.same({ "status 0", "[3,3]" }, run.app(app, { shell = script, seconds = 20 }).lines)
  end)

  it("loses nothing and keeps each partition's order, while partitions move between members that are killed", function()
    local app = CONNECTOR
      .. [[; eddy.loop("l", { from = "log:topic", to = "out", failed = "failed.jsonl", concurrency = 4,
      script = function(event)
        eddy.sleep(event.n % 3)
        return { eddy.event().partition, event.n }
      end })]]
    local script = require("spec.support.queues").SHELL
      .. LOG
      .. [[
      RANDOM=1; members=(a b); numbers $(seq 3000) | put
      join() { MEMBER=${members[$1]} start --data data$1; pids[$1]=$consumer; }
      join 0; join 1
      for round in {1..30}; do
        sleep 0.02; assign $((RANDOM % 4)) ${members[RANDOM % 2]}
        ((round % 3)) && continue
        victim=$((RANDOM % 2)); { kill -9 ${pids[victim]}; wait ${pids[victim]}; } 2>/dev/null; join $victim
      done
      await '[ $(pending) = 0 ]'; failures]]
    local result = run.app(app, { shell = script, keep = { "out", "log" } })
    assert.same({ "", "" }, { result.stdout, result.files.log })
    local firsts, count = {}, 0
    for partition, n in result.files.out:gmatch "%[(%d),(%d+)%]" do
      n = tonumber(n)
      if n > (firsts[partition] or 0) then
        firsts[partition], count = n, count + 1
      end
    end
    assert.equal(3000, count)
  end)
end)
