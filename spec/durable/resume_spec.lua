local story = require("spec.support.workflows").story

-- The calls named in `down` fail, also after a first resume. A second finds them up.
local function through_an_outage(body, down, more)
  local script = [[for name in %s; do touch down-$name; done; feed placed:1; up; reaches 1 parked
    ask resume >/dev/null; reaches 1 parked; ask instances 1 --json | eddy run :pick -- step
    %s rm down-*; ask resume >/dev/null; gone 1; stop]]
  return story("return order(function() " .. body .. " end)", script:format(down, more or ""))
end

local TASK = [[local task = eddy.task(step, "label"); eddy.sleep(100); ]]

describe("a resume", function()
  it("makes again each call of the branches that failed together", function()
    local told = through_an_outage([[return table.concat(eddy.flow.map({ "a", "b", "c" }, step), "+")]], "a b c")
    assert.equal("a+b+c", told.results)
    assert.equal(3, #told.ids)
  end)

  for name, between in pairs { ["a step"] = "", ["a wait"] = "cep.wait({ type = 'paid' }, 1); " } do
    it("makes a task's failed step again, though " .. name .. " came before its await", function()
      local body = TASK .. [[step "charge"; ]] .. between .. "return task:await()"
      local told = through_an_outage(body, "label", "crash; up; reaches 1 parked;")
      assert.same({ "label", "charge label", '{"step":"label"}' }, { told.results, told.calls, told.said[1] })
    end)
  end

  for name, caught in pairs { await = "pcall(task.await, task)", flow = "pcall(eddy.flow.map, { 'label' }, step)" } do
    it("makes a task's step again whose error was caught from " .. name .. " and raised again", function()
      local body = (name == "await" and TASK or "")
        .. [[step "charge"; local ok, err = %s
        local word = cep.step("notify", function() return act(ok and "thanks" or "sorry") end)
        return ok and word or error(err)]]
      local told = through_an_outage(body:format(caught), "label")
      assert.same({ "thanks", "charge sorry label thanks" }, { told.results, told.calls })
    end)
  end

  for name, failing in pairs {
    ["step"] = "pcall(step, 'label')",
    ["tell"] = "pcall(function() Label:get(1):tell 'go' end)",
    ["task"] = "pcall(eddy.flow.map, { 'label' }, step)",
    ["first of two tasks"] = "pcall(eddy.flow.map, { 'label' }, step); pcall(eddy.flow.map, { 'never' }, step)",
  } do
    it("gives no call or result the place of one that dealt with a failed " .. name, function()
      local source = [[local Label = eddy.actor("Label", { durable = true, on = { go = function() act "label" end } })
        return order(function()
          local ok, err = %s
          eddy.emit(ok and "good" or "bad")
          cep.step("notify", function() act(ok and "thanks" or "sorry") end)
          if not ok then error(err) end
        end)]]
      local script = [[touch down-label down-never; feed placed:1; up; reaches 1 parked; ask resume; reaches 1 parked
        rm down-label; ask resume; results 2; gone 1]]
      local told = story(source:format(failing), script)
      assert.same({ "bad good", "sorry label thanks" }, { told.results, told.calls })
    end)
  end

  it("makes a task's step again whose message the instance has put into an error of its own", function()
    local body = TASK
      .. [[step "charge"; local ok, err = pcall(task.await, task)
      return ok and "done" or error("no label: " .. tostring(err))]]
    assert.equal("charge label", through_an_outage(body, "label").calls)
  end)

  it("is for the call whose error was raised, and not for one that failed in dealing with it", function()
    local body = [[local ok, err = pcall(step, "charge")
      if not ok then pcall(step, "warn"); eddy.emit "sorry"; error(err) end
      step "ship"; return "done"]]
    local told = through_an_outage(body, "charge warn", "rm down-warn; ask resume >/dev/null; reaches 1 parked;")
    assert.same({ "sorry done", "charge ship", '{"step":"charge"}' }, { told.results, told.calls, told.said[1] })
  end)

  it("deals with the failures of two tasks once, whichever fails first and though both are awaited", function()
    local body = [[local function try(name)
        local function late() eddy.sleep(io.open("slow-" .. name) and 200 or 0); act(name) end
        return cep.step(name, late, { attempts = 1 })
      end
      local a, b = eddy.task(try, "a"), eddy.task(try, "b")
      local ok, err = pcall(eddy.flow.parallel, { function() a:await() end, function() b:await() end })
      if not (pcall(a.await, a) and pcall(b.await, b) and ok) then pcall(b.await, b); step "refund"; error(err) end
      return "done"]]
    local told = through_an_outage(body, "a b", "touch slow-a; ask resume >/dev/null; reaches 1 parked;")
    assert.same({ "done", "refund", 3 }, { told.results, told.calls:match "%a+", #told.ids })
  end)

  it("keeps the time limit of the await that had raised a task's error", function()
    local source = [[return order(function()
      local task = eddy.task(cep.step, "label", function() act "label"; eddy.sleep "1h" end, { attempts = 1 })
      local _, err = pcall(task.await, task, os.getenv "LIMIT" or "1h")
      return err.kind == "timeout" and "too slow" or error(err) end)]]
    local script = [[touch down-label; feed placed:1; up; reaches 1 parked; crash; rm down-label
      LIMIT=100ms up; reaches 1 parked; ask resume; results 1]]
    assert.equal("too slow", story(source, script).results)
  end)

  it("does not make a task's step again whose failure the task has dealt with", function()
    local body = [[local function try(name, via)
        return cep.step(name, function() act(via); return act(name) end, { attempts = 1 })
      end
      return eddy.task(function()
        if not pcall(try, "card", "bank") then step "invoice" end
        return try("ship", "bank")
      end):await()]]
    local told = through_an_outage(body, "bank")
    assert.same({ "ship", "invoice bank ship" }, { told.results, told.calls })
  end)

  it("sends a tell again that its durable actor has failed to handle", function()
    local source = [[local Ledger = eddy.actor("Ledger", { durable = true, on = {
        add = function(self) act "add"; self.n = (self.n or 0) + 1 end, get = function(self) return self.n end } })
      return order(function() step "charge"; Ledger:get(1):tell "add"; return Ledger:get(1):ask "get" end)]]
    local script = [[touch down-add; feed placed:1; up; reaches 1 'add is down'; rm down-add; ask resume; results 1]]
    local told = story(source, script)
    assert.same({ "1", "charge add" }, { told.results, told.calls })
  end)
end)
