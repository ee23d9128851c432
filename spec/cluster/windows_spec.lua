local cluster = require "spec.support.cluster"

-- `send TYPE TIME` publishes an event for each of 100 ids, which "paid" has under another name.
local SHELL = [[
  send() {
    local field=id; [ $1 = paid ] && field=order
    seq 100 | sed "s/.*/{\"type\":\"$1\",\"$field\":&,\"ts\":$2}/" | publish in
    await '[ "$(unsettled in l)" = 0 ] && [ -z "$(client read "eddy.app.inboxes.>")" ]'
  }
  serve
]]

local function app(operator)
  return ('local cep = require "eddy.cep"; eddy.loop("l", { from = "nats:in", to = "out", script = %s })'):format(
    operator
  )
end

describe("in a cluster,", function()
  it("a window moves with its partition, and closes at the events of any key", function()
    local window = [[cep.window("w", { key = "id", time = "ts", tumbling = "1m", lateness = 0, advance_after = false,
      compute = { count = cep.count() }, run = function(row) return row.count end })]]
    local result = cluster.run(app(window), SHELL .. [[
      join a; send order 1000; join b; members 2 a; send order 2000; leave $a; send order 3000
      echo '{"id":0,"ts":60000}' | publish in; await '(($(count out) >= 100))'; leave $b; uniq -c out | xargs
    ]])
    assert.same({ "status 0", "status 0", "100 3" }, result.lines, result.logs)
  end)

  it("a window with no size gives its rows once every process's input has ended", function()
    local window = 'cep.window("w", { key = "k", compute = { n = cep.count() }, run = function(row) return row.n end })'
    local result = cluster.run(
      app(window):gsub("nats:in", "%0?drain=true"),
      [[
      serve; events 1 970 | publish in; join a; join b; wait $a $b; uniq -c out | xargs
    ]]
    )
    assert.same({ "97 10" }, result.lines, result.logs)
  end)

  it("a join finds the events that another process has kept", function()
    local join = [[cep.join("j", { left_key = "id", right_key = "order", time = "ts", within = "1m", lateness = 0,
      left = { type = "order" }, right = { type = "paid" },
      run = function(one, other) return one.id == other.order end })]]
    local result = cluster.run(app(join), SHELL .. [[
      join a; send order 1000; join b; members 2 a; leave $a; send paid 2000
      await '(($(count out) >= 100))'; leave $b; uniq -c out | xargs
    ]])
    assert.same({ "status 0", "status 0", "100 true" }, result.lines, result.logs)
  end)
end)
