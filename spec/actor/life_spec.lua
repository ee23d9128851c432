local placed = require "spec.support.placed"
local run = require "spec.support.run"

local FAMILY = [[
  local Node; Node = actor("Node", {
    init = function(self, ...) for _, name in ipairs { ... } do Node:with { name = name }:spawn() end end,
    on = { work = function(_, n) eddy.sleep(10); note("work", n) end, watch = function(_, other) other:watch() end,
           terminated = function(_, other, reason) note(other:path(), reason) end, ping = function()
             return "pong" end },
    on_stop = function() note("stop", eddy.self():path()) end,
  })
]]

describe("the tree", function()
  it(
    "is searched by name and path",
    function()
      placed(
        FAMILY
          .. [[eddy.main(function()
      local a = Node:with { name = "a" }:spawn("x", "y"); a:ask "ping"
      local unnamed, children = Node:with { parent = a }:spawn(), a:children()
      print(#children, children[1]:path(), children[2] == a:child "y", children[3] == unnamed, a:child "z")
      print(eddy.find "/a/x" == children[1], eddy.find(unnamed:path()) == unnamed, eddy.find "/a/x/y", eddy.find "/b")
      local taken = Node:with { name = "x", parent = a }
      print(kind_of(taken.spawn, taken), kind_of(eddy.find, "a"))
      children[1]:stop(); children[1]:join()
      print(children[1]:alive(), children[1]:path(), taken:spawn() ~= children[1])
      a:stop(); a:join()
      print(kind_of(taken.spawn, taken), #a:children(), eddy.find "/a")
    end)]],
        { "3 /a/x true true nil", "true true nil nil", "invalid invalid", "false /a/x true", "stopped 0 nil" }
      )
    end
  )

  it(
    "keeps a parent whose last child has stopped",
    function()
      placed(FAMILY .. [[eddy.main(function()
      local a = Node:spawn "x"; a:ask "ping"
      local x = a:child "x"; x:stop(); x:join(); eddy.sleep "1m"
      print(a:alive(), a:ask "ping")
    end)]], { "true pong" })
    end
  )

  it(
    "lets no stale ref reach a new actor",
    function()
      placed(FAMILY .. [[eddy.main(function()
      local old = Node:with { name = "a" }:spawn(); old:stop(); old:join()
      local new = Node:with { name = "a" }:spawn()
      old:tell("work", 1); old:kill(); old:stop()
      print(old == new, old:alive(), new:ask "ping", notes())
    end)]], { "false false pong stop /a; dead stopped work" })
    end
  )

  it(
    "stops and kills a deep family",
    function()
      placed(
        [[
      local Link; Link = actor("Link", { scheduler = "main", init = function(_, left)
        if left > 0 then Link:spawn(left - 1) end end })
      eddy.main(function()
        for _, ending in ipairs { "stop", "kill" } do
          local root = Link:spawn(100000); eddy.sleep(1)
          root[ending](root); root:join(); print(root:alive())
        end
      end)]],
        { "false", "false" }
      )
    end
  )
end)

describe("an actor's end", function()
  it(
    "by stop handles the queue, then stops the children, then runs on_stop",
    function()
      placed(FAMILY .. [[eddy.main(function()
      local a = Node:with { name = "a" }:spawn "x"
      a:tell("work", 1); a:tell("work", 2); a:stop(); a:tell "late"
      print(kind_of(a.join, a, 5)); a:join(); a:join()
      print(notes())
    end)]], { "timeout", "dead stopped late; work 1; work 2; stop /a/x; stop /a" })
    end
  )

  it(
    "by kill cancels the wait and buries the queue",
    function()
      placed(FAMILY .. [[eddy.main(function()
      local a = Node:with { name = "a" }:spawn "x"
      a:tell("work", 1); a:tell "queued"; eddy.sleep(1); a:child "x":tell("work", 2); eddy.sleep(1)
      a:stop(); a:kill(); a:join()
      local all = notes(); print(eddy.now(), select(2, all:gsub("dead stopped", "")), all:match "work %d",
        all:match "stop /a/x.*stop /a" ~= nil)
    end)]], { "3 3 nil true" })
    end
  )

  it(
    "by its own kill raises at its later waits, and at nobody else's",
    function()
      placed(
        [[
      local A = actor("A", { on = { die = function() eddy.self():kill(); note(kind_of(eddy.sleep, 1)) end,
                                    nap = function() eddy.sleep(1); return "rested" end } })
      eddy.main(function()
        local a, b = A:spawn(), A:spawn()
        a:tell "die"; print(b:ask "nap", notes())
      end)]],
        { "rested cancelled" }
      )
    end
  )

  it(
    "is told to each watcher once, also if it is past",
    function()
      placed(FAMILY .. [[eddy.main(function()
      local watcher, a, b = Node:spawn(), Node:with { name = "a" }:spawn(), Node:with { name = "b" }:spawn()
      watcher:ask("watch", a); watcher:ask("watch", a); watcher:ask("watch", b); eddy.sleep(1)
      a:stop(); print(notes()); b:kill(); print(notes()); watcher:ask("watch", a); print(notes(), kind_of(a.watch, a))
    end)]], { "stop /a; /a stopped", "stop /b; /b killed", "/a stopped invalid" })
    end
  )

  it(
    "comes with the run's, children first, while older actors still serve",
    function()
      assert.same(
        { "child", "parent" },
        run.output [[
      local Log = eddy.actor("Log", { otherwise = function(_, line) print(line) end })
      local Node; Node = eddy.actor("Node", { scheduler = "pool", idle = "1h",
        init = function(self, log, name) self.log, self.name = log, name
          if name == "parent" then Node:spawn(log, "child") end end,
        on_stop = function(self) eddy.sleep(10); assert(eddy.now() < 100); self.log:ask(self.name) end })
      eddy.main(function() Node:spawn(Log:spawn(), "parent") end)]]
      )
    end
  )

  it(
    "waits in a shutdown for what is queued",
    function()
      assert.same(
        { "1", "2", "stopped" },
        run.output [[
      local A = eddy.actor("A", { scheduler = "pool", init = function() eddy.every(1, function() end) end,
        otherwise = function(_, n) eddy.sleep "5s"; print(n) end, on_stop = function() print "stopped" end })
      eddy.main(function() local a = A:spawn(); a:tell(1); a:tell(2); eddy.shutdown() end)]]
      )
    end
  )

  it("comes at once in a shutdown that skips the drain, however busy it is", function()
    local result = run.app [[
      local A = eddy.actor("A", { otherwise = function() eddy.self():tell "again" end, on_stop = function()
        print "stopped" end })
      eddy.main(function() local a = A:spawn(); a:ask(); eddy.shutdown { now = true } end)]]
    assert.same({ 0, { "stopped" } }, { result.status, result.lines })
    assert.matches('dead letter %(stopped%): "again"', result.stderr)
  end)

  it("is a deadlock if its handler never finishes", function()
    local result = run.app [[
      local A = eddy.actor("A", { otherwise = function() eddy.future():await() end })
      eddy.main(function() A:spawn():tell "x" end)]]
    assert.equal(1, result.status)
    assert.matches("never finished: deadlock: app.lua:1", result.stderr)
  end)
end)

describe("an actor by key", function()
  local KEYED = [[
    local K = actor("K", { idle = "10m",
      init = function(self, key) self.key, self.count = key, 0; assert(key ~= "bad", "no such key") end,
      on = { add = function(self) self.count = self.count + 1; return self.count, self.key end,
             me = function() return eddy.self() end, fail = function() error "once" end },
      on_stop = function(self) note("stop", self.key, eddy.now()) end })
  ]]

  it(
    "is one for each key, from any cell",
    function()
      placed(KEYED .. [[
      local User = eddy.actor("User", { scheduler = "pool", otherwise = function(_, key)
        K:get(key):ask "add"; return K:get(key) end })
      eddy.main(function()
        for _, key in ipairs { "a", 42, "42", false, "false", "", "x/y%", 0.1, eddy.json.integer "9007199254740993" } do
          local ref = K:get(key)
          local before = ref:alive()
          local same = User:spawn():ask(key) == ref and ref:ask "me" == ref and eddy.find(ref:path()) == ref
          local count, got = ref:ask "add"
          assert(not before and same and count == 2 and got == key and type(got) == type(key), tostring(key))
        end
        print(K:get "a":path())
      end)]], { "/K/a" })
    end
  )

  it(
    "stops when idle, and starts afresh",
    function()
      placed(KEYED .. [[eddy.main(function()
      local k = K:get "a"
      k:ask "add"; eddy.sleep "9m"; print(k:ask "add"); eddy.sleep "11m"
      print(k:alive(), k:ask "add", notes())
    end)]], { "2 a", "false 1 stop a 1140000" })
    end
  )

  it(
    "keeps what comes after a stop or a kill for its next life",
    function()
      placed(KEYED .. [[eddy.main(function()
      local k = K:get "a"
      k:tell "add"; k:stop(); k:stop(); print(k:ask "add"); k:kill(); print(k:ask "add"); print(notes())
    end)]], { "1 a", "1 a", "stop a 0; stop a 0" })
    end
  )

  it(
    "loses only the message that failed, or with init the queue",
    function()
      placed(KEYED .. [[eddy.main(function()
      local k, bad = K:get "a", K:get "bad"
      k:tell "add"; print(kind_of(k.ask, k, "fail"), k:ask "add")
      print(select(2, pcall(bad.ask, bad, "add")).message:match "no such key")
    end)]], { "failed 2 a", "no such key" }, "/K/a failed: .*once")
    end
  )
end)

describe("a context", function()
  it(
    "gives its tree a supervisor, a mailbox and a place for dead letters",
    function()
      placed(
        [[
      local shop = eddy.context("shop", { scheduler = eddy.args[1], mailbox = { size = 1, overflow = "drop_newest" },
        supervisor = function(actor) note("supervised", actor:path()) end,
        dead_letters = function(letter) note("shop", letter.reason, letter.to:path()) end })
      local A = eddy.actor("A", { parent = shop, otherwise = function() eddy.sleep(0.5); error "x" end })
      eddy.main(function()
        local a = A:with { name = "a" }:spawn()
        a:tell(); a:tell(); print(notes())
        print(eddy.find "/shop" == shop, shop:children()[1] == a, A:get(1):path())
        shop:stop(); shop:join(); a:tell(); print(notes(), kind_of(A.spawn, A))
      end)]],
        {
          "shop full /shop/a; supervised /shop/a; shop failed /shop/a",
          "true true /shop/A/1",
          "shop stopped /shop/a stopped",
        }
      )
    end
  )
end)

describe("an immediate actor", function()
  it(
    "runs in its sender's turn while it is idle",
    function()
      assert.same(
        { "init", "spawned", "1", "told", "told twice", "2", "3" },
        run.output [[
      local A = eddy.actor("A", { scheduler = "immediate", init = function() print "init" end,
        otherwise = function(_, n) if n == 2 then eddy.sleep(1) end; print(n) end })
      eddy.main(function()
        local a = A:spawn(); print "spawned"; a:tell(1); print "told"; a:tell(2); a:tell(3); print "told twice"
      end)]]
      )
    end
  )
end)

describe("a cell", function()
  it(
    "serves its other actors, timers and I/O beside one that is always busy",
    function()
      assert.same(
        { "other", "io", "timer" },
        run.output(
          [[
      local Busy = eddy.actor("Busy", { on = { ping = function() end, spin = function() eddy.self():tell "spin" end,
                                               ask = function(_, other) while true do other:ask "ping" end end } })
      eddy.dead_letters(function() end)
      eddy.main(function()
        local busy, asking = Busy:spawn(), Busy:spawn()
        asking:tell("ask", Busy:spawn()); eddy.sleep(5); busy:tell "spin"
        Busy:spawn():ask "ping"; print "other"; eddy.fs.read "app.lua"; print "io"; eddy.sleep(5); print "timer"
        busy:kill(); asking:kill()
      end)]],
          { flags = "" }
        )
      )
    end
  )

  it(
    "does not grow as actors come and go",
    function()
      placed(
        [[
      local Lasting = actor("Lasting", { on = { defer = function() eddy.defer() end,
        heap = function() collectgarbage(); collectgarbage(); return collectgarbage "count" end } })
      local Brief = actor("Brief", { init = function(_, lasting) lasting:watch() end, otherwise = function()
        return {} end })
      eddy.main(function()
        local lasting, sizes, highest = Lasting:spawn(), {}, 0
        local hasty = lasting:with { timeout = 1 }
        for round = 1, 4 do
          for n = 1, 2000 do
            local brief = Brief:with { name = round .. "." .. n }:spawn(lasting)
            brief:ask(); brief:stop(); brief:join(); pcall(hasty.ask, hasty, "defer"); pcall(lasting.join, lasting, 1)
            highest = math.max(highest, brief.index)
          end
          jit.flush(); collectgarbage(); collectgarbage()
          sizes[round] = collectgarbage "count" + lasting:ask "heap"
        end
        print(highest < 10, sizes[4] - sizes[2] < 300)
      end)]],
        { "true true" }
      )
    end
  )
end)

describe("a family that grows from `init`", function()
  it("is mostly gone before it is all born, and siblings start in order", function()
    local lines = run.app([[
      local alive, most, born, disordered, last_child = 0, 0, 0, 0, {}
      local Node; Node = eddy.actor("Node", {
        init = function(self, depth, parent, place)
          alive, born, self.missing = alive + 1, born + 1, 10
          most = math.max(most, alive)
          if place ~= (last_child[parent] or 0) + 1 then disordered = disordered + 1 end
          last_child[parent] = place
          if depth == 0 then eddy.parent():tell "done"; return eddy.self():stop() end
          for child = 1, 10 do Node:spawn(depth - 1, born, child) end
        end,
        on = { done = function(self)
          self.missing = self.missing - 1
          if self.missing > 0 then return end
          if eddy.parent() then eddy.parent():tell "done" end
          eddy.self():stop()
        end },
        on_stop = function() alive = alive - 1 end,
      })
      eddy.main(function() Node:spawn(5, 0, 1):join(); print(born, disordered, most < born / 20) end)]]).lines
    assert.same({ "111111\t0\ttrue" }, lines)
  end)

  it("does not starve its older members, though it never ends", function()
    local lines = run.app([[
      local started, generations = {}, 0
      local Leaf = eddy.actor("Leaf", { init = function(_, name) started[name] = true end })
      local Busy = eddy.actor("Busy", { on = { go = function()
        if not started.old then eddy.self():tell "go" end
      end } })
      local Heir; Heir = eddy.actor("Heir", { init = function()
        generations = generations + 1
        if not started.old and generations < 1e5 then Heir:spawn() end
      end })
      local Founder = eddy.actor("Founder", { init = function() Heir:spawn(); Leaf:spawn "old" end })
      eddy.main(function()
        for _ = 1, 20 do Busy:spawn():tell "go" end
        Founder:spawn()
        while not started.old do eddy.sleep(1) end
        print(generations < 1e5)
      end)]]).lines
    assert.same({ "true" }, lines)
  end)
end)

describe("a cell whose top level has failed", function()
  it("ends the actors that are sent to it, though it knows none of their behaviours", function()
    local result = require("spec.support.run").app [[
      if io.open "flag" then error "only in workers" end
      local A = eddy.actor("A", { scheduler = "io", otherwise = function() return 1 end })
      eddy.main(function()
        eddy.fs.write("flag", "")
        local spawned, by_key = A:spawn():request(), A:get(1):request()
        print(pcall(spawned.await, spawned) or pcall(by_key.await, by_key) or "refused")
      end)]]
    assert.same({ "refused" }, result.lines)
    assert.matches("the app did not load", result.stderr)
    assert.equal(2, result.status)
  end)
end)
