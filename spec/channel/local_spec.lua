local run = require "spec.support.run"

local FAILS = "local function fails(...) local _, err = pcall(...); print(err.kind, err.message) end\n"

describe("a channel", function()
  it("keeps each subscriber's order, copies arguments, and isolates and counts failures", function()
    local result = run.app [[
      local Slots = eddy.channel("Slots", { on_slot = { "table" } })
      Slots:subscribe("broken", { on_slot = function(slot) slot.n = 0; error "always" end })
      Slots:subscribe("late", { on_slot = function() return eddy.task(error, "later") end })
      Slots:subscribe("slow", { on_slot = function(slot) eddy.sleep(10 - slot.n); print(slot.n) end })
      eddy.main(function()
        local slots, slot = Slots:publisher(), {}
        for n = 1, 3 do slot.n = n; slots.on_slot(slot) end
        print "published"
        eddy.sleep(100)
        local stats = Slots:stats()
        print(stats.published, stats.consumed, stats.failed, stats.subscribers.slow.failed)
      end)]]
    assert.same({ 0, { "published", "1", "2", "3", "3\t9\t6\t0" } }, { result.status, result.lines })
    assert.matches('subscriber "broken": on_slot failed: app.lua:2: always', result.stderr)
    assert.matches('subscriber "late": on_slot failed: later', result.stderr)
  end)

  it(
    "makes the publisher wait only while a queue is full",
    function()
      assert.same(
        { "0 0 0 10 20" },
        run.output [[
      local Jobs = eddy.channel("Jobs", { add = {} })
      Jobs:subscribe("slow", { add = function() eddy.sleep(10) end }, { queue = 2 })
      eddy.main(function()
        local times = {}
        for index = 1, 5 do Jobs:publisher().add(); times[index] = eddy.now() end
        print(table.concat(times, " "))
      end)]]
      )
    end
  )

  it(
    "starts calls in order on as many workers as it has",
    function()
      assert.same(
        { "1@0 2@0 3@0 4@10 5@20 6@30", "1 2 3 4 5 6" },
        run.output [[
      local Jobs, starts = eddy.channel("Jobs", { run = { "number", returns = "number" } }), {}
      local function job(n) starts[#starts + 1] = n .. "@" .. eddy.now(); eddy.sleep(10 * n); return n end
      Jobs:subscribe("crew", { run = job }, { workers = 3 })
      eddy.main(function()
        local results = {}
        for n = 1, 6 do results[n] = Jobs:publisher().run(n) end
        for n = 1, 6 do results[n] = results[n]:await() end
        print(table.concat(starts, " ")); print(table.concat(results, " "))
      end)]]
      )
    end
  )

  it(
    "spreads workers over a scheduler's cells, and counts over all of them",
    function()
      assert.same(
        { "2\t200\t200" },
        run.output(
          [[
      local Jobs = eddy.channel("Jobs", { where = { returns = "number" } })
      local function where() eddy.sleep(1); return require("eddy.runtime.cell").id end
      Jobs:subscribe("crew", { where = where }, { workers = 4, scheduler = "sticky" })
      eddy.main(function()
        local futures, cells, count = {}, {}, 0
        for n = 1, 200 do futures[n] = Jobs:publisher().where() end
        for _, each in ipairs(futures) do cells[each:await()] = true end
        for _ in pairs(cells) do count = count + 1 end
        print(count, Jobs:stats().published, Jobs:stats().consumed)
      end)]],
          { flags = "--threads 2" }
        )
      )
    end
  )

  for _, workers in ipairs { 1, 2 } do
    it(
      "answers with a value, a failure or a returned future, with workers = " .. workers,
      function()
        assert.same(
          {
            "false",
            "failed\tno such key",
            'invalid\tStore.get must return type boolean?; got "text"',
            "true",
            "true",
            "nil",
          },
          run.output(FAILS .. [[
        local Store = eddy.channel("Store", { get = { "string", returns = "boolean?" }, open = {} })
        local gate, open = eddy.future()
        local answers = { no = false, wrong = "text", later = gate }
        Store:subscribe("memory", { open = function() open(true) end, get = function(key)
          if key == "slow" then eddy.sleep "1h"; return true end
          if key == "missing" then error("no such key", 0) end
          return answers[key]
        end }, { workers = ]] .. workers .. [[ })
        eddy.main(function()
          local store = Store:publisher()
          print(store.get("no"):await())
          for _, key in ipairs { "missing", "wrong" } do fails(function() store.get(key):await() end) end
          local later = store.get "later"
          store.open()
          print(later:await()); print(store.get("slow"):await()); print((store.get("other"):await()))
        end)]])
        )
      end
    )
  end

  it(
    "raises wrong arguments at the caller",
    function()
      assert.same(
        {
          'invalid\tC.f: argument 1 must be of type number; got "1"',
          "invalid\tC.f: argument 1 must be of type number; got nil",
          "invalid\tC.f: argument 2 must be of type string?; got 2",
          "invalid\tC.f takes 3 arguments; got 4",
          "invalid\tC.f: argument 1 must be of type number; got a table (call it with a dot)",
          "invalid",
          "1\tnil\tfalse",
        },
        run.output(FAILS .. [[
      local C = eddy.channel("C", { f = { "number", "string?", "any" } })
      C:subscribe("s", { f = print })
      local c = C:publisher()
      eddy.main(function()
        fails(c.f, "1"); fails(c.f); fails(c.f, 1, 2); fails(c.f, 1, "", 3, 4); fails(c.f, c, 1)
        print(select(2, pcall(c.f, 1, "", print)).kind)
        c.f(1, nil, false)
      end)]])
      )
    end
  )

  it("calls inline with sync, and still isolates", function()
    local result = run.app [[
      local C, D = eddy.channel("C", { f = { "number" } }), eddy.channel("D", { g = { returns = "string" } })
      C:subscribe("broken", { f = error }); C:subscribe("printer", { f = print })
      D:subscribe("one", { g = function() return "g" end })
      eddy.main(function()
        C:publisher({ sync = true }).f(1)
        print(D:publisher({ sync = true }).g():await())
      end)]]
    assert.same({ 0, { "1", "g" } }, { result.status, result.lines })
  end)

  it("does not load when it is declared wrongly", function()
    local answering = 'local C = eddy.channel("C", { get = { returns = "number" }, put = {} }); '
    local subscribe = 'C:subscribe("%s", { get = print, put = print }); '
    for source, message in pairs {
      [answering] = "needs a subscriber",
      [answering .. subscribe:format "a" .. subscribe:format "b"] = 'it has "a" and "b"',
      [answering .. 'C:subscribe("a", { get = print })'] = 'subscriber "a" lacks the method put',
      ['eddy.channel("C", { f = { "nubmer" } })'] = 'did you mean "number"',
      ['eddy.channel("C", { f = { retruns = "number" } })'] = 'did you mean "returns"',
      ['eddy.channel("C", { f = {} }):publisher().f()'] = "call it in eddy.main",
    } do
      local result = run.app(source)
      assert.equal(2, result.status)
      assert.matches(message, result.stderr, 1, true)
    end
  end)
end)
