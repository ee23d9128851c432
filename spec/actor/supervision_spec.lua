local placed = require "spec.support.placed"
local run = require "spec.support.run"

-- An actor that counts its messages, and fails at "fail".
local function worker(options, body)
  return ([[
    local A = actor("A", { %s,
      init = function(self, first) self.count = first.count; first.count = 99; note("init", eddy.now()) end,
      on = { add = function(self) self.count = self.count + 1; return self.count, eddy.now() end,
             fail = function(_, till) if eddy.now() < (till or math.huge) then error "oops" end
               return eddy.now() end },
      on_stop = function() note "stop" end })
    eddy.main(function() local a = A:with { name = "a" }:spawn { count = 0 }; a:ask "add"; %s
    end)]]):format(options, body)
end

local FAIL_THEN_ADD =
  'local failed = a:request "fail"; print(pcall(a.ask, a, "add")); print(kind_of(failed.await, failed))'

describe("a parent that watches its children", function()
  local FAMILY = [[
    local Child = actor("Child", {})
    local Parent = actor("Parent", { idle = "1m", supervisor = function(parent) parent:restart(1); parent:retry() end,
      init = function() note "init"; Child:spawn():watch() end,
      on = { terminated = function() note "terminated" end,
        fail = function() assert(eddy.now() > 0) end, ping = function() end } })
    eddy.main(function() %s; print(notes()) end)]]

  it(
    "is not told of those that its restart kills",
    function() placed(FAMILY:format 'Parent:spawn():tell "fail"; eddy.sleep(9)', { "init; init" }) end
  )

  it(
    "stays stopped once it is idle, though it is one by key",
    function()
      placed(FAMILY:format 'Parent:get(1):ask "ping"; eddy.sleep "5m"; note(Parent:get(1):alive())', { "init; false" })
    end
  )
end)

describe("an actor whose init keeps failing", function()
  local DOWN = [[
    local Link = actor("Link", { supervisor = function(link) link:restart "10s" end,
      init = function(_, till) eddy.sleep(2); assert(eddy.now() >= till) end,
      on = { send = function() print("sent", math.floor(eddy.now() / 1000)) end } })
    local Owner = actor("Owner", { init = function(_, link) link:watch() end,
      on = { terminated = function(_, _, reason) print(reason, math.floor(eddy.now() / 1000)) end } })
    local Last = eddy.actor("Last", { on_stop = function() print("end", math.floor(eddy.now() / 1000)) end })
    eddy.main(function() Last:spawn(); %s end)]]

  it("ends when it is stopped, in init or between two tries", function()
    for _, delay in ipairs { 1, 5 } do
      local body = "local link = Link:spawn(1e9); Owner:spawn(link); eddy.sleep(%d); link:stop(); link:join(1000)"
      placed(DOWN:format(body:format(delay)), { "stopped 0", "end 0" })
    end
  end)

  it("holds a shutdown up only for a message", function()
    placed(DOWN:format "Link:spawn(1e9); eddy.sleep(5); eddy.shutdown()", { "end 0" })
    placed(
      DOWN:format 'local link = Link:spawn(9); eddy.sleep(5); link:tell "send"; eddy.shutdown()',
      { "sent 10", "end 10" }
    )
  end)
end)

