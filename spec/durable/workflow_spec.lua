local json = require "eddy.json"
local story = require("spec.support.workflows").story

local PAID = [[cep.wait { type = "paid" }]]

describe("a workflow", function()
  for _, scheduler in ipairs { "main", "pool" } do
    it("finishes on the code and modules that it began with, on " .. scheduler, function()
      local old = [[function greet() return "old" end
        return order(function() step "charge"; ]] .. PAID .. [[; return greet() .. require "word" end)]]
      local new = [[function greet() return "new" end
        return order(function() step "check"; step "charge"; ]] .. PAID .. [[; return greet() .. require "word" end)]]
      local script = [[feed placed:1 placed:3; up; reaches 1 waiting; reaches 3 waiting; mv v2.lua app.lua
        echo 'return 2' >word.lua; eddy reload --pid $consumer >/dev/null; feed paid:3; results 1
        feed placed:2; reaches 2 waiting; crash; up; feed paid:1; results 2; feed paid:2; results 3]]
      local told = story(old, script, { ["v2.lua"] = new, ["word.lua"] = "return 1" }, scheduler)
      assert.same({ "old1 old1 new2", "charge charge check charge" }, { told.results, told.calls })
    end)

    it("is parked by an error, keeps its events through a crash, and is resumed, on " .. scheduler, function()
      local source = [[return order(function(placed) step "reserve"; if placed.id == 1 then step "charge" end
        return placed.id .. cep.wait({ type = "paid" }, "1h").outcome end)]]
      local script = [[touch down-charge; feed placed:1; up; reaches 1 parked; feed paid:1 placed:2 paid:2; results 1
        committed; crash; up; ask instances 1 --json; eddy ps --pid $consumer --json; eddy queue peek in-poison
        rm down-charge; ask resume; results 2]]
      local told = story(source, script, nil, scheduler)
      assert.same({ "2matched 1matched", "reserve reserve charge" }, { told.results, told.calls })
      local row, ps, record = json.decode(told.said[1]), json.decode(told.said[2]), json.decode(told.said[3])
      assert.same({ 1, "parked", "charge", "paid" }, { row.key, row.state, row.step, row.events[1].type })
      assert.matches("charge is down", row.error)
      assert.same({ 1, 1, "order" }, { (ps.rules.order or ps.rules[1]).parked, record.key, record.parked })
      assert.equal("resumed 1 instance", told.said[4])
    end)

    it("is cancelled while it waits, sleeps, retries or is parked, and undoes its steps, on " .. scheduler, function()
      local source = [[return order(function(placed)
        undo("first" .. placed.id); step "reserve"; undo("second" .. placed.id)
        while true do
          if placed.id == 1 then pcall(cep.wait, { type = "paid" }) end
          if placed.id == 2 then pcall(eddy.sleep, "1h") end
          if placed.id == 3 then pcall(cep.step, "charge", error, { attempts = 99, backoff = "1h" }) end
          if placed.id == 4 then step "charge" end
        end
      end)]]
      local script = [[touch down-charge; feed placed:{1..4}; up; reaches 1 waiting; reaches 2 sleep; reaches 3 charge
        reaches 4 parked; for key in 1 2 3 4 5; do ask cancel $key --json; gone $key; done; crash; up; ask instances --json]]
      local told = story(source, script, nil, scheduler)
      assert.equal(("reserve "):rep(4) .. "second1 first1 second2 first2 second3 first3 second4 first4", told.calls)
      assert.equal(('{"cancelled":1}'):rep(4) .. '{"cancelled":0}', table.concat(told.said))
      assert.equal("", told.results)
    end)
  end

  it("is parked by an undo that fails, and repeats no other undo when it is resumed", function()
    local source = [[return order(function() undo "a"; undo "b"; undo "c"; error(eddy.permanent "declined") end)]]
    local told =
      story(source, [[touch down-b; feed placed:1; up; reaches 1 parked; crash; rm down-b; up; ask resume 1; gone 1]])
    assert.equal("c b a", told.calls)
    assert.matches("%(key 1%) failed: .*declined", told.log)
  end)

  it("undoes its steps when another instance ends it", function()
    for _, how in ipairs { { "", '{ overlap = "newest" }' }, { "cep.exclusive();", "{}" } } do
      local source = [[local count = 0
        return order(function() count = count + 1; if count > 1 then %s end; undo "release"; step "reserve"
          return cep.wait { type = "paid" }.outcome end, %s)]]
      local told = story(source:format(unpack(how)), [[feed placed:1 placed:1 paid:1; up; results 1; gone 1]])
      assert.same({ "matched", 1 }, { told.results, select(2, told.calls:gsub("release", "")) })
    end
  end)

  it("gives a step one id through retries and crashes, and each occurrence another", function()
    local source = [[return order(function()
      for _ = 1, 2 do step "poll" end
      cep.step("charge", function(id) act("charge", id); if not io.open "go" then eddy.sleep "1h" end end)
      return "done" end)]]
    local told = story(source, [[feed placed:1; up; await 'grep -qs charge ids'; crash; touch go; up; results 1]])
    assert.equal("poll poll charge charge", told.calls)
    assert.is_true(told.ids[1] ~= told.ids[2] and told.ids[3] == told.ids[4])
  end)

  it("repeats no finished step or call of its tasks after a failure, a crash and a changed secret", function()
    local source = [[local secret = eddy.env "SECRET"
      return order(function()
        eddy.flow.map({ "a", "b", "c" }, function(item)
          eddy.process.run({ "sh", "-c", "echo run >>calls", item, secret })
          assert(cep.step("each", function() return act "each" .. item end) == "each" .. item)
        end, 2)
        local has_quick_ended
        local function late() while not has_quick_ended do eddy.sleep(5) end; act "late" end
        eddy.flow.parallel {
          function() step "quick"; has_quick_ended = true end,
          function() eddy.sleep(100); cep.step("late", late, { attempts = 1 }) end,
        }
        return "done" end)]]
    local script = [[touch down-late; feed placed:1; SECRET=first up; reaches 1 parked; committed; crash; rm down-late
      eddy queue retry in 2>/dev/null; SECRET=second up; results 1; sort calls | uniq -c | xargs]]
    assert.same({ "3 each 1 late 1 quick 3 run" }, story(source, script).said)
  end)

  it("makes its last call again only with --again, if it raised by itself", function()
    local source = [[return order(function()
      local answer = cep.step("ask", function() act "ask"; return eddy.fs.exists "yes" end)
      assert(answer, "refused"); return "done" end)]]
    local script = [[feed placed:1; up; await '[ $(total in-poison) = 1 ]'; touch yes; eddy queue retry in 2>/dev/null
      await '[ $(total in-poison) = 1 ]'; cat calls; eddy queue retry in --again 2>/dev/null; results 1]]
    local told = story(source, script)
    assert.same({ "ask", "ask ask", "done" }, { table.concat(told.said), told.calls, told.results })
  end)

  it("keeps a second retry that comes just before the first one's request is removed", function()
    -- The second retry runs once the instance is parked again, ahead of the transaction that changes `resumes`.
    local source = [[local store = require "eddy.store"
      for _, name in ipairs { "put", "remove_value" } do
        local change = store[name]
        store[name] = function(space, ...)
          if space == "resumes" and os.remove "armed" then os.execute "eddy queue retry in --again 2>/dev/null" end
          return change(space, ...)
        end
      end
      return order(function()
        assert(cep.step("ask", function() act "ask"; return eddy.fs.exists "yes" end), "refused"); return "done" end)]]
    local script = [[feed placed:1; up; await '[ $(total in-poison) = 1 ]'; touch yes armed
      eddy queue retry in 2>/dev/null; results 1
      requests() { sqlite3 -readonly eddy-data/eddy.db "SELECT count(*) FROM state WHERE space = 'resumes'"; }
      await '[ $(requests) = 0 ]']]
    local told = story(source, script)
    assert.same({ "ask ask", "done" }, { told.calls, told.results })
  end)

  it("is parked if its replay takes another path, and goes on at a start where it does not", function()
    local source = [[return order(function() if os.getenv "EXTRA" then eddy.fs.append("calls", "extra\n") end
      step "charge"; return ]] .. PAID .. [[.outcome end)]]
    local script = [[feed placed:1; up; reaches 1 waiting; crash; EXTRA=1 up; reaches 1 parked
      feed paid:1; crash; up; results 1]]
    local told = story(source, script)
    assert.same({ "matched", "charge" }, { told.results, told.calls })
    assert.matches('comes to eddy.fs.append where its history has the step "charge"; `eddy migrate order`', told.log)
  end)

  it("is migrated if its history fits the present code, whose steps are matched by name", function()
    local old = [[eddy.actor("Gone", { otherwise = print })
      return order(function(placed) step "a"; step "b"; if placed.id == 2 then step "c" end
        ]] .. PAID .. [[; return "old" end)]]
    local new = [[return order(function() step "b"; step "a"; ]] .. PAID .. [[; step "ship"; return "new" end)]]
    local script = [[feed placed:1 placed:2; up; reaches 1 waiting; reaches 2 waiting; crash; : >calls
      mv v2.lua app.lua; up; ask instances 1 --json; ask migrate --check --json; ask migrate
      crash; up; feed paid:1 paid:2; results 1; ask instances --json]]
    local told = story(old, script, { ["v2.lua"] = new })
    assert.matches('needs behaviour \\"Gone\\".*eddy migrate order', told.said[1])
    local check = json.decode(told.said[2])
    assert.same({ 1, 2 }, { check.migrated, check.left[1].key })
    assert.matches('its history has the step "c"', check.left[1].reason)
    assert.same({ "migrated 1 instance", "new", "ship" }, { told.said[3], told.results, told.calls })
    assert.matches('"key":2,.*"parked"', told.said[#told.said])
  end)

  it("is migrated after a reload, while it waits dormant or sleeps", function()
    local source = [[return order(function(placed) ]] .. PAID .. [[; eddy.sleep "1h"; return "old" end)]]
    local script = [[feed placed:1 placed:2 paid:2; up; reaches 1 waiting; reaches 2 sleep
      sed -i 's/"1h"/(1)/; s/"old"/"new"/' app.lua
      eddy reload --pid $consumer >/dev/null; ask migrate; feed paid:1; results 2]]
    local told = story(source, script)
    assert.same({ "migrated 2 instances", "new new" }, { told.said[1], told.results })
  end)

  it("starts no second instance of a unique key, also after a restart", function()
    local source = [[return order(function(placed) ]] .. PAID .. [[; return placed.id end, { unique = "7d" })]]
    local script =
      [[feed placed:1 placed:1 paid:1 placed:1 paid:1; up; results 1; crash; up; feed placed:1 paid:1 placed:2 paid:2
      results 2; crash; sed -i 's/"7d"/1/' app.lua; up; feed placed:1 paid:1; results 3]]
    assert.equal("1 2 1", story(source, script).results)
  end)

  it("keeps 10,000 events while it is parked, and fails the others", function()
    local source =
      [[return order(function() step "a"; return #cep.wait(cep.on({ type = "tick" }, { count = 10000 })).events end)]]
    local script = [[touch down-a; feed placed:1; up; reaches 1 parked; feed $(printf 'tick:1 %.0s' {1..10002})
      await '[ $(total in-poison) = 3 ]'; rm down-a; ask resume; results 1]]
    assert.equal("10000", story(source, script).results)
  end)

  it("runs beside earlier versions, each of which goes with its last instance (100 under #kills)", function()
    local count = os.getenv "KILLS" and 100 or 10
    local source = [[local VERSION = 0
      local ballast = ("x"):rep(200000) .. VERSION
      return order(function() ]] .. PAID .. [[; return tonumber(ballast:sub(200001)) end)]]
    local script = "count="
      .. count
      .. [[; for n in $(seq $count); do
        sed -i "s/VERSION = .*/VERSION = $n/" app.lua; feed placed:$n
        eddy run app.lua --from 'queue:in?drain=true' 2>>log
      done
      versions() { sqlite3 eddy-data/*.db "select count(*) from state where cast(key as text) like 'rule/sources/%'"; }
      megabytes() {
        eddy repl --pid $consumer -e 'collectgarbage(); collectgarbage(); return collectgarbage "count" / 1024'
      }
      up; versions; megabytes; feed $(seq -f paid:%g $count); results $count
      await '[ $(versions) = 1 ]'; megabytes]]
    local told, expected = story(source, script), {}
    for number = 1, count do
      expected[number] = number
    end
    assert.same({ table.concat(expected, " "), tostring(count) }, { told.results, told.said[1] })
    assert.is_true(told.said[2] - told.said[3] > 0.1 * count, table.concat(told.said, " "))
  end)

  it("is refused a start under another loop's name", function()
    local source = [[return order(function() ]] .. PAID .. [[ end)]]
    local told = story(
      source,
      [[feed placed:1; up; crash; cp app.lua other.lua; eddy run other.lua --from queue:in 2>&1; echo $?]]
    )
    assert.matches(
      'under loop "app", but now runs in loop "other".*eddy.loop%("app", { script = rule }%)',
      told.said[1]
    )
    assert.equal("2", told.said[#told.said])
  end)

  it("keeps a step's HTTP reply, and repeats no request when the host and a header have changed", function()
    local source = [[local http = require "eddy.http"
      return order(function()
        local reply = cep.step("get", function() return http.get(eddy.env "URL" .. "/a") end)
        http.post(eddy.env "URL" .. "/b?key=" .. eddy.env "KEY", "", { headers = { key = eddy.env "KEY" } })
        ]] .. PAID .. [[; return reply:json()[1] end)]]
    local web = [[eddy.http.server("web", { listen = "127.0.0.1:0", routes = { ["*"] = function(request)
      eddy.fs.append("calls", request.path .. "\n"); return { 7 } end } })]]
    local script = [[eddy run web.lua 2>web.log & await 'grep -q listens web.log'
      export no_proxy='*' KEY=a URL=http://127.0.0.1:$(sed -n 's/.*listens on .*://p' web.log)
      feed placed:1; up; reaches 1 waiting; crash; KEY=b URL=${URL/127.0.0.1/localhost}; feed paid:1; up; results 1]]
    local told = story(source, script, { ["web.lua"] = web })
    assert.same({ "7", "/a /b" }, { told.results, told.calls })
  end)

  it("is asked about, cancelled and resumed from another cell and from another instance", function()
    local source = [[local rule
      local Desk = eddy.actor("Desk", { scheduler = "pool",
        otherwise = function(_, method, key) return rule[method](rule, key) end })
      rule = order(function(placed)
        if placed.id == 9 then
          local desk = Desk:get(1)
          local state, resumed = desk:ask("instances", 1)[1].state, desk:ask("resume", 1)
          while desk:ask("instances", 1)[1].state ~= "waiting" do eddy.sleep(5) end
          return { state, resumed, rule:cancel(2), #rule:instances(9) }
        end
        undo "release"; step("step" .. placed.id); ]] .. PAID .. [[ end)
      return rule]]
    local script = [[touch down-step1; feed placed:1 placed:2; up; reaches 1 parked; reaches 2 waiting; rm down-step1
      feed placed:9; results 1; gone 2; reaches 1 waiting]]
    local told = story(source, script)
    assert.same({ "[parked,1,1,1]", "step2 step1 release" }, { told.results, told.calls })
  end)

  it("makes a call again in its place with --again, though a wait has taken an event since", function()
    local source = [[return order(function()
      local answer = cep.step("ask", function() act "ask"; return eddy.fs.exists "yes" end)
      ]] .. PAID .. [[; assert(answer, "refused"); return cep.wait { type = "shipped" }.outcome end)]]
    local script = [[feed placed:1 paid:1; up; reaches 1 parked; touch yes; ask resume 1 --again; reaches 1 waiting
      crash; up; feed shipped:1; results 1]]
    local told = story(source, script)
    assert.same({ "ask ask", "matched" }, { told.calls, told.results })
  end)

  it("has a sorted pairs", function()
    local source = [[local pairs = pairs
      return order(function() local keys = ""
        for key in pairs { e = 1, b = 1, d = 1, a = 1, c = 1, f = 1, g = 1 } do keys = keys .. key end; return keys end)]]
    assert.equal("abcdefg", story(source, "feed placed:1; up; results 1").results)
  end)
end)

describe("in a rule that is not durable", function()
  local cep, eddy, testing = require "eddy.cep", require "eddy", require "eddy.testing"

  local function run_loop(run, act)
    local results = {}
    local function keep(event) results[#results + 1] = run(event) end
    local rule = cep.rule("order", { key = "id", on = { type = "placed" }, run = keep })
    local loop = eddy.loop("orders", { script = rule })
    act(loop, rule)
    return results
  end

  it("a wait counts from the end of the step before it", function()
    local function run()
      cep.step("slow", function() eddy.sleep "1h" end)
      local began = eddy.now()
      cep.wait({ type = "paid" }, "10m")
      return eddy.now() - began
    end
    assert.same(
      { 600000 },
      run_loop(run, function(loop)
        loop:push { type = "placed", id = 1 }
        eddy.sleep "2h"
      end)
    )
  end)

  it("a wait in event time does so only if it says so", function()
    local function run(placed)
      cep.step("slow", function() eddy.sleep "1h" end)
      cep.wait({ type = "paid" }, 10, placed.options)
      return cep.now()
    end
    local rule = cep.rule("timed", { key = "id", time = "t", on = {}, run = run })
    assert.same(
      { 10, 3600010 },
      testing.feed(rule, { { id = 1, t = 0 }, { id = 2, t = 0, options = { from = "step" } } })
    )
  end)

  it("an instance is listed, cancelled and undone", function()
    local undone = {}
    local function run(placed)
      cep.undo(function() undone[#undone + 1] = placed.id end)
      if placed.id == 2 then cep.step("slow", function() eddy.sleep "1h" end) end
      return cep.wait({ type = "paid" }, "1d").outcome
    end
    local results = run_loop(run, function(loop, rule)
      loop:push { type = "placed", id = 1 }
      loop:push { type = "placed", id = 2 }
      eddy.sleep "1m"
      assert.same(
        { "waiting", "calling", "slow" },
        { rule:instances(1)[1].state, rule:instances("2")[1].state, rule:instances(2)[1].step }
      )
      assert.same({ 1, 1, 0 }, { rule:cancel(1), rule:cancel(2), rule:resume() })
      eddy.sleep "2d"
      assert.same({}, rule:instances())
    end)
    assert.same({ {}, { 1, 2 } }, { results, undone })
  end)
end)
