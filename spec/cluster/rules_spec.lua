local cluster = require "spec.support.cluster"

local function app(options)
  return ([[
    local cep = require "eddy.cep"
    local function rule(name, key) return cep.rule(name, { key = key, %s on = { type = "order" }, run = function(order)
      return ("%%s %%d %%s"):format(name, order.id, cep.wait({ type = "paid" }, order.limit).outcome)
    end }) end
    local rules = { rule("by-id", "id"), os.getenv "SECOND" and rule("by-shop", "shop") }
    eddy.loop("watch", { from = "nats:in", to = "out", script = rules })
  ]]):format(options)
end

local SHELL = [[
  send() {
    seq $2 $3 | sed "s/.*/{\"type\":\"$1\",\"id\":&,\"shop\":1,\"ts\":$4,\"limit\":${5:-3600000}}/" | publish in
  }
  outcomes() { await "((\$(count out) >= $1))"; tr -d '"' <out | cut -d' ' -f1,3 | sort | uniq -c | xargs; }
  settled() { await '[ "$(unsettled in watch)" = 0 ] && [ -z "$(client read "eddy.app.inboxes.>")" ]'; }
  serve
]]

describe("a rule in a cluster", function()
  it("is refused under another loop's name for as long as it has live instances", function()
    local renamed = app('time = "ts", lateness = 0,'):gsub('"watch"', 'os.getenv "LOOP" or "watch"')
    local result = cluster.run(renamed, SHELL .. [[
      join a; send order 1 2 1000; settled; leave $a; LOOP=other join b; wait $b; echo $?
      join a; send paid 1 2 2000; outcomes 2; leave $a; LOOP=other join c; members 1 c; leave $c
    ]])
    assert.same({ "status 0", "2", "2 by-id matched", "status 0", "status 0" }, result.lines, result.logs)
    assert.matches('has live instances in the store under loop "watch", but now runs in loop "other"', result.logs)
  end)

  for _, scheduler in ipairs { "main", "pool" } do
    it("has its instances move with their partitions, on " .. scheduler, function()
      local result = cluster.run(app(('time = "ts", scheduler = "%s",'):format(scheduler)), SHELL .. [[
        join a; send order 1 300 1000; settled; join b; members 2 a; send paid 1 100 2000; outcomes 100
        leave $a; send paid 101 200 3000; outcomes 200; leave $b
        join c; send paid 201 300 3601000; outcomes 300; leave $c; complaints
      ]])
      assert.same({
        "100 by-id matched",
        "status 0",
        "200 by-id matched",
        "status 0",
        "200 by-id matched 100 by-id timeout",
        "status 0",
        "0",
      }, result.lines, result.logs)
    end)

    it("frees the engines of the partitions that leave, on " .. scheduler, function()
      local result = cluster.run(app(('time = "ts", scheduler = "%s",'):format(scheduler)) .. [[
        local Counter = eddy.actor("Counter", { scheduler = rules[1].scheduler, on = { count = function()
          collectgarbage()
          local engines = 0
          for _ in pairs(rules[1].engines) do engines = engines + 1 end
          return engines
        end } })
        eddy.main(function()
          local counter = Counter:spawn()
          while eddy.args[1] == "a" do
            eddy.fs.write("engines", tostring(select(2, pcall(counter.ask, counter, "count"))))
            eddy.sleep(50)
          end
        end)
      ]], SHELL .. [[
        join a; send order 1 300 1000; settled; await 'grep -qx 64 engines'
        join b; await 'grep -qx 3. engines'; send paid 1 300 2000; outcomes 300; leave $a $b
      ]])
      assert.same({ "300 by-id matched", "status 0", "status 0" }, result.lines, result.logs)
    end)
  end

  it("meets its deadlines by the clock, by arrival time and after silence", function()
    for _, options in ipairs { "", 'time = "ts", advance_after = 100,' } do
      local result = cluster.run(app(options), SHELL .. "join a; send order 1 200 1000 50; outcomes 200; leave $a")
      assert.same({ "200 by-id timeout", "status 0" }, result.lines)
    end
  end)

  it("keeps one copy of each instance when reloads remove its loop and bring it back", function()
    local result = cluster.run(app 'time = "ts",', SHELL .. [[
      reload() { kill -HUP $a; await "((\$(grep -ci reload a.log) == $1))"; }
      echo 'eddy.loop("other", { from = "nats:other", script = print })' >>app.lua
      join a; send order 1 50 1000; settled; cp app.lua whole.lua; sed -i '/"watch"/d' app.lua; reload 1
      cp whole.lua app.lua; reload 2; send paid 1 50 2000; outcomes 50; leave $a; count out
    ]])
    assert.same({ "50 by-id matched", "status 0", "50" }, result.lines, result.logs)
  end)

  it("is reloaded only in the cells that run the app", function()
    local result = cluster.run(app 'time = "ts",', SHELL .. [[
      join a; members 1 a; echo 'assert(_G.eddy and not require("eddy.runtime.cell").is_service)' >>app.lua
      eddy reload --pid $a >/dev/null; echo $?; leave $a
    ]])
    assert.same({ "0", "status 0" }, result.lines, result.logs)
  end)

  it("refuses the reloads that would leave its instances where no event reaches them", function()
    local result = cluster.run(app 'time = "ts",', SHELL .. [[
      change() { sed "$1" whole.lua >app.lua; eddy reload --pid $a 2>&1 | grep -o 'would have them [a-z ]*'; }
      join a; send order 1 50 1000; settled; cp app.lua whole.lua
      change 's/os.getenv "SECOND"/true/'; change 's/script = rules/script = print/'
      send paid 1 50 2000; outcomes 50; leave $a
    ]])
    local expected = { "would have them in one partition", "would have them in no partition", "50 by-id matched" }
    assert.same(expected, { unpack(result.lines, 1, 3) }, result.logs)
  end)

  it("sees all of its key's events beside a rule with another key", function()
    local result = cluster.run(app 'time = "ts",', SHELL .. [[
      export SECOND=1; join a; join b; send order 1 50 1000; send paid 7 7 2000; outcomes 51; leave $a $b
    ]])
    assert.same({ "1 by-id matched 50 by-shop matched", "status 0", "status 0" }, result.lines)
  end)
end)
