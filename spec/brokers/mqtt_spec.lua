local mqtt = require "spec.support.mqtt"
local refuses = require "spec.support.refusals"
local run = require "spec.support.run"

local COPY = 'eddy.loop("l", { to = "out", script = function(event) return event end })'

describe("mqtt: as a source", function()
  it("tells a message's topic and headers, and which are retained or empty", function()
    local result = mqtt.run(
      'eddy.loop("l", { from = "mqtt:a/+/t", to = "out", script = function(e) return { e = e, info = eddy.event() } end })',
      [[serve; publish a/1/t -r -m '{"id":18446744073709551615,"d":0.10000000000000000001}'; start
      publish a/2/x -m 0; publish a/2/t -V 5 -D publish user-property unit C -q 0 -m 2; lines 2; publish a/1/t -r -n
      lines 3; publish a/3/t -r -m 3; lines 4; stop; start; publish a/4/t -m 4; lines 5; stop; complaints]]
    )
    assert.same({ "status 0", "status 0" }, result.lines)
    assert.matches('{"id":18446744073709551615,"d":0.10000000000000000001}', result.files.out, 1, true)
    local seen = {}
    for place, record in ipairs(run.records(result.files.out)) do
      local info = record.info
      assert.is_true(info.received > 1.7e12)
      seen[place] = { info.id, info.topic, info.retained, info.tombstone, info.headers.unit }
    end
    assert.same({
      { 1, "a/1/t", true },
      { 2, "a/2/t", nil, nil, "C" },
      { 3, "a/1/t", nil, true },
      { 4, "a/3/t" },
      { 5, "a/4/t" },
    }, seen)
  end)

  it("reads a payload by its format, and keeps one that is not JSON", function()
    local result = mqtt.run(
      COPY
        .. [[eddy.loop("t", { from = "mqtt:text?format=text", to = "out", script = function(e) return e end })
        eddy.loop("c", { from = "mqtt:csv?format=csv&columns=a,b", to = "out", script = function(e) return e end })]],
      [[serve; start --from mqtt:json; await '(($(subscriptions) == 3))'; publish text -m "'); drop table"; lines 1
      publish csv -m $'1,x\n2,y'; lines 3; publish json -m ON; await 'eddy queue peek l-poison | grep -q "raw.:.ON"'
      stop; cat out]]
    )
    assert.same({ "status 0", [[{"line":"'); drop table"}]], '{"a":1,"b":"x"}', '{"a":2,"b":"y"}' }, result.lines)
  end)

  it("gets what was published while it was away, also across a restart of the broker", function()
    local result = mqtt.run(
      COPY,
      [[serve; start --from 'mqtt:a/#'; stop; publish a/b -m 1; unserve; serve; publish a -m 2; start --from 'mqtt:a/#'
      lines 2; unserve; await 'grep -q unavailable log'; serve; publish a -m 3; lines 3
      unserve; rm mosquitto.db; serve; await '(($(subscriptions) == 4))'; publish a -m 4; lines 4; stop; cat out]]
    )
    assert.same({ "status 0", "status 0", "1", "2", "3", "4" }, result.lines)
    assert.equal(1, select(2, result.files.log:gsub("the broker has lost the session", "")))
  end)

  it("drops the former subscription of a named client", function()
    local result = mqtt.run(
      COPY,
      [[serve; start --from 'mqtt:a?client=c'; stop; publish a -m 1; start --from 'mqtt:b?client=c'
      publish b -m 2; lines 2; publish a -m 3; publish b -m 4; lines 3; stop; cat out]]
    )
    assert.same({ "status 0", "status 0", "1", "2", "4" }, result.lines)
  end)

  it("loses nothing to a broker that keeps few messages, while its script is slow", function()
    local result = mqtt.run(
      [[eddy.loop("l", { from = "mqtt:a", to = "out", script = function(event)
        while not eddy.fs.exists "go" and event.n == 1 do eddy.sleep(20) end
        return event.n
      end })]],
      [[serve 'max_queued_messages 10'; start
      for first in 1 2001 4001 6001; do
        seq $first $((first + 1999)) | awk '{ printf "{\"n\":%d,\"pad\":\"%01000d\"}\n", $1, 0 }' |
          eddy run copy.lua --to mqtt:a
        await '[ "$(stored tail)" = $((first + 1999)) ]'
      done
      touch go; lines 8000; stop; cmp out <(seq 8000)
      sqlite3 eddy-data/eddy.db "SELECT count(*) FROM state WHERE CAST(key AS TEXT) LIKE 'list%'"]]
    )
    assert.same({ "status 0", "0" }, result.lines)
  end)

  it("acknowledges nothing that is not stored, and drops a repeat of what is", function()
    local result = mqtt.run(
      COPY,
      [[serve 'log_type all'; start --from mqtt:a; publish a -m 1; lines 1; await '[ $(settled) = 1 ]'
      count() { grep -c "$1" mosquitto.log; }; await '(($(count "Received PUBACK") == 1))'
      # While the store is locked, the message arrives, and the broker goes down.
      mkfifo sql; sqlite3 eddy-data/eddy.db <sql >locked & exec 9>sql
      echo '.timeout 9000' >&9; echo 'BEGIN IMMEDIATE; SELECT 1;' >&9; await '[ -s locked ]'
      publish a -m 2; await '(($(count "Sending PUBLISH") == 2))'; sleep 0.3; count 'Received PUBACK'
      unserve; echo 'COMMIT;' >&9; lines 2; serve 'log_type all'; await 'grep -q "Sending PUBLISH.*(d1" mosquitto.log'
      publish a -m 2; publish a -m 3; lines 4; stop; cat out]]
    )
    assert.same({ "1", "status 0", "1", "2", "2", "3" }, result.lines)
  end)

  it("fills a lookup from retained messages, and removes a topic that is cleared", function()
    local result = mqtt.run(
      [[local states = eddy.lookup("states", { from = "mqtt:state/+" })
      eddy.loop("l", { from = "mqtt:ask", to = "out",
        script = function(id) return states:get("state/" .. id) or false end })]],
      [[serve; publish state/1 -r -m '{"on":true}'; start; await '(($(subscriptions) == 2))'; publish ask -m 1; lines 1
      publish state/1 -r -n; await 'publish ask -m 1; grep -q false out'; stop; head -1 out]]
    )
    assert.same({ "status 0", '{"on":true}' }, result.lines)
  end)

  it("is refused to a second process with the same data", function()
    local result = mqtt.run(COPY, "serve; start --from mqtt:a; eddy run app.lua --from mqtt:a; echo $?; stop")
    assert.same({ "1", "status 0" }, result.lines)
    assert.matches("another process with the same %-%-data has the MQTT session", result.stderr)
  end)
end)

