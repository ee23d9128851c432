-- The cookbook and the examples give the same, with default settings, if their events come latest first.
local json = require "eddy.json"
local lfs = require "lfs"
local run = require "spec.support.run"

local function assert_same_reversed(code, lines)
  local name, timed, reversed = code:match 'time = "(%w+)"', {}, {}
  for number, line in ipairs(lines) do
    timed[number] = { time = json.decode(line)[name], number = number }
  end
  table.sort(timed, function(a, b) return a.time > b.time or a.time == b.time and a.number < b.number end)
  for place, event in ipairs(timed) do
    reversed[place] = lines[event.number]
  end
  local function run_on(input)
    return run.shell("eddy run app.lua --clock virtual", { files = { ["app.lua"] = code }, input = input })
  end
  local expected, result = run_on(lines), run_on(reversed)
  assert.same({ 0, expected.stdout, "" }, { result.status, result.stdout, result.stderr })
end

describe("on unsorted input", function()
  for code in run.read("docs/cookbook.md"):gmatch "```lua\n(.-)```" do
    if code:find 'time = "%w+"' and code:find "%-%-< {" then
      it("the cookbook's " .. code:match 'cep%.%l+%(("[^"]*")' .. " is right", function()
        local lines = {}
        for line in code:gmatch "%-%-< ([^\n]*)" do
          lines[#lines + 1] = line
        end
        assert_same_reversed(code, lines)
      end)
    end
  end

  for file in lfs.dir "examples" do
    local stem = file:match "^(.*)%.expected%.jsonl$"
    local code, input =
      stem and run.read(("examples/%s.lua"):format(stem)), stem and run.read(("examples/%s.jsonl"):format(stem))
    if code and input and code:find '\n +time = "%w+",' then
      it("the example " .. stem .. " is right", function() assert_same_reversed(code, run.lines(input)) end)
    end
  end
end)
