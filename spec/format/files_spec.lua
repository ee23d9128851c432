local formats = require "spec.support.formats"
local run = require "spec.support.run"

describe("a folder or a glob", function()
  local TREE = [[mkdir -p 'logs/b[1]/c' logs/.hidden; echo 1 >logs/a.json; echo 2 | gzip >'logs/b[1]/a.json.gz'
    echo 3 | zstd >'logs/b[1]/c/a.json.zst'; printf 'n\n4\n' >logs/d.csv; echo 5 >logs/.hidden/a.json; ln -s . logs/loop
    ]]

  for address, lines in pairs {
    ["logs"] = { "1", "2", "3", '{"n":4}' },
    ["logs/**/*.{gz,zst}"] = { "2", "3" },
    ["logs/**.json"] = { "1" },
    ["logs/?.csv?text=n"] = { '{"n":"4"}' },
    ["logs/b[1]/"] = { "2", "3" },
  } do
    it("gives its files in the order of their names: " .. address, function()
      local result = formats.shell(TREE .. "pass --from " .. run.quote(address))
      assert.same({ "", lines }, { result.stderr, result.lines })
    end)
  end

  it("names the file and the line of a failure, and goes on past a file that it refuses", function()
    local result = formats.shell("pass --from in", { ["in/a"] = "1\n{\n", ["in/b"] = "PK\3\4zip", ["in/c"] = "2\n" })
    assert.same(
      { 1, { "1", "2" }, "in/a", 2 },
      { result.status, result.lines, result.failed[1].source, result.failed[1].id }
    )
    assert.matches("cannot read in/b: it is a zip archive", result.stderr)
  end)

  it("needs few descriptors for many files, also when a rule merges them by time", function()
    local app = [[local cep = require "eddy.cep"
      return cep.rule("times", { on = {}, time = "t", run = function(event) return event.t end })]]
    local result = run.app(app, {
      shell = [[mkdir in; for n in {1..600}; do printf '{"t":%d}\n' $n $((n + 600)) >in/$n; done
        ulimit -n 48; eddy run app.lua --from in | cmp - <(seq 1200)]],
    })
    assert.same({ 0, "", "" }, { result.status, result.stdout, result.stderr })
  end)

  it("never reads the loop's own output", function()
    local result = formats.shell("pass --from in --to in/z; ls in", { ["in/a"] = "1\n" })
    assert.same({ "a" }, result.lines)
    assert.matches("would read its own output", result.stderr)
  end)

  it("passes over the store's files", function()
    local result =
      formats.shell("echo 2 | eddy queue push jobs --data in 2>/dev/null; pass --from in", { ["in/a"] = "1" })
    assert.same({ 0, "", { "1" } }, { result.status, result.stderr, result.lines })
  end)
end)

