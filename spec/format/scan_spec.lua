-- Most JSON lines are scanned rather than parsed (host/value/json_scan.h). The outcome must be the same.
local run = require "spec.support.run"

local LINES = 1000 * (tonumber(os.getenv "SEEDS") or 30)

local KEYS = { "a", "a", "b", "b", "c", "d", "a.b", "1", "", "é", ("long"):rep(8), "\\u0061" }
local USUAL = {
  "0",
  "-0",
  "7",
  "-12.50",
  "1e5",
  "0.0000001",
  "2E-07",
  "true",
  "false",
  "null",
  '""',
  '"x"',
  '"東京"',
  '"' .. ("y"):rep(300) .. '"',
}
local RARE =
  { "1e999", "1e+100", "0.1000000000000000001", "9007199254740993", "-9223372036854775809", "123456789.12345678" }
local ESCAPED =
  { '"\\n\\"\\\\"', '"\\u00e9"', '"\\/\\u001F\\u20ac"', '"\\ud83d\\ude00"', '"\\ud83d"', '"\\x"', '"\\u12"' }
local DAMAGE = { "", "", ",", ":", '"', "\\", "}", "]", "{", "[", "0", ".", "-", "e", " ", "\t", "\1", "n", "NaN" }

local function pick(list) return list[math.random(#list)] end

local function space() return math.random(10) == 1 and " " or "" end

local function value(depth)
  local kind, parts = depth == 0 and 1 or math.random(depth < 3 and 1 or 4, 14), {}
  if kind > 11 then return ("%." .. math.random(0, 7) .. "f"):format(10 ^ (17 * math.random() - 2)) end
  if kind > 3 then return pick(math.random(25) > 1 and USUAL or pick { RARE, ESCAPED }) end
  for number = 1, math.random(0, 3) do
    parts[number] = space() .. (kind < 3 and '"' .. pick(KEYS) .. '":' or "") .. space() .. value(depth + 1) .. space()
  end
  return (kind < 3 and "{%s}" or "[%s]"):format(table.concat(parts, ","))
end

describe("random and damaged JSON lines", function()
  math.randomseed(1)
  local lines = {}
  while #lines < LINES do
    local line = value(0)
    local at = math.random(2, #line)
    -- Stray bytes would have a whole batch parsed.
    if math.random(3) == 1 and not line:find "[\128-\255]" then
      line = line:sub(1, at - 1) .. pick(DAMAGE) .. line:sub(at + math.random(0, 1))
    end
    -- The plain lines keep the scanner from giving up.
    table.move({ '{"b":1}', '{"b":1}', line, '{"b":1}' }, 1, 4, #lines + 1, lines)
  end

  ---Runs a loop with these options twice. `parsed` tells them whether to use `json.decode`, which never scans.
  local function compare(options)
    local result = run.app([[local json, parsed = require "eddy.json", eddy.args[1] == "parsed"
      eddy.loop("l", ]] .. options .. ")", {
      input = lines,
      shell = [[cat >in
          for how in parsed scanned; do eddy run app.lua --failed $how --to $how.out -- $how <in; done 2>log]],
      keep = { "parsed", "scanned", "parsed.out", "scanned.out" },
    })
    local files = result.files
    assert.is_true(#run.lines(files.parsed) > LINES / 50 and #run.lines(files["parsed.out"]) > LINES / 2)
    assert.equal(files.parsed, files.scanned)
    local scanned = run.lines(files["scanned.out"])
    for number, line in ipairs(run.lines(files["parsed.out"])) do
      assert(line == scanned[number], ("result %d is %s, not %s"):format(number, scanned[number], line))
    end
    assert.equal(#files["parsed.out"], #files["scanned.out"])
  end

  it(
    "give the same whole events and the same faults whether they are scanned or parsed",
    function()
      compare [[{ script = function(e)
      local raw = eddy.event().raw
      -- Only events may hold these.
      if raw:find("NaN", 1, true) or raw:find("\\ud", 1, true) then return nil end
      return { parsed and json.decode(raw) or e }
    end }]]
    end
  )

  it(
    "give the same fields and the same faults whether they are picked from the text or from the whole",
    function()
      compare [[{
      where = parsed and function(e) return type(e) == "table" and e.b ~= nil end
        or { b = require("eddy.cep").present() },
      fields = { "a.b", "a.c.d", "b", "d.1", "é", ("long"):rep(8) },
      script = function(e) return e end,
    }]]
    end
  )

  it(
    "give the same results whether a new field is added to their text or to their table",
    function()
      compare [[{ script = parsed and function(e) return type(e) == "table" and rawset(e, "new", e.a) or e end
      or function(e) if e ~= nil and eddy.event().raw:find "^%s*{" then e.new = e.a end; return e end }]]
    end
  )

  for _, scheduler in ipairs { "main", "pool" } do
    it(
      "give the same results as partial events and as whole ones, on " .. scheduler,
      function()
        compare([[{
        scheduler = "]] .. scheduler .. [[",
        script = (function()
          local function change(e)
            if type(e.c) == "table" then e.c.seen = true end
            if e.d == true then e.d, e.b = nil, nil end
            if e.d == false then eddy.emit(e.a) end
            if e.d == 7 then e[""], e.new = e.b, 0.5 end
            if e.d == "x" then e.a = { 2 ^ 60, [5] = 0 } end
            if e.d == 0 then e.b = 0 / 0 end
            return e
          end
          return parsed and function(e) return change((select(1, e))) end or change
        end)(),
      }]])
      end
    )
  end
end)
