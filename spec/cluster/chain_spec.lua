local cluster = require "spec.support.cluster"

-- Each order that is not paid within 100 ms is a result. The second rule counts those of a group for each second.
local APP = [[
  local cep = require "eddy.cep"
  local unpaid = eddy.loop("unpaid", { from = %q, script = cep.rule("unpaid", {
    key = "n", time = "n", lateness = 0, advance_after = false, on = {},
    run = function(order) return not cep.wait({}, 100).matched and { group = order.n %% 5 } or nil end,
  }) })
  local same = eddy.loop("same", { from = unpaid, key = %s, script = function(result) return result end })
  eddy.loop("groups", { from = same, to = "out", failed = "failed", script = cep.rule("groups", {
    key = "group", on = {}, overlap = false,
    run = function(first) return { first.group, cep.now(), 1 + #cep.collect({}, 1000) } end,
  }) })
]]

local SHELL = [[
  totals() { sort -u out | tr -d '[]' | awk -F, '{ print $3 }' | sort -r | uniq -c | xargs; count failed; }
  serve
]]

describe("a loop that reads another in a cluster", function()
  it("goes by that one's clock, and lets the process end with its file", function()
    local result = cluster.run(APP:format("in", "nil"), SHELL .. "events 1 3500 >in; join a; wait $a; echo $?; totals")
    assert.same({ "0", "15 200 5 100", "0" }, result.lines, result.logs)
  end)

  it("gets what a partitioned loop's map emits, as its routes do", function()
    local app = [[
      local first = eddy.loop("first", {
        from = "in", key = "k", route = "to", routes = { side = "side" },
        map = function(event) eddy.emit { n = -event.n, to = event.n == 1 and "side" or nil } return event end,
        script = function(event) return event end,
      })
      eddy.loop("second", { from = first, key = %s, to = "out", script = function(result) return result.n end })
    ]]
    for _, key in ipairs { "nil", '"n"' } do
      local script = "events 1 3 >in; join a; wait $a; echo $?; sort -n out | xargs; count side; grep -c '{' a.log"
      local result = cluster.run(app:format(key), SHELL .. script)
      assert.same({ "0", "-3 -2 -1 1 2 3", "1", "0" }, result.lines, result.logs)
    end
  end)

  it("is refused without a time of its own behind a keyed script", function()
    local result = cluster.run(APP:format("in", '"group"'), SHELL .. "touch in; join a; wait $a; echo $?")
    assert.same({ "2" }, result.lines, result.logs)
    assert.matches('rule "groups" of loop "groups" needs a time', result.logs)
  end)

  -- Only in `make crash-test`, as it takes long.
  if not os.getenv "KILLS" then return end
  it("counts each result once and on time, though a process is killed #kills", function()
    local result = cluster.run(APP:format("nats:in", "nil"), SHELL .. [[
      last=0 lease=2s; join a; join b; members 2 a
      more 2500; await '(($(count out) >= 1))'; more 1000; kill -9 $b; wait $b 2>/dev/null
      more 2000; await '(($(sort -u out | wc -l) >= 25))'; leave $a; totals
    ]])
    assert.same({ "status 0", "25 200", "0" }, result.lines, result.logs)
  end)
end)
