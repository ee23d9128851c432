local story = require("spec.support.workflows").story

describe("a workflow", function()
  for _, scheduler in ipairs { "main", "pool" } do
    it("asks and tells an actor after a step, on " .. scheduler, function()
      local source = [[local Stock = eddy.actor("Stock", { on = { take = function() return "taken" end } })
        return order(function()
          cep.undo(function() act(Stock:get(1):ask "take") end)
          step "charge"; Stock:get(1):tell "take"; eddy.emit(Stock:get(1):ask "take")
          error(eddy.permanent "declined") end)]]
      local told = story(source, [[feed placed:1; up; results 1; gone 1]], nil, scheduler)
      assert.same({ "taken", "charge taken" }, { told.results, told.calls })
    end)

    it("undoes the steps that its tasks were in when it was cancelled or parked, on " .. scheduler, function()
      local source = [[local function book(name, is_failing)
          undo("un" .. name)
          cep.step(name, function()
            if is_failing then while not io.open "go" do eddy.sleep(10) end error "down" end
            act(name); eddy.sleep "1h"
          end, { attempts = 1 })
        end
        return order(function(placed)
          if placed.id == 3 then eddy.task(book, "task"); cep.step("own", function() eddy.sleep "1h" end) end
          eddy.flow.map({ "a", "b", "c" }, function(item) book(item .. placed.id, item == "a" and placed.id == 2) end)
        end)]]
      local script = [[feed placed:{1..3}; up; await '[ $(wc -l <calls) = 6 ]'; touch go; reaches 2 parked
        for key in 1 2 3; do ask cancel $key >/dev/null; gone $key; done; grep ^un calls | sort | xargs]]
      assert.same({ "una1 una2 unb1 unb2 unc1 unc2 untask" }, story(source, script, nil, scheduler).said)
    end)
  end

  it("is refused a reload under another loop's name, until its instances have ended", function()
    local source = [[eddy.loop("first", { from = "queue:in", to = "out", script = order(function()
      step "charge"; return cep.wait({ type = "paid" }).outcome end) })]]
    local script = [[feed placed:1; start; await 'ask instances 2>/dev/null | grep -q waiting'
      sed -i s/first/second/ app.lua; eddy reload --pid $consumer 2>&1 | head -1; feed paid:1; results 1
      await 'eddy reload --pid $consumer >/dev/null 2>&1']]
    local told = story(source, script)
    assert.matches('under loop "first", but now runs in loop "second"', told.said[1])
    assert.equal("matched", told.results)
  end)

  it("repeats no call that a task made in format 1, though a secret in its arguments has changed", function()
    local ffi, C = require "ffi", require("eddy.base.host").bind "rule/journal"
    local outcome = require("eddy.value.message").to_string { n = 1, "charged" }
    local function recall(count)
      local record, start = "", {}
      for number = 1, count do
        local text = ("*http.post https://pay.example/charge %dULL\0%s"):format(number, outcome)
        local head = ffi.new("struct entry_head", { kind = C.ENTRY_CALL, size = #text })
        record = record .. ffi.string(head, ffi.sizeof(head)) .. text
      end
      local replay = require("eddy.rule.durable.replay").new(require("eddy.rule.durable.history").read(record))
      return { replay:recall_by_target(start, "*http.post /charge 9ULL") or false, start.is_stopping or false }
    end
    assert.same({ outcome, false }, recall(1))
    -- With two, it could be given the other's outcome, so it is stopped.
    assert.same({ false, true }, recall(2))
  end)

  it("is resumed at a step whose error it has caught and raised again", function()
    local source = [[return order(function()
      local ok, err = pcall(step, "charge")
      local word = cep.step("notify", function() return act(ok and "thanks" or "sorry") end)
      return ok and word or error(err) end)]]
    local script = [[touch down-charge; feed placed:1; up; reaches 1 parked; ask resume; reaches 1 parked
      rm down-charge; ask resume; results 1]]
    local told = story(source, script)
    assert.same({ "thanks", "sorry charge thanks" }, { told.results, told.calls })
  end)

  it("is parked once a reload has removed an actor of its version, and loses no message", function()
    local actor = [[local Mail = eddy.actor("Mail", { on = { send = function() act "sent" end } }) ]]
    local source = actor
      .. [[return order(function() step "a"; cep.wait { type = "paid" }; Mail:get(1):tell "send" end)]]
    local script = [[feed placed:1; up; reaches 1 waiting; mv v2.lua app.lua; eddy reload --pid $consumer >/dev/null
      feed paid:1; reaches 1 'Mail.*eddy migrate'; mv v3.lua app.lua; eddy reload --pid $consumer >/dev/null
      ask resume; await 'grep -q sent calls']]
    local files = { ["v2.lua"] = "return order(print)", ["v3.lua"] = actor .. "return order(print)" }
    assert.equal("a sent", story(source, script, files).calls)
  end)

  it("keeps its key through a deploy that renames the key's field", function()
    local source = [[return order(function() step "charge"; return cep.wait({ type = "paid" }).outcome end)]]
    local script = [[feed placed:1; up; reaches 1 waiting; crash; sed -i 's/= "id"/= "order"/' app.lua; up
      echo '{"type":"paid","order":1}' | push in; results 1]]
    assert.equal("matched", story(source, script).results)
  end)

  it("is named on the command line by a key that begins with a dash", function()
    local script = [[touch down-charge; feed placed:-5 placed:6; up; reaches 6 parked
      await '[ $(ask instances | grep -c parked) = 2 ]'; rm down-charge
      eddy resume order --pid $consumer -- -5; results 1; ask cancel 6]]
    local told = story([[return order(function(placed) step "charge"; return placed.id end)]], script)
    assert.same({ "-5", "resumed 1 instance", "cancelled 1 instance" }, { told.results, unpack(told.said) })
  end)
end)
