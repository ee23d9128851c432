local json = require "eddy.json"
local run = require "spec.support.run"

local FOLDER = require("lfs").currentdir() .. "/examples/nexmark/"

-- The order of the arithmetic may change a mean's last digits.
local function sorted_lines(rows)
  local lines = {}
  for number, row in ipairs(rows) do
    local plain = {}
    for name, value in pairs(row) do
      plain[name] = type(value) == "number" and value % 1 > 0 and ("%.5f"):format(value):gsub("%.0*$", "")
        or tostring(value)
    end
    lines[number] = json.encode(plain)
  end
  table.sort(lines)
  return lines
end

local function count_code_lines(name)
  local count = 0
  for _, line in ipairs(run.lines(run.read(FOLDER .. name))) do
    if line:find "%S" and not line:find "^%s*%-%-" then count = count + 1 end
  end
  return count
end

describe("Nexmark's query", function()
  local events
  setup(function() events = run.shell("eddy run " .. run.quote(FOLDER .. "generate.lua")).stdout end)

  for _, query in ipairs { "q0", "q1", "q2", "q3", "q4", "q5", "q6", "q7", "q8", "q11" } do
    it(query .. " gives SQLite's rows, in at most twice the lines", function()
      local script =
        "folder=%s; eddy run $folder/%s.lua <events.jsonl && cat $folder/{schema,%s}.sql | sqlite3 >expected"
      local result = run.shell(
        script:format(run.quote(FOLDER), query, query),
        { files = { ["events.jsonl"] = events }, keep = { "expected" } }
      )
      assert.same({ 0, "" }, { result.status, result.stderr })
      local expected = json.decode(result.files.expected)
      assert.is_true(#expected >= 5)
      assert.same(sorted_lines(expected), sorted_lines(run.records(result.stdout)))
      assert.is_true(count_code_lines(query .. ".lua") <= 2 * count_code_lines(query .. ".sql"))
    end)
  end
end)
