local SHELL = require("spec.support.queues").SHELL
local run = require "spec.support.run"

local PRELUDE = [[
  local function die() io.stdout:flush(); require("ffi").cdef "int raise(int);"; require("ffi").C.raise(9) end
  local function is_first() return eddy.event().attempt == 1 end
  local Account = eddy.actor("Account", { durable = true, scheduler = eddy.args[1],
    init = function(self) self.total = 0 end,
    on = {
      add = function(self, n) self.total = self.total + (type(n) == "table" and n.n or n); return self.total end,
      peek = function(self) print "peek"; return self.total end,
      refuse = function(self) print "refuse"; self.total = -1; error("no", 0) end,
      slowly = function(self, n, delay)
        local success = eddy.defer()
        self.total = self.total + n
        eddy.after(delay, function() success(self.total) end)
      end,
      erase = function() print "erase"; eddy.erase(); return "gone" end,
      total = function(self) return self.total end,
    } })
  local a = Account:get "a"
  if eddy.args[2] then return eddy.main(function() print("total " .. a:ask "total") end) end
]]
local ROWS = [[sqlite3 eddy-data/eddy.db "SELECT count(*) FROM state WHERE space LIKE 'behaviour%'"]]

-- Runs the loop over the numbers `runs` times, and gives what it printed, the actor's total and its count of rows.
local function outcome(loop, given)
  given = given or {}
  local flags = "--threads 2 -- " .. (given.scheduler or "main")
  local shell = SHELL .. ("numbers %s | push in; "):format(given.numbers or "5")
  shell = shell .. ("eddy run app.lua --from 'queue:in?drain=true' %s; "):format(flags):rep(given.runs or 1)
  shell = shell .. ("eddy run app.lua %s show; %s"):format(flags, ROWS)
  local source = ('%s eddy.loop("l", { backoff = 1, scheduler = eddy.args[1], %s })'):format(PRELUDE, loop)
  local result = run.app(source, { shell = shell })
  return table.concat(result.lines, ", "), result.stderr
end

