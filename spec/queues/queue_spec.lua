local json = require "eddy.json"
local run = require "spec.support.run"
local SHELL = require("spec.support.queues").SHELL

local DRAIN = "eddy run app.lua --from 'queue:jobs?drain=true'"
local IDENTITY = "return function(event) return event end"

local function shell(app, script, given)
  given = given or {}
  given.shell = SHELL .. script
  return run.app(app, given)
end

local function words(result) return table.concat(result.lines, " ") end

describe("the embedded queue", function()
  it("gives back what was pushed, exactly and in order", function()
    local lines =
      { '{"z":1,"a":null,"id":12345678901234567890}', '{"text":"é\\n\\u0000"}', "null", "false", '"x"', "{}" }
    lines[#lines + 1] = '{"large":"' .. ("x"):rep(300000) .. '"}'
    for n = 1, 20000 do
      lines[#lines + 1] = ('{"n":%d}'):format(n)
    end
    local result = shell(IDENTITY, "push jobs; " .. DRAIN, { input = lines })
    assert.same({ 0, "" }, { result.status, result.stderr })
    assert.is_true(result.stdout == table.concat(lines, "\n") .. "\n")
  end)

  it("keeps an array as one message", function()
    local app = [[eddy.main(function() eddy.write("queue:jobs", { 1, 2 }) end)]]
    local result = shell(app, "eddy run app.lua; echo '" .. IDENTITY .. "' >app.lua; " .. DRAIN)
    assert.same({ "[1,2]" }, result.lines)
  end)

  it("makes its folder only when something is stored, and for its owner alone", function()
    local script = DRAIN
      .. [[ --to queue:out; eddy queue peek jobs; total jobs; ls
      numbers 1 | push jobs --data deep/er; stat -c %a deep/er; total jobs --data deep/er]]
    assert.equal("0 app.lua 700 1", words(shell(IDENTITY, script)))
  end)

  it("lets others go on while a failed message waits, twice as long each time", function()
    local app = [[return function(event)
      print(event.n .. ":" .. eddy.event().attempt .. "@" .. eddy.now())
      assert(event.n ~= 1)
    end]]
    local result = shell(app, "numbers 1 2 | push jobs; " .. DRAIN .. " --clock virtual; echo $?; total jobs-poison")
    assert.equal("1:1@0 2:1@0 1:2@1000 1:3@3000 1:4@7000 1:5@15000 0 1", words(result))
  end)

  it("holds back the later messages of a failed one's key, and calls back only for the outcome", function()
    local app = [[eddy.loop("keyed", {
      key = function(event) return event.n % 2 end, concurrency = 2,
      script = function(event) print(event.n); assert(event.n ~= 1 or eddy.event().attempt > 1) end,
      on_failure = function() print "failed" end,
    })]]
    assert.equal("1 2 1 3", words(shell(app, "numbers 1 2 3 | push jobs; " .. DRAIN .. " --clock virtual")))
  end)

  for name, key in pairs { ["waits in the queue"] = "nil", ["waits in the loop"] = '"n"' } do
    it("remembers the attempts of a message that " .. name, function()
      local app = ([[eddy.loop("failing", { key = %s, backoff = 0, script = function()
        print(eddy.event().attempt)
        if eddy.event().attempt == 3 and eddy.args[1] then eddy.shutdown { now = true }; eddy.sleep "1h" end
        error "no"
      end })]]):format(key)
      assert.equal("1 2 3 3 4 5", words(shell(app, "numbers 1 | push jobs; " .. DRAIN .. " -- stop; " .. DRAIN)))
    end)
  end

  it("poisons a message that kills the process, and none of its neighbours", function()
    -- What `print` has been given may not be written yet at the kill.
    local app = [[eddy.loop("fragile", { concurrency = 4, attempts = 3, to = "out.jsonl", script = function(event)
      if event.n == 3 then eddy.sleep(20); os.execute("echo " .. eddy.event().attempt .. "; kill -9 $PPID") end
      if event.n < 5 and eddy.event().attempt < 3 then eddy.sleep "10s" end
      return event.n > 6 and eddy.event().attempt or nil
    end })]]
    local script = "numbers $(seq 12) | push jobs; until " .. DRAIN .. "; do :; done; eddy queue peek jobs-poison"
    local result = shell(app, script, { keep = { "out.jsonl" } })
    local record = json.decode(table.remove(result.lines))
    assert.same({ "1 2 3", { n = 3 }, 3 }, { words(result), record.event, record.attempts })
    assert.equal(("1\n"):rep(6), result.files["out.jsonl"])
  end)

  it("gives more attempts to a message whose script had ended at each crash, but not without end", function()
    local app = [[eddy.loop("unlucky", { attempts = 2, script = function()
      eddy.task(os.execute, "kill -9 $PPID")
      print(eddy.event().attempt)
    end })]]
    local script = "numbers 1 | push jobs; until " .. DRAIN .. " --clock virtual; do :; done; total jobs-poison"
    assert.equal("1 2 3 4 5 6 7 8 1", words(shell(app, script)))
  end)

  it("shares messages among processes, each once, while others push", function()
    local script =
      [[touch out1 out2; start --from queue:jobs --to out1; first=$consumer; start --from queue:jobs --to out2
      numbers $(seq 1 300) | push jobs & numbers $(seq 301 600) | push jobs
      await '[ "$(cat out1 out2 | wc -l)" -ge 600 -a -s out1 -a -s out2 ]'; stop; consumer=$first; stop
      sort -u out1 out2 | wc -l; cat out1 out2 log | wc -l]]
    local app = [[return function(event)
      while eddy.fs.stat("out1").size * eddy.fs.stat("out2").size == 0 and seen do eddy.sleep(5) end
      seen = true
      return event
    end]]
    assert.equal("status 0 status 0 600 600", words(shell(app, script)))
  end)

  for name, signal in pairs { dead = "KILL", frozen = "STOP" } do
    it("takes over the messages of a " .. name .. " consumer", function()
      local app = [[return function() print(eddy.event().attempt); if eddy.args[1] then eddy.sleep "1h" end end]]
      -- The script has the store's lock until the signal has taken effect. A consumer that froze with it would keep it.
      local script = [[numbers 1 | push jobs; start --from 'queue:jobs?lease=1s' -- hang >first; await '[ -s first ]'
        %s & other=$!; exec 9<eddy-data; flock 9; kill -%s $consumer
        await '! grep -qs "^State:.[RSD]" /proc/$consumer/task/*/status'; flock -u 9; wait $other; total jobs]]
      assert.equal("2 0", words(shell(app, script:format(DRAIN, signal))))
    end)
  end

  it("gives back what it had fetched when its loop stops, and lets the process end", function()
    local app = [[local loop; loop = eddy.loop("once", { from = "queue:jobs", concurrency = 8, script = function(event)
      loop:stop()
      return event.n
    end })]]
    local result = shell(app, "numbers 1 2 3 | push jobs; eddy run app.lua; eddy queue peek jobs --json --limit 1")
    local next_message = json.decode(result.lines[2])
    assert.same({ "1", "ready", 0, 2 }, { result.lines[1], next_message.state, next_message.attempts, next_message.id })
  end)

  it("serves an urgent queue first, also what is pushed to it meanwhile", function()
    local app = [[eddy.loop("both", {
      from = eddy.source.priority { eddy.source.queue "urgent", eddy.source.queue "bulk" },
      script = function(event)
        if event.n == 1 then eddy.write("queue:urgent", { n = 9 }); eddy.sleep(1) end
        if event.n == 3 then eddy.shutdown() end
        return event.n
      end,
    })]]
    local script = "numbers 1 2 3 | push bulk; numbers 7 8 | push urgent; eddy run app.lua --clock virtual"
    assert.equal("7 8 1 9 2 3", words(shell(app, script)))
  end)

  it("is a new one for each test of `eddy test`", function()
    local spec = [[local eddy = require "eddy"
      for n = 2, 3 do
        it("sees only its own message", function()
          local seen = {}
          eddy.write("queue:jobs", n)
          eddy.loop("jobs", { from = "queue:jobs", script = function(event) seen[eddy.event().id] = event end })
          require("eddy.testing").advance "1s"
          assert.same({ n }, seen)
          eddy.write("queue:other", 0)
        end)
      end]]
    local script =
      "echo 1 | push jobs; mkdir tmp; TMPDIR=$PWD/tmp eddy test a_spec.lua >&2; echo $?; total jobs; ls tmp"
    local result = shell("", script, { files = { ["a_spec.lua"] = spec } })
    assert.equal("0 1", words(result), result.stderr)
  end)

  it("gives its space back", function()
    local script = [[yes '{"padding":"]]
      .. ("x"):rep(1000)
      .. [["}' | head -20000 | push jobs; du -sk eddy-data | cut -f1
      ]]
      .. DRAIN
      .. "; du -sk eddy-data | cut -f1"
    local result = shell("return function() end", script)
    assert.is_true(tonumber(result.lines[1]) > 19000 and tonumber(result.lines[2]) < 400, result.stdout)
  end)

  it("waits for space on a full disk, and runs no script again", function()
    local app = [[return function(event) return { n = event.n, padding = ("x"):rep(100000) } end]]
    local script = [[numbers $(seq 10) | push jobs; ulimit -Sf 300; start --from 'queue:jobs?drain=true' --to queue:out
      await 'grep -q unavailable log'; prlimit --pid $consumer --fsize=unlimited; wait $consumer; echo $?
      total jobs; total out]]
    assert.equal("0 0 10", words(shell(app, script)))
  end)

  it("fails a push to a full disk, and keeps what it had", function()
    local script = [[numbers 1 | push jobs; (ulimit -f 100; printf '"%0200000d"' 0 | push jobs); echo $?; total jobs]]
    local result = shell("", script)
    assert.equal("1 1", words(result))
    assert.matches("eddy%-data/eddy.db: [%a ]+", result.stderr)
  end)
end)

describe("eddy.write with options", function()
  it("delays a message, behind later ones", function()
    local app = [[eddy.loop("l", { from = "queue:jobs", script = function(n) print(n, eddy.now()) end })
      eddy.main(function()
        eddy.write("queue:jobs", 1, { delay = "10m" }); eddy.write("queue:jobs", 2, { delay = 0 })
        eddy.sleep "1h"; eddy.shutdown()
      end)]]
    assert.same({ "2\t0", "1\t600000" }, run.output(app))
  end)

  it("drops a message whose id its queue has had in the last 7 days, across runs", function()
    local app = [[eddy.main(function(run)
      for _, id in ipairs { 7, "7", "a", 7LL } do eddy.write("queue:jobs", run .. ":" .. id, { id = id }) end
      eddy.write("queue:other", run, { id = 7 })
      if run == "1" then return end
      eddy.sleep "6d"; eddy.write("queue:jobs", "early", { id = "a" })
      eddy.sleep "25h"; eddy.write("queue:jobs", "again", { id = "a" }); eddy.write("queue:jobs", "no", { id = "a" })
    end)]]
    local script =
      [[for run in 1 2; do eddy run app.lua --clock virtual -- $run; done; eddy queue peek jobs; total other
      sqlite3 eddy-data/eddy.db 'SELECT count(*) FROM push_ids']]
    assert.equal('"1:7" "1:a" "again" 1 1', words(shell(app, script)))
  end)

  for call, message in pairs {
    ['"queue:jobs", 1, { dealy = 5 }'] = "dealy",
    ['"queue:jobs", 1, { id = 1.5 }'] = "id must be an integer, or a string",
    ['"queue:jobs", 1, { delay = "soon" }'] = "delay must be",
    ['"queue:jobs", 1, "10m"'] = "must be a table",
    ['"out", 1, { delay = 5 }'] = "delay",
  } do
    it("refuses " .. call, function()
      local result = shell(("eddy.main(function() eddy.write(%s) end)"):format(call), "eddy run app.lua; echo $?; ls")
      assert.equal("1 app.lua", words(result))
      assert.matches(message, result.stderr, 1, true)
    end)
  end
end)

describe("eddy queue", function()
  it("pushes the lines around one that is not JSON, and names it", function()
    local result = shell("", "eddy queue push jobs --json; echo $?; eddy queue peek jobs", { input = "1\nnope\n2\n" })
    assert.same({ '{"pushed":2,"queue":"jobs"}', "1", "1", "2" }, result.lines)
    assert.matches("line 2 of standard input", result.stderr)
  end)

  it("pushes each element of a pretty-printed array as one line", function()
    local result = shell("", "push jobs; eddy queue peek jobs", { input = '\239\187\191[\r\n{"a":\r\n1},\r\n2\r\n]' })
    assert.same({ '{"a":  1}', "2" }, result.lines)
  end)

  it("counts and shows messages by state", function()
    local app = [[eddy.loop("slow", { from = "queue:jobs", backoff = "1h", script = function(event)
      assert(event.n ~= 1)
      eddy.sleep "1h"
    end })]]
    local script = [[numbers 1 2 $(yes 3 | head -20) | push jobs; numbers 1 | push other; start
      await 'eddy queue stats jobs --json | grep -q "delayed.:1,.leased.:[1-9]"'
      eddy queue peek jobs --json --limit 2 | sed 's/"pushed":[0-9]*,//'; kill -9 $consumer; wait $consumer
      eddy queue stats | cut -c1-45]]
    assert.same({
      '{"id":1,"state":"delayed","attempts":1,"event":{"n":1}}',
      '{"id":2,"state":"leased","attempts":0,"event":{"n":2}}',
      "QUEUE     READY   DELAYED    LEASED    POISON",
      "jobs         21         1         0         0",
      "other         1         0         0         0",
    }, shell(app, script).lines)
  end)

  it("retries the failed events of one queue, and leaves other records", function()
    local app = [[eddy.loop("failing", { attempts = 1, failed = "queue:broken", script = function() error "no" end })]]
    local script = "push jobs; echo 5 | push broken; "
      .. DRAIN
      .. [[; eddy queue retry jobs --from broken --json
      eddy queue peek jobs; eddy queue peek broken --json | cut -d, -f2,3,5]]
    local message = [[{"b": null, "a": 1.0,"event":"\u00e9"}]]
    local result = shell(app, script, { input = { message, "null" } })
    assert.same(
      { '{"queue":"jobs","retried":2}', message, "null", '"state":"ready","attempts":0,"event":5}' },
      result.lines
    )
  end)

  it("retries one failure by its event's id or its record's, and says if there is none", function()
    local app = [[eddy.loop("failing", { attempts = 1, script = function() error "no" end })]]
    local script = "numbers 1 2 3 | push jobs; "
      .. DRAIN
      .. [[;
      for id in 3 4 3; do eddy queue retry jobs --id $id; echo $?; done; eddy queue peek jobs; total jobs-poison]]
    local result = shell(app, script)
    assert.equal('0 0 1 {"n":3} {"n":1} 1', words(result))
    assert.matches("queue:jobs-poison has no failed event of queue:jobs with the id 3", result.stderr, 1, true)
  end)

  it("purges one queue, under a consumer too", function()
    local app = [[return function(event) print(event.n); while not eddy.fs.exists "go" do eddy.sleep(5) end end]]
    local script = [[numbers 1 | push jobs; numbers 9 | push other; start --from queue:jobs >out; await '[ -s out ]'
      eddy queue purge jobs --json; total jobs; touch go; numbers 2 | push jobs; await '[ $(total jobs) = 0 ]'; stop
      cat out; eddy queue peek other; sqlite3 eddy-data/eddy.db 'SELECT count(*) FROM blocks']]
    assert.equal('{"purged":1,"queue":"jobs"} 0 status 0 1 2 {"n":9} 1', words(shell(app, script)))
  end)

  for words_given, message in pairs {
    [""] = "queue needs push|stats|peek|retry",
    ["pop jobs"] = "not pop",
    ["peek"] = "needs the NAME of a queue",
    ["peek a b"] = "unexpected word b",
    ["push 'two words'"] = "the name of a queue must be",
    ["peek jobs --limit none"] = "--limit must be a whole number",
    ["stats jobs --limit 1"] = "--limit is for peek only",
  } do
    it("refuses `" .. words_given .. "`", function()
      local result = run.shell("eddy queue " .. words_given)
      assert.equal(2, result.status)
      assert.matches(message, result.stderr, 1, true)
    end)
  end
end)

describe("a keyed loop over a queue", function()
  it("gives a long backlog back at a shutdown, in order, and cuts no script short", function()
    local source = [[
      eddy.loop("l", { from = "queue:q?drain=true", key = "k", concurrency = 8, script = function(event)
        if event.n == 2 then eddy.shutdown() end
        print("begin", event.n)
        eddy.sleep "7s"
        print("end", event.n)
      end })]]
    local script = [[
      seq -f '{"k":1,"n":%g}' 20 | eddy queue push q 2>/dev/null
      eddy run app.lua --clock virtual 2>/dev/null | tail -1
      eddy queue peek q --limit 1 --json 2>/dev/null | grep -o '"attempts":0\|"n":[0-9]*']]
    assert.same({ "end\t3", '"attempts":0', '"n":4' }, run.output(source, { shell = script }))
  end)
end)
