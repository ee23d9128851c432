local run = require "spec.support.run"

local ACCOUNT = [[
  local Account = eddy.actor("Account", { durable = true, OPTIONS
    init = function(self, key) print("init " .. tostring(key)); self.total = 0 end,
    on = {
      add = function(self, n) self.total = self.total + n; return self.total end,
      set = function(self, name, value) self[name] = value end,
      get = function(self, name) return self[name] end,
      spoil = function(self) self.total = -1; eddy.self():tell_after(1, "add", 1000); error("no", 0) end,
      hoard = function(self) self.total, self.call = -1, print end,
      later = function(self, delay, ...) self.timer = eddy.self():tell_after(delay, ...) end,
      give = function(self, delay, to, n) to:tell_after(delay, "add", n) end,
      cancel = function(self, fails) local was = self.timer:cancel(); assert(not fails); return was end,
      erase = function(self, fails) eddy.erase(); assert(not fails); return self.total end,
      wrap = function(self) self.list = { setmetatable({}, { __index = table }) } end,
      wrap_self = function(self) setmetatable(self, { __index = table }) end,
      fetch = function(self, url)
        self.reply = require("eddy.http").get(url)
        self.err = select(2, pcall(require("eddy.http").get, url .. "none"))
      end,
      read = function(self) return self.reply:json().n, self.err.reply.status, type(self.err.reply.json) end,
      vary = function(self, to) self.varied = to:with { timeout = 50, sender = false } end,
      use = function(self) return select(2, pcall(self.varied.ask, self.varied, "hang")).message end,
      hang = function() eddy.defer() end,
      share = function(self, item)
        self.timer = eddy.self():tell_after("1h", "say", "rang")
        self.items, self.by_id, self.chosen = eddy.json.array { 0, item }, { x = item }, { [item] = true }
      end,
      touch = function(self)
        self.by_id.x.z = self.by_id.x.z + 1
        return eddy.json.encode(self.items[2]), self.chosen[self.by_id.x], #self.items
      end,
      say = function(self, word) print(word) end,
      slowly = function(self, n)
        local success = eddy.defer()
        eddy.after(1, function() self.total = self.total + n; success(self.total) end)
      end,
    } })
  local Plain = eddy.actor("Plain", { otherwise = function() return "here" end })
  local function die() io.stdout:flush(); require("ffi").cdef "int raise(int);"; require("ffi").C.raise(9) end
  local a = Account:get "a"
]]

-- Runs each body as `eddy.main`, in a process of its own, on one data folder.
local function runs(bodies, given)
  given = given or {}
  local source = ACCOUNT:gsub("OPTIONS", given.options or "") .. "local bodies = {"
  local shell = ""
  for number, body in ipairs(bodies) do
    source = source .. "function() " .. body .. " end,\n"
    local flags = number == 1 and given.first_flags or given.flags or "--clock virtual"
    shell = shell .. ("eddy run app.lua %s -- %d; "):format(flags, number)
  end
  local result = run.app(source .. "}; eddy.main(function(n) bodies[tonumber(n)]() end)", { shell = shell })
  return table.concat(result.lines, ", "), result.stderr
end

describe("a durable actor in a spec", function()
  local eddy = require "eddy"
  local Counter = eddy.actor("Counter", {
    durable = true,
    on = {
      add = function(self)
        self.count = (self.count or 0) + 1
        eddy.self():tell_after("1h", "add")
        return self.count
      end,
    },
  })

  for _, which in ipairs { "first", "second" } do
    it("starts the " .. which .. " test with no state and no timer", function()
      assert.equal(1, Counter:get("a"):ask "add")
      Counter:get("a"):stop()
      eddy.sleep "90m"
      assert.equal(3, Counter:get("a"):ask "add")
    end)
  end
end)

