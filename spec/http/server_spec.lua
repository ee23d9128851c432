local run = require "spec.support.run"
local served = require "spec.support.served"

local function app(settings)
  return [[
    local count, gate, open = 0, eddy.future()
    local server
    server = http.server("web", { listen = 0, ]] .. (settings or "") .. [[ routes = {
      ["GET /"] = function() count = count + 1; return count .. "\n" end,
      ["POST /orders/:id"] = function(r) return http.response(201, { id = r.params.id, got = r:json() }) end,
      ["GET /orders/new"] = function() return "form\n" end,
      ["GET /files/*name"] = function(r) return r.params.name .. "\n" end,
      ["/echo"] = function(r) return { r.method, r.query.q, r.headers["x-a"], r.body, r.peer } end,
      ["GET /whole"] = function(r) return r.query.copy and { eddy.json.copy(r).headers["x-a"] } or r end,
      ["GET /dated"] = function() return http.response(200, "", { Date = "then" }) end,
      ["POST /size"] = function(r) return #r.body end,
      ["GET /none"] = function() end,
      ["GET /big"] = function() return ("x"):rep(1e6) end,
      ["GET /fail"] = function() error("the secret detail") end,
      ["GET /nan"] = function() return { 0 / 0 } end,
      ["GET /header"] = function(r) return http.response(200, "", { ["x-got"] = r.query.q }) end,
      ["GET /wait"] = function() eddy.log.info "waiting"; return gate:await() end,
      ["GET /slow"] = function() eddy.log.info "waiting"; repeat eddy.sleep(5) until io.open "go"; return "done" end,
      ["GET /spin"] = function() while true do end end,
      ["GET /open"] = function() open "opened" end,
      ["GET /stop"] = function() server:stop(); return "stopping\n" end,
      ["GET /cell"] = function() return require("eddy.runtime.cell").id end,
      ["GET /memory"] = function() jit.flush(); collectgarbage(); collectgarbage(); return collectgarbage "count" end,
      ["GET /stream"] = function(r)
        return http.response(200, function(write)
          write "a"; eddy.sleep(1); write ""; write "b\n"
          assert(not r.query.fail)
        end)
      end,
    } })]]
end

