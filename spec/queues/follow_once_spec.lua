-- A followed file's events are known again after a crash that came before its first offset was stored.
local run = require "spec.support.run"

-- With HOLD set, the actor gets every event but none is settled, so no offset moves.
local APP = [[
  local Tally = eddy.actor("Tally", { durable = true, init = function(self) self.sum = 0 end, on = {
    add = function(self, n) self.sum = self.sum + n; return self.sum end,
  } })
  local function script(events)
    local n = (events[1] or events).n
    local sum = Tally:get(1):ask("add", n)
    if os.getenv "HOLD" then eddy.fs.write("held" .. n, ""); eddy.sleep "1h" end
    if n == 0 then return sum end
  end
  eddy.loop("l", { from = os.getenv "FROM" .. "?follow=true", to = "out", script = script, concurrency = 8,
    batch = os.getenv "BATCH" and { size = 1, wait = 1 } })
]]

-- `crash N` kills the app once the actor has that event. `total` prints the actor's sum after all that is in the files.
local SHELL = require("spec.support.queues").SHELL
  .. [[
    mkdir logs; touch out; F=logs/app.log
    crash() { await "[ -e held$1 ]"; kill -9 $consumer; wait $consumer 2>&-; }
    total() { numbers 0 >>$1; start; await '[ -s out ]'; stop; cat out; }
  ]]

local function assert_total(total, script)
  local result = run.app(APP, { shell = SHELL .. script, keep = { "log" } })
  assert.same({ "status 0", total }, result.lines, result.files.log)
end

describe("a followed file", function()
  it("gives no event until its first bytes are stored, by which a copy of it is known", function()
    local script = [[touch $F; start --from "$F?follow=true"
      await '[ "$(sqlite3 -readonly eddy-data/eddy.db "SELECT count(*) FROM state")" = 1 ]'
      exec 8<eddy-data; flock 8; numbers 1 >>$F; await 'grep -q unavailable log'; [ -e ran ]; echo $?
      flock -u 8; await '[ -e ran ]'; stop]]
    local result = run.app([[return function() io.open("ran", "w"):close() end]], { shell = SHELL .. script })
    assert.same({ "1", "status 0" }, result.lines)
  end)
end)

describe("a durable actor counts each event once, if before the first offset is stored eddy is killed and", function()
  local COPIED, REPLACED = "cp $F $F.1; : >$F", "cp $F new; mv new $F"
  local COMPRESSED = "mv $F $F.1; numbers 0 >>$F.1; gzip $F.1"
  for name, case in pairs {
    ["a folder's file is compressed"] = { "FROM=logs", COMPRESSED, "/dev/null" },
    ["a folder's file is compressed, with batches"] = { "FROM=logs BATCH=1", COMPRESSED, "/dev/null" },
    ["a folder's file is copied and truncated"] = { "FROM=logs", COPIED, "$F.1" },
    ["a folder's file is replaced by a longer copy"] = { "FROM=logs", REPLACED, "$F" },
    ["a followed file is copied and truncated"] = { "FROM=$F", COPIED, "$F" },
    ["a followed file is replaced by a longer copy"] = { "FROM=$F", REPLACED, "$F" },
  } do
    it(name, function()
      local script = "export %s; numbers 1 10 >$F; HOLD=1 start; crash 10; %s; total %s"
      assert_total("11", script:format(unpack(case)))
    end)
  end

  it(
    "a folder's file is copied, which had only the header of an older one when it was found",
    function()
      assert_total(
        "111",
        [[export FROM=logs; F=logs/app.csv; printf 'n\n1\n' >logs/app-1.csv; printf 'n\n' >$F
      HOLD=1 start; await '[ -e held1 ]'; printf '10\n' >>$F; crash 10
      printf '100\n0\n' >>$F; cp $F logs/app-2.csv; : >$F; total /dev/null]]
      )
    end
  )
end)
