local lfs = require "lfs"
local run = require "spec.support.run"

local pages = { "README.md" }
for name in lfs.dir "docs" do
  if name:find "%.md$" then pages[#pages + 1] = "docs/" .. name end
end
table.sort(pages)

local function marked(code, mark)
  local lines = {}
  for line in code:gmatch("%-%-" .. mark .. " ([^\n]*)") do
    lines[#lines + 1] = line
  end
  return lines
end

-- A block with `-->` lines is run on its `--<` lines, a spec is run as one, and any other whole app must load.
local function check(code)
  if code:find "\ndescribe%(" then
    local result = run.shell("eddy test", { files = { ["spec/a_spec.lua"] = code } })
    return assert(result.status == 0, result.stdout)
  end
  local expected, is_whole = marked(code, ">"), code:find 'require "eddy' or code:find "^return function"
  if not is_whole then return assert(#expected == 0 and load(code), code) end
  local command = #expected > 0 and "eddy run app.lua --clock virtual" or "eddy check app.lua"
  local result = run.shell(command, { files = { ["app.lua"] = code }, input = marked(code, "<") })
  assert(result.status == 0, result.stderr)
  if #expected > 0 then assert.same(expected, result.lines) end
  if #expected > 0 and code:find "cep%.rule%(" then assert.equal("", result.stderr) end
end

-- Runs the `$` lines of a console block as one script, beside the examples, and compares the rest with what they print.
local function check_console(block)
  local commands, expected = { "ln -s " .. run.quote(lfs.currentdir() .. "/examples") .. " examples" }, {}
  for _, line in ipairs(run.lines(block)) do
    local command = line:match "^%$ (.*)"
    table.insert(command and commands or expected, command and command:gsub("build/eddy", "eddy") or line)
  end
  local result = run.shell(table.concat(commands, "\n"))
  assert.same(expected, result.lines, result.stderr)
end

local function anchors_of(text)
  local anchors = {}
  for heading in ("\n" .. text):gmatch "\n#+ ([^\n]+)" do
    anchors[heading:lower():gsub("[^%w -]", ""):gsub(" ", "-")] = true
  end
  return anchors
end

for _, page in ipairs(pages) do
  describe(page, function()
    local text = run.read(page)

    it("has code that runs", function()
      for code in text:gmatch "```lua\n(.-)```" do
        check(code)
      end
      for block in text:gmatch "```console\n(.-)```" do
        check_console(block)
      end
      -- Those of inspecting.md need a running host, and spec/inspect/manual_spec.lua has one.
      for language in text:gmatch "```(%w*)\n%$ " do
        assert(language == "console" or page == "docs/inspecting.md", "a block with output is not marked as console")
      end
    end)

    it("has links that lead somewhere", function()
      for path, anchor in text:gsub("```.-```", ""):gmatch "%]%(([%w./_-]*)#?([%w-]*)%)" do
        local target = path == "" and text or run.read(page:gsub("[^/]*$", "") .. path)
        assert(target, path)
        assert(anchor == "" or anchors_of(target)[anchor], path .. "#" .. anchor)
      end
    end)
  end)
end
