local azure = require "spec.support.azure"
local json = require "eddy.json"
local run = require "spec.support.run"
local SHELL = require("spec.support.queues").SHELL

local DRAIN = 'eddy run app.lua --from "azure:$Q?drain=true"'
-- Only for the specs that wait for a lease, since a busy emulator can let this one run out.
local DRAIN_BRIEFLY = 'eddy run app.lua --from "azure:$Q?drain=true&lease=1s"'
local IDENTITY = "return function(event) return event end"
local TRICKY = { '{"z":"<a> & \\"b\\" é ]]>","a":null,"id":12345678901234567890}', "1234", "true", '"\239\191\191"' }

local function shell(app, script, input)
  return run.app(app, { shell = SHELL .. azure.prelude() .. script, input = input })
end

local function words(result) return table.concat(result.lines, " ") end

describe("an Azure queue", function()
  setup(azure.start)
  teardown(azure.stop)

  it("carries CSV", function()
    local script =
      'eddy run app.lua --to "azure:$Q?format=csv"; eddy run app.lua --from "azure:$Q?format=csv&drain=true"'
    local row = '{"a":1,"b":"<é>,\\n=x"}'
    assert.same({ row }, shell(IDENTITY, script, { row }).lines)
  end)

  require "spec.support.conformance"(it, assert, {
    from = '"azure:" .. os.getenv "Q" .. "?lease=1s"',
    has_lease = true,
    shell = function()
      return azure.prelude()
        .. [[
          put() { send; }
          pending() { sdk count; }
          failures() { sdk take $Q-poison; }
          away() { sdk 'gate?state=dropped'; }
          back() { await 'grep -q unavailable log'; sdk 'gate?state=open'; }
        ]]
    end,
  })

  for _, encoding in ipairs { "base64", "text" } do
    it("reads what Microsoft's client wrote as " .. encoding, function()
      local lines = { unpack(TRICKY, 1, 3) }
      local result = shell(IDENTITY, "send encoding=" .. encoding .. "; " .. DRAIN .. "; sdk count", lines)
      assert.same({ TRICKY[1], TRICKY[2], TRICKY[3], "0" }, result.lines)
      assert.equal("", result.stderr)
    end)

    it("writes " .. encoding .. " that Microsoft's client reads, and makes the queue", function()
      local script = ('eddy run app.lua --to "azure:$Q?encoding=%s"; sdk take?encoding=%s'):format(encoding, encoding)
      local result = shell(IDENTITY, script, TRICKY)
      assert.equal(json.decode(TRICKY[4]), json.decode(table.remove(result.lines)))
      assert.same({ unpack(TRICKY, 1, 3) }, result.lines)
    end)
  end

  it("fetches in batches, and evaluates the app once", function()
    -- On the real clock, a slow machine would make it a slow consumer, which fetches little ahead.
    local script = "numbers $(seq 100) | send; " .. DRAIN .. " --clock virtual; sdk requests | grep -c GET"
    local result = shell("print 'loaded'; return function() end", script)
    assert.same({ 2, "loaded" }, { #result.lines, result.lines[1] })
    assert.is_true(tonumber(result.lines[2]) < 60, result.lines[2])
  end)

  it("renews the messages that it has fetched and not begun", function()
    local app = [[eddy.loop("keyed", { key = function() return 1 end, concurrency = 3, script = function(event)
      if event.n == 1 then print "begun"; os.execute "until [ -e go ]; do sleep 0.01; done" end
      return eddy.event().attempt
    end })]]
    local script = "numbers 1 2 3 | send; "
      .. DRAIN_BRIEFLY
      .. [[ --to out &
      await '(($(sdk requests | grep -c PUT) >= 12))'; sdk visible >seen; touch go; wait $!; cat seen out]]
    assert.equal("begun 0 1 1 1", words(shell(app, script)))
  end)

  it("poisons a message by its delivery count without running it, and spares those fetched behind it", function()
    local script = "numbers 1 2 3 | send; sdk abandon?times=5; " .. DRAIN .. "; sdk take $Q-poison"
    local result = shell("return function(event) return event.n end", script)
    local record = json.decode(table.remove(result.lines))
    assert.same({ "2 3", { n = 1 }, 5 }, { words(result), record.event, record.attempts })
  end)

  it("poisons a message that kills the process, and none of its neighbours", function()
    local app = [[eddy.loop("fragile", { concurrency = 4, attempts = 2, to = "out", script = function(event)
      eddy.sleep(event.n == 2 and 10 or 50)
      if event.n == 2 then os.execute "kill -9 $PPID" end
      return event.n
    end })]]
    local script = "numbers 1 2 3 4 | send; until " .. DRAIN_BRIEFLY .. "; do :; done; sort -u out; sdk take $Q-poison"
    local result = shell(app, script)
    assert.same({ n = 2 }, json.decode(table.remove(result.lines)).event)
    assert.equal("1 3 4", words(result))
  end)

  it("poisons a body that is not JSON", function()
    local result = shell(IDENTITY, "send encoding=text; " .. DRAIN .. "; sdk take $Q-poison", { "hello there", "5" })
    assert.same({ "5", "hello there" }, { result.lines[1], json.decode(result.lines[2]).raw })
  end)

  it("fails an event whose result is over the size limit, and stores one that is at it", function()
    local app = [[return function(size) return ("x"):rep(size - 2) end]]
    local script = 'eddy run app.lua --to "azure:$Q" --failed failed; sdk take | wc -c; cat failed'
    local result = shell(app, script, { "49153", "49152" })
    local record = json.decode(result.lines[2])
    assert.same({ "49153", 49153 }, { result.lines[1], record.event })
    assert.matches("up to 65536 bytes, and this one has 65540 as base64", record.error.message)
  end)

  it("poisons a message as it is if the record of its failure is over the limit", function()
    local app = [[eddy.loop("failing", { attempts = 1, script = function() error "no" end })]]
    local body = '"' .. ("x"):rep(49150) .. '"'
    assert.same({ "0", body }, shell(app, "send; " .. DRAIN .. "; sdk count; sdk take $Q-poison", { body }).lines)
  end)

  it("backs off while it is throttled, at either end", function()
    local script = [[numbers 1 | send; sdk gate?state=busy; sdk gate?state=busy $Q-out
      start --from "azure:$Q?drain=true" --to azure:$Q-out
      await 'grep -q "$Q is.*ServerBusy" log'; sdk gate?state=open
      await 'grep -q "$Q-out is.*ServerBusy" log'; sdk gate?state=open $Q-out; wait $consumer; echo $?; sdk take $Q-out]]
    assert.equal('0 {"n":1}', words(shell(IDENTITY, script)))
  end)

  it("does not hold up the sources behind it while it gives no answer", function()
    local app = [[eddy.loop("both", { from = eddy.source.priority { "azure:" .. os.getenv "Q", "in" },
      script = function(n) print(n) end })]]
    local script = "sdk gate?state=silent; echo 7 >in; start >out; await '[ -s out ]'; cat out log"
    assert.same({ "7" }, shell(app, script).lines)
  end)

  it("asks an empty queue less and less often", function()
    local app = [[eddy.loop("idle", { script = print }); eddy.main(function() eddy.sleep "20s"; eddy.shutdown() end)]]
    local result = shell(app, "send </dev/null; eddy run app.lua --from azure:$Q --clock virtual; sdk requests | wc -l")
    assert.same({ "16" }, result.lines)
  end)

  it("works with a shared access signature, also one that may not read the count", function()
    local script = [[send </dev/null; endpoint=${AZURE_STORAGE_CONNECTION_STRING#*QueueEndpoint=}
      export OTHER="QueueEndpoint=${endpoint}SharedAccessSignature=$(sdk sas?permissions=aup)"
      unset AZURE_STORAGE_CONNECTION_STRING
      numbers 1 | eddy run app.lua --to "azure:$Q?connection=OTHER"
      eddy run app.lua --from "azure:$Q?connection=OTHER&drain=true"; echo $?; sdk count]]
    assert.equal('{"n":1} 0 0', words(shell(IDENTITY, script)))
  end)

  it("ends with the service's reason if the key is wrong, and shows no secret", function()
    local script = [[AZURE_STORAGE_CONNECTION_STRING+=AccountKey=c2VjcmV0c2VjcmV0
      ]] .. DRAIN .. "; echo $?; echo 1 | eddy run app.lua --to azure:$Q; echo $?"
    local result = shell(IDENTITY, script)
    assert.equal("1 1", words(result))
    assert.equal(2, select(2, result.stderr:gsub("answered 403 Auth", "")))
    assert.is_nil(result.stderr:find "c2VjcmV0")
  end)

  it("ends the run, and blames no message, for a 400 that every message would get", function()
    local script = [[numbers 1 2 | push jobs; sdk gate?state=https
      eddy run app.lua --from 'queue:jobs?drain=true' --to azure:$Q; echo $?; total jobs; total jobs-poison]]
    local result = shell(IDENTITY, script)
    assert.equal("1 2 0", words(result))
    assert.matches("AccountRequiresHttps", result.stderr)
  end)

  it("spends no attempt on a fetch that timed out and yet took effect", function()
    local app = [[eddy.loop("l", { attempts = 1, script = function()
      return { eddy.event().attempt, math.abs(eddy.now() - eddy.event().received) < 60000 } end })]]
    local script = [[numbers 1 | send; sdk gate?state=timeout; start --from "azure:$Q?drain=true&lease=1s" >out
      await '(($(sdk requests | grep -c GET) >= 7))'; sdk gate?state=open; wait $consumer; cat out; sdk count $Q-poison]]
    assert.equal("[1,true] 0", words(shell(app, script)))
  end)

  it(
    "tells a skewed clock from a wrong key",
    function() assert.matches("date header too old", shell(IDENTITY, "sdk gate?state=skewed; " .. DRAIN).stderr) end
  )

  it("serves the example", function()
    local script = ([[for q in orders-eu orders-us; do numbers 1 2 | sed "s/n/total\":5,\"id/" | sdk send $q @-; done
      echo '{"id":9,"total":900}' | push urgent; eddy run %s -- drain; sdk count orders-eu; sdk count orders-us
      total urgent]]):format(run.quote(require("lfs").currentdir() .. "/examples/azure-orders.lua"))
    local result = shell("", script)
    assert.same({ 8, "queue:urgent" }, { #result.lines, json.decode(result.lines[1]).from }, result.stderr)
    assert.same({ "0", "0", "0" }, { unpack(result.lines, 6) })
  end)
end)

describe("an Azure connection string", function()
  local parse = require("eddy.connectors.azure.account").parse

  it("gives the endpoint", function()
    for text, endpoint in pairs {
      ["AccountName=shop;AccountKey=a2V5"] = "https://shop.queue.core.windows.net",
      ['"accountname = shop; AccountKey=a2V5 ;EndpointSuffix=example.test"\r\n'] = "https://shop.queue.example.test",
      ["QueueEndpoint=https://example.test/;SharedAccessSignature=?sv=1&sig=a%3D"] = "https://example.test",
      ["UseDevelopmentStorage=true"] = "http://127.0.0.1:10001/devstoreaccount1",
    } do
      assert.equal(endpoint, assert(parse(text)).endpoint)
    end
  end)

  for text, message in pairs {
    [""] = "needs a connection string in AZURE_STORAGE_CONNECTION_STRING",
    ["hunter2"] = "neither a QueueEndpoint nor an AccountName",
    ["AccountName=shop"] = "needs an AccountName and an AccountKey",
    ["AccountName=shop;AccountKey=hunter2"] = "AccountKey that is not base64",
  } do
    it("is refused when the app loads: " .. message, function()
      local script = ("AZURE_STORAGE_CONNECTION_STRING='%s' eddy check app.lua --from azure:jobs"):format(text)
      local result = run.app("return print", { shell = script })
      assert.same({ 2 }, { result.status, result.stderr:find "hunter2" })
      assert.matches(message, result.stderr, 1, true)
    end)
  end
end)