describe("an HTTP server", function()
  it("routes what curl sends", function()
    local lines, result = served.shell(
      app(),
      [[
      ask() { curl -s -w '%{http_code} %{content_type}\n' "$@"; }
      ask $url/; ask $url/orders/a%2Fb -d '{"z":1,"a":null}'; ask $url/orders/new; ask $url/files/a/b%20c
      ask -X PUT "$url/echo?q=a+b%26" -H 'X-A: 1' -H 'x-a: 2' -d hi; ask $url/none; ask $url/nowhere
      curl -si $url/orders/new -X DELETE | tr -d '\r' | grep -e HTTP -e allow
      curl -sI $url/big | tr -d '\r' | grep length
      curl -s -w '%{num_connects}\n' $url/none $url/none
      curl -s --http2 $url/ $url/; curl -s $url/stream; curl -s -0 $url/stream]]
    )
    assert.same({
      "1",
      "200 text/plain; charset=utf-8",
      '{"got":{"z":1,"a":null},"id":"a/b"}201 application/json',
      "form",
      "200 text/plain; charset=utf-8",
      "a/b c",
      "200 text/plain; charset=utf-8",
      '["PUT","a b&","1, 2","hi","127.0.0.1"]200 application/json',
      "204 ",
      "Not Found",
      "404 text/plain; charset=utf-8",
      "HTTP/1.1 405 Method Not Allowed",
      "allow: GET, HEAD, POST",
      "content-length: 1000000",
      "1",
      "0",
      "2",
      "3",
      "ab",
      "ab",
    }, lines)
    assert.same({ 0, "" }, { result.status, result.log })
  end)

  it("copies and writes a request with the parts that were not read, and sends one date", function()
    local lines = served.shell(
      app(),
      [[curl -s -w '\n' -H 'X-A: 1' -H Host: -H Accept: -A '' -0 $url/whole?q=2 $url/whole?copy=1
      curl -si $url/dated | grep -ci ^date]]
    )
    assert.same({
      '{"body":"","headers":{"x-a":"1"},"method":"GET","params":{},"path":"/whole","peer":"127.0.0.1","query":{"q":"2"}}',
      '["1"]',
      "1",
    }, lines)
  end)

  it("answers an error with a plain 500, and bad JSON with a 400", function()
    local lines, result = served.shell(
      app(),
      [[
      curl -s $url/fail $url/nan "$url/header?q=a%0D%0Aset-cookie:+b"
      curl -s -o /dev/null -w '%{http_code}\n' $url/orders/1 -d '{oops'
      curl -s "$url/stream?fail"; echo $?]]
    )
    local failed = "Internal Server Error"
    assert.same({ failed, failed, failed, "400", "ab", "18" }, lines)
    assert.matches('server "web": GET /fail failed: app.lua:%d+: the secret detail', result.log)
    assert.matches('the header "x%-got" holds a line break', result.log)
  end)

  it("keeps pipelined requests in order, however they are split", function()
    local lines = served.node(
      app(),
      [[
      const socket = await connect();
      socket.write('GET / HTTP/1.1\r\nHost: localhost\r\n\r\nGET /wait HTTP/1.1\r\nHost: localhost\r\n\r\n' +
        'HEAD /big HTTP/1.1\r\nHost: localhost\r\n\r\n');
      await until(() => socket.text.endsWith('1\n'));
      const chunked = 'POST /size HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n' +
        '3\r\nabc\r\n2\r\nde\r\n0\r\nX: y\r\n\r\n';
      await text('/open');
      for (const byte of chunked) await new Promise((done) => socket.write(byte, () => setImmediate(done)));
      socket.end('GET http://host/ HTTP/1.0\r\n\r\n');
      await socket.gone;
      say(JSON.stringify(socket.text.split(/HTTP\/1.1 200.*?\r\n\r\n/s)));
      say(statuses(await exchange('GET /big HTTP/1.1\r\nHost: localhost\r\n\r\n'.repeat(20))).split(' ').length);]]
    )
    assert.same({ '["","1\\n","opened","","5","2\\n"]', "20" }, lines)
  end)

  it("refuses what is malformed or too large", function()
    local lines = served.node(
      app "max_body = 1000,",
      [[
      const post = 'POST /size HTTP/1.1\r\nHost: localhost\r\n';
      for (const request of [
        'nonsense\r\n\r\n',
        `${post}Content-Length: 3\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n`,
        `${post}Content-Length : 3\r\n\r\nabc`,
        `${post}X y: z\r\n\r\n`,
        `${post}${'X: y\r\n'.repeat(1001)}\r\n`,
        `${post}X: ${'a'.repeat(70000)}\r\n\r\n`,
        `GET /${'a'.repeat(70000)} HTTP/1.1\r\nHost: localhost\r\n\r\n`,
        `${post}Content-Length: 3000000\r\n\r\n${'a'.repeat(3e6)}`,
        `${post}Transfer-Encoding: chunked\r\n\r\n${'1\r\na\r\n'.repeat(1001)}0\r\n\r\n`,
        `${post}Expect: 100-continue\r\nContent-Length: 1001\r\n\r\n`,
        `${post}Content-Length: 1000\r\n\r\n${'a'.repeat(1000)}`,
      ]) say(statuses(await exchange(request)));
      const socket = await connect();
      socket.write(`${post}Expect: 100-continue\r\nContent-Length: 2\r\n\r\n`);
      await until(() => socket.text);
      socket.end('ab');
      await socket.gone;
      say(statuses(socket.text));]]
    )
    assert.same({ "400", "400", "400", "400", "431", "431", "414", "413", "413", "413", "200", "100 200" }, lines)
  end)

  it("closes the connection when a handler's headers say so", function()
    local lines = served.node(
      [[
      http.server("web", { listen = 0, routes = {
        ["/:how"] = function(request) return http.response(200, "", { Connection = request.params.how }) end,
      } })]],
      [[
      const ask = (how) => `GET /${how} HTTP/1.1\r\nHost: localhost\r\n\r\n`;
      say(statuses(await exchange(ask('keep-alive') + ask('Close') + ask('keep-alive'))));]]
    )
    assert.same({ "200 200" }, lines)
  end)

  it("outlives requests and frames that are damaged at random", function()
    local lines, result = served.node(
      [[
      local Chat = eddy.channel("Chat", { say = {} })
      http.server("web", { listen = 0, scheduler = "sticky", origins = "*", routes = {
        ["/echo/:id"] = function(r) return #(r.headers.host or "") + #(r.query.q or "") + #r.params.id + #r.body end,
        ["/chat"] = http.feed(Chat, { receive = function() end }),
      } })]],
      [[
      const samples = [
        'POST /echo/a%20b?q=1 HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n',
        'OPTIONS /chat HTTP/1.1\r\nHost: localhost\r\nOrigin: http://a\r\nAccess-Control-Request-Method: POST\r\n\r\n',
        'GET /chat?after=ab-1 HTTP/1.0\r\nOrigin: http://a\r\nAccept: text/event-stream\r\n\r\n',
        'GET /chat HTTP/1.1\r\nHost: localhost\r\nConnection: upgrade\r\nUpgrade: websocket\r\n' +
          'Sec-WebSocket-Version: 13\r\n' +
          `Sec-WebSocket-Key: ${'a'.repeat(24)}\r\n\r\n${'\x81\x82\0\0\0\0{}\x89\x80\0\0\0\0'.repeat(5)}`,
      ];
      let seed = 1;
      const below = (limit) => (seed = (seed * 48271) % 2147483647) % limit;
      for (let round = 0; round < 1200; round++) {
        const bytes = Buffer.from(samples[round % 4], 'latin1');
        for (let count = below(3); count > 0; count--) bytes[below(bytes.length)] = below(256);
        await exchange(bytes);
      }
      say(await text('/echo/abc?q=d', { method: 'POST', body: 'e' }) > 5);]]
    )
    assert.same({ { "true" }, 0, "" }, { lines, result.status, result.log })
  end)

  it("makes clients wait while it has no descriptor for them", function()
    local lines = served.shell(
      app(),
      [[
      curl -s $url/
      prlimit --pid $app --nofile=$(($(ls /proc/$app/fd | wc -l) + 2))
      for held in 3 4 5 6; do eval "exec $held<>/dev/tcp/127.0.0.1/$port"; done
      await 'grep -q "too many open files" app.log'
      exec 3<&- 4<&- 5<&- 6<&-
      curl -s $url/]]
    )
    assert.same({ "1", "2" }, lines)
  end)

  it("drops clients that are idle, slow to send or slow to read", function()
    local lines = served.node(
      app "idle_timeout = 1000, read_timeout = 300,",
      [[
      const before = descriptors();
      const [idle, deaf, slow] = [await connect(), await connect(), await connect()];
      slow.write('GET / HTTP/1.1\r\nHost: localhost\r\nX: ');
      const drip = setInterval(() => slow.write('a'), 20);
      deaf.pause().write('GET /big HTTP/1.1\r\nHost: localhost\r\n\r\n'.repeat(500));
      await Promise.all([idle.gone, slow.gone]);
      clearInterval(drip);
      await until(() => descriptors() <= before);
      say(idle.text.length, statuses(slow.text));]]
    )
    assert.same({ "0 408" }, lines)
  end)

  it("cancels a handler at its timeout", function()
    local lines, result = served.shell(app "timeout = 20,", "curl -s $url/wait $url/")
    assert.same({ "Service Unavailable", "1" }, lines)
    assert.matches("no response after 20ms", result.log)
  end)

  it("stops a handler that never waits, and goes on", function()
    local lines, result = served.shell(app "time_limit = 100,", "curl -s $url/spin $url/")
    assert.same({ "Internal Server Error", "1" }, lines)
    assert.matches("GET /spin failed: runaway", result.log)
  end)

  it("turns clients away past its limit, on any scheduler", function()
    local lines = served.node(
      app 'max_connections = 2, scheduler = "sticky",',
      [[
      const held = [await connect(), await connect()];
      for (const socket of held) socket.write('GET /cell HTTP/1.1\r\nHost: localhost\r\n\r\n');
      await until(() => held.every((socket) => socket.text));
      say(held.map((socket) => socket.text.at(-1)).sort());
      const late = await connect();
      await late.gone;
      say(statuses(late.text));
      held[0].end();
      await until(async () => statuses(await exchange('GET /stop HTTP/1.1\r\nHost: localhost\r\n\r\n')) === '200');
      await held[1].gone;]],
      { flags = "--threads 2" }
    )
    assert.same({ "1,2", "503" }, lines)
  end)

  it("leaks nothing when clients vanish", function()
    local lines, result = served.node(
      app(),
      [[
      const parts = ['', 'GET / HT', 'POST /size HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\nabc',
        'GET /big HTTP/1.1\r\nHost: localhost\r\n\r\n',
        'GET /stream HTTP/1.1\r\nHost: localhost\r\n\r\n'];
      await text('/memory');
      const before = descriptors();
      async function round() {
        for (let count = 0; count < 500; count++) {
          const socket = await connect();
          socket.write(parts[count % 5], () => (count % 2 ? socket.resetAndDestroy() : socket.destroy()));
          // An answer shows that the earlier clients are accepted. A crowd of them would leave spare fibers behind.
          if (count % 50 === 49) await exchange('GET /none HTTP/1.0\r\n\r\n');
        }
        await until(() => descriptors() <= before + 1);
        return Number(await text('/memory'));
      }
      const first = await round();
      await round();
      say((await round()) - first < 300);]]
    )
    assert.same({ "true" }, lines)
    assert.same({ 0, "" }, { result.status, result.log })
  end)

  it("finishes its requests at a shutdown, and closes idle connections", function()
    local lines, result = served.node(
      app(),
      [[
      const idle = await connect();
      const reply = fetch(`${url}/slow`);
      await logged('waiting');
      terminate();
      await idle.gone;
      require('node:fs').writeFileSync('go', '');
      say((await reply).headers.get('connection'), await (await reply).text());
      await until(() => !require('node:fs').existsSync(`/proc/${process.env.pid}/fd/1`));]]
    )
    assert.same({ { "close done" }, 0 }, { lines, result.status })
  end)

  it("lets only allowed origins read its responses", function()
    local lines = served.shell(
      app 'origins = "https://app.example",',
      [[
      ask() { curl -si "$@" | tr -d '\r' | grep -e ^HTTP -e allow-origin; }
      ask $url/ -H 'Origin: https://app.example'; ask $url/ -H 'Origin: https://other.example'
      ask -X OPTIONS $url/size -H 'Origin: https://app.example' -H 'Access-Control-Request-Method: POST']]
    )
    local allowed = "access-control-allow-origin: https://app.example"
    assert.same({ "HTTP/1.1 200 OK", allowed, "HTTP/1.1 200 OK", "HTTP/1.1 204 No Content", allowed }, lines)
  end)

  it("fails to start on a port that is taken", function()
    local lines = served.shell(
      app(),
      [[eddy run second.lua -- $port 2>&1 | cut -d' ' -f2- | sed s/$port/PORT/; echo ${PIPESTATUS[0]}]],
      {
        files = {
          ["second.lua"] = 'require("eddy.http").server("b", { listen = require("eddy").args[1], routes = {} })',
        },
      }
    )
    assert.same(
      { 'error server "b" did not start: io: cannot listen on 127.0.0.1:PORT: address already in use', "1" },
      lines
    )
  end)

  it("does not load with a bad declaration", function()
    for given, message in pairs {
      ["routes = {}"] = "needs listen",
      ['listen = "[name]:80", routes = {}'] = 'listen must be "HOST:PORT"',
      ['listen = "a:b", routes = {}'] = 'listen must be "HOST:PORT"',
      ['listen = 0, routes = { ["get /"] = print }'] = "a route is",
      ['listen = 0, routes = { ["GET /:a"] = print, ["GET /:b"] = print }'] = "would take the same requests",
      ['listen = 0, routes = {}, scheduler = "pol"'] = 'did you mean "pool"',
    } do
      local result = run.app('eddy.http.server("web", { ' .. given .. " })")
      assert.equal(2, result.status)
      assert.matches(message, result.stderr, 1, true)
    end
  end)

  it("swaps its routes when declared again, and keeps its connections", function()
    local http = require "eddy.http"
    local function declare(text)
      return http.server("swap", { listen = 0, routes = { ["*"] = function() return text end } })
    end
    local old = declare "old"
    assert.equal("old", http.get(old:url()).body)
    local new = declare "new"
    old:stop()
    assert.equal("new", http.get(old:url() .. "/any").body)
    new:stop()
    assert.equal("io", select(2, pcall(http.get, new:url())).kind)
  end)
end)

