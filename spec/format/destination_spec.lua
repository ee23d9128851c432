local formats = require "spec.support.formats"
local run = require "spec.support.run"

local ROWS = '{"id":1,"name":"Ada, \\"A\\""}\n{"name":"two\\nlines","id":2.50}\n{"id":null,"name":{"a":[1]}}\n'
local CSV = 'id,name\n1,"Ada, ""A"""\n2.5,"two\nlines"\n,"{""a"":[1]}"\n'

describe("a CSV destination", function()
  it("takes its columns from the first result, and quotes what needs it", function()
    assert.equal(CSV, formats.shell("pass --from in --to out.csv; cat out.csv", { ["in"] = ROWS }).stdout)
    assert.equal(CSV, formats.shell("pass --from in --to '-?format=csv'", { ["in"] = ROWS }).stdout)
  end)

  it("goes on in the columns and the delimiter of the file, even if its last line is not ended", function()
    local files = { ["out.csv"] = "name;note;id\nMax;;7", ["in"] = '{"id":1,"name":"Ada"}\n' }
    assert.equal(
      "name;note;id\nMax;;7\nAda;;1\n",
      formats.shell("pass --from in --to out.csv; cat out.csv", files).stdout
    )
  end)

  it("fails a result that has another field, alone", function()
    local files = { ["in"] = '{"a":1}\n{"a":2,"c":3}\n4\n{"b":5}\n' }
    local result = formats.shell("pass --from in --to 'out.csv?columns=b,a'; cat out.csv", files)
    assert.equal("b,a\n,1\n5,\n", result.stdout)
    assert.same({ 2, 3 }, { result.failed[1].id, result.failed[2].id })
    assert.matches('out.csv: the result has the field "c"', result.failed[1].error.message)
  end)

  it("keeps a formula from running, in a way that reading undoes", function()
    local rows = '{"a":"=1+1"}\n{"a":"\'@x"}\n{"a":-1}\n'
    local result = formats.shell(
      "pass --from in --to out.csv; pass --from in --to 'raw.csv?escape=false'; pass --from out.csv",
      { ["in"] = rows },
      { "out.csv", "raw.csv" }
    )
    assert.same({ "a\n'=1+1\n''@x\n-1\n", "a\n=1+1\n'@x\n-1\n" }, { result.files["out.csv"], result.files["raw.csv"] })
    assert.equal(rows, result.stdout)
  end)

  it("has one header and one order when several cells write to it", function()
    local app = [[eddy.loop("rows", { from = "in", scheduler = "pool", concurrency = 8, script = function(n)
      local text = n % 2 == 0 and '{"a":"a","b":"b"}' or '{"b":"b","a":"a"}'
      eddy.write("out.csv", eddy.json.decode(text))
    end })]]
    local lines = run.app(app, { shell = "seq 200 >in; eddy run app.lua; sort out.csv | uniq -c" }).lines
    assert.equal(1, #lines)
    assert.matches("^ *201 ", lines[1])
  end)

  it("writes its header again after the file is moved away", function()
    local lines = run.main [[eddy.write("out.csv", { id = 1 }); os.rename("out.csv", "old.csv")
      eddy.write("out.csv", { id = 2 }); io.write(eddy.fs.read "old.csv", eddy.fs.read "out.csv")]]
    assert.same({ "id", "1", "id", "2" }, lines)
  end)
end)

describe("a text destination", function()
  it("writes strings and lines as they are, and all else as JSON", function()
    local result = formats.shell("pass --from in --to '-?format=text'", { ["in"] = '"a\\tb"\n{"line":"c"}\n{"n":1}\n' })
    assert.same({ "a\tb", "c", '{"n":1}' }, result.lines)
  end)
end)

for extension, tool in pairs { gz = "gzip", zst = "zstd" } do
  describe("a destination that ends in ." .. extension, function()
    local function shell(script)
      return formats.shell((script:gsub("%u%u%u+", { OUT = "out.csv." .. extension, TOOL = tool })), { ["in"] = ROWS })
    end

    it("can be read by " .. tool .. ", and can be added to", function()
      local result = shell "printf 'id,name\\n0,x' | TOOL >OUT; pass --from in --to OUT; TOOL -dc OUT"
      assert.same({ "", (CSV:gsub("name\n", "name\n0,x\n")) }, { result.stderr, result.stdout })
    end)

    it("is a sound archive if it gets no result", function()
      local result = shell "pass --from /dev/null --to OUT; touch OUT; [ ! -s OUT ] || TOOL -t OUT"
      assert.same({ 0, "" }, { result.status, result.stdout })
    end)

    it("loses only a write that a crash has cut short", function()
      local result = shell [[pass --from in --to OUT; seq 9999 | TOOL >whole; head -c 500 whole >>OUT
        pass --from in --to OUT; TOOL -dc OUT]]
      assert.same({ "", CSV .. CSV:match "\n(.*)" }, { result.stderr, result.stdout })
    end)

    it("leaves alone a damaged archive that another program wrote", function()
      local result = shell "seq 9999 | TOOL >whole; head -c 500 whole >OUT; pass --from in --to OUT; wc -c <OUT"
      assert.equal("500\n", result.stdout)
      assert.matches("cannot write to out.csv.%a+: it is a %a+ archive that is cut short", result.stderr)
    end)
  end)
end
