local run = require "spec.support.run"
local served = require "spec.support.served"

local APP = [[
  local Slots = eddy.channel("Slots", { on_slot = { "any", "string?" } })
  local Store = eddy.channel("Store", { get = { "string", returns = "any" }, open = {} })
  local gate, open = eddy.future()
  Store:subscribe("memory", { open = function() open "opened" end, get = function(key)
    if key == "later" then return gate end
    if key == "bad" then error { message = "the secret detail", code = 7 } end
    if key == "nan" then return 0 / 0 end
    if key ~= "none" then return { key = key, role = eddy.args[1] } end
  end })
  if eddy.args[1] ~= "caller" then
    Slots:subscribe("printer", { on_slot = function(slot)
      print(slot)
      if slot == eddy.args[2] then eddy.exit() end
    end })
  end
  local slots, store = Slots:publisher(), Store:publisher()
  eddy.main(function(_, _, code) load("local eddy, slots, store = ...; " .. (code or ""))(eddy, slots, store) end)
]]

-- `client ROLE LAST_SLOT CODE` runs the same app, connected.
local CLIENT = 'client() { eddy run app.lua --connect Slots,Store=$url -- "$@"; }\n'
local function split(script, before)
  return served.shell(APP, CLIENT .. script, { flags = "--serve Slots,Store=0 -- server", before = before })
end