describe("an event changes a durable actor once", function()
  for _, scheduler in ipairs { "main", "pool" } do
    it("when it is retried, and gets the first answers, on " .. scheduler, function()
      local loop = [[script = function(e)
        a:tell("add", 100)
        local answers = { a:ask("add", e), a:request("add", e):await() }
        assert(not is_first())
        return answers
      end]]
      assert.equal("[105,110], total 110, 1", (outcome(loop, { scheduler = scheduler })))
    end)

    it("when a crash has it delivered again, on " .. scheduler, function()
      local loop = [[script = function(e)
        local total = a:ask("add", { n = e.n, x = 1, y = { 2 }, z = 0 / 0, to = a })
        if is_first() then die() end
        return total
      end]]
      assert.equal("5, total 5, 1", (outcome(loop, { scheduler = scheduler, runs = 2 })))
    end)
  end

  for name, from in pairs {
    ["its own loop"] = "forgetful",
    ["a loop that reads another"] = 'eddy.loop("first", { from = forgetful, script = function(e) return e end })',
  } do
    it("when a server forgets an acknowledgement that it had confirmed, in " .. name, function()
      local result = run.app(PRELUDE .. ([[
        local Batch, contract = require "eddy.stream.batch", require "eddy.stream.contract"
        local forgetful = contract.source { name = "forgetful", durable = true, open = function(_, intake)
          local input, deliveries = { name = "forgetful", settles = "callback" }, 0
          local batch
          local function deliver()
            deliveries = deliveries + 1
            batch = deliveries <= 2 and Batch.of_texts(input, { "5" }, { attempt = deliveries })
            if batch then batch.events[0].position = 1 end
            intake.wake()
          end
          function input.poll()
            if not batch then return contract.ENDED end
            if batch.taken == 0 then return contract.READY, batch, 1 end
            return contract.EMPTY
          end
          function input.settle() eddy.after(50, deliver) end
          function input.when_stored(_, callback) callback(true) end
          deliver(); intake.add_input(input); intake.finish()
          return {}
        end }
        eddy.loop("l", { from = %s, script = function(e) print(a:ask("add", e)) end })]]):format(from))
      assert.same({ 0, "", "5\n5\n" }, { result.status, result.stderr, result.stdout })
    end)
  end

  it("for each of its loop's scripts and their tasks", function()
    local loop = [[script = {
      function(e) return a:ask("add", e) end,
      function(e)
        local totals = eddy.flow.map({ 1, 2 }, function() return a:ask("add", e) end)
        assert(not is_first())
        return totals
      end }]]
    assert.equal("5, [10,15], total 15, 1", (outcome(loop)))
  end)

  it("and equal events change it once each", function()
    local loop = [[script = function(e) return a:ask("add", e) end]]
    assert.equal("5, 10, 15, total 15, 1", (outcome(loop, { numbers = "5 5 5" })))
  end)

  it("but runs a message again that raised or changed nothing, and stores nothing for it", function()
    local loop = [[script = function() a:ask "peek"; pcall(a.ask, a, "refuse"); assert(not is_first()) end]]
    assert.equal("peek, refuse, peek, refuse, total 0, 0", (outcome(loop)))
  end)

  it("also if the change erased it", function()
    local loop =
      [[script = function(e) a:ask("add", e); local word = a:ask "erase"; assert(not is_first()); return word end]]
    assert.equal('erase, "gone", total 0, 0', (outcome(loop)))
  end)

  it("and fails, naming both messages, if it sends other arguments the second time", function()
    local loop = [[failed = "-", script = function() a:ask("add", eddy.event().attempt); error "again" end]]
    local output = outcome(loop)
    assert.matches('/Account/a with the message %(\\"add\\", 1%), and now sends %(\\"add\\", 2%)', output)
    assert.matches("total 1, 1$", output)
  end)

  it("when its first ask has timed out before a deferred answer", function()
    local loop =
      [[script = function(e) return a:with { timeout = is_first() and 10 or "5s" }:ask("slowly", e.n, 300) end]]
    assert.equal("5, total 5, 1", (outcome(loop)))
  end)

  it("when a crash has lost a deferred answer, which its ask then reports", function()
    local loop = [[script = function(e)
      if is_first() then a:request("slowly", e.n, "1h"); a:ask "total"; die() end
      return select(2, pcall(a.ask, a, "slowly", e.n, "1h")).kind
    end]]
    assert.equal('"stopped", total 5, 1', (outcome(loop, { runs = 2 })))
  end)

  it("when its messages come from a background worker that the script calls", function()
    local loop = [[script = (function(worker) return function(e)
      worker:call(e); worker:call(e)
      if is_first() then error "again" end
    end end)(eddy.script("worker", function(e) a:tell("add", e.n) end))]]
    assert.equal("total 10, 1", (outcome(loop)))
  end)

  it("when a crash comes in a batch, which then has the same members", function()
    local loop = [[batch = { size = 3, wait = "5s" }, script = function(events)
      local total = a:ask("add", #events)
      if total == 2 and is_first() then die() end
      return { #events, total }
    end]]
    local source = ('%s eddy.loop("l", { %s })'):format(PRELUDE, loop)
    local drain = "eddy run app.lua --from 'queue:in?drain=true'; "
    local shell = SHELL .. "numbers 1 2 | push in; " .. drain .. "numbers 3 4 | push in; " .. drain
    assert.same({ "[2,2]", "[2,4]" }, run.app(source, { shell = shell }).lines)
  end)

  it("when a batch comes again from more followed files than are open at once, and cannot be stored", function()
    local loop = [[from = "in/*.jsonl?follow=true", to = "out", batch = { size = 20, wait = "1h" },
      map = function(event) event.unstorable = print; return event end,
      script = function(events)
        local total = a:ask("add", #events)
        if os.remove "armed" then die() end
        return { #events, total }
      end]]
    local shell = SHELL
      .. [[touch armed; mkdir in; for n in {1..20}; do numbers $n >in/$n.jsonl; done
      start; wait $consumer; start; await '[ -s out ]'; stop; cat out]]
    local source = ('%s eddy.loop("l", { %s })'):format(PRELUDE, loop)
    assert.same({ "status 0", "[20,20]" }, run.app(source, { shell = shell, seconds = 30 }).lines)
  end)

  for crashes, expected in ipairs { "[3,3], [1,4], poison 0, total 4", "[1,4], poison 3, total 4" } do
    it(
      ("when a batch with one attempt has crashed %d times, and so runs alone or fails whole"):format(crashes),
      function()
        local loop = [[attempts = 1, batch = { size = 3, wait = "5s" }, script = function(events)
        local total = a:ask("add", #events)
        if events[1].n == 1 and eddy.event().attempt <= %d then die() end
        return { #events, total }
      end]]
        local source = ('%s eddy.loop("l", { %s })'):format(PRELUDE, loop:format(crashes))
        local drain = "eddy run app.lua --from 'queue:in?drain=true'; "
        local shell = SHELL .. "numbers 1 2 3 | push in; " .. drain:rep(crashes) .. "numbers 4 | push in; " .. drain
        shell = shell .. "echo poison $(total in-poison); eddy run app.lua -- main show"
        assert.equal(expected, table.concat(run.app(source, { shell = shell, seconds = 30 }).lines, ", "))
      end
    )
  end

  for _, scheduler in ipairs { "main", "pool" } do
    -- After the crash, another loop takes the first member, and the virtual clock skips the waits.
    local function without_first(other_script)
      local source = ([[%s
        if os.getenv "OTHER" then
          return eddy.loop("other", { backoff = "1h", script = function() eddy.shutdown(); %s end })
        end
        eddy.loop("l", { scheduler = eddy.args[1], batch = { size = 3 }, script = function(events)
          for _, event in ipairs(events) do a:ask("add", event.n) end
          if is_first() then die() end
          return { #events, a:ask "total" }
        end })]]):format(PRELUDE, other_script)
      local drain = ("eddy run app.lua --from 'queue:in?drain=true' --clock virtual -- %s; "):format(scheduler)
      local shell = SHELL .. "numbers 1 2 4 | push in; " .. drain .. "OTHER=1 " .. drain .. drain
      shell = shell .. "echo left $(total in) poison $(total in-poison); eddy run app.lua -- main show"
      return table.concat(run.app(source, { shell = shell }).lines, ", ")
    end

    it(
      "when the first member of a batch comes back an hour late, on " .. scheduler,
      function() assert.equal("[3,7], left 0 poison 0, total 7", without_first 'error "later"') end
    )

    it(
      "when the first member of a batch never comes back, on " .. scheduler,
      function() assert.equal("[3,7], left 0 poison 0, total 7", without_first "") end
    )
  end

  it("as no member of a batch is acknowledged before the list's outcome is stored", function()
    local loop = [[from = "nats:in", batch = { size = 2, wait = "1m" }, script = function(events)
      a:ask("add", #events); io.open("asked", "w"):close()
      while not io.open "locked" do eddy.sleep(5) end
    end]]
    local shell = require("spec.support.nats").SHELL
      .. [[serve; numbers 1 2 | client put in; start; await '[ -e asked ]'
      mkfifo sql; sqlite3 eddy-data/eddy.db <sql & exec 9>sql
      printf 'BEGIN IMMEDIATE;\n.system touch locked\n' >&9; await 'grep -q "unavailable.*locked" log'
      unsettled in l; exec 9>&-; await '[ $(unsettled in l) = 0 ]'; stop]]
    local source = ('%s eddy.loop("l", { %s })'):format(PRELUDE, loop)
    assert.same({ "2", "status 0" }, run.app(source, { shell = shell }).lines)
  end)
end)

describe("an acknowledgement", function()
  local function told(declaration, script, given)
    local source = ([[
      local Worker = eddy.actor("Worker", { scheduler = eddy.args[1], %s })
      local worker = Worker:get(1)
      eddy.dead_letters(function() end)
      eddy.loop("l", { scheduler = eddy.args[2], rate = eddy.args[3], concurrency = 1, backoff = 1, attempts = 2,
        script = function(e) %s end })
    ]]):format(declaration, script)
    local drain = ("eddy run app.lua --from 'queue:in?drain=true' --threads 2 -- %s; "):format(given or "main")
    local shell = SHELL .. "numbers 1 2 3 | push in; " .. drain .. drain .. "echo poison $(total in-poison)"
    return table.concat(run.app(source, { shell = shell }).lines, ", ")
  end

  for _, placement in ipairs { "main", "pool", "main pool", "main pool 1000/s" } do
    it("waits for what the script told, with no concurrency slot, placed on " .. placement, function()
      local worker = [[otherwise = function(self, n)
        if not io.open "crashed" then
          while not io.open "third" do eddy.sleep(5) end
          io.open("crashed", "w"):close(); os.execute "kill -9 $PPID"; eddy.sleep "1m"
        end
        print(n); return print
      end]]
      local output = told(worker, [[worker:tell(e.n); if e.n == 3 then io.open("third", "w"):close() end]], placement)
      assert.matches("^[123], [123], [123], poison 0$", output)
    end)

    it("is not given for a dead letter, until the attempts are spent, placed on " .. placement, function()
      local worker = [[on = { work = function(self, n)
        self[n] = (self[n] or 0) + 1
        assert(n == 1 or n == 2 and self[n] == 2); print(n)
      end }]]
      assert.equal("1, 2, poison 1", told(worker, [[worker:tell("work", e.n)]], placement))
    end)
  end

  for _, overflow in ipairs { "drop_newest", "drop_oldest" } do
    it("is given for a message that " .. overflow .. " has dropped", function()
      local worker = ("mailbox = { size = 1, overflow = %q }, otherwise = function() end"):format(overflow)
      assert.equal("poison 0", told(worker, "for _ = 1, 5 do worker:tell(e.n) end"))
    end)
  end

  it("does not wait for tell_after or for onward messages", function()
    local worker = [[on = { pass = function() eddy.self():tell "nobody" end }]]
    assert.equal("poison 0", told(worker, [[worker:tell "pass"; worker:tell_after(1, "nobody"); eddy.sleep(5)]]))
  end)
end)
