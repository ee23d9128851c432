local run = require "spec.support.run"

local THREAD = [[
  local ffi = require "ffi"
  ffi.cdef "int gettid(void); int getpid(void); int usleep(unsigned);"
  local function exists(path) local file = io.open(path); return file and file:close() end
]]

for _, clock in ipairs { "real", "virtual" } do
  for _, scheduler in ipairs { "main", "pool", "sticky", "io", "own" } do
    describe(("a loop on %s, with the %s clock,"):format(scheduler, clock), function()
      local function app(options, shell, before)
        local source = (before or "")
          .. "eddy.scheduler('own', { threads = 3 }); eddy.loop('l', { scheduler = %q, %s })"
        local flags = "--threads 4 --clock " .. clock
        return run.app(source:format(scheduler, options), { shell = shell:format("eddy run app.lua " .. flags) })
      end

      it("keeps input order and each key's order", function()
        local result = app(
          [[key = function(n) return n % 50 end, concurrency = 200, script = function(n)
            local last = eddy.state "last"
            assert((last[n % 50] or n - 50) == n - 50)
            if n % 97 == 0 then eddy.sleep(1) end
            last[n % 50] = n
            return n
          end]],
          "seq 3000 >in; %s <in | cmp - in"
        )
        assert.same({ 0, "", "" }, { result.status, result.stdout, result.stderr })
      end)

      it("settles, emits, retries, times out and reports as anywhere", function()
        local result = app(
          [[attempts = 2, backoff = 1, timeout = "10m", failed = "failed",
          on_success = function(v) eddy.write("ok", v.n) end,
          script = function(e, success, failure)
            eddy.emit(eddy.event().id)
            if e.n == 2 and eddy.event().attempt == 1 then error { code = print } end
            if e.n == 3 then return failure "three" end
            eddy.after(1, function() success(e) end)
          end]],
          [[printf '{"n":1,"z":null}\n{"n":2}\n{"n":3}\n' | %s; sort ok; cat failed]]
        )
        assert.same({
          "1",
          '{"n":1,"z":null}',
          "2",
          '{"n":2}',
          "1",
          "2",
          '{"attempts":2,"error":{"kind":"failed","message":"three"},"event":{"n":3},"id":3,"source":"-"}',
        }, result.lines)
        -- On "io" the caller takes a cell that is 50 ms late for blocked, and times its script out with no line.
        local patient = clock == "real" and scheduler == "io" and "require('eddy.loop.pool.caller').on_note = type; "
        result = app("timeout = 5, script = function()\n eddy.sleep '1h'\n end", "echo 1 | %s", patient)
        assert.matches("timeout: app.lua:2", result.stderr)
      end)
    end)
  end
end

