local formats = require "spec.support.formats"
local run = require "spec.support.run"

local events = formats.events
local ROWS = { '{"id":1,"name":"Ada","price":2.5}', '{"id":2,"name":"Max","price":null}' }

describe("a CSV file", function()
  it("agrees with Python's csv on random tables, read and written", function()
    local script = ("python3 reference.py 1 %d"):format(300 * (tonumber(os.getenv "SEEDS") or 1))
    local result = formats.shell(script, { ["reference.py"] = run.read "spec/format/csv_reference.py" })
    assert.equal("", result.stderr)
    assert.matches("^%d%d%d%d+ rows agree", result.stdout)
  end)

  for form, text in pairs {
    ["semicolons and decimal commas"] = "id;name;price\n1;Ada;2,5\n2;Max;\n",
    ["lines that end with CR alone"] = "id,name,price\r1,Ada,2.5\r2,Max,\r",
    ["a space after each comma"] = "id, name, price\n1, Ada, 2.5\n2, Max, \n",
    ["a title and empty rows"] = "Prices, March\n\nid,name,price\n1,Ada,2.5\n,,\n\n2,Max\n",
    ["a title that is as wide as the table"] = "Prices;;\nid;name;price\n1;Ada;2,5\n2;Max;\n",
    ["Excel's sep line"] = "sep=|\nid|name|price\n1|Ada|2.5\n2|Max|\n",
    ["a Markdown fence"] = "```csv\nid,name,price\n1,Ada,2.5\n2,Max,\n```\n",
    ["psql's count of rows, below bars"] = "id|name|price\n1|Ada|2.5\n2|Max|\n(2 rows)\n",
    ["psql's count of rows"] = "id,name,price\n1,Ada,2.5\n2,Max,\n(2 rows)\n",
    ["the end mark of DOS"] = "id,name,price\r\n1,Ada,2.5\r\n2,Max,\r\n\26",
    ["two CRs before each LF"] = "id,name,price\r\r\n1,Ada,2.5\r\r\n2,Max,\r\r\n",
    ["comments as wide as the table"] = "# from a, b, c\n# raw\nid,name,price\n1,Ada,2.5\n2,Max,\n",
    ["settings as wide as the table"] = "Shop,North,open\nBy,Bo,hand\n\nid,name,price\n1,Ada,2.5\n2,Max,\n",
    ["bars between its cells"] = "id|name|price\n1|Ada|2.5\n2|Max|\n",
    ["its header twice"] = "id,name,price\n1,Ada,2.5\nid,name,price\n2,Max,\n",
    ["a delimiter at the end of each line"] = "id,name,price,\n1,Ada,2.5,\n2,Max,,\n",
    ["Zeek's comments"] = "#separator \\x09\n#fields\tid\tname\tprice\n#types\ta\tb\tc\n1\tAda\t2.5\n2\tMax\t-\n#close\n",
    ["the W3C's comments"] = "#Version: 1.0\n#Fields: id name price\n1 Ada 2.5\n#Fields: id name price\n2 Max -\n",
  } do
    it("may have " .. form, function() assert.same(ROWS, events("in.csv", text)) end)
  end

  for warning, text in pairs {
    ["line 2 of in.csv is a row of units"] = "id,name,price\n,,[EUR]\n1,Ada,2.5\n2,Max,\n",
    ["line 4 of in.csv is a total"] = "id,name,price\n1,Ada,2.5\n2,Max,\nTotal,,2.5\n",
  } do
    it("skips a row, and warns that " .. warning, function()
      local result = formats.read("in.csv", text)
      assert.same({ 0, ROWS }, { result.status, result.lines })
      assert.matches(warning, result.stderr)
    end)
  end

  for warning, text in pairs {
    ["line 4 of in.csv looks like a total"] = "firm,price\nShell,1\nBP,2\nTotal,3\n",
    ["line 2 of in.csv looks like units or a second header"] = "time,heat\ns,K\n1,2\n3,4\n",
    ["line 1 of in.csv is read as the header"] = "Ada,36\nBo,25\nCy,22\nDi,41\n",
  } do
    it("keeps every row, and warns that " .. warning, function()
      local result = formats.read("in.csv", text)
      assert.same({ 0, 3 }, { result.status, #result.lines })
      assert.matches(warning, result.stderr)
    end)
  end

  it(
    "has the delimiter that gives a cell for each of `columns`",
    function() assert.same({ '{"a":"p;q;r","b":"y"}' }, events("in?columns=a,b", "p;q;r,y\n")) end
  )

  it("warns of each kind of row that it skips", function()
    assert.matches("units.*total", formats.read("in.csv", "a,b\n,%\n1,2\n3,4\nTotal,6\n").stderr)
    assert.matches("line 1 of in.csv is skipped as a title", formats.read("in.csv", "name\nA, B\nC, D\nE, F\n").stderr)
  end)

  it(
    "may have a header of two rows, if `columns` is the second",
    function() assert.same({ '{"a":1,"b":2}' }, events("in?columns=a,b", "Details,Values\na,b\n1,2\n")) end
  )

  for column, text in pairs {
    id = "Export of March\nid\n1\n2\n",
    Mailbox = "Customers, March\nMailbox\na@x.no\nb@x.no\n",
    Fruit = "Stock\nOslo\n\nFruit\nPear\nPlum\n",
    Name = "Guests\nName\nAda\nBo\n",
  } do
    it(("warns of a title above its only column, %s, and skips it with `columns`"):format(column), function()
      assert.matches(
        "line 1 of in.csv is read as the header, but looks like a title",
        formats.read("in.csv", text).stderr
      )
      local rows = run.records(formats.read("in.csv?columns=" .. column, text).stdout)
      assert.same({ 2, column }, { #rows, (next(rows[1])) })
    end)
  end

  it("of one column and no title gives no warning", function()
    for _, text in ipairs { "first name\nAda\nBo\n", "id\n\nNA\n2\n", "weight\n1\n2.5\n", "fruit\n\npear\n\nplum\n" } do
      assert.equal(2, #events("in.csv", text))
    end
    assert.same({ '{"id":1}' }, events("in?columns=id", "id\n1\n"))
  end)

  it("is refused if it is a Markdown table", function()
    for _, text in ipairs {
      "| a | b |\n|---|--:|\n| 1 | 2 |\n",
      "Prices, net\n\na | b\n:- | :-\nx | y\n",
      "|a|\n|-|\n|1|\n",
    } do
      local result = formats.read("in.csv", text)
      assert.same({ 1, {} }, { result.status, result.lines })
      assert.matches("is a Markdown table, not CSV", result.stderr)
    end
    assert.equal(2, #events("in.csv", "a|b\n-|-\nx|y\n"))
    assert.equal(1, #events("in.csv", 'a,b\n1,"x|y\n---|---\n"\n'))
  end)

  it("names what the `text` option has and it lacks, as a pattern does", function()
    assert.matches(
      'has no column "zpi", which the text option',
      formats.read("in.csv?text=n,zpi", "zip,n\n1,2\n").stderr
    )
    local result = formats.read("in?text=zpi&pattern=(?<zip>.*)", "1\n")
    assert.same({}, result.lines)
    assert.matches('text names "zpi", but pattern has no such group', result.stderr)
  end)

  it("keeps its header when some rows have semicolons in their text", function()
    local lines = events("in.csv", "id,text\nE1,up\nE2,a; b\nE3,c; d\nE4,e; f\n")
    assert.same({ 4, '{"id":"E2","text":"a; b"}' }, { #lines, lines[2] })
  end)

  it(
    "keeps a header whose first column has no name",
    function() assert.same({ '{"column_1":"a","n":1}', '{"column_1":"b","n":2}' }, events("in.csv", ",n\na,1\nb,2\n")) end
  )

  it("takes its delimiter, its names and its columns of text from options", function()
    assert.same({ '{"zip":"150","n":2}' }, events("in?columns=zip,n&text=zip&delimiter=|", "150|2\n"))
    assert.same({ '{"a,b":1,"c":2}' }, events("in.tsv", "a,b\tc\n1\t2\n"))
  end)

  it(
    "names a column that has no name or a repeated one",
    function() assert.same({ '{"a":1,"column_2":2,"a_2":3}' }, events("in.csv", "a,,a\n1,2,3\n")) end
  )

  it("loses only the row of an unclosed quote, or of too many cells", function()
    local result = formats.read("in.csv", 'a,b\n1,"open\n2,x\n3,"y"\n4,5,6\n7,"two\nlines"\n8,"open\n9,z\n')
    assert.same({ '{"a":2,"b":"x"}', '{"a":3,"b":"y"}', '{"a":7,"b":"two\\nlines"}', '{"a":9,"b":"z"}' }, result.lines)
    assert.same({ 3, 2, 5, 8 }, { #result.failed, result.failed[1].id, result.failed[2].id, result.failed[3].id })
    assert.matches("line 2 of in.csv failed: invalid: not valid CSV: the quote that opens cell 2", result.stderr)
  end)

  it("is refused if its first row is plainly no header", function()
    local result = formats.read("in.csv", "2026-03-01,2.5\n2026-03-02,3\n")
    assert.same({ 1, {} }, { result.status, result.lines })
    assert.matches("name its columns with the columns option", result.stderr)
  end)

  it("is refused where a comment changes its fields", function()
    local result = formats.read("in.csv", "#Fields: a b\n1 2\n#Fields: b a\n3 4\n")
    assert.same({ 1, { '{"a":1,"b":2}' } }, { result.status, result.lines })
    assert.matches("names other fields partway through", result.stderr)
  end)

  it("keeps the spelling of a number until the script changes it", function()
    local files = { ["in.csv"] = "a,b\n1.10,1.10\n" }
    local lines =
      run.output("return function(e) e.b = e.b * 2 return e end", { files = files, flags = "--from in.csv" })
    assert.same({ '{"a":1.10,"b":2.2}' }, lines)
  end)
end)
