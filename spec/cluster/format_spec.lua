-- format-1.jsonl has the streams that version 0.1.0 left when two processes of APP were killed. They had been given an
-- order for each of 12 ids, the odd ones as strings, and then an event "picked" for each, most of which were still in
-- their inboxes.
local cluster = require "spec.support.cluster"
local run = require "spec.support.run"

local APP = [[
  local cep = require "eddy.cep"
  local Tally = eddy.actor("Tally", { durable = true, init = function(self) self.seen = {} end, on = {
    add = function(self, n) table.insert(self.seen, n); return table.concat(self.seen, " ") end,
  } })
  local paid = cep.rule("paid", { key = "id", time = "ts", advance_after = false, on = { type = "order" },
    run = function(order)
      local picked = cep.wait({ type = "picked" }, "1h").event
      return { order.n, picked.n, cep.wait({ type = "paid" }, "1h").event.n }
    end })
  eddy.loop("watch", { from = "nats:in", to = "instances", script = paid })
  eddy.loop("count", { from = "nats:in", to = "out", key = "id", script = function(event)
    return ("%s: %s"):format(event.id, Tally:get("all " .. event.id):ask("add", event.n))
  end })
]]

-- The consumers stand for those of the sample, and have had no acknowledgement. Each id is paid in its other spelling.
local SHELL = ("serve; client load <%s/spec/cluster/format-1.jsonl\n"):format(require("lfs").currentdir())
  .. [[
  for loop in watch count; do
    client api CONSUMER.DURABLE.CREATE.in.$loop '{"stream_name":"in","config":{"durable_name":"'$loop'",
      "ack_policy":"explicit","description":"eddy reads this in order, as series 2027-01-03T01:48:45"}}' >/dev/null
  done
  for i in {1..12}; do
    id=$i; ((i % 2)) || id=\"$i\"; echo "{\"type\":\"paid\",\"id\":$id,\"n\":$((300 + i)),\"ts\":$((300 + i))}"
  done | publish in
  finished() { await '(($(count instances) >= 12 && $(grep -c " 3..\"" out) == 12))'; }
]]

local function assert_whole(result)
  local instances, lists = run.records(result.files.instances), {}
  table.sort(instances, function(one, other) return one[1] < other[1] end)
  for id, list in result.files.out:gmatch '"(%d+): ([%d ]*)"' do
    lists[tonumber(id)] = list
  end
  assert.equal(12, #instances, result.logs)
  for id = 1, 12 do
    assert.same({ 100 + id, 200 + id, 300 + id }, instances[id])
    assert.equal(("%d %d %d"):format(100 + id, 200 + id, 300 + id), lists[id])
  end
end

describe("a cluster's stored message", function()
  for subject, place in pairs { state = "state.7", inboxes = "inboxes.count.7" } do
    it("ends the run and is named, if it is damaged in the " .. subject, function()
      local result = cluster.run(
        APP,
        ([[
        serve; join a; members 1 a; leave $a; client store eddy.app.%s '2 0123456789abcdef C.a 0'
        join b; wait $b; echo $?
      ]]):format(place)
      )
      assert.same({ "status 0", "1" }, result.lines, result.logs)
      assert.matches("eddy%-app%-" .. subject .. " is damaged: message %d+, on eddy.app." .. place, result.logs)
    end)
  end
end)

describe("a cluster of format 1", function()
  it("opens whole in two processes at once, with each instance and event under its one key", function()
    local result = cluster.run(APP, SHELL .. "join a; join b; finished; leave $a $b; complaints")
    assert.same({ "status 0", "status 0", "0" }, result.lines, result.logs)
    assert_whole(result)
  end)

  it("opens whole although its conversion is killed again and again", function()
    local dies_after_requests = [[
      local JetStream = require "eddy.connectors.nats.jetstream"
      local left, exchange = tonumber(os.getenv "WRITES") or math.huge, JetStream.exchange
      function JetStream:exchange(requests)
        local cause = exchange(self, requests)
        local is_change = #requests[1].body > 100 or requests[1].subject:find "PURGE"
        left = left - (is_change and package.loaded["eddy.cluster.format_1"] and 1 or 0)
        if left == 0 then os.execute "kill -9 $PPID" end
        return cause
      end
    ]]
    local result = cluster.run(dies_after_requests .. APP, SHELL .. [[
      for writes in 1 30 80 120 20 8; do
        WRITES=$writes join a; await '! kill -0 $a || grep -q converted a.log'; kill -9 $a 2>/dev/null
        grep -q converted a.log && break; ((++kills))
      done
      lease=1s join b; finished; leave $b; echo $((kills > 3))
    ]])
    assert.same({ "status 0", "1" }, result.lines, result.logs)
    assert_whole(result)
  end)
end)
