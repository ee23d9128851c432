local reloading = require "spec.support.reloading"
local run = require "spec.support.run"

local function lines(versions, given)
  local result = reloading(versions, given)
  assert(result.status == 0, result.stderr)
  return result.lines
end

describe("a reload", function()
  it("reports what was added, changed and removed, and ignores comments", function()
    local function version(comment, limit, name)
      return ([[%s
        local limit = %d
        local function over(n) return n > limit end
        local none = eddy.source.list {}
        eddy.loop("same", { from = none, script = function(n) return n end })
        eddy.loop("helper", { from = none, script = function(n) return over(n) end })
        eddy.loop(%q, { from = none, script = print })
        eddy.main(function() print "main"; reload() end)]]):format(comment, limit, name)
    end
    assert.same(
      { "main", '+loop "new" ~loop "helper" -loop "old"' },
      lines { version("", 1, "old"), version("-- a\n-- comment", 2, "new") }
    )
  end)

  for _, options in ipairs { "", "scheduler = 'pool'," } do
    it("lets running scripts finish on their code, in order, and keeps the source: " .. options, function()
      local text = [[
        local tag = %q
        eddy.loop("l", { concurrency = 2, %s script = function(n) eddy.sleep(n); return tag .. n end })
        eddy.main(function() eddy.sleep(5); reload() end)]]
      local found = lines({ text:format("old", options), text:format("new", options) }, { input = { 100, 10, 1, 2 } })
      assert.same({ '+ ~loop "l" -', '"old100"', '"old10"', '"new1"', '"new2"' }, found)
    end)
  end

  it("may change a loop's key, order and destination while events are in progress", function()
    local text = [[
      eddy.loop("l", { concurrency = 3, %s, script = function(n) eddy.sleep(n); return n end })
      eddy.main(function() eddy.sleep(5); reload() end)]]
    local result = reloading(
      { text:format "to = 'a', key = function() return 1 end", text:format "to = 'b', ordered = false" },
      { shell = "(printf '20\\n10\\n') | eddy run app.lua --clock virtual; cat a b" }
    )
    assert.same({ '+ ~loop "l" -', "20", "10" }, result.lines)
  end)

  it("moves results and failures from a destination that is down to its replacement, in order", function()
    local text = [[
      local http, state = require "eddy.http", eddy.state("s", {})
      local server = http.server("web", { listen = 0, routes = { ["POST /:name"] = function(request)
        state[request.params.name] = true
        if request.params.name ~= "up" then return http.response(503) end
        if request.body == "2" then return http.response(400) end
        print(request.body)
      end } })
      state.loop = state.url and eddy.loop("l", { from = eddy.source.list { 1, 2, 3, 4 }, concurrency = 3, %s,
        script = function(n) return assert(n ~= 1) and n end })
      eddy.main(function()
        state.url = "http://" .. server:address()
        reload()
        local loop = state.loop
        while not (state.results and state.failures) do eddy.sleep(1) end
        reload()
        while not loop:is_spent() do eddy.sleep(1) end
        server:stop()
      end)]]
    local down = text:format "to = state.url .. '/results', failed = state.url .. '/failures'"
    local result = reloading(
      { down, down, text:format "to = state.url .. '/up', failed = 'f'" },
      { shell = [[eddy run app.lua | grep -v loop; grep -o '"event":.' f | sort]] }
    )
    assert.same({ "3", "4", '"event":1', '"event":2' }, result.lines, result.stderr)
  end)

  it("keeps the unchanged parts of a merged source, ended or not", function()
    local text = [[
      eddy.loop("l", { from = eddy.source.priority { %s }, script = function(n) eddy.sleep(10); return n end })
      eddy.main(function() eddy.sleep(25); reload() end)]]
    local found = lines({ text:format "'a', 'b', 'gone'", text:format "'a', eddy.source.file 'b', 'c'" }, {
      files = { a = "1\n", b = "2\n3\n4\n", c = "5\n", gone = "9\n" },
    })
    assert.same({ "1", "2", '+ ~loop "l" -', "3", "4", "5" }, found)
  end)

  it("hands standard input to a loop that was renamed", function()
    local text = "eddy.loop(%q, { script = function(n) eddy.sleep(10); return n end })"
      .. "eddy.main(function() eddy.sleep(15); reload() end)"
    local found = lines({ text:format "a", text:format "b" }, { input = { 1, 2, 3 } })
    assert.same({ "1", '+loop "b" ~ -loop "a"', "2", "3" }, found)
  end)

  it("gives a custom source its new code", function()
    local text = [[
      local state = eddy.state("s", { n = 0 })
      eddy.loop("l", { script = function(e) eddy.sleep(10); return e end, from = eddy.source.custom {
        next = function() state.n = state.n + 1; return state.n <= 2 and %q .. state.n or nil end } })
      eddy.main(function() eddy.sleep(5); reload() end)]]
    assert.same({ '+ ~loop "l" -', '"old1"', '"new2"' }, lines { text:format "old", text:format "new" })
  end)

  it("starts locals and modules afresh, keeps state, and serves handles that old code holds", function()
    local text = [[
      require("ffi").cdef "struct once { int n; };"
      local count, state, part = 0, eddy.state("s", { count = 0 }), require "part"
      local l = eddy.loop("l", { from = eddy.source.list {}, script = function()
        count, state.count = count + 1, state.count + 1
        return { count, state.count, part }
      end })
      local s = eddy.script("s", function() return part end)
      eddy.main(function()
        l:push(0); l:push(0); print(s:call()); eddy.sleep(1)
        os.rename("part2.lua", "part.lua"); reload()
        print(s:call()); l:push(0)
      end)]]
    local found = lines({ text, text }, { files = { ["part.lua"] = "return 'one'", ["part2.lua"] = "return 'two'" } })
    table.sort(found)
    assert.same({ '+ ~loop "l",script "s" -', '[1,1,"one"]', '[1,3,"two"]', '[2,2,"one"]', "one", "two" }, found)
  end)

  it("is refused if a module that only a handler requires no longer compiles", function()
    local text = [[local s = eddy.script("s", function() return (require "part") end, { scheduler = "main" })
      eddy.main(function() s:call(); reload(); eddy.fs.write("part.lua", "end"); reload(); print(s:call()) end)]]
    local found = lines({ text, text, text }, { files = { ["part.lua"] = "return 'one'" } })
    assert.matches("^refused: .*part.lua:1:", found[2])
    assert.equal("one", found[3])
  end)

  local GOOD = [[
    helper = function() return "old" end
    local l = eddy.loop("l", { from = eddy.source.list {}, script = function() return helper() end })
    local s = eddy.script("s", function() return helper() end)
    local Kept = eddy.actor("Kept", {})
    eddy.main(function() Kept:spawn(); s:call(); reload(); print(s:call()); l:push(0) end)]]
  local NEW = GOOD:gsub('"old"', '"new"')

  for message, text in pairs {
    ["app.lua:6: .*expected"] = NEW .. "\nif",
    ["app.lua:6: boom"] = NEW .. "\nerror 'boom'",
    ["runaway: app.lua:6"] = NEW .. "\nwhile true do end",
    ["app.lua:6: only there"] = NEW .. "\nassert(require('eddy.runtime.cell').is_main, 'only there')",
    ["cannot write to no/out"] = NEW:gsub("from =", "to = 'no/out', from ="),
    ["absent"] = NEW:gsub("eddy.source.list {}", "'absent'"),
    ['"Kept" is gone'] = NEW:gsub('actor%("Kept"', 'actor("Other"'),
    ["declares nothing"] = "",
  } do
    it("changes nothing when it is refused: " .. message, function()
      local found = lines({ GOOD, text }, { flags = "--clock virtual --time-limit 200ms" })
      assert.matches("^refused: .*" .. message, found[1])
      assert.same({ "old", '"old"' }, { found[2], found[3] })
    end)
  end

  it("keeps actors' state and mailboxes, and upgrades them before their next message", function()
    local text = [[
      local A = eddy.actor("A", { scheduler = "pool", init = function(self) self.n = 0 end, %s
        on = { add = function(self) eddy.sleep(10); self.n = self.n + %d; print(self.n) end } })
      eddy.main(function() local a = A:spawn(); a:tell "add"; a:tell "add"; eddy.sleep(5); reload() end)]]
    local found = lines { text:format("", 1), text:format("upgrade = function(self) self.n = self.n * 100 end,", 2) }
    assert.same({ '+ ~behaviour "A" -', "1", "102" }, found)
  end)

  it("gives live actors an idle time that is new, shorter or gone", function()
    local text = [[
      local all = {}
      for name, idle in pairs { added = %s, shorter = %s, gone = %s } do
        all[name] = eddy.actor(name, { idle = idle > 0 and idle or nil, scheduler = "pool", otherwise = function() end,
          on_stop = function() print(name, math.floor(eddy.now() / 1000)) end })
      end
      eddy.main(function() for _, each in pairs(all) do each:get(1):ask() end; reload(); eddy.sleep "9s" end)]]
    local first, second = text:format(0, 60000, 3000), text:format(1000, 2000, 0)
    assert.same({ "added\t1", "shorter\t2", "gone\t9" }, { unpack(lines { first, second }, 2) })
  end)

  it("changes a behaviour's parent only while it has no live actor by key", function()
    local text = [[
      local home = eddy.context "home"
      local A = eddy.actor("A", { %s otherwise = function() return eddy.self():path() end })
      eddy.main(function()
        local a = A:get(1)
        A:spawn(); a:ask(); reload(); a:stop(); a:join(); reload(); print(a:ask()); reload()
      end)]]
    local found = lines { text:format "", text:format "parent = home,", text:format "parent = home,", text:format "" }
    assert.matches('^refused: .*behaviour "A" has live actors by key, so its parent cannot change', found[1])
    assert.equal("/home/A/1", found[3])
    assert.equal(found[1], found[4])
  end)

  it("may remove a pooled rule while an event is in hand for a cell that the rule has never used", function()
    local text = [[
      local cep, state = require "eddy.cep", eddy.state("s", { key = 0, count = 0 })
      local slow = cep.rule("slow", { on = { count = 1 }, run = function() eddy.sleep "1s" end })
      local function pooled()
        return cep.rule("pooled", { key = function() return state.key end, scheduler = "pool",
          on = { count = 1 }, run = type })
      end
      eddy.loop("l", { to = "out", script = { slow, %s }, from = eddy.source.custom { next = function()
        state.count = state.count + 1
        return eddy.now() < 1000 and { count = state.count } or nil
      end } })
      eddy.main(function() eddy.sleep(500); reload(); state.key = 5 end)]]
    local result = reloading({ text:format "pooled()", text:format "" }, { flags = "--clock virtual --threads 2" })
    assert.equal(0, result.status, result.stderr)
  end)

  it("keeps memory flat and doubles no timer", function()
    local source = [[
      local ballast = {}; for n = 1, 1000 do ballast[n] = { n } end
      eddy.loop("l", { from = eddy.source.timer(10), script = function(tick)
        local state = eddy.state("s", { ticks = 0 })
        state.ticks = state.ticks + #ballast / 1000
        assert(state.ticks == tick.count and eddy.now() == 10 * tick.count)
      end })
      eddy.main(function()
        local function after(count)
          for _ = 1, count do require("eddy.app.reload").run(); eddy.sleep(10) end
          collectgarbage(); collectgarbage()
          return collectgarbage "count"
        end
        local first = after(50)
        print(after(150) < first + 300); eddy.shutdown()
      end)]]
    assert.same({ "true" }, run.output(source, { flags = "--clock virtual --log-level warn" }))
  end)
end)

