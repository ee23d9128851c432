local Encoder = require "eddy.format.encoder"
local formats = require "spec.support.formats"
local run = require "spec.support.run"
local served = require "spec.support.served"

describe("a queue that is read with `each`", function()
  local FILL = [[echo 'return function(m) return m end' >pass.lua
    printf '%s\n' '{"r":[1,2,3]}' '{"r":[]}' '{"r":[4]}' '{"r":[5,6]}' |
    eddy run pass.lua --to queue:jobs
    ]]
  local READ = FILL .. "eddy run app.lua --from 'queue:jobs?each=r&drain=true' --failed failed"
  local LEFT = "\necho left; eddy run pass.lua --from 'queue:jobs?drain=true'"

  it("gives each element, and acknowledges the messages", function()
    local result = run.app("return function(n) return { n, eddy.event().id } end", { shell = READ .. LEFT })
    assert.same({ "[1,1]", "[2,1]", "[3,1]", "[4,3]", "[5,4]", "[6,4]", "left" }, result.lines)
  end)

  it("tries one element again without repeating the others", function()
    local app = [[eddy.loop("all", { attempts = 2, backoff = 1, script = function(n)
      if n == 2 or n == 5 and eddy.event().attempt == 1 then error "no" end
      return n
    end })]]
    local result = run.app(app, { shell = READ .. LEFT, keep = { "failed" } })
    assert.same({ "1", "3", "4", "5", "6", "left" }, result.lines)
    assert.equal(2, run.records(result.files.failed)[1].event)
  end)

  it("gets a failed element back alone from `eddy queue retry`", function()
    local read = "eddy run app.lua --from 'queue:jobs?each=r&drain=true'"
    local app =
      [[return function(n) if n == 2 and not os.getenv "MENDED" then error(eddy.permanent "no") end return n end]]
    local result = run.app(app, { shell = FILL .. read .. " >/dev/null; eddy queue retry jobs >&2; MENDED=1 " .. read })
    assert.same({ "2" }, result.lines)
  end)

  it("keeps a message until all of its elements are done", function()
    local app = [[return function(n) if n == 6 then os.execute "kill -9 $PPID" end end]]
    local result = run.app(app, { shell = READ .. LEFT })
    assert.equal('{"r":[5,6]}', result.lines[#result.lines])
  end)

  it("gives back a message that a shutdown finds half begun", function()
    local app = [[return function(n) if n == 1 then eddy.shutdown() end eddy.sleep(20) end]]
    local result = run.app(app, { shell = READ .. LEFT })
    assert.same({ "left", '{"r":[1,2,3]}' }, { result.lines[1], result.lines[2] })
  end)
end)

describe("a queue in another format than JSON", function()
  it("gives back what was written to it, and a failed row after `eddy queue retry`", function()
    local result = formats.shell [[
      printf '%s\n' '{"a":1,"b":"x\ny"}' '{"c":2}' | pass --to 'queue:q?columns=a,b'
      echo 'return function() error(require("eddy").permanent "no") end' >fail.lua
      eddy run fail.lua --from 'queue:q?columns=a,b&drain=true'; eddy queue retry q
      echo '"2,z"' | eddy queue push q
      pass --from 'queue:q?columns=a,b&drain=true']]
    assert.same({ '{"a":1,"b":"x\\ny"}', '{"a":2,"b":"z"}' }, result.lines)
    assert.matches('the field "c"', result.failed[1].error.message)
  end)
end)

describe("a NATS subject", function()
  it("carries CSV, and the text of logs", function()
    local result = formats.shell(require("spec.support.nats").SHELL .. [[
      serve; echo '{"a":1,"b":"x,y"}' | pass --to 'nats:rows?format=csv'; pass --from 'nats:rows?format=csv&drain=true'
      echo '"n=2"' | pass --to 'nats:logs?format=text'; pass --from 'nats:logs?format=logfmt&drain=true'; unserve]])
    assert.same({ '{"a":1,"b":"x,y"}', '{"n":2}' }, result.lines)
  end)
end)

describe("a followed folder", function()
  it("gives the events before an archive's damage, and goes on after a row that is skipped", function()
    local result = formats.shell(require("spec.support.queues").SHELL .. [[
      mkdir in; { printf 'a,b\n7,8\n' | gzip; echo damage; } >in/a.csv.gz; printf 'a,b\n1,2\n3,4\n' >in/b.csv
      eddy run .pass.lua --from 'in?follow=true' >out 2>log & pid=$!
      await 'grep -qs 3 out'; echo Total,6 >>in/b.csv; await 'grep -q "is a total" log'
      echo 5,6 >>in/b.csv; await 'grep -q 5 out && grep -q damaged log'; kill $pid; wait $pid; sort out]])
    assert.same({ '{"a":1,"b":2}', '{"a":3,"b":4}', '{"a":5,"b":6}', '{"a":7,"b":8}' }, result.lines)
  end)
end)

describe("an HTTP source", function()
  it("gets CSV from a URL destination, and refuses a compression that it cannot read", function()
    local lines = served.shell(
      'return function(row) assert(row.a == 1 and eddy.event().headers["content-type"]:find "^text/csv") end',
      [[echo "require('eddy').loop('l', { to = { '$url', format = 'csv' }, script = function(e) return e end })" >to.lua
      echo '{"a":1}' | eddy run to.lua; echo "status $?"
      curl -s $url/ -H 'content-encoding: br' -d 'a,b' -o /dev/null -w '%{http_code}\n']],
      { flags = "--from 'http://:0/?format=csv'" }
    )
    assert.same({ "status 0", "415" }, lines)
  end)

  it("reads a body in its format, compressed or not, and refuses one that expands too far", function()
    local lines = served.shell(
      formats.PASS,
      [[post() { curl -s $url/ --data-binary @- "$@"; }
      printf 'a,b\n1,x=y\n' | post; printf 'c\n2\n' | gzip | post; printf 'd\n3\n' | zstd | post
      yes 1 2>/dev/null | head -c 70000000 | zstd | post -w ' %{http_code}\n' | tr -d '\n'; echo]],
      { flags = "--from 'http://:0/?format=csv'" }
    )
    assert.matches("expands to more than the limit.* 4%d%d$", table.remove(lines))
    assert.same({ '{"a":1,"b":"x=y"}', '{"c":2}', '{"d":3}' }, lines)
  end)
end)

describe("a result that is encoded as a message", function()
  it("has a header of its own, unless the columns are named", function()
    local encoder = Encoder.new("topic", { format = "csv" })
    assert.same({ "a,b\n1,x", "c\n2" }, { encoder:message '{"a":1,"b":"x"}', (encoder:message '{"c":2}') })
    encoder = Encoder.new("topic", { format = "csv", columns = "b\na\n" })
    assert.equal("x,1", encoder:message '{"a":1,"b":"x"}')
    assert.matches('topic: the result has the field "c"', select(2, encoder:message '{"c":2}').message)
  end)
end)
