local kafka = require "spec.support.kafka"
local refuses = require "spec.support.refusals"
local run = require "spec.support.run"

describe("kafka: as a destination", function()
  it("puts a key in the partition that the Java client would", function()
    -- The Java client's own tests give murmur2 of "21" as -973932308, and of "foobar" as -790332482.
    local result = kafka.run(
      "",
      [[mock topic a 7; mock topic b 7
      printf '{"u":{"id":%s}}\n' 21 '"foobar"' 9007199254740993 '"é"' '""' | eddy run copy.lua --to 'kafka:a?key=u.id'
      consume a -f '%k %p\n' | sort | tee ours | grep -E '^(21|foobar) '
      printf '%s|x\n' 21 foobar 9007199254740993 é | produce b -K'|' -X partitioner=murmur2
      consume b -f '%k %p\n' | sort | comm -13 ours -]]
    )
    local function partition(hash) return (hash + 2 ^ 31) % 7 end
    assert.same({ "21 " .. partition(-973932308), "foobar " .. partition(-790332482) }, result.lines)
    assert.equal("", result.stderr)
  end)

  it("writes text and numbers as they are, with each compression", function()
    local line = [[{"t":"'); drop table x; \u0000\n","big":18446744073709551615,"d":1234567890.123456789012}]]
    local result = kafka.run(
      "",
      ([[for codec in none gzip snappy lz4 zstd; do
          echo %s | KAFKA_COMPRESSION_TYPE=$codec eddy run copy.lua --to kafka:a
        done; consume a]]):format(run.quote(line))
    )
    assert.same({ line, line, line, line, line }, result.lines)
  end)

  it("takes a message's value and headers from fields, and writes a tombstone for no value", function()
    local result = kafka.run(
      "",
      [[mock topic a 1; printf '%s\n' '{"id":1,"doc":{"a":1},"h":{"x":"y","n":2}}' '{"id":1}' '{"doc":2}' '{"h":3}' |
        eddy run copy.lua --to 'kafka:a?key=id&value=doc&headers=h' 2>log; echo $?; consume a -Z -f '%k %s %h\n'
      echo '{"a":1,"b":"x,y"}' | eddy run copy.lua --to 'kafka:b?format=csv&columns=a,b'; consume b]]
    )
    assert.same({ "1", '1 {"a":1} n=2,x=y', "1 NULL ", "NULL 2 ", '1,"x,y"' }, { unpack(result.lines, 1, 5) })
    assert.matches('a result has no field "id"', result.files.log)
    assert.matches('line 4 of standard input failed: .*the headers at "h" must be an object', result.files.log)
  end)

  it("fails only the event whose message is refused", function()
    local result = kafka.run(
      'eddy.loop("l", { to = "kafka:a", failed = "out", script = function(e) return e == 2 and ("x"):rep(2e6) or e end })',
      [[mock topic a 1; seq 3 | eddy run app.lua; consume a; cat out
      # The errors are for a batch of all three, and then for each alone. So no pause may cut that batch short.
      mock topic b 1; mock fail produce 87 0 87
      seq 5 7 | KAFKA_LINGER_MS=10000 eddy run copy.lua --to kafka:b --clock virtual 2>log; consume b]]
    )
    assert.same({ "1", "3", "5", "7" }, { result.lines[1], result.lines[2], unpack(result.lines, 4) })
    assert.matches('kafka:a refused a message of 2000002 bytes.*"event":2', result.lines[3])
    assert.matches("line 2 of standard input failed: .*kafka:b refused a message", result.files.log)
  end)

  it("stores each result once and in order, through errors and an outage", function()
    local result = kafka.run(
      "",
      [[mock topic a 1; mock fail produce 6 7 19 -195 5; mkfifo in
      eddy run copy.lua --to kafka:a <in 2>log & exec 9>in
      seq 20000 >&9; await '[ "$(ask pending a g)" = 20000 ]'
      mock down; seq 20001 40000 >&9 & await 'grep -q unavailable log'; mock up; wait $!; exec 9>&-; wait %?copy.lua
      echo $?; consume a | cmp - <(seq 40000) && echo same]]
    )
    assert.same({ "0", "same" }, result.lines, result.files.log)
    assert.matches("kafka:a is available again", result.files.log)
  end)

  it("ends the run if it may not write, and gives up at a forced shutdown", function()
    local result = kafka.run(
      "",
      [[mock fail produce 29; echo 1 | eddy run copy.lua --to kafka:a; echo $?
      mock down; eddy run copy.lua --to kafka:a <<<1 2>log & await 'grep -q unavailable log'
      kill $!; sleep 0.2; kill $!; wait $!]]
    )
    assert.same({ "1" }, result.lines)
    assert.matches("the shutdown cut 1 event short", result.files.log)
    assert.matches("kafka:a: Broker: Topic authorization failed", result.stderr)
  end)
end)

describe("Kafka's settings", function()
  it("reach brokers behind TLS and SASL, and no message shows the password", function()
    local result = kafka.run("", require "spec.support.certificate" .. [[certify broker; certify other
      node $support/kafka_tls.js broker.pem broker.key open-sesame >secure & await '[ -s secure ]'
      export KAFKA_BROKERS=$(<secure) KAFKA_SECURITY_PROTOCOL=sasl_ssl KAFKA_SSL_CA_LOCATION=broker.pem
      export KAFKA_SASL_MECHANISM=PLAIN KAFKA_SASL_USERNAME=me KAFKA_SASL_PASSWORD=open-sesame KAFKA_DEBUG=all
      try() {
        echo 7 | eddy run copy.lua --to kafka:a --log-level debug 2>>log; echo $?
        eddy run copy.lua --from 'kafka:a?group=g&drain=true' --log-level debug 2>>log; echo $?
      }
      try; KAFKA_SASL_PASSWORD=shut-sesame try; KAFKA_SSL_CA_LOCATION=other.pem try; complaints >out]])
    assert.same({ "0", "7", "0", "1", "1", "1", "1" }, result.lines, result.files.out)
    assert.not_matches("sesame", result.files.log)
    assert.matches("SASL authentication error: no %*%*%*.*certificate verify failed", result.files.out)
  end)

  refuses(it, assert, kafka, {
    { "--from kafka:a", "", "kafka:a needs a group" },
    { "--to 'kafka:a b'", "", "the name of a Kafka topic must be" },
    { "--from kafka://me:sesame@host/a", "", "the brokers come from KAFKA_BROKERS" },
    { "--to kafka:a", "KAFKA_BROKERS=", "kafka:a needs KAFKA_BROKERS" },
    { "--to kafka:a", "KAFKA_BROKERS=me:sesame@127.0.0.1:1", "KAFKA_BROKERS takes no login" },
    { "--to kafka:a", "KAFKA_COMPRESSION_TYPE=rar", 'KAFKA_COMPRESSION_TYPE: Invalid value "rar"' },
    { "--from 'kafka:a?group=g'", "KAFKA_ENABLE_AUTO_COMMIT=false", "KAFKA_ENABLE_AUTO_COMMIT cannot be set" },
    { "--to kafka:a", "KAFKA_ACKS=1 KAFKA_SASL_PASWORD=sesame", "KAFKA_SASL_PASWORD is ignored.*`acks` must be" },
  })
end)
