-- Joining a group takes the mock three seconds, so a test has several loops where it can.
local json = require "eddy.json"
local kafka = require "spec.support.kafka"
local run = require "spec.support.run"

describe("kafka: as a source", function()
  it("gives what each kind of message holds, and ends a drain", function()
    local result = kafka.run(
      [[local function copy(name, options, extra)
        local loop = extra or {}
        loop.from, loop.to = ("kafka:%s?drain=true&group=%s%s"):format(name, name, options or ""), name .. ".out"
        loop.script = loop.script or function(event) return event end
        eddy.loop(name, loop)
      end
      copy("details", "", { script = function(event) return { event = event, info = eddy.event() } end })
      copy("packed", "", { where = { n = 2 }, fields = { "n" }, scheduler = "pool" })
      copy("rows", "&format=csv&columns=a,b")
      copy("lists", "&each=all", { script = function(event) return { event, eddy.event().id } end })
      copy("broken", "", { attempts = 1, script = function(event) return assert(event ~= 3, "no") and event end })
      copy("late", "&start=end")]],
      [[for topic in details packed rows lists broken late; do mock topic $topic 1; done
      printf 'k|{"id":18446744073709551615}\nk|\n' | produce details -K'|' -Z -H a=1 -H a=2 -H b=
      for codec in gzip snappy lz4 zstd; do printf '{"n":%d,"pad":"%0200d"}\n' 1 0 2 0 | produce packed -z $codec; done
      printf '1,x\n2,y\n' | produce rows; printf '{"all":%s}\n' '[1,2]' '[3]' '[]' | produce lists
      printf '[1,2]\n{oops\n3\n4\n' | produce broken; echo 1 | produce late
      eddy run app.lua --threads 2 2>log; echo $?; cp details.out out
      cat packed.out rows.out lists.out broken.out late.out
      for topic in details packed rows lists broken late; do ask pending $topic $topic; done | sort -u
      consume broken-poison | sort; eddy run app.lua 2>>log; echo $?
      mock hide rows 3; eddy run app.lua 2>&1 | grep -c 'kafka:rows: the topic does not exist']]
    )
    local lines = { unpack(result.lines, 1, 13) }
    assert.equal(
      '0 {"n":2} {"n":2} {"n":2} {"n":2} {"a":1,"b":"x"} {"a":2,"b":"y"} [1,0] [2,0.1] [3,1] [1,2] 4 0',
      table.concat(lines, " "),
      result.files.log
    )
    assert.same({ "0", "1" }, { unpack(result.lines, 16) }, result.files.log)
    local first, tombstone = unpack(run.records(result.files.out))
    assert.is_true(first.info.received > 1.7e12)
    first.info.received = nil
    assert.same({
      source = "kafka:details/0",
      id = 0,
      attempt = 1,
      raw = '{"id":18446744073709551615}',
      key = "k",
      headers = { a = "1, 2", b = "" },
      topic = "details",
      partition = 0,
    }, first.info)
    assert.matches('{"id":18446744073709551615}', result.files.out, 1, true)
    assert.same({ nil, "k", true }, { tombstone.event, tombstone.info.key, tombstone.info.tombstone })
    local failures = { json.decode(result.lines[14]), json.decode(result.lines[15]) }
    table.sort(failures, function(one, other) return one.id < other.id end)
    assert.same({ "{oops", 3, "kafka:broken/0" }, { failures[1].raw, failures[2].event, failures[2].source })
  end)

  it("merges partitions by event time, fills a lookup, and starts at the end", function()
    local result = kafka.run(
      [[local cep = require "eddy.cep"
      local names = eddy.lookup("names", { from = "kafka:names?group=n", key = "id" })
      eddy.loop("totals", { from = "kafka:a?group=a&drain=true", to = "out",
        script = cep.window("w", { time = "n", tumbling = 10000, compute = { count = cep.count() } }) })
      eddy.loop("new", { from = "kafka:b?group=b&start=end", script = function(id)
        return { names:get(1) or false, names:get(id) or false }
      end })]],
      [[numbers $(seq 0 2 59999) | produce a -p 0; numbers $(seq 1 2 59999) | produce a -p 3; echo 1 | produce b
      printf '1|{"id":1}\n2|{"id":2}\n1|\n' | produce names -K'|' -Z
      start >names; await '[ $(ask pending b b) = 0 ]'; echo 2 | produce b
      await '[ -s names ] && [ $(ask pending a a) = 0 ]'
      await '(($(wc -l <out) == 6))'; stop; cat names; grep -c '"count":10000,' out; complaints]]
    )
    assert.same({ "status 0", '[false,{"id":2}]', "6" }, result.lines)
  end)

  it("fills a lookup after a kill without waiting for a session to run out", function()
    local result = kafka.run(
      [[local names = eddy.lookup("names", { from = "kafka:names?group=n" })
      eddy.main(function()
        eddy.write("out", { names:count(), names:get "b" })
        if eddy.args[1] then eddy.sleep "1h" end
      end)]],
      [[export KAFKA_SESSION_TIMEOUT_MS=300000; printf 'a|1\nb|2\nc|3\n' | produce names -K'|'
      start -- stay; await '[ -s out ]'; kill -9 $consumer; wait $consumer
      printf 'a|\nb|4\n' | produce names -K'|' -Z; eddy run app.lua; echo $?; eddy run app.lua; cat out]]
    )
    assert.same({ "0", "[3,2]", "[2,4]", "[2,4]" }, result.lines, result.stderr)
  end)

  it("counts what retention has removed, shows its lag, and stays in the group while a script blocks", function()
    local result = kafka.run(
      [[eddy.loop("l", { from = "kafka:a?group=g", to = "out", time_limit = "1m", script = function(event)
        if event.n == 3 then os.execute "touch blocked; until [ -e go ]; do sleep 0.1; done" end
        return event.n
      end })]],
      [[mock topic a 1; export KAFKA_MAX_POLL_INTERVAL_MS=3500
      large() { printf '{"n":%d,"pad":"%0100000d"}\n' $(seq -f '%g 0' $1 $2); }
      numbers 1 2 | produce a; start; await '[ $(ask pending a g) = 0 ]'; numbers 3 | produce a; await '[ -e blocked ]'
      # The mock keeps 5 MB. eddy fetches 16 MB and pauses, so retention overtakes it.
      for first in $(seq 4 20 283); do large $first $((first + 19)) | produce a; sleep 0.3; done
      touch go; await '[ $(ask pending a g) = 0 ]'
      await 'eddy stats --json | grep -q "eddy_kafka_lag.*\"topic\":\"a\"},\"value\":0"'
      stop; grep -c 'has revoked' log; wc -l <out; sort -nuc out; complaints]]
    )
    assert.same({ "status 1", "0" }, { result.lines[1], result.lines[2] }, result.files.log)
    -- Retention may also have overtaken a slow eddy before it paused.
    local lost, report = 0, 'kafka:a/0: .-retention has removed (%d+) messages? that group "g" had not read'
    for count in result.stdout:gmatch(report) do
      lost = lost + count
    end
    assert.is_true(lost > 0, result.stdout)
    assert.equal(283, result.lines[3] + lost)
  end)

  it("reads a partition from its beginning if that ends before the group's offset", function()
    local result = kafka.run(
      "",
      [[mock topic a 1; seq 2 | produce a; mock commit a g 9
      eddy run copy.lua --from 'kafka:a?group=g&drain=true'; echo $?; ask pending a g]]
    )
    assert.same({ "1", "2", "1", "0" }, result.lines)
    assert.matches("kafka:a/0: .*it ends before offset 9", result.stderr)
  end)

  it("keeps a failed message as it is, if its record is too large for the poison topic", function()
    local result = kafka.run(
      'eddy.loop("l", { from = "kafka:a?group=g&drain=true", attempts = 1, script = error })',
      [[printf '"%0800d"\n' 0 | tee sent | produce a; KAFKA_MESSAGE_MAX_BYTES=1000 eddy run app.lua 2>log
      consume a-poison | cmp - sent && ask pending a g]]
    )
    assert.same({ "0" }, result.lines, result.files.log)
  end)

  it("goes on from its durable state's position, not the group's, also under the virtual clock", function()
    local result = kafka.run(
      [[local cep = require "eddy.cep"
      eddy.loop("l", { from = "kafka:a?group=g&drain=true", script = cep.window("w", {
        time = "n", tumbling = 10, compute = { all = cep.list("n", 10) }, run = function(row) return row.all end }) })]],
      [[mock topic a 1; numbers 1 2 | produce a; eddy run app.lua --clock virtual; cp -r eddy-data backup
      numbers 11 12 | produce a; eddy run app.lua; numbers 13 | produce a; eddy run app.lua --data backup; ask pending a g]]
    )
    assert.same({ "[1,2]", "[11,12]", "[11,12,13]", "0" }, result.lines, result.stderr)
  end)

  it("hands partitions to a new member with no repeat, and takes them back", function()
    local result = kafka.run(
      [[eddy.loop("l", { from = "kafka:a?group=g", to = "out", concurrency = 4, script = function(event)
        eddy.sleep(20)
        return { eddy.args[1], event.n }
      end })]],
      [[allow_members; n=0; while [ ! -e enough ]; do
        ((n += 30)); numbers $(seq $((n - 29)) $n) | produce a -X sticky.partitioning.linger.ms=0
        echo $n >count; sleep 0.2; done & feeder=$!
      start -- a; first=$consumer; start -- b; await 'grep -q b out'; stop
      touch enough; wait $feeder
      await '[ $(ask pending a g) = 0 ]'; consumer=$first; stop
      cat count; wc -l <out; grep -o '[0-9]*' out | sort -u | wc -l]]
    )
    local sent = result.lines[3]
    assert.same({ "status 0", "status 0", sent, sent, sent }, result.lines, result.files.log)
  end)

  it("tries a revoked partition's last commit again after a fault that passes", function()
    local result = kafka.run(
      [[eddy.loop("l", { from = "kafka:a?group=g", to = "out", concurrency = 2, script = function(event)
        while not io.open "go" do eddy.sleep(20) end
        return event
      end })]],
      [[allow_members; mock topic a 2; echo 1 | produce a -p 0; echo 2 | produce a -p 1
      start; first=$consumer; eddy run app.lua 2>>log & consumer=$!
      await 'grep -q "has revoked" log'; mock fail commit -1 -1 -1 -1; touch go
      await '[ $(ask pending a g) = 0 ]'; stop; consumer=$first; stop; sort out; grep -c 'taken away' log]]
    )
    assert.same({ "status 0", "status 0", "1", "2", "0" }, result.lines, result.files.log)
  end)

  it("refuses a second process for a loop with state, and fires no deadline while the brokers are down", function()
    local result = kafka.run(
      [[local cep = require "eddy.cep"
      eddy.loop("l", { from = "kafka:a?group=g", to = "out", script = cep.rule("pair", {
        key = "k", on = { n = 1 },
        run = function() return cep.wait({ n = 2 }, "7s").event and "paired" or "alone" end }) })]],
      [[allow_members; mock topic a 2; start; first=$consumer
      eddy run app.lua --data other 2>refusal; echo $?; grep -c 'another process reads it.*--cluster' refusal
      printf '{"k":%d,"n":1}\n' 1 2 | produce a -p 0; printf '{"k":%d,"n":1}\n' 3 | produce a -p 1
      printf '{"k":%d,"n":2}\n' 1 2 3 | produce a -p 0; await '(($(wc -l <out) == 3))'
      echo '{"k":4,"n":1}' | produce a -p 0; await '[ $(ask pending a g) = 0 ]'
      # eddy takes up to 4 s to find that the brokers are down, which must be well before the deadline.
      mock down; sleep 8; wc -l <out; mock up; await '(($(wc -l <out) == 4))'; stop; uniq -c out]],
      120
    )
    assert.same({ "1", "1", "3", "status 0", '      3 "paired"', '      1 "alone"' }, result.lines, result.files.log)
  end)

  it("is shared by the members of a cluster, which have each event once", function()
    local cluster = require "spec.support.cluster"
    local result = cluster.run(
      [[eddy.loop("l", { from = "kafka:a?group=g&each=all", to = "out", key = "k",
        map = function(event) event.reader = eddy.args[1]; return event end,
        script = function(event)
          return assert(event.n > 4000 or eddy.event().key == "\255" .. event.k) and event
        end })]],
      kafka.START
        .. [[allow_members; serve; join a; join b; members 2 a
      put() { events $1 $2 | awk -F'[:,]' '{ print "\377" $2 "|{\"all\":[" $0 "]}" }' | produce a -K'|'; }
      put 1 2000; await '(($(count out) == 2000))'; grep -o '"reader":"."' out | sort -u | wc -l
      leave $b; put 2001 4000; echo "{\"all\":[$(events 4001 4300 | sed 's/"k":/&10/' | paste -sd,)]}" | produce a
      await '(($(count out) >= 4300))'; leave $a]]
    )
    assert.same({ "2", "status 0", "status 0" }, result.lines, result.logs)
    assert.same({ distinct = 4300, repeats = 0, out_of_order = 0 }, cluster.tally(result.files.out))
  end)
end)