describe("a durable actor", function()
  for _, scheduler in ipairs { "main", "pool", "sticky", "io" } do
    it("is restored in place of init, with its timers, on the scheduler " .. scheduler, function()
      local output = runs({
        [[for key = 1, 20 do Account:get(key):tell("add", key) end
          for key = 1, 20 do Account:get(key):ask("later", 300, "add", 100) end
          die()]],
        [[local sum = 0
          for key = 1, 20 do
            while Account:get(key):ask("get", "total") < 100 do eddy.sleep(10) end
          end]],
        [[local sum = 0
          for key = 1, 20 do sum = sum + Account:get(key):ask("get", "total") end
          print("sum " .. sum)]],
      }, { options = ("scheduler = %q,"):format(scheduler), flags = "--threads 2" })
      assert.equal("sum 2210", (output:gsub("init %d+, ", "")))
      assert.is_true(select(2, output:gsub("init", "")) <= 20)
    end)
  end

  it("has stored what it replied to, also with a deferred answer", function()
    local output = runs { 'a:ask("add", 1) die()', 'a:ask("slowly", 2) die()', 'print(a:ask("get", "total"))' }
    assert.equal("3", (output:gsub("init a, ", "")))
  end)

  it("stores nothing for a deferred answer that comes after its life has ended", function()
    local body = [[
      local late = a:with { timeout = 0.5 }
      a:ask("add", 1); pcall(late.ask, late, "slowly", 100); a:stop(); a:ask("add", 2)
      eddy.sleep(5); a:stop(); a:join(); print(a:ask("get", "total"))]]
    assert.equal("init a, 3", (runs({ body }, { options = 'scheduler = "pool",' })))
  end)

  it("keeps keys of different types apart, and values as they were", function()
    local output = runs {
      [[Account:get(1):tell("set", "x", eddy.json.decode '{"b":null,"a":[],"n":9007199254740993}')
        Account:get("1"):tell("set", "x", a)]],
      [[print(eddy.json.encode(Account:get(1):ask("get", "x")), Account:get("1"):ask("get", "x") == a)]],
    }
    assert.equal('init 1, init 1, {"b":null,"a":[],"n":9007199254740993}\ttrue', output)
  end)

  it("goes back to its stored state and timers after an error", function()
    local output = runs {
      [[a:tell("add", 1); print(pcall(a.ask, a, "spoil")); eddy.sleep(10); print(a:ask("get", "total"))]],
      [[a:ask("later", 5, "say", "rang"); pcall(a.ask, a, "cancel", true); print(a:ask("get", "total"))]],
    }
    assert.matches("^init a, false\tfailed: [^,]*no, 1, 1, rang$", output)
  end)

  it("is erased with its timers, unless the handler fails, and then begins with init", function()
    local output = runs {
      [[a:tell("add", 1); a:tell("later", "1h", "say", "rang"); pcall(a.ask, a, "erase", true); eddy.sleep "2h"
        a:tell("later", "1h", "say", "erased"); print(a:ask "erase"); print(a:ask("add", 5))
        a:tell("later", "1h", "say", "erased"); a:ask "erase"; die()]],
      [[local count = "SELECT count(*) FROM state"
        print(eddy.process.run { "sqlite3", "eddy-data/eddy.db", ".timeout 9000", count }.stdout + 0)
        print(a:ask("get", "total"), select(2, pcall(eddy.erase)).kind)]],
    }
    assert.equal("init a, rang, 1, init a, 5, 0, init a, 0\tinvalid", output)
  end)

  it("fails a message that leaves a metatable in self, and takes eddy's own", function()
    local output = runs {
      [[a:ask("set", "x", { a, eddy.json.decode "[{}]" }); print(select(2, pcall(a.ask, a, "wrap")).message)]],
    }
    assert.matches("self cannot be stored: value.list%[1%] has a metatable", output)
  end)

  it(
    "goes on after a message that gave self itself a metatable",
    function()
      assert.equal("init a, false, 1", (runs { [[print((pcall(a.ask, a, "wrap_self"))); print(a:ask("add", 1))]] }))
    end
  )

  it("gets back an HTTP reply, also in an error, with its methods", function()
    local source = ACCOUNT:gsub("OPTIONS", "")
      .. [[
      local routes = { ["GET /"] = function() return { n = 7 } end }
      local web = require("eddy.http").server("web", { listen = "127.0.0.1:0", routes = routes })
      eddy.main(function(is_first)
        if is_first then a:ask("fetch", web:url() .. "/") else print(a:ask "read") end
        eddy.shutdown()
      end)]]
    local result = run.app(source, { shell = "eddy run app.lua -- first && eddy run app.lua" })
    assert.same({ "init a", "7\t404\tfunction" }, result.lines)
  end)

  it("refuses a reload that would move it, by its own scheduler or its context's", function()
    local source = [[
      local home = eddy.context("home", { %s })
      eddy.actor("Kept", { durable = true, parent = home, %s })
      eddy.actor("Plain", { %s })
      eddy.main(function() reload(); reload(); reload() end)]]
    local POOL = 'scheduler = "pool"'
    local result = require "spec.support.reloading" {
      source:format("", "", ""),
      source:format("", POOL, ""),
      source:format(POOL, "", ""),
      source:format("", 'scheduler = "main"', POOL),
    }
    assert.matches('^refused: .*behaviour "Kept" is durable, so its scheduler changes only', result.lines[1])
    assert.matches('^refused: .*behaviour "Kept" is durable, so its scheduler changes only', result.lines[2])
    assert.matches('~.*behaviour "Plain"', result.lines[3])
  end)

  it("refuses a reload that would make it plain, and stores its actors at one that makes it durable", function()
    local source = [[
      local Kept = eddy.actor("Kept", { durable = %s,
        otherwise = function(self, n) self.n = self.n or n; return self.n end })
      eddy.main(function()
        Kept:get(1):ask(7); reload(); Kept:get(1):stop(); print(Kept:get(1):ask(8)); reload()
      end)]]
    local result = require "spec.support.reloading" { source:format(false), source:format(true), source:format(false) }
    assert.equal("7", result.lines[2])
    assert.matches('^refused: .*behaviour "Kept" can stop being durable only at a restart', result.lines[3])
  end)

  it("stores nothing for an ask that changes nothing", function()
    local output = runs {
      [[for key = 1, 3 do Account:get(key):ask("get", "total") end; a:ask("set", "x", { p = 1, q = 2, r = 3, s = 4 })]],
      [[local function ask_store(query)
          return eddy.process.run { "sqlite3", "eddy-data/eddy.db", ".timeout 9000", query }.stdout
        end
        local before = ask_store "SELECT hex(value) FROM state"
        a:ask("get", "x")
        print(ask_store "SELECT count(*) FROM state" + 0, ask_store "SELECT hex(value) FROM state" == before)]],
    }
    assert.equal("init 1, init 2, init 3, init a, 1\ttrue", output)
  end)

  it("lets no ask time out while the store is locked, on any cell", function()
    for _, scheduler in ipairs { "main", "pool" } do
      local body = [[a:ask("add", 1)
        local lock = "(echo 'BEGIN IMMEDIATE; SELECT 1;'; until [ -e asking ]; do sleep 0.01; done; sleep 1.5) | "
          .. "sqlite3 -cmd '.timeout 9000' eddy-data/eddy.db >locked"
        eddy.task(eddy.process.run, { "sh", "-c", lock })
        repeat eddy.sleep(20) until io.open "locked" and io.open("locked"):read(1)
        local began = eddy.clock()
        io.open("asking", "w"):close()
        print(a:with { timeout = 700 }:ask("add", 1), eddy.clock() - began > 700)]]
      local options = ("scheduler = %q,"):format(scheduler)
      assert.equal("init a, 2\ttrue", (runs({ body }, { options = options, flags = "--threads 2" })))
    end
  end)

  it("lets no ask time out while its timers are loaded, and fires many that are overdue in order", function()
    local source = [[
      local Clock = eddy.actor("Clock", { durable = true, init = function(self) self.next = 1 end, on = {
        set = function() for n = 1, 30000 do eddy.self():tell_after(1000 + math.floor(n / 7), "ring", n) end end,
        ring = function(self, n) assert(n == self.next); self.next = n + 1 end,
        next = function(self) return self.next end } })
      eddy.main(function(is_first)
        local clock = Clock:get(1)
        if is_first then clock:ask "set"; os.execute "kill -9 $PPID" end
        print(pcall(Clock:get(2).ask, Clock:get(2), "next"))
        while clock:ask "next" <= 30000 do eddy.sleep(10) end
      end)]]
    local result =
      run.app(source, { shell = "eddy run app.lua --clock virtual -- first; eddy run app.lua 2>&1; echo $?" })
    assert.same({ "true\t1", "0" }, result.lines)
  end)

  it("gets back a varied ref with its variations", function()
    local output = runs { [[a:ask("vary", Account:get "b")]], [[print(a:ask "use")]] }
    assert.matches("ask on /Account/b timed out after 50ms$", output)
  end)

  it("gets back a table that it held in several places as one table", function()
    local output = runs {
      [[a:ask("share", eddy.json.decode '{"z":1,"gone":null,"a":[]}'); a:ask "touch"; die()]],
      [[print(a:ask "touch"); pcall(a.ask, a, "hoard"); print(a:ask "touch"); print(a:ask "cancel")]],
    }
    local line = '{"z":%d,"gone":null,"a":[]}\ttrue\t2'
    assert.equal(("init a, " .. line .. ", " .. line .. ", true"):format(3, 4), output)
  end)

  it("fails a message that leaves in self what cannot be stored, and names the place", function()
    local output = runs { [[print(select(2, pcall(a.ask, a, "hoard")).message); print(a:ask("get", "total"))]] }
    assert.matches("self cannot be stored: value.call is a function.*, 0$", output)
  end)

  it("fires overdue timers at the start, in order and once", function()
    -- Only the first run has the virtual clock, whose time is long past for the others.
    local output = runs({
      [[a:ask("later", 400, "say", "second"); a:ask("later", 200, "say", "first"); die()]],
      [[]],
      [[print "end"]],
    }, { flags = "", first_flags = "--clock virtual" })
    assert.equal("first, second, end", (output:gsub("init a, ", "")))
  end)

  it("cancels a timer that it kept in self before a restart", function()
    local output = runs {
      [[a:ask("later", "1h", "say", "rang"); die()]],
      [[print(a:ask "cancel", a:ask "cancel")]],
      [[print "end"]],
    }
    assert.equal("true\tfalse, end", (output:gsub("init a, ", "")))
  end)

  it("keeps a timer to another actor", function()
    local output =
      runs { [[a:ask("give", "1h", Account:get "b", 5); die()]], "", [[print(Account:get "b":ask("get", "total"))]] }
    assert.equal("init b, 5", (output:gsub("init a, ", "")))
  end)

  it("stops when idle, and comes back for a message or a timer", function()
    local body = [[a:ask("later", "1h", "add", 7); eddy.sleep "1m"; print(a:alive())
      eddy.sleep "2h"; print(a:alive(), a:ask("get", "total"))]]
    assert.equal("init a, false, false\t7", (runs({ body }, { options = 'idle = "1s",' })))
  end)

  it("finds a spawned actor of an earlier run stopped, and not a stranger in its place", function()
    local use = [[print(a:ask("get", "friend"):alive())]]
    local output = runs { [[a:ask("set", "friend", Plain:spawn());]] .. use, "Plain:spawn();" .. use }
    assert.equal("init a, true, false", output)
  end)

  it(
    "cannot be spawned",
    function() assert.matches('behaviour "Account" is durable.* use :get%(key%)', select(2, runs { "Account:spawn()" })) end
  )

  it("is refused to a second process on the same folder", function()
    local source = ACCOUNT:gsub("OPTIONS", "")
      .. [[eddy.main(function() a:ask("add", 1); print "up"; eddy.sleep "1m" end)]]
    local shell = [[eddy run app.lua >first & await "grep -q up first"; eddy run app.lua; echo $?; kill $!; wait]]
    local result = run.app(source, { shell = shell })
    assert.equal("1\n", result.stdout)
    assert.matches('another process keeps the state of behaviour "Account"', result.stderr)
  end)

  it("is let go and taken up again with its partition", function()
    local output = runs {
      [[local store = require("eddy.actor.durable.actor_store").of(Account)
        local moved = { require("eddy.store.state").partition_of "a" }
        a:ask("later", "1s", "say", "rang")
        store:drop(moved); eddy.sleep "1m"; print(a:alive())
        store:take_up(moved)]],
    }
    assert.equal("init a, false, rang", output)
  end)
end)
