local reloading = require "spec.support.reloading"
local run = require "spec.support.run"

-- `send "a@5"` pushes an event of type a at the time 5, and lets every cell deal with it.
local APP = [[
  local cep = require "eddy.cep"
  local function rule(name, tag, given)
    given.time, given.on, given.key, given.durable = "t", { is = "a" }, "k", %s
    given.lateness = given.lateness or 0
    given.run = function(a) return name .. tag .. a.t .. ":" .. #cep.collect({ is = "b" }, 100) end
    return cep.rule(name, given)
  end
  local loop = eddy.loop("l", { from = eddy.source.list {}, scheduler = %q, script = { %s } })
  local function send(text)
    for is, t in text:gmatch "(%%a)@(%%d+)" do loop:push { is = is, k = 1, t = tonumber(t) } end
    while not loop:is_started() or loop:count_pushed() > 0 or loop.sequencer.unfinished > 0 do eddy.sleep(1) end
    for _, timeline in ipairs(loop.operator and loop.operator.sets[0].timelines or {}) do
      while timeline.scheduler and timeline.operator:is_busy() do eddy.sleep(1) end
    end
  end
  eddy.main(function() %s end)]]

for _, case in ipairs { { "main", false }, { "pool", false }, { "main", true }, { "pool", true } } do
  local function outcome(steps, ...)
    local versions = {}
    for number, scripts in ipairs { ... } do
      versions[number] = APP:format(tostring(case[2]), case[1], scripts, steps)
    end
    local result, results = reloading(versions, { flags = "--threads 2" }), {}
    for _, line in ipairs(result.lines) do
      results[#results + 1] = line:match '^"(.*)"$'
    end
    table.sort(results)
    return table.concat(results, " "), result.stderr:gsub("[^\n]*reloaded[^\n]*\n", "")
  end

  describe(("a reload of %s rules on %s"):format(case[2] and "durable" or "plain", case[1]), function()
    it("lets instances finish on their code and see later events, and starts each new one once", function()
      local results, log =
        outcome('send "a@1 b@2"; reload(); send "a@3 b@4"', 'rule("r", "old", {})', 'rule("r", "new", {})')
      assert.same({ "rnew3:1 rold1:2", "" }, { results, log })
    end)

    it("keeps exclusivity, the clock and the count", function()
      local alone = 'rule("r", "", { overlap = false }), rule("s", "", { max_instances = 1 })'
      local results, log = outcome('send "a@5"; reload(); send "a@6 b@4"', alone, alone)
      assert.equal("r5:0 s5:0", results)
      assert.matches("which is its max_instances", log)
      assert.matches("late: the event is 2ms older", log)
    end)

    for name, options in pairs {
      ["the same lateness"] = "lateness = 10",
      ["more"] = "lateness = 20",
      ["another scheduler"] = 'lateness = 10, scheduler = "sticky"',
    } do
      it("goes on sorting the events that it had, with " .. name, function()
        local steps = 'send "a@20 b@33 a@31"; reload(); send "b@25 b@5"'
        local results, log =
          outcome(steps, 'rule("r", "old", { lateness = 10 })', ('rule("r", "new", { %s })'):format(options))
        assert.equal("rnew31:1 rold20:2", results)
        assert.matches("late: the event is 28ms older", log)
      end)
    end

    it("starts an instance for each event that was held for a call, though the rule has moved", function()
      local slow = [[cep.rule("r", { time = "t", key = "k", on = {}, durable = %s, scheduler = %q, run = function(e)
        while not io.open "go" do eddy.sleep(1) end
        return "r" .. e.t
      end })]]
      local steps = 'send "a@1 a@2 a@3"; reload(); send "a@4"; io.open("go", "w"):close()'
      local results, log = outcome(steps, slow:format(case[2], case[1]), slow:format(case[2], "sticky"))
      assert.same({ "r1 r2 r3 r4", "" }, { results, log })
    end)

    it("starts an instance for the event in hand, though the rule moves before it gets there", function()
      -- The instances take long enough over the last event for the reload to get its turns.
      local rules = [[cep.rule("busy", { time = "t", on = { is = "a" }, durable = false, run = function(e)
        cep.wait { is = "b" }
        if e.t == 1 then io.open("go", "w"):close() end
        local real = require("eddy.runtime.clock").real
        local since = real()
        repeat until real() - since > 1 or io.open "done"
      end }), cep.rule("r", { on = { is = "b" }, durable = %s, scheduler = %q, run = function() return "r" end })]]
      local steps = [[
        for t = 1, 2000 do loop:push { is = "a", t = t } end
        loop:push { is = "b", t = 2000 }
        while not io.open "go" do eddy.sleep(0) end
        reload()
        io.open("done", "w"):close()]]
      assert.equal("r", (outcome(steps, rules:format(case[2], case[1]), rules:format(case[2], "sticky"))))
    end)

    it("keeps the order of those events when the lateness goes", function()
      local steps = 'send "b@33 a@31"; reload(); send "b@34"'
      assert.equal("r31:2", (outcome(steps, 'rule("r", "", { lateness = 10 })', 'rule("r", "", {})')))
    end)

    it("adds rules and removes them, whose instances finish", function()
      local results, log = outcome(
        'send "a@1"; reload(); send "a@2"; reload(); send "a@3 b@4"; reload(); send "a@5 b@6"',
        "function() end",
        'rule("r", "", {})',
        'rule("s", "", {})',
        "function() end"
      )
      assert.same({ "r2:2 s3:2", "" }, { results, log })
    end)
  end)
end

describe("many reloads", function()
  for _, scheduler in ipairs { "main", "pool" } do
    it("leave no more behind than a few do, on " .. scheduler, function()
      local source = [[
        local cep, counts = require "eddy.cep", eddy.state("counts", { evaluated = 0, started = 0 })
        counts.evaluated = counts.evaluated + 1
        local function rule(name)
          return cep.rule(name, { time = "t", on = {}, run = function() return cep.wait({}, 1).outcome end })
        end
        local kept, passing = rule "kept", rule "passing"
        local loop = eddy.loop("l", { from = eddy.source.list {}, scheduler = eddy.args[1], to = "/dev/null",
          script = { kept, counts.evaluated % 2 == 0 and passing or nil } })
        eddy.main(function()
          local function after(reloads)
            for _ = 1, reloads do
              counts.started = counts.started + 1
              loop:push { t = 10 * counts.started }
              eddy.sleep(1)
              require("eddy.app.reload").run()
            end
            jit.flush(); collectgarbage(); collectgarbage()
            return collectgarbage "count"
          end
          local kilobytes = after(40)
          print(after(200) - kilobytes < 150, #loop.operator.sets[0].timelines < 4)
        end)]]
      local result = run.app(source, { flags = "--clock virtual --threads 1 -- " .. scheduler })
      assert.same({ "true\ttrue" }, result.lines)
    end)
  end
end)
