local SHELL = require("spec.support.queues").SHELL
local run = require "spec.support.run"

-- `feed` pushes its arguments as events. `take` runs the app until the queue is empty and the condition holds, and then
-- kills it. `finish` runs it to the end of the input.
local STEPS = SHELL
  .. [[
  feed() { printf '%s\n' "$@" | push in; }
  take() {
    start --from queue:in --to out $FLAGS >>said; await "[ \$(total in) = 0 ] && ${1:-true}"
    kill -9 $consumer; wait $consumer 2>/dev/null
  }
  finish() { eddy run app.lua --from 'queue:in?drain=true' --to out $FLAGS 2>>log >>said; }
  touch out said log; FLAGS="--threads 2"
]]

local PRELUDE = [[
  local cep = require "eddy.cep"
  local function rule(given)
    given.key, given.time, given.on = "k", "t", given.on or { is = "a" }
    given.advance_after, given.lateness = false, given.lateness or 0
    return cep.rule("r", given)
  end
]]

-- Events written as "a1@5": of type a, with the key 1, at the time 5.
local function feed(text) return "feed " .. text:gsub("(%a)(%w+)@(%d+)", [['{"is":"%1","k":"%2","t":%3}']]) .. "; " end

local function story(source, script, files)
  files = files or {}
  for name, text in pairs(files) do
    files[name] = 'local eddy = require "eddy"; ' .. PRELUDE .. text
  end
  local shell = STEPS .. script:gsub("<(%a%w+@[^>]*)>", feed)
  local result = run.app(PRELUDE .. source, { shell = shell, files = files, keep = { "out", "said", "log" } })
  assert.equal("", result.stderr)
  local results = run.lines(result.files.out:gsub('"', ""))
  table.sort(results)
  return {
    results = table.concat(results, " "),
    said = table.concat(run.lines(result.files.said), " "),
    log = result.files.log:gsub("[^\n]*recovered %d+ live[^\n]*\n", ""),
    whole_log = result.files.log,
    stdout = result.stdout,
  }
end

local PAIR = [[return rule { OPTIONS run = function(a)
  local seen = cep.wait(cep.on({ is = "b" }, { count = 2 }), 100)
  return a.k .. ":" .. seen.outcome .. ":" .. #seen.events .. "@" .. cep.now()
end }]]

local function pair(options) return (PAIR:gsub("OPTIONS", options or "")) end

