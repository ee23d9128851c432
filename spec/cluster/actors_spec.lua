local cluster = require "spec.support.cluster"

-- The process named "a" only serves. Any other runs `body`.
local function app(behaviour, body)
  return ([[
    local function await(path) while not eddy.fs.exists(path) do eddy.sleep(5) end end
    local Counter = eddy.actor("Counter", { %s
      init = function(self) self.seen = {} end,
      on = {
        note = function(self, n) self.seen[#self.seen + 1] = n end,
        later = function(self, n, delay) eddy.self():tell_after(delay, "note", n) end,
        seen = function(self) return table.concat(self.seen, " "), eddy.args[1] end,
        fail = function() error({ code = 7 }) end,
        pad = function(self, size) self.pad = ("x"):rep(size or #self.pad) .. #self.seen; return #self.pad end,
      },
    })
    local function counter_of(key) return Counter:get(key):with { timeout = "1m" } end
    local function key_in(process)
      for key = 1, math.huge do
        if select(2, counter_of(key):ask "seen") == process then return counter_of(key) end
      end
    end
    if eddy.args[1] ~= "a" then eddy.main(function() %s end) end
  ]]):format(behaviour, body)
end

describe("actors by key in a cluster", function()
  it("are one for each key, and take messages from any process in order", function()
    local result = cluster.run(
      app(
        'scheduler = "pool",',
        [[
      key_in "b"
      local far, sent = key_in "a", {}
      for n = 1, 3000 do sent[n] = n; far:tell("note", n) end
      print(far:ask "seen" == table.concat(sent, " "))
      local _, err = pcall(far.ask, far, "fail")
      print(err.kind, err.value.code, select(2, pcall(far.ask, far, "what")).kind)
      print(select(2, pcall(far.tell, far, "note", ("x"):rep(2e6))).message)
    ]]
      ),
      "serve; join a; members 1 a; join b; wait $b; echo $?; leave $a"
    )
    assert.same({
      "true",
      "failed\t7\tunmatched",
      "a message to another process may not pass 1 MB",
      "0",
      "status 0",
    }, result.lines)
  end)

  it("keep durable state, messages and timers as partitions move", function()
    local result = cluster.run(
      app(
        "durable = true,",
        [[
      local sent = {}
      for key = 1, 64 do counter_of("t" .. key):ask("later", "rang", 150 + 10 * key) end
      eddy.fs.write("begun", "")
      repeat
        sent[#sent + 1] = #sent + 1
        for key = 1, 64 do counter_of(key):tell("note", #sent) end
        eddy.sleep(2)
      until eddy.fs.exists "moved"
      for key = 1, 64 do
        assert(counter_of(key):ask "seen" == table.concat(sent, " "))
        while counter_of("t" .. key):ask "seen" == "" do eddy.sleep(5) end
        assert(counter_of("t" .. key):ask "seen" == "rang")
      end
    ]]
      ),
      [[
      serve; join b; await '[ -e begun ]'; join a; members 2 b; sleep 0.5; leave $a; members 1 b; touch moved
      wait $b; echo $?; complaints
    ]]
    )
    assert.same({ "status 0", "0", "0" }, result.lines, result.logs)
  end)

  it("are stopped, killed, joined and watched from any process, also when theirs dies", function()
    local result = cluster.run([[
      local Watcher = eddy.actor("Watcher", { on = {
        watch = function(_, ref) ref:watch() end,
        unwatch = function(_, ref) ref:unwatch() end,
        terminated = function(self, _, reason) self[#self + 1] = reason end,
        reasons = function(self) return table.concat(self, " ") end,
      } })
    ]] .. app(
      'scheduler = "pool",',
      [[
      key_in "b"
      local far, watcher = key_in "a", Watcher:spawn()
      far:tell("note", 1); print(far:alive(), select(2, pcall(far.join, far, 1)).kind)
      far:stop(); far:join(); print(far:alive(), far:ask "seen" == "")
      watcher:ask("watch", far); watcher:ask("unwatch", far); far:with({}):stop(); far:join(); far:ask "seen"
      watcher:ask("watch", far); far:kill()
      repeat eddy.sleep(5) until watcher:ask "reasons" ~= ""
      far:ask "seen"; watcher:ask("watch", far); eddy.fs.write("begun", ""); far:join()
      repeat eddy.sleep(5) until watcher:ask "reasons" ~= "killed"
      print(watcher:ask "reasons")
    ]]
    ), "lease=3s; serve; join a; members 1 a; join b; await '[ -e begun ]'; kill -9 $a; wait $b; echo $?")
    assert.same({ "true\ttimeout", "false\ttrue", "killed stopped", "0" }, result.lines, result.logs)
  end)

  for how, ending in pairs { ["leaves"] = "leave $a >/dev/null", ["dies"] = "kill -9 $a" } do
    it("take a message once, if its owner " .. how .. " before the sender has the reply", function()
      local result = cluster.run([[
        local Link = require "eddy.connectors.nats.link"
        local publish = Link.publish
        function Link:publish(subject, body, ...)
          local is_lost = eddy.args[1] == "a" and body == "+" and io.open "mute"
          return is_lost or publish(self, subject, body, ...)
        end
      ]] .. app(
        "durable = true,",
        [[
        key_in "b"
        local far = key_in "a"
        eddy.fs.write("mute", ""); far:tell("note", 1); far:ask("note", 2); eddy.fs.write("begun", "")
        print((far:with({ timeout = "30s" }):ask "seen"))
      ]]
      ), "lease=3s; serve; join a; members 1 a; join b; await '[ -e begun ]'; " .. ending .. "; wait $b")
      assert.same({ "1 2" }, result.lines, result.logs)
    end)
  end

  it("tell the events of two machines' queues apart", function()
    local result = cluster.run(
      [[
      local Tally = eddy.actor("Tally", { durable = true, on = { add = function(self, n)
        self.sum = (self.sum or 0) + n
        return self.sum
      end } })
      eddy.loop("l", { from = "queue:in", to = "out", script = function(e) return Tally:get(1):ask("add", e.n) end })
    ]],
      [[
      serve; numbers $(seq 200) | push in --data one; numbers $(seq 201 400) | push in --data two
      join a --data one; join b --data two; await '(($(count out) >= 400)) || grep -q failed ?.log'
      leave $a $b; sort -n out | tail -1
    ]]
    )
    assert.same({ "status 0", "status 0", "80200" }, result.lines, result.logs)
  end)

  it("get what an event told them, in order, although their owner dies with it in their mailbox", function()
    local result = cluster.run(
      [[
      local List = eddy.actor("List", { durable = true, on = { add = function(self, n)
        if eddy.args[1] == "a" then eddy.fs.write("begun", ""); eddy.sleep "1h" end
        self.seen = (self.seen or "") .. " " .. n
        eddy.fs.append("out", self.seen .. "\n")
      end } })
      if eddy.args[1] == "b" then
        eddy.loop("l", { from = "nats:in", attempts = 1, script = function(e) List:get(e.k):tell("add", e.n) end })
      end
    ]],
      [[
      lease=2s; serve; join a; members 1 a; join b; members 2 b; last=0
      until [ -e begun ]; do more 97; done; more 97; kill -9 $a; more 97
      await '[ "$(unsettled in l)" = 0 ]'; leave $b; client read in-poison
      awk -v rounds=$((last / 97)) 'NF == rounds { whole++ }
        { for (at = 2; at <= NF; at++) wrong += $at != $(at - 1) + 97 }
        END { print whole, wrong }' out
    ]]
    )
    assert.same({ "status 0", "97 0" }, result.lines, result.logs)
  end)

  it("cost an event no timeout or attempt while their partition has no owner", function()
    local result = cluster.run(
      [[
      local Echo = eddy.actor("Echo", { durable = true, on = { echo = function(_, n) return n end } })
      if eddy.args[1] == "b" then
        eddy.loop("l", { from = "nats:in", to = "out", failed = "failed", attempts = 1, timeout = "3s",
          script = function(e) return Echo:get(e.k):with({ timeout = "3s" }):ask("echo", e.n) end })
      end
    ]],
      [[
      lease=5s; serve; join a; members 1 a; join b; members 2 b; last=0; kill -9 $a; more 97
      await '(($(count out failed) >= 97))'; leave $b; sort -u out | wc -l; count failed
    ]]
    )
    assert.same({ "status 0", "97", "0" }, result.lines, result.logs)
  end)

  it("have their state refused by JetStream once another process has claimed it", function()
    local result = cluster.run(
      app(
        "durable = true,",
        [[
      local counter = counter_of(1)
      counter:ask("note", 1); eddy.fs.write("begun", ""); await "claimed"
      print(select(2, pcall(counter.ask, counter, "note", 2)).message:match "no longer this process's")
      repeat eddy.sleep(5) until pcall(function() Counter:get(1):ask "seen" end)
      print(counter:ask "seen")
    ]]
      ),
      [[
      serve; lease=20s; join b; await '[ -e begun ]'
      client store "$(echo eddy.app.state.{0..63})" $'1C.another\n'; touch claimed; wait $b
    ]]
    )
    assert.same({ "no longer this process's", "1\tb" }, result.lines)
  end)

  it("store state that is larger than a message, and free what is superseded", function()
    local result = cluster.run(
      app(
        "durable = true,",
        [[
      local counter = counter_of(1)
      if eddy.args[1] == "c" then return print(counter:ask "pad", (counter:ask "seen")) end
      for n = 1, 9 do counter:ask("note", n); counter:ask("pad", 1500000) end
    ]]
      ),
      [[
      serve; join b; wait $b; client api STREAM.INFO.eddy-app-state | sed 's/.*"bytes":\([0-9]*\).*/\1/'
      join c; wait $c
    ]]
    )
    assert.is_true(tonumber(result.lines[1]) < 4 * 1500000 + 100000, result.lines[1])
    assert.equal("1500002\t1 2 3 4 5 6 7 8 9", result.lines[2])
  end)
end)

describe("a channel in a cluster", function()
  it("reaches the subscribers of every process once, in order, and is answered where it is called", function()
    local result = cluster.run(
      [[
      local Slots = eddy.channel("Slots", { on_slot = { "number", "string?" } })
      local Who = eddy.channel("Who", { name = { returns = "string" } })
      local last = 0
      Slots:subscribe("checker", { on_slot = function(n, note)
        last = n == last + 1 and n or -1
        if note then eddy.fs.append("out", ("%s %d %s\n"):format(eddy.args[1], last, note)) end
      end })
      Who:subscribe("answerer", { name = function() print "asked"; return eddy.args[1] end })
      if eddy.args[1] == "b" then eddy.main(function()
        print(Who:publisher().name():await())
        for n = 1, 20000 do Slots:publisher().on_slot(n, n == 20000 and "last" or nil) end
      end) end
    ]],
      [[serve; join a; await 'grep -q carries a.log'; join b
      wait $b; await '(($(count out) == 2))'; leave $a; sort out]]
    )
    assert.same({ "asked", "b", "status 0", "a 20000 last", "b 20000 last" }, result.lines)
  end)
end)