for _, tool in ipairs { "gzip", "zstd" } do
  describe("an archive of " .. tool, function()
    local function shell(script) return formats.shell((script:gsub("TOOL", tool))) end

    it("may have several members, and come through a pipe", function()
      local result = shell "{ printf '1\\n2' | TOOL; printf '2\\n3\\n' | TOOL; } | pass"
      assert.same({ "", { "1", "22", "3" } }, { result.stderr, result.lines })
    end)

    for damage, command in pairs { ["cut short"] = "head -c 100000 whole", damaged = "head -c 100000 whole; seq 99999" } do
      it("gives the events before the place where it is " .. damage .. ", and one error", function()
        local result = shell(
          "seq 900000 | TOOL >whole; { "
            .. command
            .. "; } >in; pass --from in | head -n 30000 >out; "
            .. "cmp out <(seq 30000); pass --from in 2>&1 >/dev/null | grep -c 'cannot read in: it is a.* TOOL archive'"
        )
        assert.same({ "1" }, result.lines)
      end)
    end

    it("is refused in flat memory if it expands without end", function()
      local result = shell [[head -c 64000000 /dev/zero | tr '\0' a | TOOL -1 >part; cat part{,,,,,,,,,,,,,,,} >in
        python3 -c 'import resource, subprocess
subprocess.run(["eddy", "run", ".pass.lua", "--from", "in?format=text"])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)']]
      assert.matches("expands to more than 256 MiB without ending an event", result.stderr)
      assert.is_true(tonumber(result.stdout) < 200000)
    end)
  end)
end

describe("JSON", function()
  it("may have values with no line break between them, NUL bytes and numbers that are none", function()
    local lines = formats.events("in", '{"n":1}{"n":2}\n\0\0{"n":NaN,"m":[-Infinity]}\n')
    assert.same({ '{"n":1}', '{"n":2}', '{"n":null,"m":[null]}' }, lines)
  end)

  it("gives the elements at `each`, in any layout, and fails a value that has none", function()
    local result =
      formats.read("in?each=a.b", '{"x":[0],"a":{"b":[1,{"c":2}]}}{\n "a": {\n  "b": [\n   3\n  ]\n }\n}\n{"a":4}\n')
    assert.same({ "1", '{"c":2}', "3" }, result.lines)
    assert.same({ 1, 8 }, { #result.failed, result.failed[1].id })
  end)

  it("keeps the digits of a number that the script leaves alone, on any cell", function()
    local line = '{"a":1234567890.123456789012,"b":[25000000000000000000],"c":{"d":0.10000000000000000001}}'
    for _, scheduler in ipairs { "main", "pool" } do
      local app = ('eddy.loop("all", { scheduler = %q, script = function(e) e.z = e.a > 0 return e end })'):format(
        scheduler
      )
      assert.same({ line:sub(1, -2) .. ',"z":true}' }, run.output(app, { input = line, flags = "" }))
    end
  end)
end)

describe("a key", function()
  local IDS = { "25000000000000000000", "25000000000000000001", "25000000000000000000" }
  local INPUT = ('{"t":1,"id":%s}\n'):rep(3):format(unpack(IDS))
  local RULE = [[cep.rule("r", { on = {}, key = %s, time = "t", overlap = false, run = function()
    return { n = cep.wait({}, 1).matched and 2 or 1 }
  end })]]
  local WINDOW = [[cep.window("w", { key = %s, compute = { n = cep.count() } })]]
  for _, operator in ipairs { RULE, WINDOW } do
    for _, key in ipairs { '"id"', '{ "t", "id" }' } do
      it(("of a %s compares all the digits of a number: %s"):format(operator:match "%.(%a+)", key), function()
        for _, scheduler in ipairs { "main", "pool" } do
          local app = 'local cep = require "eddy.cep"; eddy.loop("l", { scheduler = %q, script = %s })'
          local counts = run.output(app:format(scheduler, operator:format(key)), { input = INPUT, flags = "" })
          for index, line in ipairs(counts) do
            counts[index] = line:match '"n":(%d)'
          end
          table.sort(counts)
          assert.same({ "1", "2" }, counts)
        end
      end)
    end
  end

  it("of a loop, and the field of :dedupe, do too", function()
    local app = [[local began = eddy.now()
      eddy.loop("l", { key = "id", concurrency = 3, script = function() eddy.sleep(5) return eddy.now() - began end })]]
    assert.same({ "5", "5", "10" }, run.output(app, { input = INPUT }))
    assert.equal(2, #run.shell("eddy run :dedupe -- id", { input = INPUT }).lines)
  end)
end)

describe("an encoding", function()
  it("is converted when it is named", function()
    assert.same({ '{"name":"Zoë €"}' }, formats.events("in.csv?encoding=windows-1252", "name\nZo\235 \128\n"))
    assert.same({ '"é"' }, formats.events("in?encoding=UTF-16", '\255\254"\0\233\0"\0\n\0'))
  end)

  it("that is not named gives U+FFFD, and one warning", function()
    local result = formats.read("in", '"a"\n"Zo\235"\n"\\ud83d"\n')
    assert.same({ 0, { '"a"', '"Zo\u{fffd}"', '"\u{fffd}"' } }, { result.status, result.lines })
    assert.equal(1, #run.lines(result.stderr))
    assert.matches("line 2 of in .* encoding option", result.stderr)
  end)
end)

describe("a loop's `where` and `fields`", function()
  local APP = [[local cep = require "eddy.cep"
    eddy.loop("some", { where = { n = cep.gt(1), kind = %s }, fields = { "geo.city", "n" }, script = function(e)
      if e.n == 3 then error "no" end
      return e
    end })]]
  local INPUTS = {
    ["in.json"] = '{"n":1,"kind":"a"}\n{"kind":"a","geo":{"city":"Oslo","x":1},"n":2}\n{"n":3,"kind":"a"}\n{"n":4}\n',
    ["in.csv"] = "kind,geo.city,n\na,,1\na,Oslo,2\na,,3\n,,4\n",
  }
  it("are each loop's own on a shared input", function()
    local app = [[for _, name in ipairs { "a", "b" } do
      local function script(event) return event end
      eddy.loop(name, { from = "-?format=csv", where = { k = name }, fields = { name }, script = script })
    end]]
    local lines = run.output(app, { input = { "k,a,b", "a,1,2", "b,3,4" }, flags = "" })
    table.sort(lines)
    assert.same({ '{"a":1}', '{"b":4}' }, lines)
  end)

  it("pass over long runs of events, by key on a pool too", function()
    for _, options in ipairs { "", 'scheduler = "pool",', 'scheduler = "pool", key = "n",' } do
      local app = 'eddy.loop("some", { %s where = { m = 0 }, script = function(e) return e.n end })'
      local result = run.app(app:format(options), {
        shell = [[seq 50000 | awk '{ print "{\"n\":" $1 ",\"m\":" $1 % 7 "}" }' |
          eddy run app.lua | cmp - <(seq 7 7 50000)]],
      })
      assert.same({ 0, "" }, { result.status, result.stderr })
    end
  end)

  for name, text in pairs(INPUTS) do
    for _, kind in ipairs { '"a"', "function(kind) return kind == 'a' end" } do
      it(("choose from %s by %s, and a failure keeps the whole event"):format(name, kind), function()
        local given = { files = { [name] = text }, flags = "--failed failed --from " .. name, keep = { "failed" } }
        local result = run.app(APP:format(kind), given)
        assert.same(
          { name == "in.csv" and '{"geo.city":"Oslo","n":2}' or '{"geo":{"city":"Oslo"},"n":2}' },
          result.lines
        )
        assert.equal("a", run.records(result.files.failed)[1].event.kind)
      end)
    end
  end
end)
