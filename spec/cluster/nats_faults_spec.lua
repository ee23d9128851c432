-- What a real server does at its limits, in a crash and without a quorum. `make nats-test` runs this on other versions.
local cluster = require "spec.support.cluster"
local run = require "spec.support.run"

local COPY = "return function(event) return event end"

-- `stream NAME [SETTINGS]` makes a stream for that subject, and `consumer SETTINGS` the loop `l`'s on the stream `in`.
local SHELL = [[
  stream() { await "client api STREAM.CREATE.$1 '{\"name\":\"$1\",\"subjects\":[\"$1\"]${2:+,$2}}' | grep -q created"; }
  consumer() {
    client api CONSUMER.DURABLE.CREATE.in.l \
      '{"stream_name":"in","config":{"durable_name":"l","ack_policy":"explicit",'"$1"'}}' >/dev/null
  }
  crash() { kill -9 "$@"; wait "$@" 2>/dev/null; }
  alone() { eddy run app.lua "$@" 2>>a.log; }
  numbered() { sed 's/.*"n":\([0-9]*\).*/\1/' | xargs; }
]]

local function shell(script, app) return cluster.run(app or COPY, SHELL .. script) end

local function loop(options)
  return ('eddy.loop("l", { to = "out", %s script = function(event) return event end })'):format(options)
end

