local json = require "eddy.json"
local run = require "spec.support.run"
local served = require "spec.support.served"

local SCRIPT = [[
  local gate, open = eddy.future()
  local function script(event)
    if event.wait then eddy.log.info "waiting"; gate:await() end
    if event.fail then error "the secret detail" end
    if event.twice then eddy.emit(event) end
    return not event.drop and event or nil
  end
]]

describe("an HTTP source", function()
  it("takes a form for an event, unless the body is JSON that curl calls a form", function()
    local lines = served.shell(
      "return function(event) return event end",
      [[post() { curl -s $url/ "$@"; }
      post -d 'text=a+b%26c&n=1'; post -d ' {"a":"b=c"}'; post -d 7; post -d 'bad=%ff'
      post -d 'a=1' -H 'content-type: application/json' -o /dev/null -w '%{http_code}\n']],
      { flags = "--from http://:0/" }
    )
    assert.same({ n = "1", text = "a b&c" }, json.decode(table.remove(lines, 1)))
    assert.same({ '{"a":"b=c"}', "7", '{"bad":"\\\\xff"}', "400" }, lines)
  end)

  it("runs no event of a request that `verify` does not pass, and gives the others their headers", function()
    local app =
      [[eddy.loop("hooks", { scheduler = "pool", from = eddy.source.http("http://:0/", { verify = function(request)
        eddy.sleep(1)
        return request.headers["x-signature"] == assert(tonumber(request.body)) * 2 .. ""
      end }), script = function(n)
        local info = eddy.event()
        return { n, info.headers["x-signature"], eddy.now() - info.received < 60000 }
      end })]]
    local lines, result = served.shell(
      app,
      [[for body in 2 3 nope; do curl -s $url/ -H 'X-Signature: 4' -d $body -o /dev/null -w '%{http_code}\n'; done]]
    )
    assert.same({ { "200", "401", "500" }, { '[2,"4",true]' } }, { lines, result.printed })
  end)

  it("serves TLS, and refuses an https address with no certificate", function()
    local app = [[eddy.loop("l", { script = function() return eddy.event().source end,
      from = eddy.source.http("https://:0/", { tls = { cert = "server.pem", key = "server.key" } }) })]]
    local lines = served.shell(
      app,
      [[curl -s --cacert ca.pem https://127.0.0.1:$port/ -d 1
      eddy run :pick --from https://:0/ -- a 2>&1 | grep -c 'needs a certificate']],
      { before = served.CERTIFICATES }
    )
    assert.same({ '"https://:0/"', "1" }, lines)
  end)

  it("answers a POST with its results, or with why there are none", function()
    local lines, result = served.shell(
      SCRIPT .. "return script",
      [[
      post() { curl -s -w '%{http_code} %{content_type}\n' $url/in --data-binary "$@"; }
      post '{"b":1,"a":null}'
      post $'{"n":1}\n{"drop":true}\r\n{"twice":true}'
      post '[{"n":2},{"fail":true}]'
      post $'{"n":3}\n{oops' | cut -c1-7
      post '' | tail -1
      post '{}' -H 'Origin: https://other.example' | tail -1
      curl -s $url/in $url/other]],
      { flags = "--from http://:0/in --failed failed.jsonl", keep = { "failed.jsonl" } }
    )
    assert.same({
      '{"b":1,"a":null}',
      "200 application/json",
      '{"n":1}',
      '{"twice":true}',
      '{"twice":true}',
      "200 application/x-ndjson",
      '{"failed":[2]}',
      "500 application/json",
      "line 2:",
      "400 tex",
      "400 text/plain; charset=utf-8",
      "403 text/plain; charset=utf-8",
      "Method Not Allowed",
      "Not Found",
    }, lines)
    assert.same({ '{"b":1,"a":null}', '{"n":1}', '{"twice":true}', '{"twice":true}', '{"n":2}' }, result.printed)
    assert.same({ fail = true }, json.decode(result.files["failed.jsonl"]).event)
    assert.equal(0, result.status)
  end)

  it("answers 503 when full or stopped, and shares its port with a server", function()
    local lines = served.shell(
      "",
      [[
      vacate
      start app shared.lua -- $port; app=$pid; opened
      token='Authorization: Bearer a+b'
      post() { curl -s -o /dev/null -w '%{http_code} %header{retry-after}\n' $url/in -H "$token" -d "$1"; }
      post '[{"wait":true},{},{}]' >first &
      await 'grep -q waiting app.log'
      post '{}'; curl -s $url/open; wait $!; cat first; post '{}'
      curl -s $url/stop; post '{}'; curl -s $url/start; post '{}'; curl -s $url/in -d '{}']],
      {
        files = {
          ["shared.lua"] = 'local eddy = require "eddy"; ' .. SCRIPT .. [[
          local from = "http://127.0.0.1:" .. eddy.args[1] .. "/in?queue=2&token=a+b"
          local loop = eddy.loop("in", { from = from, script = script })
          eddy.http.server("web", { listen = eddy.args[1], routes = {
            ["/open"] = function() open() end, ["/stop"] = function() loop:stop() end,
            ["/start"] = function() loop:start() end,
          } })]],
          ["free.lua"] = 'require("eddy.http").server("free", { listen = 0, routes = {} })',
        },
        app = "free.lua",
      }
    )
    assert.same({ "503 1", "200 ", "200 ", "503 1", "200 ", "this needs the right bearer token" }, lines)
  end)
end)

describe("an HTTP destination", function()
  local RECEIVER = [[
    local outages = {}
    http.server("receiver", { listen = eddy.args[1] or 0, routes = { ["POST /out"] = function(request)
      local result = request:json()
      if result.refuse or result.error and result.event.n == 3 then return http.response(422, "not this one") end
      if result.outage and not outages[result.outage] then
        outages[result.outage] = true
        return http.response(result.outage)
      end
      print(request.headers["x-key"] or request.headers["content-type"], request.body)
      if result.encoding then return http.response(200, "thanks", { ["content-encoding"] = result.encoding }) end
    end } })]]

  local function send(source, script, input)
    return served.shell(
      RECEIVER,
      script,
      { files = { ["send.lua"] = 'local eddy = require "eddy"; ' .. source, input = input } }
    )
  end

  it("takes a success whose body cannot be unzipped", function()
    local input = '{"encoding":"UTF-8"}\n{"encoding":"gzip"}\n'
    local lines, result =
      send("return eddy.json.copy", "timeout 20 eddy run send.lua --to $url/out <input; echo $?", input)
    assert.same({ { "0" }, 2 }, { lines, #result.printed })
  end)

  it("retries an outage without running the script again, and fails only a refused event", function()
    local lines, result = send(
      [[
      local to = { eddy.args[1], headers = { ["X-Key"] = "k" } }
      eddy.loop("send", { to = to, failed = "-", script = function(event) print("ran", event.n); return event end,
        on_success = function(value) print("stored", value.n) end, on_failure = function(err) print(err.status) end })]],
      [[eddy run send.lua -- $url/out <input 2>log | sed s/$port/PORT/ | sort; grep -c 'will be retried' log]],
      '{"n":1,"outage":503}\n{"n":2,"refuse":true}\n{"n":3,"outage":429}\n'
    )
    assert.same({
      "422",
      "ran\t1",
      "ran\t2",
      "ran\t3",
      "stored\t1",
      "stored\t3",
      '{"attempts":1,"error":{"kind":"failed","message":"POST http://127.0.0.1:PORT/... answered 422: not this one"},'
        .. '"event":{"n":2,"refuse":true},"id":2,"source":"-"}',
      "2",
    }, lines)
    assert.same({ 'k\t{"n":1,"outage":503}', 'k\t{"n":3,"outage":429}' }, result.printed)
  end)

  it("sends a refused message to its poison queue, and a rule's refused result to failed or to that queue", function()
    local lines, result = send(
      "return function(event) return event end",
      [[
      eddy queue push jobs <input 2>/dev/null
      eddy run send.lua --from 'queue:jobs?drain=true' --to $url/out 2>/dev/null
      eddy queue peek jobs-poison | grep -c 'answered 422'; eddy queue peek jobs 2>/dev/null | wc -l
      echo 'return require("eddy.cep").rule("all", { on = {}, run = function(event) return event end })' >rule.lua
      eddy run rule.lua --to $url/out --failed - <input 2>/dev/null | grep -c 'answered 422'
      eddy queue push ruled <input 2>/dev/null
      eddy run rule.lua --from 'queue:ruled?drain=true' --to $url/out 2>/dev/null
      eddy queue peek ruled-poison | grep -c 'answered 422']],
      '{"refuse":true}\n{"n":1}\n'
    )
    assert.same({ { "1", "0", "1", "1" }, 3 }, { lines, #result.printed })
  end)

  it("holds results until a receiver that was down is back", function()
    local lines, result = send(
      "return function(event) return event end",
      [[
      vacate
      seq -f '{"n":%g}' 3000 | eddy run send.lua --to $url/out 2>log & sender=$!
      await 'grep -q "will be retried" log'
      start app app.lua -- $port; app=$pid
      wait $sender; echo $?]]
    )
    assert.same({ "0" }, lines)
    assert.same({ 3000, 'application/json\t{"n":3000}' }, { #result.printed, result.printed[3000] })
  end)

  it("does not flood the log when a receiver throttles every other request", function()
    local source = [[
      local http, count = require "eddy.http", 0
      local server = http.server("web", { listen = 0, routes = { ["POST /"] = function()
        count = count + 1
        return http.response(count % 2 == 1 and 429 or 204)
      end } })
      eddy.main(function() for n = 1, 20 do eddy.write(server:url(), n) end; print(count); eddy.shutdown() end)]]
    local result = run.app(source)
    local function logged(text) return select(2, result.stderr:gsub(text, "")) end
    assert.same({ "40\n", 3, 3 }, { result.stdout, logged "will be retried", logged "available again" })
  end)

  it("gives up at a second signal, and says so", function()
    local lines = send(
      "return function(event) return event end",
      [[
      vacate
      echo 1 | eddy run send.lua --to $url/out 2>log & sender=$!
      await 'grep -q "will be retried" log'
      while kill $sender 2>/dev/null; do sleep 0.05; done
      tail -1 log | cut -d' ' -f3-]]
    )
    assert.same({ 'loop "send": the shutdown cut 1 event short' }, lines)
  end)

  it("raises a refusal at eddy.write, and fails the run if a failure's record is refused", function()
    local lines, result = send(
      [[
      eddy.loop("send", { failed = eddy.args[1], script = function() error "no" end })
      eddy.main(function(url)
        local refused, taken = eddy.task(eddy.write, url, { refuse = true }), eddy.task(eddy.write, url, { n = 1 })
        print(select(2, pcall(refused.await, refused)).status, (pcall(taken.await, taken)))
      end)]],
      [[eddy run send.lua -- $url/out <input 2>log; echo $?; grep -c 'line 2 of .* was not stored' log]],
      '{"n":2}\n{"n":3}\n'
    )
    assert.same({ "422\ttrue", "1", "1" }, lines)
    assert.equal(2, #result.printed)
  end)

  it("does not load with a bad URL or header", function()
    assert.equal(2, run.app("return print", { flags = "--to 'http://a b'" }).status)
    assert.equal(2, run.app([[eddy.loop("a", { script = print, to = { "http://a", headers = { a = "\n" } } })]]).status)
  end)
end)

it("does not wait in a drain for a port that the drain has closed", function()
  local result = run.app [[
    local server = require("eddy.http").server("web", { listen = 0, routes = { ["/"] = function() end } })
    eddy.main(function()
      local url = server:url()
      eddy.shutdown()
      print(select(2, pcall(eddy.write, url, 1)).kind, eddy.now())
    end)]]
  assert.same({ 0, { "io\t0" } }, { result.status, result.lines })
end)
