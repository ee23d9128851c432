local story = require("spec.support.workflows").story

-- The calls named in `down` fail, also after a first resume. A second finds them up.
local function through_an_outage(body, down, more)
  local script = [[for name in %s; do touch down-$name; done; feed placed:1; up; reaches 1 parked
    ask resume >/dev/null; reaches 1 parked; ask instances 1 --json | eddy run :pick -- step
    %s rm down-*; ask resume >/dev/null; results 1]]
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