describe("schedulers", function()
  it("run 14 scripts at once on 14 threads, beside 2 readers", function()
    local source = THREAD
      .. [[
      eddy.loop("l", { scheduler = "sticky", readers = 2, script = function(n)
        io.open("began" .. n, "w"):close()
        for other = 1, 14 do
          while not exists("began" .. other) do ffi.C.usleep(1000) end
        end
        return ffi.C.gettid() ~= ffi.C.getpid() and ffi.C.gettid() or nil
      end })]]
    for _, scheduler in ipairs { "sticky", "pool" } do
      local shell = "seq 14 | eddy run app.lua --threads 14 | sort -u | wc -l"
      assert.same({ "14" }, run.output(source:gsub("sticky", scheduler), { shell = shell }))
    end
  end)

  it("let an idle thread steal cells, timers included, from one that is blocked", function()
    local source = THREAD
      .. [[
      local s = eddy.script("s", function(job)
        if job == "block" then
          while not exists "done" do ffi.C.usleep(1000) end
        else
          eddy.sleep(1)
        end
        return job
      end)
      eddy.main(function()
        s:run("block", print)
        eddy.flow.map({ 1, 2, 3, 4, 5, 6 }, function(n) return s:call(n) end)
        print "the others ran"
        io.open("done", "w"):close()
      end)]]
    assert.same({ "the others ran", "block" }, run.output(source, { flags = "--threads 2" }))
  end)

  it("sleep while there is nothing to do", function()
    local source = [[
      local s = eddy.script("s", function() end)
      eddy.main(function() eddy.flow.map({ 1, 2, 3, 4 }, function(n) s:call(n) end); print "idle"; eddy.sleep "1h" end)]]
    local shell = [[
      eddy run app.lua --threads 4 >out & await 'grep -qs idle out'
      switches() { cat /proc/$!/task/*/status | grep -E '^State:.*R|ctxt_switches'; }
      await 'before=$(switches); sleep 0.05; [ "$before" = "$(switches)" ] && ! grep -q State <<<"$before"'
      kill $!; wait]]
    assert.same({}, run.output(source, { shell = shell }))
  end)

  it("repeat exactly under the virtual clock", function()
    local source = [[eddy.loop("l", { scheduler = "pool", ordered = false, script = function(n)
      eddy.sleep(n * 7 % 13); print(n); return eddy.now()
    end })]]
    local shell = "seq 500 >in; for _ in 1 2 3; do eddy run app.lua --clock virtual <in | cksum; done | uniq | wc -l"
    assert.same({ "1" }, run.output(source, { shell = shell }))
  end)

  it("repeat exactly with the store too, and hear of another cell's push before time moves", function()
    local source = [[
      local Kept = eddy.actor("Kept", { durable = true, scheduler = "pool", otherwise = table.insert })
      eddy.loop("in", { scheduler = "pool", ordered = false, script = function(n)
        Kept:get(n % 4):ask(n); eddy.write("queue:q", n); print(n)
      end })
      eddy.loop("out", { from = "queue:q", autostart = eddy.args[1] == "read", script = eddy.now })
      eddy.main(function() eddy.sleep(1); eddy.shutdown() end)]]
    local shell = [[for n in 1 2 read; do seq 12 | eddy run app.lua --clock virtual --data d$n -- $n >$n; done
      cmp 1 2; grep -cx 0 read]]
    assert.same({ "12" }, run.output(source, { shell = shell }))
  end)

  it("give an app's pairs a fixed order under the virtual clock", function()
    local lines = run.output [[
      local Any = eddy.actor("Any", {})
      eddy.main(function()
        local set, seen = { "x", [0.5] = 1, [true] = 1, [false] = 1, e = 1, d = 1, c = 1, b = 1, a = 1 }, {}
        for _, name in ipairs { "q", "r", "p" } do set[Any:with { name = name }:spawn()] = 1 end
        for key in pairs(set) do seen[#seen + 1], set.c = tostring(key), nil end
        print(table.concat(seen, " "))
      end)]]
    assert.same({ "0.5 1 a b d e actor /p actor /q actor /r false true" }, lines)
  end)

  it("start a cell from the app as it was first read", function()
    local source = [[
      local s = eddy.script("s", function() return require "part" end)
      require "part"
      eddy.main(function() os.remove "app.lua"; os.remove "part.lua"; print(s:call()) end)]]
    assert.same({ "kept" }, run.output(source, { files = { ["part.lua"] = "return 'kept'" }, flags = "" }))
  end)
end)

describe("eddy.script", function()
  local declared = [[
    local s = eddy.script("s", function(job, success, failure)
      if job.bad then return failure { code = 7 } end
      if job.push then eddy.state("loops").l:push(job.push) end
      eddy.sleep(job.wait or 0)
      if job.wait then print "finished" end
      job.n = job.n * 2
      success(job)
    end, { scheduler = "pool" })
    eddy.state("loops").l = eddy.loop("l", { from = eddy.source.list {}, script = s })
    eddy.main(function() %s end)]]

  it(
    "calls and runs with copies",
    function()
      assert.same(
        { "1\t2", "returned", "4", "7" },
        run.output(declared:format [[
        local job = { n = 1 }
        local doubled = s:call(job)
        print(job.n, doubled.n)
        s:run({ n = 2 }, function(done)
          print(done.n)
          s:run({ bad = true }, nil, function(err) print(err.value.code) end)
        end)
        print "returned"]])
      )
    end
  )

  it(
    "raises at the caller for what is no message",
    function()
      assert.same({ "invalid" }, run.output(declared:format "print(select(2, pcall(s.run, s, { f = print })).kind)"))
    end
  )

  it("is cancelled with its caller", function()
    local body = "local task = eddy.task(s.call, s, { n = 1, wait = 100 }); eddy.sleep(10); task:cancel()"
    assert.same({}, run.output(declared:format(body)))
  end)

  it("never starts once it is cancelled, and the next call does", function()
    local source = [[
      local s = eddy.script("s", function(event) print(event.n) end)
      eddy.main(function()
        local task = eddy.task(s.call, s, { n = 1 })
        eddy.task(task.cancel, task):await()
        s:call { n = 2 }
      end)]]
    assert.same({ "2" }, run.output(source))
  end)

  it(
    "serves a loop, which it can push to from its own cell",
    function()
      assert.same({ '{"n":10}' }, run.output(declared:format "s:call { n = 0, push = { n = 5 } }", { flags = "" }))
    end
  )

  it(
    "logs a failure that has no callback",
    function() assert.matches('"code":7', run.app(declared:format "s:run { bad = true }").stderr) end
  )
end)
