local json = require "eddy.json"
local random_json = require "spec.support.random_json"
local run = require "spec.support.run"

local PASS = "return function(event) return event end"

local function pass(input, flags)
  local result =
    run.app(PASS, { input = input, flags = "--failed failed.jsonl " .. (flags or ""), keep = { "failed.jsonl" } })
  result.failed = run.records(result.files["failed.jsonl"])
  return result
end

describe("a file of events", function()
  math.randomseed(6)
  local lines, pretty = {}, {}
  for index = 1, 600 do
    lines[index] = random_json.object(2)
    pretty[index] = json.encode(json.decode(lines[index]), { pretty = true })
  end

  for layout, text in pairs {
    ["JSON lines"] = table.concat(lines, "\n") .. "\n",
    ["lines with a BOM, CRLF, blank lines and no last newline"] = "\239\187\191" .. table.concat(lines, "\r\n \r\n"),
    ["an array on one line"] = "[" .. table.concat(lines, ",") .. "]",
    ["a pretty array"] = json.encode(json.decode("[" .. table.concat(lines, ",") .. "]"), { pretty = true }),
    ["pretty objects"] = table.concat(pretty, "\n"),
  } do
    it("passes through unchanged as " .. layout, function()
      local result = pass(text)
      assert.same({ "", 0 }, { result.stderr, result.status })
      assert.same(lines, result.lines)
    end)
  end

  it("keeps its order with several readers, from a pipe or a file, on either clock", function()
    local result = run.app("eddy.loop('all', { readers = 4, script = function(n) return n end })", {
      shell = [[seq 200000 >in; eddy run app.lua <in | cmp in && cat in | eddy run app.lua | cmp in &&
        eddy run app.lua --clock virtual --from in | cmp in]],
    })
    assert.same({ "", "", 0 }, { result.stdout, result.stderr, result.status })
  end)

  it(
    "gives its lines as text when asked",
    function()
      assert.same({ '{"line":"[a, b"}', '{"line":"  c,d"}' }, pass("[a, b\r\n\n  c,d", "--from '-?format=text'").lines)
    end
  )
end)

describe("bad input", function()
  it("fails alone, naming its line and keeping its bytes", function()
    local bad = {
      '{"n":',
      '{"a":\255}',
      "[1,2",
      "[INFO] up",
      '{"a":' .. ("["):rep(600) .. ("]"):rep(600) .. "}",
      "1e999",
    }
    local result = pass(table.concat(bad, '\n{"ok":1}\n') .. '\n{"ok":1}')
    assert.equal(('{"ok":1}\n'):rep(#bad), result.stdout)
    assert.equal(#bad, #result.failed)
    for index, record in ipairs(result.failed) do
      assert.same({ "invalid", index * 2 - 1 }, { record.error.kind, record.id })
      assert.equal(bad[index]:gsub("\255", "\\xff"), record.raw)
    end
  end)

  it("keeps its exact bytes, and its sound characters, if it is not UTF-8", function()
    local line = '{"a":"é\233€\226\130"}'
    for _, flags in ipairs { "--failed -", "--failed - --from '-?format=text'" } do
      local record = json.decode(run.app("return function() error 'no' end", { input = line, flags = flags }).stdout)
      assert.equal('{"a":"é\\xe9€\\xe2\\x82"}', record.raw)
      assert.equal(line, require("eddy.base.bytes").from_base64(record.raw_base64))
    end
  end)

  it("keeps the bytes of a failed event that is too deep to fit in a record", function()
    local line = ('{"a":'):rep(512) .. "1" .. ("}"):rep(512)
    local result = run.app("return function() error 'no' end", { input = line, flags = "--failed -" })
    assert.equal(line, json.decode(result.stdout).raw)
  end)

  it("may be a long line of Latin-1", function()
    local result = run.app(PASS, {
      shell = [[{ head -c 17000000 /dev/zero | tr '\0' '\351'; printf '\n1\n'; } >in
        eddy run app.lua --from in --time-limit 200ms --memory-limit 16MB]],
    })
    assert.same({ 1, { "1" }, 1 }, { result.status, result.lines, #run.lines(result.stderr) })
  end)

  it("fails alone if it, or its record, has no room under the memory limit", function()
    local result = run.app(PASS, {
      shell = [[{ printf '"%12000000s"\n' ''; echo 1; } | eddy run app.lua --memory-limit 8MB --failed failed]],
    })
    assert.same({ 1, { "1" } }, { result.status, result.lines })
    assert.matches("line 1 of standard input failed: memory.-line 1 of standard input was not stored", result.stderr)
  end)

  it("may be a line over 16 MiB", function()
    local result = run.app(PASS, {
      shell = [[long() { printf '"'; head -c $(($1 - 2)) /dev/zero | tr '\0' a; printf '"\n'; }
        { long 16777217; echo 1; long 50000000; echo '{'; echo 2; } | eddy run app.lua]],
    })
    assert.same({ "1", "2" }, result.lines)
    assert.matches("line 1 of standard input failed.-16 MiB.-line 3 .-line 4 ", result.stderr)
  end)

  for cause, text in pairs {
    ["UTF%-16"] = "\255\254{\0}\0\n\0{\0}\0\n\0",
    gzip = "\31\139\8\0\n\0\0\n",
    CSV = 'id,name\n1,"Ada"\n2,"Max"\n',
  } do
    it("gets one message if it is " .. cause, function()
      local result = pass(text)
      assert.same({ 1, 1, 0 }, { result.status, #run.lines(result.stderr), #result.failed })
      assert.matches(cause, result.stderr)
    end)
  end

  it("may be a missing file, or a glob that finds none", function()
    assert.matches("cannot read none: No such file", pass("", "--from none").stderr)
    assert.matches("cannot read %*.none: it has no files", pass("", "--from '*.none'").stderr)
  end)
end)

describe("a FIFO", function()
  it("blocks nothing while it has no writer, gives each line at once, and can be left while silent", function()
    local result = run.app(
      [[eddy.loop("all", { from = "fifo", script = function(n) return n end })
        eddy.main(function() eddy.sleep(1) print "awake" end)]],
      {
        shell = [[mkfifo fifo; eddy run app.lua >out & await 'grep -q awake out'
          exec 3>fifo; echo 1 >&3; await 'grep -q 1 out'; kill $!; wait $!; cat out]],
      }
    )
    assert.same({ "awake", "1" }, result.lines)
  end)
end)