describe("a NATS server", function()
  it("that refuses a large result for lack of room stores a smaller one after it, and once", function()
    local result = shell(
      [[serve; stream out '"discard":"new","max_bytes":3000'
        numbers 2000 2000 10 | alone --to nats:out & writer=$!
        await 'grep -q "maximum bytes" a.log'; client read out | wc -l
        client api STREAM.PURGE.out >/dev/null; wait $writer; echo $?; client read out | awk '{ print length }']],
      "return function(event) return ('x'):rep(event.n) end"
    )
    assert.same({ "1", "0", "2002", "12" }, result.lines, result.logs)
  end)

  it("is not read in part where a stream holds only part of the subject", function()
    local result = shell "serve; numbers 1 | publish o.eu; alone --from 'nats:o.*?drain=true'; echo $?"
    assert.same({ "1" }, result.lines)
    assert.matches("holds only o.eu of it", result.logs, 1, true)
  end)

  it("has a consumer of the loop's name, for other subjects, left alone", function()
    local result = shell(
      [[serve; client api STREAM.CREATE.in '{"name":"in","subjects":["in.*"]}' >/dev/null
        if nats-server -v | grep -qF v2.9.; then consumer '"filter_subject":"in.b"'
        else consumer '"filter_subjects":["in.b","in.c"]'; fi
        for each in a:1 b:2; do numbers ${each#*:} | publish in.${each%:*}; done
        alone --from 'nats:in.a?drain=true'; numbered <out; unsettled in l]],
      loop ""
    )
    assert.same({ "1", "1" }, result.lines, result.logs)
  end)

  for kind, key in pairs { leased = "", ordered = 'key = "k",' } do
    it("with limits on its consumers gives all of a subject that is " .. kind, function()
      local result = shell(
        [[echo 'jetstream { limits { max_ack_pending: 50 } }' >limits.conf; serve -c limits.conf
          events 1 300 | publish in; alone --from 'nats:in?drain=true'; echo $?; count out; rm out
          client api CONSUMER.DELETE.in.l >/dev/null; consumer '"max_bytes":2000,"max_batch":7,"max_ack_pending":40'
          printf '{"k":1,"n":301,"pad":"%05000d"}\n' 0 | publish in; alone --from 'nats:in?drain=true'; echo $?
          count out]],
        loop(key)
      )
      assert.same({ "0", "300", "0", "301" }, result.lines, result.logs)
    end)

    it("that loses the end of a stream in a crash has its new messages read, if it is " .. kind, function()
      local result = shell(
        [[serve; events 1 10 | publish in; unserve; cp -r store earlier; serve; events 11 30 | publish in
          eddy run app.lua --from nats:in 2>a.log & a=$!; await '[ "$(unsettled in l)" = 0 ]'; sleep 0.3; crash $server
          streams=jetstream/\$G/streams; rm -r store/$streams/in/msgs; cp -r earlier/$streams/in/msgs store/$streams/in
          serve; events 31 35 | publish in; await 'grep -q :35} out'; leave $a; sort -u out | wc -l]],
        loop(key)
      )
      assert.same({ "status 0", "35" }, result.lines, result.logs)
    end)
  end

  it("that has too many connections is waited for", function()
    local result = shell [[
      echo 'max_connections: 1' >limits.conf; serve -c limits.conf
      { printf 'CONNECT {}\r\nPING\r\n' >&3; exec cat <&3 >held; } 3<>/dev/tcp/127.0.0.1/$port & other=$!
      await 'grep -q PONG held'
      numbers 1 | alone --to nats:out & writer=$!
      await 'grep -q unavailable a.log'; crash $other; wait $writer; echo $?; await 'client read out | grep .'
    ]]
    assert.same({ "0", '{"n":1}' }, result.lines, result.logs)
  end)

  it("that closes the connection during the handshake is tried again", function()
    local result = shell [[
      serve; unserve
      node -e 'const server = require("net").createServer((client) => {
        client.write(`INFO {"server_id":"x","proto":1,"headers":true,"max_payload":1048576}\r\n`);
        client.once("data", () => { client.destroy(); server.close(); });
      }).listen(process.argv[1], "127.0.0.1", () => console.log("up"))' $port >fake.log & fake=$!
      await 'grep -q up fake.log'; numbers 1 | alone --to nats:out & writer=$!
      wait $fake; serve; wait $writer; echo $?; client read out
    ]]
    assert.same({ "0", '{"n":1}' }, result.lines, result.logs)
  end)

  it("gives a keyed loop each key in order, through stops and kills", function()
    local result = shell(
      [[serve; events 1 20000 | publish in
        for signal in TERM TERM KILL TERM; do
          before=$(count out); ((before < 20000)) || break; eddy run app.lua --from nats:in 2>>a.log & a=$!
          await '(($(count out) > before))'; kill -$signal $a; wait $a 2>/dev/null
        done
        alone --from 'nats:in?drain=true'; sed -i '/^{[^{]*}$/!d' out]],
      [[eddy.loop("l", { to = "out", key = "k", concurrency = 4, script = function(event)
        if event.n % 50 == 0 then eddy.sleep(1) end
        return event
      end })]]
    )
    local tally = cluster.tally(result.files.out)
    assert.same({ 20000, 0 }, { tally.distinct, tally.out_of_order }, result.logs)
  end)

  for step, moment in pairs { choose_name = "before", save = "after" } do
    it(("gives nothing to a reader that loses its lock just %s making the consumer"):format(moment), function()
      local app = [[
        local function reader()
          local settings = { url = os.getenv "NATS_URL", subject = "in", poison = "in-poison" }
          settings.consumer = { name = "l", default_lease_ms = 30000 }
          return require("eddy.connectors.nats.ordered_client").new(print, settings)
        end
        eddy.main(function()
          local loser, winner, step = reader(), reader(), eddy.args[1]
          local take_step = loser.consumer[step]
          loser.consumer[step] = function(...)
            local found = take_step(...)
            loser.lock:release()
            print(#select(2, winner:try_fetch(1)))
            return found
          end
          print(#select(2, loser:try_fetch(1)))
          print(winner.consumer:info().config.description:match "%S+$" == winner.series)
        end)
      ]]
      local result = shell("serve; events 1 1 | publish in; alone -- " .. step, app)
      assert.same({ "1", "0", "true" }, result.lines, result.logs)
    end)
  end

  it("restarts under a durable rule, which counts nothing twice", function()
    local result = shell(
      [[serve; eddy run app.lua 2>a.log & a=$!; last=0
        for signal in INT KILL INT; do
          more 10000; kill -$signal $server; wait $server 2>/dev/null; serve
        done
        events 1 97 | sed 's/}/,"last":true}/' | publish in; await '(($(count out) >= 97))'; leave $a
        client api STREAM.INFO.in | sed 's/.*"messages":\([0-9]*\).*/\1/'; awk '{ sum += $1 } END { print sum }' out]],
      [[local cep = require "eddy.cep"
        eddy.loop("l", { from = "nats:in", to = "out", script = cep.rule("count", {
          key = "k", on = { last = cep.absent() }, overlap = false, run = function()
            local count = 1
            repeat count = count + 1 until cep.wait({}, "1h").event.last
            return count
          end }) })]]
    )
    assert.same({ "status 0", result.lines[2], result.lines[2] }, result.lines, result.logs)
    assert.is_true(tonumber(result.lines[2]) > 20000)
  end)

  it("gives a script the subject and the headers, with or without a key or a cluster", function()
    local result = shell(
      [[serve; stream in
        printf 'CONNECT {"headers":true}\r\nHPUB in 34 41\r\n' >hpub
        printf 'NATS/1.0\r\nTrace: a\r\nTrace: b c\r\n\r\n{"k":1}\r\nPING\r\n' >>hpub
        exec 3<>/dev/tcp/127.0.0.1/$port; cat hpub >&3; grep -qm1 PONG <&3
        alone -- one; alone -- two k; alone --cluster $NATS_URL -- three k]],
      [[eddy.loop(eddy.args[1], { from = "nats:in?drain=true", key = eddy.args[2], script = function()
        local event = eddy.event()
        return { event.topic, event.headers.Trace, event.id, math.abs(event.received - eddy.now()) < 60000 }
      end })]]
    )
    assert.same(run.lines(('["in","a, b c",1,true]\n'):rep(3)), result.lines, result.logs)
  end)
end)

describe("three NATS servers", function()
  it("that refuse results for a full stream get each again, once", function()
    local result = shell [[
      serve_three; stream out '"discard":"new","max_msgs":5,"num_replicas":3'
      numbers {1..20} | alone --to nats:out & writer=$!; await 'grep -q "maximum messages" a.log'; sleep 0.3
      unlimited='{"name":"out","subjects":["out"],"discard":"new","num_replicas":3}'
      await 'client api STREAM.UPDATE.out "$unlimited" | grep -q created'
      wait $writer; echo $?; client read out | numbered
    ]]
    assert.same({ "0", "1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20" }, result.lines, result.logs)
  end)

  it("lose their quorum under a cluster, which spends no attempt or timeout and changes each actor once", function()
    local result = shell(
      [[lease=3s; serve_three; join a; join b; members 2 a; last=0; more 300; await '(($(count out) >= last))'
        touch slow; more 300; await '[ -e begun ]'; crash ${servers[1]} ${servers[2]}; rm slow
        events 601 700 | publish in & feeder=$!
        sleep 4; serve_node 1; serve_node 2; wait $feeder; echo $?
        await '(($(cut -d, -f2 out | sort -u | wc -l) == 700)) || [ -s failed ]'; leave $a $b; count failed
        tr -d '[]' <out | sort -u | awk -F, '{ if ($3 > most[$1]) most[$1] = $3 }
          END { for (key in most) sum += most[key]; print NR, sum }']],
      [[local Tally = eddy.actor("Tally", { durable = true, on = {
          add = function(self) self.count = (self.count or 0) + 1; return self.count end,
        } })
        eddy.loop("l", { from = "nats:in", to = "out", failed = "failed", key = "k", attempts = 1, timeout = "3s",
          concurrency = 8, script = function(event)
            if eddy.fs.exists "slow" then eddy.fs.write("begun", "") end
            while eddy.fs.exists "slow" do eddy.sleep(5) end
            return { event.k, event.n, Tally:get("of " .. event.k):with({ timeout = "3s" }):ask "add" }
          end })]]
    )
    assert.same({ "0", "status 0", "status 0", "0", "700 700" }, result.lines, result.logs)
  end)

  it("are waited for while the one that has a stream restarts", function()
    local result = shell(
      [[serve_three; stream in; events 1 5 | publish in
        eddy run app.lua --from nats:in 2>a.log & a=$!; await '(($(count out) == 5))'
        own=$(ls -d store?/jetstream/*/streams/in | cut -c6); kill -INT ${servers[own]}; wait ${servers[own]}
        events 6 10 | publish in & feeder=$!
        await 'grep -q unavailable a.log && grep -q unavailable publish.log'; serve_node $own; wait $feeder; echo $?
        await 'grep -q :10} out'; leave $a; numbered <out]],
      loop 'key = "k",'
    )
    assert.same({ "0", "status 0", "1 2 3 4 5 6 7 8 9 10" }, result.lines, result.logs)
  end)
end)