describe("a reload that fails", function()
  it("leaves no context behind", function()
    local first = [[local Kept = eddy.actor("Kept", {}); eddy.context "old"
      eddy.main(function()
        Kept:spawn()
        for _ = 1, 3 do reload(); eddy.sleep(1); print(eddy.find "/old" ~= nil, eddy.find "/new" ~= nil) end
      end)]]
    local both = 'eddy.context "old"; eddy.context "new"; '
    local printed = reloading({ first, both .. "error 'no'", both, both .. 'eddy.actor("Kept", {})' }).lines
    assert.same({ "true\tfalse", "true\tfalse", "true\ttrue" }, { printed[2], printed[4], printed[6] })
  end)
end)

describe("a running app", function()
  local function app(tag) return ("local part = require 'part'; return function() return %q .. part end"):format(tag) end

  -- `expect TEXT` sends events until one gives that result.
  local function watching(start, steps)
    local script = ([[
      mkfifo in; (%s) <in >out 2>log & exec 3>in
      expect() { await "echo 0 >&3; grep -q '^\"$1\"' out"; }
      expect a1
      %s
      exec 3>&-; wait $!; echo $?; grep -c 'reload failed' log]]):format(start, steps)
    local files = { ["v1/app.lua"] = app "a", ["v1/part.lua"] = "return 1" }
    files["v2/app.lua"], files["v2/part.lua"] = app "b", "return 2"
    local result = run.shell(script, { files = files })
    assert.equal("", result.stderr)
    return result.lines
  end

  it(
    "reloads at SIGHUP",
    function() assert.same({ "0", "0" }, watching("exec eddy run v1/app.lua", "cp v2/* v1; kill -HUP $!; expect b2")) end
  )

  it("with --watch follows a save by rename, by truncation, and a fix after a mistake", function()
    local steps = [[
      cp v2/app.lua v1/tmp; mv v1/tmp v1/app.lua; expect b1
      : >v1/part.lua; sleep 0.3; echo 'return 3' >>v1/part.lua; expect b3
      echo 'return require "later"' >v1/part.lua; await 'grep -q "reload failed" log'
      echo 'return 4' >v1/later.lua; expect b4]]
    assert.same({ "0", "1" }, watching("exec eddy run v1/app.lua --watch", steps))
  end)

  it("loses no request or event and doubles no timer under load", function()
    local churn = run.quote(require("lfs").currentdir() .. "/bench/reload/churn.js")
    local result = run.shell(("node %s eddy 40"):format(churn))
    assert.same({ 0, "" }, { result.status, result.stderr })
    assert.matches("nothing lost", result.stdout)
  end)

  it("with --watch follows a module that is renamed", function()
    local steps = [[kill -STOP $!; mv v1/part.lua v1/piece.lua; sed s/part/piece/g v2/app.lua >v1/app.lua
      kill -CONT $!; expect b1]]
    assert.same({ "0", "0" }, watching("exec eddy run v1/app.lua --watch", steps))
  end)

  it("with --watch follows a swapped working folder", function()
    local steps = "ln -s v2 next; mv -T next current; expect b2"
    assert.same({ "0", "0" }, watching("ln -s v1 current; cd current; exec eddy run app.lua --watch", steps))
  end)
end)