it("answers with a response that an actor made, on any cell", function()
  local result = run.app [[
    local http = require "eddy.http"
    local Maker = eddy.actor("Maker", { otherwise = function() return http.response(404, { a = 1 }, { b = "c" }) end })
    local server = http.server("web", { listen = 0, routes = {
      ["/:on"] = function(request) return Maker:with({ scheduler = request.params.on }):spawn():ask(1) end,
    } })
    eddy.main(function()
      for _, scheduler in ipairs { "main", "pool" } do
        local reply = http.get(server:url() .. "/" .. scheduler, { check = false })
        print(reply.status, reply.headers.b, reply.body)
      end
      server:stop()
    end)]]
  assert.same({ '404\tc\t{"a":1}', '404\tc\t{"a":1}' }, result.lines)
end)

it("names the missing colon in a call of a method", function()
  local result = run.app [[
    local http = require "eddy.http"
    local function dotted(method) print(select(2, pcall(method)).message:match "as (.*), with a colon") end
    local server = http.server("web", { listen = 0, routes = { ["/"] = function(request) dotted(request.json) end } })
    eddy.main(function()
      dotted(http.get(server:url()).json)
      dotted(eddy.future().cancel)
      dotted(eddy.after(1, os.time).cancel)
      local stream = eddy.net.connect(server:address())
      dotted(stream.lines)
      stream:close(); server:stop()
    end)]]
  assert.same({ "request:json()", "reply:json()", "future:cancel()", "timer:cancel()", "stream:lines()" }, result.lines)
end)