describe("an error", function()
  it("is logged and kills the actor by default", function()
    local body = 'a:tell "fail"; print(kind_of(a.ask, a, "add")); a:join(); print(notes():match "dead failed fail")'
    placed(
      worker("name = 'a'", body),
      { "stopped", "dead failed fail" },
      '"A" at /a failed and is killed: app.lua:%d+: oops'
    )
  end)

  it("goes to on_error before the supervisor, and the actor resumes", function()
    local options = [[supervisor = function() note "wrong" end,
      on_error = function(self, err, message)
        note(self.count, err.kind, err.phase, err.attempt, message[1], #message) end]]
    placed(
      worker(options, FAIL_THEN_ADD .. "; print(notes())"),
      { "true 2 0", "failed", "init 0; 1 failed handler 1 fail 1; dead failed fail" }
    )
  end)

  it(
    "in init kills the actor unless it is restarted, and in on_stop changes nothing",
    function()
      placed(
        [[
      local A = actor("A", { init = function(_, till) assert(eddy.now() >= till) end, otherwise = function()
        return eddy.now() end,
        on_stop = function() error "x" end,
        supervisor = function(actor, err) note(err.phase, err.attempt)
          if err.attempt < 3 then actor:restart(10) end end })
      eddy.main(function()
        local a = A:spawn(20); print(a:ask()); a:stop(); a:join(); print(notes())
        local b = A:spawn(1000); b:join(); print(notes())
      end)]],
        { "20", "init 1; init 2; on_stop 1", "init 1; init 2; init 3" }
      )
    end
  )

  it(
    "is a runaway past the actor's own time limit",
    function()
      assert.same(
        { "runaway", "runaway", "alive" },
        run.output(
          [[
      local given = { on_error = function() end, on = { spin = function() while true do end end, ping = function()
        return "alive" end } }
      local Plain = eddy.actor("Plain", given); given.time_limit = "30ms"
      local Limited = eddy.actor("Limited", given)
      eddy.dead_letters(function() end)
      eddy.main(function()
        local a, b = Limited:spawn(), Plain:with { time_limit = "30ms", scheduler = "pool" }:spawn()
        for _, ref in ipairs { a, b } do print(select(2, pcall(ref.ask, ref, "spin")).kind) end
        print(a:ask "ping")
      end)]],
          { flags = "--time-limit 1m" }
        )
      )
    end
  )
end)

describe("a supervisor function", function()
  it(
    "ends a pause by resuming the mailbox",
    function()
      placed(worker('supervisor = function(actor) actor:pause "2s" end', FAIL_THEN_ADD), { "true 2 2000", "failed" })
    end
  )

  it("retries the message before any other, counting the attempts", function()
    local options = 'supervisor = function(actor, err) note(err.attempt); actor:retry(); actor:pause "1s" end'
    local body = 'local failed = a:request("fail", 2500); print(a:ask "add"); print(failed:await(), notes())'
    placed(worker(options, body), { "2 3000", "3000 init 0; 1; 2; 3" })
  end)

  it(
    "restarts with the first arguments, and keeps the ref and the mailbox",
    function()
      placed(
        worker(
          'supervisor = function(actor) actor:restart "1s" end',
          FAIL_THEN_ADD .. '; print((notes():gsub("dead failed fail; ", "")))'
        ),
        { "true 1 1000", "failed", "init 0; stop; init 1000" }
      )
    end
  )

  it(
    "stops the actor after what is queued",
    function()
      placed(
        worker("supervisor = function(actor) eddy.sleep(1); actor:stop() end", FAIL_THEN_ADD .. "; a:join()"),
        { "true 2 1", "failed" }
      )
    end
  )

  it("leaves a dead letter of a retry that a kill overtakes", function()
    local body =
      'local failed = a:request "fail"; eddy.sleep(1); a:kill(); print(kind_of(failed.await, failed), notes())'
    local options = 'supervisor = function(actor) actor:retry(); actor:pause "1h" end'
    placed(
      worker(options, body:gsub("notes%(%)", 'notes():match "dead stopped fail"')),
      { "stopped dead stopped fail" }
    )
  end)

  it(
    "serves the descendants that have none, and takes what they escalate",
    function()
      placed(
        [[
      local Leaf = actor("Leaf", { otherwise = function() error "leaf" end })
      local Middle = actor("Middle", { init = function() Leaf:with { name = "leaf" }:spawn() end })
      local Top = actor("Top", { scheduler = "main", init = function() Middle:with { name = "middle" }:spawn() end,
        supervisor = function(actor, err, message)
          note(actor:path(), err.message:match "leaf", message[1])
          if message[1] == "up" and actor ~= eddy.find "/top" then actor:escalate() end
        end })
      eddy.main(function()
        local top = Top:with { name = "top" }:spawn(); eddy.sleep(1)
        for _, word in ipairs { "stay", "up" } do
          eddy.find "/top/middle/leaf":tell(word); print((notes():gsub("; dead failed %a+", "")), #top:children())
        end
      end)]],
        { "/top/middle/leaf leaf stay 1", "/top/middle/leaf leaf up; /top/middle leaf up; /top leaf up 0" }
      )
    end
  )

  it(
    "that raises kills the actor and escalates",
    function()
      placed(
        [[
      local Child = actor("Child", { otherwise = function() error "first" end, supervisor = function()
        error "second" end })
      local Parent = actor("Parent", { on_error = function(_, err)
        note(err.value:match "first", err.child:path()) end })
      eddy.main(function()
        local child = Child:with { name = "c", parent = Parent:with { name = "p" }:spawn() }:spawn()
        child:tell(); child:join(); print(notes():match "first /p/c")
      end)]],
        { "first /p/c" },
        "so did its supervisor.*second"
      )
    end
  )
end)

describe("a restart policy", function()
  for strategy, restarted in pairs { one_for_one = "b", one_for_all = "abc", rest_for_one = "bc" } do
    it(
      strategy .. " restarts " .. restarted,
      function()
        placed([[
        local Child = actor("Child", { init = function(self) self.at = eddy.now() end,
          on = { fail = function() error "x" end, at = function(self) return self.at end } })
        local Parent = actor("Parent", { init = function()
          for name in ("abc"):gmatch "." do Child:with { name = name }:spawn() end end })
        eddy.main(function()
          local parent = Parent:with { supervisor = { restart = "]] .. strategy .. [[" } }:spawn(); eddy.sleep(5)
          parent:child "b":tell "fail"; eddy.sleep(5)
          local fresh = ""
          for name in ("abc"):gmatch "." do fresh = fresh .. (parent:child(name):ask "at" == 5 and name or "") end
          print(fresh)
        end)]], { restarted }, "is restarted")
      end
    )
  end

  it("backs off, and past its most kills the actor", function()
    local body = [[for _ = 1, 4 do a:tell "fail" end; a:join()
        print(notes():match "init (%d+).*init (%d+).*init (%d+).*init (%d+)")]]
    placed(
      worker('supervisor = { max = 3, within = "5s", backoff = "100ms" }', body),
      { "0 100 300 700" },
      "after 3 restarts within 5s"
    )
  end)

  it(
    "restarts a group under a parent by key that its cell has never sent to",
    function()
      placed(
        [[
      local Child = actor("Child", { supervisor = { restart = "one_for_all" },
        on = { fail = function() error "x" end, ping = function() return "pong" end } })
      local Parent = actor("Parent", { scheduler = "main", otherwise = function() return Child:spawn() end })
      eddy.main(function()
        local child = Parent:get(1):ask()
        child:tell "fail"; print(child:ask "ping")
      end)]],
        { "pong" },
        "is restarted"
      )
    end
  )

  it(
    "outlasts, by default, a dependency that is down for ten seconds",
    function()
      placed(
        [[
      local Db = actor("Db", { supervisor = {}, init = function() assert(eddy.now() >= 10000) end,
        otherwise = function() return "up" end })
      eddy.main(function() local db = Db:spawn(); eddy.sleep "1m"; print(db:ask()) end)]],
        { "up" },
        "is restarted"
      )
    end
  )

  it("gives up, by default, after three quick restarts and twelve slow ones", function()
    local body = [[for _ = 1, 16 do a:tell "fail" end; a:join(); print(eddy.now())]]
    placed(worker("supervisor = {}", body), { "30300" }, "after 15 restarts in a row")
  end)

  it("restarts siblings that fail together once", function()
    local source = [[
      local inits = 0
      local Child = eddy.actor("Child", { init = function() inits = inits + 1 end,
        on = { fail = function() error "x" end, ping = function() end } })
      local Parent = eddy.actor("Parent", { supervisor = { restart = "one_for_all" },
        otherwise = function() for _ = 1, 2000 do Child:spawn() end end })
      eddy.main(function()
        local parent = Parent:spawn(); parent:ask(); eddy.sleep(1)
        for _, child in ipairs(parent:children()) do child:tell "fail" end
        eddy.sleep(1); print(inits)
      end)]]
    assert.same({ "4000" }, require("spec.support.run").app(source, { flags = "--clock virtual" }).lines)
  end)

  it("forgets restarts outside its window", function()
    local body = 'for _ = 1, 5 do a:tell "fail"; eddy.sleep "2s" end; print(a:alive())'
    placed(worker('supervisor = { max = 1, within = "1s" }', body), { "true" }, "is restarted")
  end)

  it(
    "kills the children of the actor that it restarts",
    function()
      placed(
        [[
      local Child = actor("Child", {})
      local A = actor("A", { supervisor = {}, init = function() Child:with { name = "c" }:spawn() end,
        on = { fail = function() error "x" end, child = function() return eddy.self():child "c" end } })
      eddy.main(function()
        local a = A:spawn(); local old = a:ask "child"
        a:tell "fail"; print(a:ask "child" ~= old, old:alive())
      end)]],
        { "true false" },
        "is restarted"
      )
    end
  )
end)

describe("a reload", function()
  it("gives live actors the new code after their upgrade, unless their behaviour is gone", function()
    local function app(declaration)
      return declaration
        .. [[
        eddy.main(function()
          local refs, reload = { A:spawn(), A:with { scheduler = "pool" }:spawn() }, require("eddy.app.reload").run
          for _, file in ipairs { "gone.lua", "new.lua", false } do
            print(refs[1]:ask(), refs[2]:ask())
            if file then eddy.fs.rename(file, "app.lua"); print((pcall(reload))) end
          end
        end)]]
    end
    local result = run.app(
      app [[local A = eddy.actor("A", {
        init = function(self) self.n = 1 end, otherwise = function(self) return self.n end })]],
      {
        files = {
          ["gone.lua"] = 'require("eddy").main(print)',
          ["new.lua"] = [[require("eddy").main(print); require("eddy").actor("A", {
          upgrade = function(self) self.n = self.n + 1 end, otherwise = function(self) return "new " .. self.n end })]],
        },
      }
    )
    assert.same({ "1\t1", "false", "1\t1", "true", "new 2\tnew 2" }, result.lines)
    assert.matches('behaviour "A" is gone from the code, and has live actors', result.stderr)
  end)
end)
