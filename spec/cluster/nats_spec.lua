local json = require "eddy.json"
local nats = require "spec.support.nats"
local run = require "spec.support.run"

local function shell(script, app)
  return run.app(app or "return function(event) return event end", { shell = nats.SHELL .. script })
end

describe("a NATS subject", function()
  require "spec.support.conformance"(it, assert, {
    from = '"nats:jobs?lease=1s"',
    has_lease = true,
    has_positions = true,
    shell = function()
      return nats.SHELL
        .. [[
        serve
        put() { client put jobs; }
        pending() { unsettled jobs subject; }
        failures() { client read jobs-poison; }
        away() { unserve; }
        back() { serve; }
      ]]
    end,
  })

  it("carries events unchanged and in order, through streams that either side makes", function()
    local result = shell [[
      serve; seq 5000 | sed 's/.*/{"n":&,"id":1234567890123456789,"none":null}/' >in
      eddy run app.lua --to nats:orders.eu <in; eddy run app.lua --from 'nats:orders.eu?drain=true' | cmp - in
      eddy run app.lua --from 'nats:orders.eu?drain=true'; eddy run app.lua --from 'nats:fresh.*?drain=true'
      numbers 7 | eddy run app.lua --to nats:fresh.a; eddy run app.lua --from 'nats:fresh.*?drain=true'
    ]]
    assert.same({ "", { '{"n":7}' } }, { result.stderr, result.lines })
  end)

  it("is read under the virtual clock, whose time passes while it is empty", function()
    local result = shell(
      "serve; numbers 1 2 | client put in; eddy run app.lua --clock virtual",
      [[eddy.loop("l", { from = "nats:in", script = function(event) eddy.sleep "10s"; return event.n end })
        eddy.main(function() eddy.sleep "1m"; eddy.shutdown() end)]]
    )
    assert.same({ 0, "", { "1", "2" } }, { result.status, result.stderr, result.lines })
  end)

  it("gives each loop every event, and one loop several subjects of a stream", function()
    local result = shell(
      [[serve; client api STREAM.CREATE.all '{"name":"all","subjects":["in.*"]}' >/dev/null
        numbers 1 | client put in.a; numbers 2 | client put in.b; eddy run app.lua | sort; unsettled all one]],
      [[eddy.loop("one", { from = "nats:in.a?drain=true", script = function(e) return "one" .. e.n end })
        eddy.loop("the other", { from = eddy.source.merge { "nats:in.a?drain=true", "nats:in.b?drain=true" },
          script = function(e) return "other" .. e.n end })]]
    )
    assert.same({ '"one1"', '"other1"', '"other2"', "0" }, result.lines)
  end)

  it("stores a message that is not JSON as a failure, where a wildcard does not read it again", function()
    local result = shell [[
      serve; eddy run app.lua --from 'nats:in.>?drain=true'; printf 'oops\n1\n' | client put in.a
      eddy run app.lua --from 'nats:in.>?drain=true'; echo $?; client read in-poison
    ]]
    assert.same({ 3, "1", "0" }, { #result.lines, result.lines[1], result.lines[2] })
    local record = json.decode(result.lines[3])
    assert.same({ "nats:in.>", 1, "oops" }, { record.source, record.id, record.raw })
  end)

  it("fails only the event whose result is too large", function()
    local result = shell(
      [[serve; client api STREAM.CREATE.out '{"name":"out","subjects":["out"],"max_msg_size":1000}' >/dev/null
        numbers 1 2000 2000000 2 | eddy run app.lua --to nats:out; echo $?; client read out]],
      "return function(event) return ('x'):rep(event.n) end"
    )
    assert.same({ "1", '"x"', '"xx"' }, result.lines)
    assert.matches("line 2 .*nats:out takes no message as large as 2002 bytes.*line 3 .*2000002 bytes", result.stderr)
  end)

  it("waits for a server that is not up yet", function()
    local result = shell [[
      serve; unserve; numbers 1 | eddy run app.lua --to nats:out 2>log & writer=$!
      await 'grep -q "nats:out is unavailable" log'; serve; wait $writer; echo $?; client read out
    ]]
    assert.same({ "0", '{"n":1}' }, result.lines)
  end)

  it("goes on after the process was frozen while it sent a request", function()
    local result = shell(
      "serve; numbers 1 | timeout -s KILL 30 eddy run app.lua --to nats:out; echo $?; client read out",
      [[
      local Link = require "eddy.connectors.nats.link"
      local send = Link.send
      function Link:send(requests, round)
        Link.send, round.heard_at = send, round.heard_at - 60000
        print "frozen"
        return send(self, requests, round)
      end
      return function(event) return event end
    ]]
    )
    assert.same({ "frozen", "0", '{"n":1}' }, result.lines)
  end)

  it("logs in with a password or a token, and shows neither", function()
    local result = shell [[
      try() { numbers 1 | env "$@" eddy run app.lua --to nats:out; echo $?; }
      serve --user ann --pass s3cret
      try NATS_URL=nats://ann:s3cret@127.0.0.1:$port; try NATS_USER=ann NATS_PASSWORD=s3cret
      try NATS_URL=nats://ann:s3cret2@127.0.0.1:$port
      unserve; serve --auth s3cret; try NATS_TOKEN=s3cret; try NATS_TOKEN=s3cret2
    ]]
    assert.same({ "0", "0", "1", "0", "1" }, result.lines)
    assert.matches("cannot connect to nats://127.0.0.1:%d+: .*Authorization Violation", result.stderr)
    assert.not_matches("s3cret", result.stderr)
  end)

  it("logs in with a credentials file", function()
    local result = shell(("node %s/spec/support/nats_operator.js"):format(require("lfs").currentdir()) .. [[

      serve -c operator.conf; numbers 1 | NATS_CREDS=user.creds eddy run app.lua --to nats:out
      NATS_CREDS=user.creds eddy run app.lua --from 'nats:out?drain=true'; eddy run app.lua --from nats:out; echo $?
    ]])
    assert.same({ '{"n":1}', "1" }, result.lines, result.stderr)
  end)

  it("signs a login again if its signature was left out", function()
    local result = shell(("node %s/spec/support/nats_operator.js"):format(require("lfs").currentdir()) .. [[

      serve -c operator.conf
      node -e 'const net = require("net"); let logins = 0;
        net.createServer((client) => {
          const server = net.connect(process.argv[1], "127.0.0.1").setNoDelay(), isFirst = logins++ === 0;
          for (const socket of [client, server]) socket.on("error", () => {});
          server.pipe(client);
          client.on("data", (data) => server.write(isFirst ? `${data}`.replace(/"sig":"[^"]*",/, "") : data));
        }).listen(0, "127.0.0.1", function () { console.log(`${this.address().port}`); })' $port >proxy &
      await '[ -s proxy ]'
      numbers 1 | NATS_URL=nats://127.0.0.1:$(<proxy) NATS_CREDS=user.creds eddy run app.lua --to nats:out; echo $?
      grep -m1 -c 'authentication error' server.log
    ]])
    assert.same({ "0", "1" }, result.lines, result.stderr)
  end)

  it("speaks TLS, checks the server's certificate and shows its own", function()
    local result = shell [[
      try() { numbers 1 | env "$@" eddy run app.lua --to nats:out; echo $?; }
      certify() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$1 \
        -addext subjectAltName=$2 -keyout $1.key -out $1.pem 2>/dev/null; }
      certify server IP:127.0.0.1; certify other DNS:other.invalid
      serve; try NATS_URL=tls://127.0.0.1:$port; unserve
      serve --tls --tlscert server.pem --tlskey server.key; try NATS_CA=server.pem; try; unserve
      serve --tls --tlscert other.pem --tlskey other.key; try NATS_CA=other.pem; unserve
      serve --tlsverify --tlscert server.pem --tlskey server.key --tlscacert other.pem
      try NATS_CA=server.pem NATS_CERT=other.pem NATS_KEY=other.key; try NATS_CA=server.pem
    ]]
    assert.same({ "1", "0", "1", "1", "0", "1" }, result.lines, result.stderr)
  end)

  it("refuses a bad address or server before it starts", function()
    for flags, fault in pairs {
      ["NATS_URL= eddy check app.lua --from nats:a"] = "nats:a needs NATS_URL",
      ["NATS_URL=nats6://me@127.0.0.1:1 eddy check app.lua --from nats:a"] = "NATS_URL must be nats://HOST:PORT",
      ["NATS_URL=http://127.0.0.1:1 eddy check app.lua --from nats:a"] = "NATS_URL must be nats://HOST:PORT",
      ["NATS_CA=none.pem eddy check app.lua --from nats:a"] = "NATS_CA: none.pem: No such file",
      ["eddy check app.lua --from 'nats:a b'"] = "has no spaces",
      ["eddy check app.lua --from nats://127.0.0.1:1"] = "the server goes in NATS_URL",
      ["eddy check app.lua --to 'nats:a.*'"] = "a destination can have no wildcard",
    } do
      local result = shell("export NATS_URL=nats://127.0.0.1:1; " .. flags)
      assert.equal(2, result.status)
      assert.matches(fault, result.stderr, 1, true)
    end
  end)
end)