describe("mqtt: as a destination", function()
  it("publishes in order, retains on request, and fails only a result that is too large", function()
    local result = mqtt.run(
      'eddy.loop("l", { to = "mqtt:a?retain=true", script = function(n) return n == 2 and ("x"):rep(999) or n end })',
      [[serve 'max_packet_size 500'; subscribe a -c -i c -E; seq 3000 | eddy run app.lua 2>log; echo $?
      subscribe a -C 1; subscribe a -c -i c -C 2999 | cmp - <(seq 3000 | sed 2d)]]
    )
    assert.same({ "1", "3000" }, result.lines)
    assert.matches("line 2 of standard input failed: .*mqtt:a refused a message of 1001 bytes", result.files.log)
  end)

  it("waits for a broker that is down", function()
    local result = mqtt.run(
      "",
      [[serve; subscribe a -c -i c -E; unserve; eddy run copy.lua --to mqtt:a <<<1 2>log & app=$!
      await 'grep -q "unavailable.*refused" log'; serve; wait $app; echo $?; subscribe a -c -i c -C 1]]
    )
    assert.same({ "0", "1" }, result.lines)
  end)
end)

describe("MQTT's settings", function()
  local TRY = [[try() {
    eddy run copy.lua --to 'mqtt:a?retain=true' <<<7 2>>log; echo $?
    eddy run app.lua --from mqtt:a --data data$((++tries)) 2>>log; echo $?
  }; ]]
  local FIRST = 'eddy.loop("l", { script = function(event) eddy.shutdown(); return event end })'

  it("log in, and no message shows the password", function()
    local result = mqtt.run(
      FIRST,
      TRY
        .. [[touch passwords; mosquitto_passwd -b passwords me 'open@sesame'; printf 'user me\ntopic a\n' >acl
      serve 'allow_anonymous false' "password_file $PWD/passwords" "acl_file $PWD/acl"
      MQTT_URL=mqtt://me:open%40sesame@127.0.0.1:$port try; export MQTT_USER=me MQTT_PASSWORD=shut-sesame; try
      MQTT_PASSWORD=open@sesame eddy run copy.lua --to mqtt:b <<<1 2>>log; echo $?]]
    )
    assert.same({ "0", "7", "0", "1", "1", "1" }, result.lines, result.files.log)
    assert.matches("refused the connection: Not authorized.*refused a message: Not authorized", result.files.log)
    assert.not_matches("sesame", result.files.log)
  end)

  it("check the broker's certificate and its name, and present the client's", function()
    local result = mqtt.run(
      FIRST,
      require "spec.support.certificate"
        .. TRY
        .. [[certify broker; certify me; certify other DNS:other.test
      secure() {
        serve "certfile $1.pem" "keyfile $1.key" 'cafile me.pem' 'require_certificate true'; MQTT_URL=${MQTT_URL/:/s:}
      }
      secure broker; export MQTT_CERT=me.pem MQTT_KEY=me.key; MQTT_CA=broker.pem try; try
      unserve; secure other; MQTT_CA=other.pem try]]
    )
    assert.same({ "0", "7", "0", "1", "1", "1", "1" }, result.lines, result.files.log)
    assert.matches("certificate verify failed.*host name verification failed", result.files.log)
  end)

  it("fall back to version 3.1.1", function()
    local result = mqtt.run(FIRST, TRY .. [[serve; node -e 'const net = require("net");
        net.createServer((client) => client.on("error", () => {}).once("data", (connect) => {
          if (connect[8] === 5) return client.end(Buffer.from([0x20, 2, 0, 1]));
          const broker = net.connect(process.argv[1], "127.0.0.1").on("error", () => {});
          broker.write(connect);
          client.pipe(broker).pipe(client);
        })).listen(0, "127.0.0.1", function () { console.log(String(this.address().port)); })' $port >old &
      await '[ -s old ]'; MQTT_URL=mqtt://127.0.0.1:$(<old) try]])
    assert.same({ "0", "7", "0" }, result.lines, result.files.log)
  end)

  refuses(it, assert, mqtt, {
    { "--from mqtt:a", "MQTT_URL=", "mqtt:a needs MQTT_URL" },
    { "--to mqtt:a", "MQTT_URL=http://me:sesame@127.0.0.1", "MQTT_URL must be" },
    { "--from mqtt://me:sesame@127.0.0.1/a", "", "the broker comes from MQTT_URL" },
    { "--to mqtt://me:sesame@127.0.0.1/a", "", "the broker comes from MQTT_URL" },
    { "--from 'mqtt:a/#/b'", "", "stands for one whole level" },
    { "--to mqtt:a/+", "", "a destination can have no wildcard" },
    { "--to mqtt:a", "MQTT_URL=mqtt://127.0.0.1:1 MQTT_CA=ca.pem", "must begin with mqtts://" },
  })
end)