describe("a served channel", function()
  it("takes calls from curl, and gives it the feed", function()
    local lines, result = split [[
      post() { curl -s -w '%{http_code}\n' $url/$1 -d "$2" "${@:3}"; }
      curl -sN $url/Slots -H 'Accept: text/event-stream' >events &
      await '[ -s events ]'
      post Slots/on_slot '["a\n\ndata: b",null]'; post Store/get '["k"]'; post Store/get '["none"]'; post Store/open ''
      post Store/get '[1]'; post Store/get '{}'; post Store/get '["bad"]'; post Store/put '[]'
      post Store/get '["k"]' -H 'Origin: https://other.example' | tail -1
      curl -s -o /dev/null -w '%{http_code}\n' $url/Slots -H 'Host: rebound.example'
      await 'grep -q ^id events'; grep ^data events]]
    assert.same({
      "204",
      '{"key":"k","role":"server"}',
      "200",
      "null",
      "200",
      "204",
      "Store.get: argument 1 must be of type string; got 1",
      "400",
      "the arguments must be a JSON array",
      "400",
      "Internal Server Error",
      "500",
      "Not Found",
      "404",
      "403",
      "403",
      'data: {"channel":"Slots","method":"on_slot","args":["a\\n\\ndata: b",null]}',
    }, lines)
    assert.matches("the secret detail", result.log)
  end)

  it("answers a connected app's futures, in whatever order they settle", function()
    local lines = split [[client caller - '
      local later = store.get "later"
      print(store.get("k"):await().role, store.get("none"):await())
      store.open()
      print(later:await())
      local _, err = pcall(function() store.get("bad"):await() end)
      print(err.kind, err.message, err.value.code)
      print(select(2, pcall(function() store.get("nan"):await() end)).kind, select(2, pcall(slots.on_slot, 0 / 0)).kind)']]
    assert.same({ "server\tnil", "opened", "failed\tthe secret detail\t7", "invalid\tinvalid" }, lines)
  end)

  it("gives every call once and in order to the subscribers on both sides, past the feed's backlog", function()
    local lines, result = split [[
      client both end 'for n = 1, 20000 do slots.on_slot(n, ("x"):rep(1000)) end; slots.on_slot "end"' >both.out
      (seq 20000; echo end) | cmp - both.out && echo same]]
    assert.same({ { "same" }, 20001, "20000" }, { lines, #result.printed, result.printed[20000] })
  end)

  it("keeps a connected subscriber that takes nothing for longer than read_timeout", function()
    local source = [[
      local Slots = eddy.channel("Slots", { on_slot = { "number", "string" } })
      local Start = eddy.channel("Start", { go = {} })
      if eddy.args[1] ~= "client" then
        http.server("web", { listen = eddy.args[1] or 0, routes = {}, read_timeout = 100 })
        return Start:subscribe("source", { go = function()
          for n = 1, 3000 do Slots:publisher().on_slot(n, ("x"):rep(10000)) end
        end })
      end
      local count, connected = 0, Slots:publisher()
      Slots:subscribe("slow", { on_slot = function(n)
        if n == 0 then return Start:publisher().go() end
        if n == 1 then eddy.sleep(1000) end
        count = count + 1
        if n == 3000 then print(count); eddy.exit() end
      end }, { queue = 1 })
      eddy.main(function() connected.on_slot(0, "") end)]]
    local lines = served.shell(
      source,
      [[
      vacate
      start app app.lua --serve Slots,Start=$port -- $port; app=$pid
      eddy run app.lua --connect Slots,Start=$url -- client 2>client.log]]
    )
    assert.same({ "3000" }, lines)
  end)

  it("has publishers wait for as long as the other process takes, with a bounded number of calls queued", function()
    local source = [[
      local forwarder, told, taken = require("eddy.channel.forwarder").new(), 0, 0
      forwarder:declare("slow", function(n)
        if n == 1 then eddy.sleep "1h"; print(told) end
        taken = taken + (n == taken + 1 and 1 or 0)
      end)
      eddy.main(function()
        for n = 1, 150000 do forwarder:tell(n); told = n end
        forwarder:request(0):await()
        print(taken)
      end)]]
    assert.same({ "65536", "150000" }, run.output(source))
  end)

  it("fails futures and queues other calls while it is down, and comes back by itself", function()
    local lines, result = split [[
      vacate
      client both end '
        slots.on_slot(1); slots.on_slot(2)
        print(select(2, pcall(function() store.get("k"):await() end)).kind)
        while not pcall(function() store.get("k"):await() end) do eddy.sleep(10) end' >both.out 2>both.log & both=$!
      await '[ -s both.out ]'
      start app app.lua --serve Slots,Store=$port -- server
      await 'grep -q 2 both.out && grep -q 2 app.out'
      # An answer shows that the server has also confirmed those calls, which would otherwise go to the next one too.
      curl -s -o /dev/null $url/Store/get -d '["k"]'
      kill -9 $pid; wait $pid 2>/dev/null
      cat app.out
      start app app.lua --serve Slots,Store=$port -- server - 'slots.on_slot(3); slots.on_slot "end"'; app=$pid
      wait $both; echo $?; cat both.out]]
    assert.same({ "1", "2", "0", "io", "1", "2", "3", "end" }, lines)
    assert.same({ "3", "end" }, result.printed)
  end)

  it("fails a future that is open at a break, and reports the calls that a shutdown leaves", function()
    local lines = split [[
      client caller - '
        local later = store.get "later"
        print(store.get("k"):await().key)
        print(select(2, pcall(later.await, later)).kind)
        slots.on_slot(1); eddy.sleep(20); eddy.shutdown { now = true }' >caller.out 2>caller.log & caller=$!
      await '[ -s caller.out ]'
      kill -9 $app; wait $app 2>/dev/null; wait $caller; echo $?; cat caller.out; grep -o '1 call may not.*' caller.log
      start app app.lua --serve Slots=0; app=$pid]]
    assert.same({ "1", "k", "io", "1 call may not have arrived" }, lines)
  end)

  it("does not run a batch twice that is sent again", function()
    local _, result = split [=[
      for calls in '[[1,"on_slot",[1]]]' '[[1,"on_slot",[1]],[2,"on_slot",[2]]]'; do
        curl -s "$url/Slots?link=a" -d $calls
      done]=]
    assert.same({ "1", "2" }, result.printed)
  end)

  it("needs the token, and never logs it", function()
    local lines, result = split(
      [[
      curl -s -o /dev/null -w '%{http_code}\n' $url/Store/get -d '["k"]' $url/Slots -o /dev/null
      client caller - 'print(store.get("k"):await().key)'
      EDDY_TOKEN=wr0ng client caller - 'store.get("k"):await()' 2>&1 | grep -o -e 'answered 401' -e wr0ng]],
      "export EDDY_TOKEN=s3cret"
    )
    assert.same({ "401", "401", "k", "answered 401" }, lines)
    assert.equal("", result.log)
  end)

  it("does not load with flags that are wrong or unsafe", function()
    for flags, message in pairs {
      ["--serve Slots=0.0.0.0:0"] = "without EDDY_TOKEN only loopback is served",
      ["--serve Slot=0"] = 'did you mean "Slots"',
      ["--connect Slots"] = "--connect takes CHANNEL,CHANNEL=URL",
    } do
      local result = run.app(APP, { shell = "EDDY_TOKEN= eddy check app.lua " .. flags })
      assert.equal(2, result.status)
      assert.matches(message, result.stderr, 1, true)
    end
  end)
end)
