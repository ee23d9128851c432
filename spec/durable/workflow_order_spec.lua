-- What a workflow's tasks see, and what it sends to durable actors, is the same whether or not it is restarted.
local story = require("spec.support.workflows").story

-- `slow` ends only once `quick` has, so the branch that begins first ends last.
local PRELUDE = [[
  local flow = eddy.flow
  local Counter = eddy.actor("Counter", { durable = true, init = function(self) self.n = 0 end, on = {
    next = function(self) self.n = self.n + 1; return self.n end,
  } })
  local has_quick_ended = false
  local function quick()
    cep.step("quick", act, { attempts = 1 }); eddy.fs.write("quick", "")
    has_quick_ended = true
    return "quick"
  end
  local function slow()
    cep.step("slow", function() while not has_quick_ended do eddy.sleep(5) end; eddy.sleep(30) end)
    return "slow"
  end
]]

local CASES = {
  ["each branch's own random id"] = {
    "return table.concat(flow.map({ slow, quick }, function(first) first(); return eddy.crypto.uuid() end), '+')",
  },
  ["each branch's own answer to the same message"] = {
    "return table.concat(flow.map({ slow, quick }, function(first) first(); return Counter:get(1):ask 'next' end), '+')",
    "2+1",
  },
  ["the winner of a race between tasks"] = {
    [[local one, other = eddy.task(slow), eddy.task(quick)
      local winner = flow.race { function() return one:await() end, function() return other:await() end }
      return winner .. "+" .. one:await()]],
    "quick+slow",
  },
  ["a sleep that wins against a task"] = {
    [[local task = eddy.task(slow)
      local winner = flow.race { function() return task:await() end, function() eddy.sleep(1); return "sleep" end }
      quick()
      return winner .. "+" .. task:await()]],
    "sleep+slow",
  },
  ["what a task has assigned meanwhile"] = {
    [[local seen = "nothing"
      local task = eddy.task(function() seen = quick() end)
      slow()
      return seen .. "+" .. tostring(task:cancel())]],
    "quick+false",
  },
  ["the order in which branches have ended"] = {
    [[local list = {}
      flow.map({ slow, quick }, function(one) table.insert(list, (one())) end)
      return table.concat(list, "+")]],
    "quick+slow",
  },
  ["a task's turn while a tell and a request wait for their commits"] = {
    [[local list = {}
      local function note(name) eddy.task(table.insert, list, name) end
      note "a"; Counter:get(1):tell "next"; list[#list + 1] = "b"
      note "c"; eddy.now(); Counter:get(1):request "next"; list[#list + 1] = "d"
      return table.concat(list)]],
    "abcd",
  },
  ["a task's turn after a wait that ends at once"] = {
    [[local seen = "own"
      eddy.task(function() eddy.task(function() seen = "task" end) end)
      cep.wait({ type = "never" }, 0)
      return seen]],
  },
  ["which timers have fired"] = {
    [[local fired = {}
      eddy.after(1, function() fired[#fired + 1] = "early"; quick() end)
      slow()
      local late = eddy.after(150, function() fired[#fired + 1] = "late" end)
      return table.concat(fired) .. "+" .. tostring(late:cancel())]],
    "early+true",
  },
  ["a retry that wins against a sleep"] = {
    [[local function pay(attempt) return attempt > 1 and "paid" or error "down" end
      return flow.race {
        function() return eddy.retry({ backoff = 600 }, pay) end,
        function() eddy.sleep(1200); return "gave up" end,
      }]],
    "paid",
  },
}

describe("a replay gives", function()
  for name, case in pairs(CASES) do
    it(name, function()
      local source = PRELUDE
        .. ("local function body() %s end"):format(case[1])
        .. [[
        return order(function() local value = body(); eddy.emit(value); cep.wait { type = "paid" }; return value end)]]
      -- The wait after the crash lets all that was timed become overdue.
      local pause = name:find "retry" and 1 or 0.2
      local script =
        "feed placed:1; up; results 1; reaches 1 waiting; kill $consumer; wait; sleep %s; up; feed paid:1; results 2"
      local told = story(source, script:format(pause))
      local first, again = told.results:match "^(%S+) (%S+)$"
      assert.same({ case[2] or first, first }, { first, again }, told.results .. told.log)
    end)
  end
end)

describe("a workflow with tasks", function()
  it("is migrated to code that has swapped two steps", function()
    local source = [[return order(function()
      eddy.flow.map({ "a", "b" }, step); step "%s"; step "%s"; cep.wait { type = "paid" }; return "%s" end)]]
    local script = [[feed placed:1; up; reaches 1 waiting; cp v2.lua app.lua; eddy reload --pid $consumer >/dev/null
      ask migrate >/dev/null; feed paid:1; results 1]]
    local told = story(source:format("c", "d", "old"), script, { ["v2.lua"] = source:format("d", "c", "new") })
    assert.equal("new", told.results)
    assert.matches("^[ab] [ab] c d$", told.calls)
  end)
end)

describe("a workflow changes a durable actor once", function()
  local SENDS = {
    ask = 'Ledger:get(1):with { timeout = "1m" }:ask "add"',
    request = 'Ledger:get(1):request "add":await()',
    tell = 'Ledger:get(1):tell "add"',
    ["a step that is tried twice"] = [[local tries = 0
      cep.step("add", function()
        Ledger:get(1):ask "add"
        tries = tries + 1
        assert(tries > 1 and not os.getenv "HOLD")
      end, { attempts = 1000, backoff = 1 })]],
  }
  -- With HOLD set, the handler of `add` stores its change and then does not answer, or does not end.
  local SOURCE = [[
    local Ledger = eddy.actor("Ledger", { durable = true, init = function(self) self.n = 0 end, on = {
      add = function(self)
        act "add"
        if os.getenv "HOLD" == "before" then eddy.sleep "1h" end
        self.n = self.n + 1
        if os.getenv "HOLD" == "after" then eddy.self():tell_after(50, "crash") end
      end,
      crash = function() if os.getenv "HOLD" then act "stored" end end,
      total = function(self) return self.n end,
    } })
    return order(function() %s; return Ledger:get(1):ask "total" end)]]
  local RECEIPTS = [[sqlite3 -readonly eddy-data/eddy.db "SELECT count(*) FROM state WHERE space LIKE 'behaviour%' AND
    substr(CAST(key AS TEXT), 1, 1) = 'r'"]]

  for name, send in pairs(SENDS) do
    it("by " .. name .. ", though it is killed before the actor has handled that", function()
      local script = "feed placed:1; HOLD=before up; await 'grep -q add calls'; crash; up; results 1; gone 1"
      assert.equal("1", story(SOURCE:format(send), script).results)
    end)
  end

  it("in a step that is killed after the actor has stored its change, and then keeps no receipt", function()
    local script = ([[feed placed:1; HOLD=after up; await 'grep -q stored calls'; receipts() { %s; }
      await '[ $(receipts) != 0 ]'; receipts; crash; up; results 1; await '[ $(receipts) = 0 ]']]):format(RECEIPTS)
    local told = story(SOURCE:format(SENDS["a step that is tried twice"]), script)
    assert.same({ "1", "add stored", { "1" } }, { told.results, told.calls, told.said })
  end)
end)
