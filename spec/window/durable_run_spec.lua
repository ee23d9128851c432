-- A window on a queue, whose `run` has effects and failures, and whose app is changed.
local SHELL = require("spec.support.queues").SHELL
  .. [[
  times() { for t in "$@"; do echo "{\"t\":${t}000,\"v\":1,\"u\":7}"; done | push in; }
  results() { await "((\$(wc -l <out) >= $1))"; }
  touch out
]]
local run = require "spec.support.run"

local function app(run_body, more)
  return ([[local cep = require "eddy.cep"
    local Total = eddy.actor("Total", { durable = true, init = function(self) self.n = 0 end, on = {
      add = function(self, n) self.n = self.n + n; return self.n end,
    } })
    local name = eddy.args[1] or "v"
    eddy.loop("l", { from = "queue:in", to = "out", %s script = cep.window("w", {
      time = "t", tumbling = "1s", lateness = "10s", compute = { sum = cep.sum(name) }, run = function(row) %s end,
    }) })]]):format(more or "", run_body)
end

local function lines_of(source, script, files)
  local result = run.app(source, { shell = SHELL .. script, files = files, keep = { "log" } })
  assert.equal("", result.stderr, result.files.log)
  return result.lines
end

describe("a durable window's run", function()
  for _, method in ipairs { "ask", "tell" } do
    it("changes a durable actor once by " .. method .. ", though a crash gives its row again", function()
      local body = [[Total:get(1):%s("add", row.sum)
        if os.getenv "HOLD" and row.from == 2000 then eddy.fs.write("held", ""); eddy.sleep "1h" end
        if row.from == 3000 then return Total:get(1):ask("add", 0) end]]
      local script = [[times 1 2 3 100; HOLD=1 start; await '[ -e held ]'; { kill -9 $consumer; wait; } 2>/dev/null
        start; results 1; stop; cat out]]
      assert.same({ "status 0", "3" }, lines_of(app(body:format(method)), script))
    end)
  end

  it("is tried again after a fault that may pass, and sends nothing twice", function()
    local body = [[local total = Total:get(1):ask("add", row.sum)
      tries = (tries or 0) + 1
      local err = require("eddy.base.errors").bare("io", "the connection was lost")
      err.passing = "fault"
      return tries > 2 and total or error(err)]]
    assert.same(
      { "status 0", "1" },
      lines_of("local tries\n" .. app(body), "times 1 100; start; results 1; stop; cat out")
    )
  end)

  for _, scheduler in ipairs { "main", "pool" } do
    it("is not begun for a whole backlog at a shutdown, so that no row is given twice, on " .. scheduler, function()
      local body = [[if os.getenv "SLOW" then eddy.sleep(100) end; return row.from]]
      local script = [[times $(seq 1000) 2000; SLOW=1 start; results 1; stop; start; await 'grep -q ^1000000 out'; stop
      wc -l <out]]
      assert.same(
        { "status 0", "status 0", "1000" },
        lines_of(app(body, ("scheduler = %q,"):format(scheduler)), script)
      )
    end)
  end

  it("does not have its failed row pushed back as an event", function()
    local script = [[times 1 100; start; await '[ $(total in-poison) = 1 ]'; stop >/dev/null
      eddy queue retry in 2>/dev/null; total in; eddy queue peek in-poison | eddy run :pick -- row_of event.sum]]
    assert.same({ "0", '{"event":{"sum":1},"row_of":"w"}' }, lines_of(app 'error "no"', script))
  end)
end)

describe("a durable window that a restart renames", function()
  it("is named once in the log, and gives its open row once its name is back", function()
    local script = [[again() { sed -i "s/window(\"$1\"/window(\"$2\"/" app.lua; times $3; start
        await '[ $(total in) = 0 ]'; stop >/dev/null; }
      again w w "1 11"; again w v 12; again v v 13; grep -c 'no longer has window "w"' log
      again v w 100; grep -c -x 1000 out]]
    assert.same({ "1", "1" }, lines_of(app "return row.from", script))
  end)
end)

describe("a durable window behind fields", function()
  it("can read a field that a deploy adds, also of the events that were waiting", function()
    local script =
      [[times 1; start; await '[ $(total in) = 0 ]'; stop; start -- u; times 100; results 1; stop; cat out]]
    assert.same({ "status 0", "status 0", "7" }, lines_of(app("return row.sum", 'fields = { "t", name },'), script))
  end)

  it("has a reload judged by the new fields and the new window", function()
    local script = [[times 1 100; start; results 1
      reload() { eddy reload --pid $consumer >/dev/null 2>&1; echo $?; }
      sed -i 's/or "v"/or "u"/' app.lua; reload; sed -i 's/"t", "v", name/"t", name/' app.lua; reload
      sed -i 's/"t", name/"t", "u"/; s/or "u"/or "v"/' app.lua; reload; stop]]
    local said = lines_of(app("return row.sum", 'fields = { "t", "v", name },'), script)
    assert.same({ "0", "0", "1", "status 0" }, said)
  end)
end)