describe("a durable rule", function()
  for _, scheduler in ipairs { "main", "pool" } do
    local placed = ("scheduler = %q,"):format(scheduler)

    it("keeps its instances and their traces through a crash, on " .. scheduler, function()
      local told = story(pair(placed), "<a1@1 a2@2 a3@3 b1@4 b2@5> take; <b1@6> take; <c0@200> finish")
      assert.equal("1:matched:2@6 2:timeout:1@102 3:timeout:0@103", told.results)
      assert.equal("", told.log)
      assert.matches("recovered 3 live instances", told.whole_log)
    end)

    it("keeps its clock and the events within its lateness, on " .. scheduler, function()
      local told =
        story(pair(placed .. "lateness = 10,"), "<b1@28 a1@20 b1@30> take; <b1@25 b1@19> finish; total in-poison")
      assert.equal("1:matched:2@28", told.results)
      assert.matches("late: the event is 11ms older", told.log)
      assert.equal("1\n", told.stdout)
    end)

    it("holds a key's events through a crash in a call, and shows each once, on " .. scheduler, function()
      local source = [[return rule { ]]
        .. placed
        .. [[ on = {}, run = function(first)
        if first.is == "b" then return "b@" .. first.t end
        local count = 0
        while cep.wait({ is = "b" }, 50).matched do
          count = count + 1
          while first.t == 2 and not eddy.fs.exists "go" do eddy.sleep(10) end
        end
        return first.t .. ":" .. count
      end }]]
      local told = story(source, "<a1@1 a1@2 a1@3 b1@4 b1@5 b1@99> take; take; touch go; finish")
      assert.equal("1:2 2:2 3:2 b@4 b@5 b@99", told.results)
    end)
  end

  it("spends no attempt of a waiting message on crashes during its recovery", function()
    local source = [[return rule { scheduler = "sticky", run = function(a)
      if io.open "doomed" then os.execute "sleep 0.1; kill -9 $PPID" end
      return a.k .. ":" .. cep.wait({ is = "b" }, 100).outcome
    end }]]
    local crashes = "touch doomed; for _ in 1 2 3 4 5 6; do finish; done 2>/dev/null; rm doomed; "
    assert.equal("1:matched", story(source, "<a1@1> take; <b1@2> " .. crashes .. "finish").results)
  end)

  it("goes on after a shutdown, which drops nothing", function()
    local script = [[<a1@1 b1@2> start --from queue:in --to out; await '[ $(total in) = 0 ]'; stop; <b1@3> finish]]
    local told = story(pair(), script)
    assert.same({ "1:matched:2@3", "status 0\n", "" }, { told.results, told.stdout, told.log:match "dropped" or "" })
  end)

  it("is so for a followed file, and with `durable` for any source", function()
    local script = [[echo '{"is":"a","k":"1","t":1}' >in.jsonl
      start --from 'in.jsonl?follow=true' --to out
      await "sqlite3 -readonly eddy-data/eddy.db 'SELECT value FROM state' 2>&1 | grep -aq '\"line\":2'"
      kill -9 $consumer; wait $consumer 2>/dev/null
      echo '{"is":"b","k":"1","t":2}' | eddy run forced.lua --to out 2>log]]
    local files =
      { ["forced.lua"] = 'eddy.loop("app", { script = (function() ' .. pair "durable = true," .. " end)() })" }
    assert.equal("1:timeout:1@101", story(pair(), script, files).results)
  end)

  it(
    "stores nothing with `durable = false`",
    function() assert.equal("", story(pair "durable = false,", "<a1@1> take; finish").results) end
  )

  it("does not count an event twice that it had stored but not acknowledged", function()
    -- The queue is put back as it was, under the rule's state as it is.
    local script = [[<a1@1 b1@2> cp eddy-data/eddy.db before.db; take
      sqlite3 eddy-data/eddy.db "ATTACH 'before.db' AS b; INSERT INTO blocks SELECT * FROM b.blocks;
        INSERT INTO spans SELECT * FROM b.spans"; total in; finish]]
    local told = story(pair(), script)
    assert.same({ "2\n", "1:timeout:1@101", "" }, { told.stdout, told.results, told.log })
  end)

  it("does not take an event again that a script beside it retries", function()
    local source = [[eddy.loop("app", { backoff = 1, script = {
      rule { run = function() return "started" end },
      function() assert(eddy.event().attempt > 2) end,
    } })]]
    assert.equal("started", story(source, "<a1@1> finish").results)
  end)

  it("repeats no call that had returned, and gives each the same outcome", function()
    local source = [[
      local http, fs, sleep = require "eddy.http", eddy.fs, eddy.sleep
      local function made(what) print("made " .. what); return eddy.clock() end
      local Echo = eddy.actor("Echo", { otherwise = function(_, what) return made(what), assert(what ~= "bad") end })
      local script = eddy.script("s", function(given) return made(given) end, { scheduler = "main" })
      local Asks = eddy.channel("Asks", { get = { "string", returns = "number" } })
      Asks:subscribe("s", { get = made })
      return rule { run = function(_, success)
        local echo, got = Echo:get(1), { eddy.now(), math.random(), os.time() }
        local function keep(value) got[#got + 1] = tostring(value) end
        print "began"
        echo:tell "tell"
        keep(echo:ask "ask"); keep(echo:with { timeout = "1m" }:ask "varied"); keep(echo:request "request":await())
        keep(select(2, pcall(echo.ask, echo, "bad")).kind)
        keep(script:call "script"); keep(Asks:publisher().get "channel":await())
        keep(http.get(os.getenv "URL"):json()[1])
        keep(eddy.process.run { "sh", "-c", "echo >>ran; date +%N" }.stdout)
        fs.append("ran", "\n"); eddy.write("ran", 1); sleep(5)
        eddy.flow.map({ "x", "y" }, function(what) got[what] = echo:ask(what) end)
        keep(got.x); keep(got.y)
        keep(eddy.flow.race { function() sleep(50); return "slow" end, function() return echo:ask "race" end })
        keep(pcall(function() eddy.task(sleep, 30):await(1) end))
        eddy.emit(table.concat(got, ","))
        cep.wait { is = "b" }
        success(table.concat(got, ","))
      end }]]
    local script = [[<a1@1> start --from queue:in --to out >>said; await '[ -s out ] && grep -q race said'
      <c1@2> await '[ $(total in) = 0 ]'; kill -9 $consumer; wait $consumer 2>/dev/null
      <b1@3> take '[ $(wc -l <out) = 2 ]'; wc -l <ran; uniq out | wc -l; cat served]]
    local web = [[eddy.http.server("web", { listen = "127.0.0.1:0", routes = {
      ["*"] = function() eddy.fs.append("served", "http\n"); return { eddy.clock() } end } })]]
    local serve = [[touch web.log; eddy run web.lua 2>web.log & await 'grep -q listens web.log'
      export no_proxy='*' URL=http://127.0.0.1:$(sed -n 's/.*listens on .*://p' web.log); ]]
    local told = story(source, serve .. script, { ["web.lua"] = web })
    assert.equal("3\n1\nhttp\n", told.stdout)
    assert.equal("began tell ask varied request bad script channel x y race", (told.said:gsub("made ", "")))
    assert.not_matches("another path", told.log)
  end)

  it("sleeps only what is left, and holds no shutdown up meanwhile", function()
    local source =
      [[return rule { run = function() print "asleep"; eddy.sleep(os.getenv "NAP" or "1h"); return "woke" end }]]
    local script = [[<a1@1> start --from queue:in >said; await '[ -s said -a $(total in) = 0 ]'; SECONDS=0; stop
      echo $((SECONDS < 20)); NAP=200ms finish]]
    local told = story(source, script)
    assert.same({ "woke", "asleep", "status 0\n1\n" }, { told.results, told.said, told.stdout })
  end)

  it("repeats no call of a timer that had fired, though the instance ends before the timer fires again", function()
    local source = [[
      local Echo = eddy.actor("Echo", { otherwise = function(_, what) print(what) end })
      return rule { run = function()
        Echo:get(1):tell_after(100, "told")
        eddy.after(100, function() Echo:get(1):ask "asked"; eddy.fs.append("done", "x") end)
        return cep.wait({ is = "b" }).outcome
      end }]]
    local script = [[<a1@1> start --from queue:in >said; await '[ -s done ]'; <c1@2> await '[ $(total in) = 0 ]'; stop
      <b1@3> finish; cat done]]
    local told = story(source, script)
    assert.same({ "matched", "told asked", "status 0\nx" }, { told.results, told.said, told.stdout })
  end)

  it("counts a `tell_after` from when it was first made", function()
    local source = [[
      local Echo = eddy.actor("Echo", { otherwise = function(_, what) print(what) end })
      return rule { run = function()
        Echo:get(1):tell_after(DELAY, "older")
        require("eddy.runtime.timer").after(DELAY - 1, function() Echo:get(1):tell "newer" end)
        return cep.wait({ is = "b" }).outcome
      end }]]
    local script = [[<a1@1> take; export DELAY=200; <b1@2> finish]]
    assert.equal("older newer", story((source:gsub("DELAY", 'tonumber(os.getenv "DELAY" or 3600000)')), script).said)
  end)

  it("counts an `eddy.after` from when it was first set", function()
    local source = [[return rule { run = function()
      eddy.after(DELAY, function() print "older" end)
      require("eddy.runtime.timer").after(DELAY - 1, function() print "newer" end)
      return cep.wait({ is = "b" }).outcome
    end }]]
    local script = [[<a1@1> take; export DELAY=200; <b1@2> finish]]
    assert.equal("older newer", story((source:gsub("DELAY", 'tonumber(os.getenv "DELAY" or 3600000)')), script).said)
  end)

  it("replays the ticks of an `eddy.every` at once, and repeats none of their calls", function()
    local source = [[return rule { run = function()
      local count, ticker = 0, nil
      ticker = eddy.every(os.getenv "BEAT" or 10, function()
        count = count + 1
        eddy.fs.append("ticks", tostring(count))
        if count == 3 then ticker:cancel(); print "third" end
      end)
      return cep.wait({ is = "b" }).outcome
    end }]]
    local script = [[<a1@1> take 'grep -q third said'; : >said; export BEAT=1h
      take 'grep -q third said'; cat ticks]]
    assert.equal("123", story(source, script).stdout)
  end)

  it("replays predicates, probes and deadlines, and stays exclusive", function()
    local source = [[return rule { run = function(a)
      cep.exclusive()
      local probed = 0
      cep.wait({ is = "z" }, 5)
      local seen = cep.wait(cep.all {
        cep.on({ is = "b" }, { id = "b", probe = function() probed = probed + 1 end,
          where = function(b) return b.t > 10 end }),
        { is = "c" },
      })
      return a.t .. ":" .. probed .. ":" .. seen.by.b[1].t
    end }]]
    local told = story(source, "<a1@1 b1@8 b1@11 b1@12> take; <a1@13 c1@14> finish")
    assert.same({ "1:2:11", "" }, { told.results, told.log })
  end)

  it("frees the space of finished instances", function()
    local script = [[seq 20000 | sed 's/.*/{"is":"a","k":"&","t":1}/' | push in
      size() { sqlite3 eddy-data/eddy.db 'SELECT sum(length(value)) / 100000 FROM state'; }
      take; [ $(size) -gt 5 ] && <c0@500> take '[ $(size) = 0 ]'; wc -l <out]]
    assert.equal("20000\n", story(pair(), script).stdout)
  end)

  it("has acted on all that a queue held once that is empty, though it sorts for a moment", function()
    local source = [[return cep.rule("r", { key = "k", time = "t", on = {}, run = function(a) return a.t end })]]
    assert.equal("1 2 3", story(source, "<a1@2 a1@1 a1@3> take").results)
  end)

  for name, before in pairs { dormant = "", awake = "cep.now();" } do
    it("loses none of the " .. name .. " instances that had filled the memory, though the limit is lowered", function()
      local source = [[return rule { run = function() %s return cep.wait({ is = "b" }, "1d").outcome end }]]
      local script = [[FLAGS="--threads 2 --failed failed --memory-limit 12MB"
        seq 16000 | sed "s/.*/{\"is\":\"a\",\"k\":&,\"t\":1,\"pad\":\"$(printf %0400d 0)\"}/" | push in; take
        wc -l <failed; seq 16000 | sed 's/.*/{"is":"b","k":&,"t":2}/' | push in
        FLAGS=${FLAGS/12MB/9MB} finish; grep -c matched out]]
      local refused, matched = story(source:format(before), script).stdout:match "^(%d+)\n(%d+)\n$"
      assert.is_true(tonumber(refused) > 0 and tonumber(matched) > 2000)
      assert.equal(16000, refused + matched)
    end)
  end

  for limit, case in pairs { ["100,000 waits and calls"] = { 100010, 1 }, ["16 MB"] = { 1800, 10000 } } do
    it("fails an instance that loops past " .. limit .. " of history, and frees that", function()
      local source = [[
        local loop = eddy.loop("app", { from = eddy.source.list {}, script = rule { durable = true, run = function()
          while cep.wait({ is = "b" }).matched do end
        end } })
        eddy.main(function()
          local pad = ("x"):rep(%d)
          for t = 0, %d do loop:push { is = t == 0 and "a" or "b", k = 1, t = t, pad = pad } end
        end)]]
      local script = [[eddy run app.lua 2>log; sqlite3 eddy-data/eddy.db 'SELECT sum(length(value)) < 9999 FROM state']]
      local told = story(source:format(case[2], case[1]), script)
      assert.equal("1\n", told.stdout)
      assert.matches("full: app.lua:%d+: the instance's stored history has passed its limit of " .. limit, told.log)
      assert.matches("use cep.window", told.log)
    end)
  end

  it("lets one wait take more than the limit on history, also across a restart", function()
    local source = [[return rule { run = function() return #cep.collect({}, 100) .. #cep.collect({}, 100) end }]]
    local script = [[<a1@1> printf '{"k":1,"t":2,"pad":"%010000d"}\n' $(seq 1800) | push in
      take; <b1@150> finish]]
    assert.equal("18001", story(source, script).results)
  end)

  for outage, steps in pairs {
    locked = "flock eddy-data sh -c 'touch out-now; sleep 1.2'",
    full = "prlimit --pid $consumer --fsize=4096:; touch out-now; sleep 1.2; prlimit --pid $consumer --fsize=unlimited:",
  } do
    it("has no timeout and no failure while the store is " .. outage, function()
      local source = [[
        local Count = eddy.actor("Count", { durable = true,
          on = { add = function(self) self.n = (self.n or 0) + 1; return self.n end } })
        return cep.rule("r", { key = "k", time = "t", lateness = 0, on = { is = "a" }, run = function()
          io.open("started", "w")
          while not io.open "out-now" do eddy.sleep(5) end
          return Count:get(1):with { timeout = 600 }:ask "add" .. cep.wait({ is = "b" }, "1m").outcome
        end })]]
      local script = "<a1@1> start --from queue:in --to out; await '[ -e started ]';"
        .. steps
        .. "; <b1@2> await '[ -s out ]'; stop"
      local told = story(source, script)
      assert.same({ "1matched", "status 0\n" }, { told.results, told.stdout })
    end)
  end

  it("does not take a locked queue for a silent one", function()
    local source =
      [[return cep.rule("r", { key = "k", time = "t", lateness = 0, advance_after = "1s", on = { is = "a" },
      run = function() return cep.wait({ is = "b" }, 500).outcome end })]]
    -- Silence counts from the push, so the time that eddy takes to start and to make its store must come before that.
    local script = [[start --from queue:in --to out; await 'eddy instances r --pid $consumer >/dev/null'
      <a1@1> await '[ $(total in) = 0 ]'
      flock eddy-data sh -c 'touch locked; sleep 2' & await '[ -e locked ]'; { <b1@2> } 2>/dev/null; await '[ -s out ]']]
    assert.equal("matched", story(source, script).results)
  end)

  it("is not rolled back by reloads that make it plain and then durable again", function()
    local script = [[<a1@1 a2@2> start --from queue:in --to out; settle() { await '[ $(total in) = 0 ]'; }; settle
      cp app.lua durable.lua; cp plain.lua app.lua; eddy reload >/dev/null; <b1@3 b1@4 b2@5> settle
      cp durable.lua app.lua; eddy reload >/dev/null; <a3@6 b3@7> settle; stop; <b2@8> finish]]
    local told = story(pair(), script, { ["plain.lua"] = pair "durable = false," })
    assert.equal("1:matched:2@4 2:matched:2@8 3:timeout:1@106", told.results)
  end)

  for _, scheduler in ipairs { "main", "pool" } do
    it("sees only what its loop's where lets through, and writes to its routes, on " .. scheduler, function()
      local source = [[eddy.loop("app", { where = { is = cep.ne "x" }, route = "k", routes = { ["2"] = "said" },
        scheduler = %q, script = rule { run = function(a) return { k = a.k, n = #cep.collect({}, 100) } end } })]]
      local told = story(source:format(scheduler), "<a1@10 a2@10 x1@11 x2@1 b2@12> take; <x1@13> finish")
      assert.same({ "{k:1,n:0}", '{"k":"2","n":1}', "" }, { told.results, told.said, told.log })
    end)
  end

  it("is refused to a second process on the same folder", function()
    local script = [[<a1@1> start --from queue:in; await '[ $(total in) = 0 ]'; <b1@2> finish; echo $?]]
    local told = story(pair(), script)
    assert.equal("1\n", told.stdout)
    assert.matches('another process keeps the state of loop "app"', told.log)
  end)

  it("lets partitions go and takes them up again while it runs", function()
    local source = [[
      local loop = eddy.loop("app", { from = eddy.source.list {}, to = "out", script = rule {
        durable = true, lateness = 2, scheduler = eddy.args[1],
        run = function(a) if a.k == 2 then io.open("calling", "w"); eddy.sleep(300) end
          return a.k .. cep.wait { is = "b" }.outcome end } })
      eddy.main(function()
        for t, is in ipairs { "a", "a", "c", "b", "c", "c", "b" } do loop:push { is = is, k = 2 - t % 2, t = t } end
        repeat eddy.sleep(20) until io.open "calling"
        local counts = loop.operator.sets[0].timelines[1].members[1].spec.live_count
        loop.operator:drop { 0 }
        eddy.sleep(1)
        print(counts[0])
        loop.operator:take_up { 0 }
        loop.operator:on_input_end(false)
      end)]]
    local told =
      story(source, "for where in main pool; do eddy run app.lua -- $where 2>>log; rm -r eddy-data calling; done")
    assert.same({ "1matched 1matched 2matched 2matched", "0\n0\n", "" }, { told.results, told.stdout, told.log })
  end)

  for moment, forgetting in pairs { ["about to go on"] = "forget()", ["just back in its wait"] = "eddy.task(forget)" } do
    it("lets go of an instance whose call is over, and that is " .. moment, function()
      local source = [[
        local answer, success, is_calling
        local loop = eddy.loop("app", { from = eddy.source.list {}, to = "out", script = rule { durable = true,
          run = function() is_calling = true; answer:await(); return cep.wait({ is = "b" }, 5).outcome end } })
        eddy.main(function()
          answer, success = eddy.future()
          loop:push { is = "a", k = 1, t = 1 }
          repeat eddy.sleep(1) until is_calling
          local timeline = loop.operator.sets[0].timelines[1]
          local function forget() timeline.operator:close() end
          success(); FORGETTING
          eddy.sleep(1)
          print(timeline.members[1].spec.live_count[0], timeline.operator.count)
        end)]]
      local told = story(source:gsub("FORGETTING", forgetting), "eddy run app.lua --clock virtual 2>>log")
      assert.same({ "", "0\t0\n", "" }, { told.results, told.stdout, told.log })
    end)
  end
end)
