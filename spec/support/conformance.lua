-- What every source that acknowledges must do. A spec calls this, with busted's `it`, for a driver:
--
--   from       a Lua expression for the source, with a short lease if it has one
--   failed     a Lua expression for the loop's `failed`, unless the source has a place of its own
--   has_lease  several consumers can share it
--   has_positions  an event has the same position at each delivery, so kills.lua applies too
--   most_kills     for a source that takes seconds to start
--   shell()    gives shell code that makes a new, empty source and defines
--                put       adds each line of its input as a message
--                pending   prints how many are not acknowledged
--                failures  prints the records of failed ones
--                away, back   make the service unavailable, and available again
--                and optionally `attach`, which runs after each start of the app
local json = require "eddy.json"
local run = require "spec.support.run"

local SHELL = require("spec.support.queues").SHELL
  .. [[
  settle() { await '[ "$(pending)" = 0 ]'; stop; }
  touch runs out.jsonl
]]

local APP = [[
  local exists = eddy.fs.exists
  local function await(path) while not exists(path) do eddy.sleep(5) end end
  local script = function(event) %s end
  eddy.loop("subject", { from = %s, failed = %s, %s
    script = function(event)
      local runs = assert(io.open("runs", "a"))
      runs:write(event.n, ":", eddy.event().attempt, "\n")
      runs:close()
      return script(event)
    end,
  })
]]

-- Answers 503 while the file `down` exists, and otherwise appends the body to out.jsonl.
local RECEIVER = [[
  const fs = require('node:fs');
  const server = require('node:http').createServer(async (request, response) => {
    const body = await require('node:stream/consumers').text(request);
    const isDown = fs.existsSync('down');
    fs.appendFileSync(isDown ? 'refused' : 'out.jsonl', `${body}\n`);
    response.writeHead(isDown ? 503 : 204).end();
  });
  server.listen(0, '127.0.0.1', () => fs.writeFileSync('port', String(server.address().port)));
]]

local function sorted_lines(text)
  local lines = run.lines(text)
  table.sort(lines)
  return table.concat(lines, " ")
end

