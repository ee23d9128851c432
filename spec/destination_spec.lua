local run = require "spec.support.run"

local ECHO = "return function(e) return e end"

describe("a file as a destination", function()
  it("is appended to, after a torn last line is closed off", function()
    local given = { flags = "--to out", input = "3", files = { out = '1\n{"to' }, keep = { "out" } }
    assert.equal('1\n{"to\n3\n', run.app(ECHO, given).files.out)
    given.shell = "eddy run app.lua >>out"
    assert.equal('1\n{"to\n3\n', run.app(ECHO, given).files.out)
  end)

  it("is made again when it has been renamed, removed or replaced", function()
    -- A file that moves before its write has ended gets the text again, so each step waits for the acknowledgement.
    local app = [[local next_line
      eddy.loop("l", { to = "out", script = function(line) return tonumber(line) end, from = eddy.source.custom {
        next = function() next_line = next_line or eddy.fs.lines "in"; return next_line() end,
        ack = function(line) eddy.fs.write("stored" .. line, "") end,
      } })]]
    local script = [[mkfifo in; eddy run app.lua & exec 9>in
      send() { echo $1 >&9; await "test -e stored$1 && grep -q $1 out"; }
      send 1; mv out out.1; send 2; cat out.1 out; rm out; send 3; echo 0 >new; mv new out; send 4
      exec 9>&-; wait; cat out]]
    assert.same({ "1", "2", "0", "4" }, run.app(app, { shell = script }).lines)
  end)

  it("gets the results of settled events when a script calls os.exit", function()
    local app, input = "return function(n) if n == 3 then os.exit() end; return n end", { "1", "2", "3" }
    local result = run.app(app, { input = input, flags = "--to out", keep = { "out" } })
    assert.same({ 0, "1\n2\n" }, { result.status, result.files.out })
    result = run.app(app, { input = input, flags = "--to /dev/full" })
    assert.equal(1, result.status)
    assert.matches("No space left", result.stderr)
  end)

  it("that cannot be opened stops the run before any event", function()
    local result = run.app("return function() print 'ran' end", { flags = "--to no/such/out", input = "1" })
    assert.same({ 1, "" }, { result.status, result.stdout })
    assert.matches("cannot write to no/such/out: No such file", result.stderr)
  end)

  for _, redirect in ipairs { "--to /dev/full", ">/dev/full" } do
    it("that is full gives one error and status 1: " .. redirect, function()
      local result = run.app(ECHO, { shell = "yes 1 2>/dev/null | eddy run app.lua " .. redirect })
      assert.equal(1, result.status)
      assert.matches("^[^\n]*No space left on device\n", result.stderr)
      assert.equal(1, select(2, result.stderr:gsub("No space", "")))
    end)
  end

  it("that cannot take a last print gives status 1", function()
    local result = run.app("eddy.main(function() print 'a' end)", { shell = "eddy run app.lua >/dev/full" })
    assert.equal(1, result.status)
    assert.matches("No space left", result.stderr)
  end)

  it("may not be the loop's own source", function()
    local result = run.app(ECHO, { flags = "--from in --to ./in", files = { ["in"] = "1\n" } })
    assert.equal(2, result.status)
    assert.matches("its own output", result.stderr)
  end)
end)

describe("standard output", function()
  for name, source in pairs { results = ECHO, prints = "eddy.main(function() while true do print(1) end end)" } do
    it("ends " .. name .. " quietly when the pipe closes", function()
      local result =
        run.app(source, { shell = 'yes 1 2>/dev/null | eddy run app.lua | head -1; echo "${PIPESTATUS[1]}"' })
      assert.same({ { "1", "0" }, "" }, { result.lines, result.stderr })
    end)
  end

  it("stops intake while nobody reads, and timers go on", function()
    local result = run.app(
      [[
      local count, before = 0, -1
      eddy.main(function()
        while count == 0 or count ~= before do before = count; eddy.sleep(100) end
        eddy.log.info("stalled", { bounded = count < 50000 })
      end)
      return function() count = count + 1; return ("x"):rep(100) end]],
      {
        shell = [[
          seq 200000 | eddy run app.lua 2>log | { await 'grep -qs stalled log'; wc -l; }; cat log]],
      }
    )
    assert.equal("200000", result.lines[1])
    assert.matches("bounded=true", result.lines[2])
  end)
end)

describe("eddy.write", function()
  it(
    "returns once the value is there, and raises if it cannot be",
    function()
      assert.same(
        { '{"a":1}', "io", "invalid" },
        run.main(
          [[
        eddy.write("out", { a = 1 })
        print(io.open("out"):read())
        print(select(2, pcall(eddy.write, "no/out", 1)).kind)
        print(select(2, pcall(eddy.write, "out", print)).kind)]],
          { flags = "" }
        )
      )
    end
  )

  it("serves more files at once than may be open", function()
    local source = [[
      eddy.main(function()
        local numbers = {}
        for n = 1, 1000 do numbers[n] = n end
        eddy.flow.map(numbers, function(n) eddy.write("f" .. n, n) end)
      end)]]
    assert.same({ "1000" }, run.output(source, { shell = "ulimit -n 400; eddy run app.lua && cat f* | wc -l" }))
  end)

  it("wakes each of those writers once, and drops a write that was cancelled before it began", function()
    local source = [[
      local fiber, wakes = require "eddy.runtime.fiber", 0
      eddy.main(function()
        local tasks, wake = {}, fiber.wake
        function fiber.wake(...) wakes = wakes + 1; return wake(...) end
        for n = 1, 2000 do tasks[n] = eddy.task(eddy.write, "f" .. n, n) end
        eddy.task(function() table.remove(tasks, 1000):cancel() end):await()
        for _, task in ipairs(tasks) do task:await() end
        print(wakes < 4 * 2000, (io.open "f1000"))
      end)]]
    assert.same({ "true\tnil", "1999" }, run.output(source, { shell = "eddy run app.lua && cat f* | wc -l" }))
  end)
end)

it("says that a list of addresses is no destination", function()
  local result = run.app [[eddy.loop("l", { script = print, to = { "a.jsonl", "b.jsonl" } })]]
  assert.matches("one address, not a list", result.stderr)
end)
