local run = require "spec.support.run"
local served = require "spec.support.served"

local BEFORE = served.CERTIFICATES .. "export CURL_CA_BUNDLE=ca.pem NODE_EXTRA_CA_CERTS=ca.pem\n"
local TLS = 'tls = { cert = "server.pem", key = "server.key" }'

local function app(scheduler, read_timeout)
  return ([[
    local Prices = eddy.channel("Prices", { on_price = { "number" } })
    http.server("web", { listen = 0, scheduler = "%s", read_timeout = "%s", %s, routes = {
      ["GET /"] = function() return "hello\n" end,
      ["POST /echo"] = function(request) return request.body end,
      ["POST /price"] = function() Prices:publisher().on_price(7) end,
      ["GET /feed"] = http.feed(Prices),
      ["GET /socket"] = http.websocket(function(socket) for text in socket:messages() do socket:send(text) end end),
    } })]]):format(scheduler, read_timeout or "30s", TLS)
end

describe("an HTTPS server", function()
  it("serves small and large bodies by TLS 1.2 and 1.3, and nothing in the clear", function()
    local lines, result = served.shell(
      app "main",
      [[curl -s --tls-max 1.2 $url; curl -s --tlsv1.3 -w '%{num_connects}\n' $url $url; curl -s --http1.0 $url
      head -c 9000000 /dev/urandom >big; curl -s $url/echo --data-binary @big | cmp - big && echo same
      curl -s http://127.0.0.1:$port || echo refused]],
      { before = BEFORE }
    )
    assert.same({ "hello", "hello", "1", "hello", "0", "hello", "same", "refused" }, lines)
    assert.same({ 0, "" }, { result.status, result.log })
  end)

  it("drops a client that never begins its handshake", function()
    local script = "exec 3<>/dev/tcp/127.0.0.1/$port; cat <&3; echo dropped"
    local lines, result = served.shell(app("main", "300ms"), script, { before = BEFORE })
    assert.same({ { "dropped" }, 0, "" }, { lines, result.status, result.log })
  end)

  it("serves WebSockets on a pool, and a feed, whose connection moves to the main cell", function()
    local lines = served.node(
      app "pool",
      [[const { once } = require('node:events');
      const open = async (path) => {
        const socket = new (require('ws'))(`wss://127.0.0.1:${process.env.port}/${path}`);
        await once(socket, 'open');
        return socket;
      };
      const [echo, feed] = [await open('socket'), await open('feed')];
      echo.send('x'.repeat(100000));
      say((await once(echo, 'message'))[0].length);
      const published = fetch(`${process.env.url}/price`, { method: 'POST' });
      const [frame] = await once(feed, 'message');
      await published;
      say(JSON.parse(frame).args[0]);
      echo.close(); feed.close();]],
      { before = BEFORE }
    )
    assert.same({ "100000", "7" }, lines)
  end)

  for _, scheduler in ipairs { "main", "pool" } do
    it("renews its certificate at a reload on " .. scheduler .. ", and keeps it if the new one is wrong", function()
      local lines = served.shell(
        app(scheduler),
        [[subject() { for _ in {1..9}; do curl -sv $url 2>&1 | grep -o 'subject: CN=.*'; done | uniq; }
        curl -s $url; cp renewed.pem server.pem; eddy reload 2>&1 | grep -o 'cannot use.*'; subject
        cp renewed.key server.key; eddy reload; subject]],
        { before = BEFORE }
      )
      assert.same({
        "hello",
        "cannot use the TLS key server.key: it is not the key of the certificate",
        "subject: CN=server",
        'changed server "web"',
        "subject: CN=renewed",
      }, lines)
    end)
  end

  it("renews the certificate of a source too", function()
    local lines = served.shell(
      ('eddy.loop("l", { from = eddy.source.http("https://:0/", { %s }), script = tostring })'):format(TLS),
      [[subject() { curl -sv $url -d 1 2>&1 | grep -o 'subject: CN=.*'; }
      subject; cp renewed.pem server.pem; cp renewed.key server.key; eddy reload >/dev/null; subject]],
      { before = BEFORE }
    )
    assert.same({ "subject: CN=server", "subject: CN=renewed" }, lines)
  end)

  it("does not load with a wrong certificate or key, which it names", function()
    local result = run.app(
      [[eddy.http.server("web", { listen = 0, routes = {}, tls = { cert = eddy.args[1], key = eddy.args[2] } })]],
      {
        shell = BEFORE
          .. [[
        openssl pkey -in server.key -aes128 -passout pass:word -out locked.key; cat server.pem server.key >both.pem
        openssl genpkey -algorithm ed25519 -out other.key; (cat server.pem; sed 3d ca.pem) >cut.pem
        for files in "none.pem server.key" "server.key server.pem" "server.pem locked.key" "server.pem other.key" \
          "cut.pem server.key" both.pem; do
          eddy check app.lua -- $files 2>&1 | grep -o 'cannot use.*\|ok$'
        done
        eddy check app.lua -- "$(cat server.pem)" "$(cat client.key)" 2>&1 | grep -o 'cannot use.*']],
      }
    )
    assert.same({
      "cannot use the TLS certificate none.pem: No such file or directory",
      "cannot use the TLS certificate server.key: it holds no certificate in PEM form",
      "cannot use the TLS key locked.key: it holds no private key in PEM form without a password",
      "cannot use the TLS key other.key: it is not the key of the certificate",
      "cannot use the TLS certificate cut.pem: a certificate of its chain is damaged",
      "ok",
      "cannot use the TLS key: it is not the key of the certificate",
    }, result.lines)
  end)

  it("shares its port with no server that lacks its certificate", function()
    local result = run.app(
      ([[
      eddy.http.server("a", { listen = 8443, routes = {} })
      eddy.http.server("b", { listen = 8443, routes = {}, %s })]]):format(TLS),
      { shell = BEFORE .. "eddy check app.lua" }
    )
    assert.equal(2, result.status)
    assert.matches('server "b" has a different tls option, so it cannot share', result.stderr, 1, true)
  end)
end)

describe("TLS over TCP", function()
  it("verifies the server, and lets it answer after the client has finished", function()
    local lines = run.output(
      ([[
      local server = eddy.net.server("count", { listen = 0, %s, handler = function(stream)
        stream:write "ready\n"
        local size = 0
        for line in stream:lines() do size = size + #line end
        eddy.sleep "1h"
        stream:write(size .. "\n")
      end })
      eddy.main(function()
        local stream = eddy.net.connect(server:address(), { tls = true, ca_file = "ca.pem" })
        print(stream:read_line())
        stream:write(("x"):rep(3e6))
        stream:finish()
        print(stream:read_line(), stream:read_line())
        for address, given in pairs {
          [server:address()] = { tls = true },
          [server:address():gsub("127.0.0.1", "localhost")] = { tls = true, ca_file = "ca.pem" },
        } do
          print(select(2, pcall(eddy.net.connect, address, given)).message:match "TLS.*")
        end
        print(select(2, pcall(eddy.net.connect, server:address(), { tls = true, ca_file = "none.pem" })).message)
        server:stop()
      end)]]):format(TLS),
      { shell = BEFORE .. "eddy run app.lua --clock virtual --log-level warn" }
    )
    assert.matches("^cannot use the TLS ca_file none.pem", table.remove(lines))
    assert.same({
      "ready",
      "3000000\tnil",
      "TLS failed: unable to get local issuer certificate",
      "TLS failed: hostname mismatch",
    }, lines)
  end)

  it("presents a certificate to another server", function()
    local lines = run.main(
      [[local given = { tls = true, ca_file = "ca.pem", cert_file = "client.pem", key_file = "client.key" }
      local stream = eddy.net.connect(select(2, ...), given)
      stream:write "GET /who HTTP/1.0\r\n\r\n"
      for line in stream:lines() do print(line) end]],
      {
        files = { ["origin.js"] = run.read "spec/support/origin.js" },
        shell = BEFORE
          .. [[node origin.js & trap "kill $!" EXIT; await '[ -s ports ]'; eddy run app.lua -- $(cat ports)]],
      }
    )
    assert.same({ "HTTP/1.1 200 OK", "client" }, { lines[1], lines[#lines] })
  end)
end)