return function(it, assert, driver)
  local function scenario(script, settings, steps)
    local result = run.app(APP:format(script, driver.from, driver.failed or "nil", settings), {
      shell = SHELL .. driver.shell() .. "\n" .. steps,
      files = { ["receiver.js"] = RECEIVER },
      keep = { "runs", "out.jsonl", "log" },
    })
    result.runs, result.out = sorted_lines(result.files.runs), sorted_lines(result.files["out.jsonl"])
    return result
  end

  if driver.has_positions then require "spec.support.kills"(it, assert, driver) end

  it("acknowledges what succeeded, with or without a result", function()
    local result = scenario(
      "return event.n ~= 2 and event.n or nil",
      "",
      "numbers 1 2 3 | put; start --to out.jsonl; settle; start --to out.jsonl; numbers 4 | put; settle; failures"
    )
    assert.same({ "status 0", "status 0" }, result.lines)
    assert.same({ "1:1 2:1 3:1 4:1", "1 3 4" }, { result.runs, result.out })
  end)

  it("tries a failed event again", function()
    local result = scenario(
      "assert(event.n ~= 1 or eddy.event().attempt == 2); return event.n",
      "attempts = 3, backoff = 1,",
      "numbers 1 2 | put; start --to out.jsonl; settle; failures"
    )
    assert.same({ "status 0" }, result.lines)
    assert.same({ "1:1 1:2 2:1", "1 2" }, { result.runs, result.out })
  end)

  it("stores an event that has used its attempts, and goes on", function()
    local result = scenario(
      "if event.n == 2 then event.n = 0; error('no good', 0) end; return event.n",
      "attempts = 2, backoff = 0,",
      "numbers 1 2 3 | put; start --to out.jsonl; settle; failures"
    )
    assert.same(
      { 2, "status 0", "1:1 2:1 2:2 3:1", "1 3" },
      { #result.lines, result.lines[1], result.runs, result.out },
      result.files.log
    )
    local record = json.decode(result.lines[2])
    assert.same(
      { { kind = "failed", message = "no good" }, 2, { n = 2 } },
      { record.error, record.attempts, record.event }
    )
  end)

  if driver.has_lease then
    it("keeps an event from others while its script blocks for longer than the lease", function()
      local result = scenario(
        "if event.n == 2 then os.execute 'sleep 1.8' end; return event.n",
        "",
        [[numbers 1 2 3 4 | put; start --to out.jsonl; first=$consumer; await 'grep -q ^2 runs'
          start --to out.jsonl; settle; consumer=$first; stop]]
      )
      assert.same({ "status 0", "status 0" }, result.lines)
      assert.same({ "1:1 2:1 3:1 4:1", "1 2 3 4" }, { result.runs, result.out })
    end)
  end

  it("finishes the events in flight at a shutdown, and leaves the rest", function()
    local result = scenario(
      "if event.n == 1 then eddy.shutdown(); eddy.sleep(50) end; return event.n",
      "",
      "numbers 1 2 3 | put; start --to out.jsonl; wait $consumer; cat out.jsonl\n"
        .. "await '[ $(pending) -lt 3 ]'; pending; start --to out.jsonl; settle"
    )
    assert.same({ "1", "2", "status 0" }, result.lines)
    assert.equal("1 2 3", result.out)
  end)

  it("gives back the events in flight when a shutdown cannot wait", function()
    local result = scenario(
      "if not exists 'again' then eddy.shutdown { now = true }; eddy.sleep '1h' end; return event.n",
      "attempts = 1,",
      "numbers 1 2 | put; start --to out.jsonl; wait $consumer; pending; touch again; start --to out.jsonl; settle; failures"
    )
    assert.same({ "2", "status 0" }, result.lines)
    assert.equal("1 2", result.out)
  end)

  it("delivers an event again after a crash in its script", function()
    local result = scenario(
      "if event.n == 2 then await 'again' end; return event.n",
      "",
      [[numbers 1 2 | put; start --to out.jsonl; await 'grep -q ^2 runs && [ "$(pending)" = 1 ]'
        kill -9 $consumer; wait $consumer; touch again; start --to out.jsonl; settle; failures]]
    )
    assert.same({ "status 0" }, result.lines)
    assert.equal("1 2", result.out)
  end)

  it("outlasts its service going away while an event is in flight", function()
    local result = scenario(
      "if event.n == 1 then await 'gone' end; return event.n",
      "",
      [[numbers 1 | put; start --to out.jsonl; await 'grep -q ^1 runs'; away; touch gone
        await 'grep -q 1 out.jsonl'; back; numbers 2 | put; settle; failures]]
    )
    assert.same({ "status 0" }, result.lines)
    assert.same({ "1:1 2:1", "1 2" }, { result.runs, result.out })
  end)

  it("acknowledges nothing while the destination is down, and runs no script again", function()
    local result = scenario(
      "return event.n",
      "attempts = 1,",
      [[touch down refused; node receiver.js & await '[ -s port ]'; numbers 1 2 3 | put
        start --to http://127.0.0.1:$(<port)/; await '(($(wc -l <refused) >= 2))'; pending; rm down; settle; failures]]
    )
    assert.same({ "3", "status 0" }, result.lines)
    assert.same({ "1:1 2:1 3:1", "1 2 3" }, { result.runs, result.out })
  end)

  it("acknowledges nothing whose results met a full disk", function()
    local result = scenario(
      "return event.n",
      "attempts = 1,",
      "numbers 1 2 3 | put; start --to /dev/full; wait $consumer; echo $?; pending; start --to out.jsonl; settle; failures"
    )
    assert.same({ "1", "3", "status 0" }, result.lines)
    assert.equal("1 2 3", result.out)
    assert.matches("No space left on device", result.files.log)
  end)
end
