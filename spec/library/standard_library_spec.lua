local eddy = require "eddy"
local run = require "spec.support.run"

describe("an integer as text", function()
  local CASES = {
    ["1234567890123456"] = 1234567890123456,
    ["-100000000000000"] = -1e14,
    ["9007199254740992"] = 2 ^ 53,
    ["25000000000000000000"] = 2.5e19,
    ["1234567890123456789"] = 1234567890123456789LL,
    ["-9223372036854775808"] = -9223372036854775807LL - 1,
    ["18446744073709551615"] = 18446744073709551615ULL,
  }

  it("keeps every digit, interpreted and compiled", function()
    for digits, value in pairs(CASES) do
      local wanted, wrong = ("id-" .. digits .. " "):rep(5) .. digits .. digits, nil
      for _ = 1, 300 do
        local made = ("id-" .. value .. " id-" .. tostring(value))
          .. (" id-%s id-"):format(value)
          .. table.concat({ value, value }, " id-")
          .. " "
          .. (value .. value)
        if made ~= wanted then wrong = made end
      end
      assert.is_nil(wrong)
    end
    assert.same({ "1234567890123456\t1234567890123456789" }, run.main "print(1234567890123456, 1234567890123456789LL)")
  end)

  it("leaves fractions, huge numbers, explicit formats and other operands as they were", function()
    assert.equal("0.1 3.1415926535898 1e+21 1e+100", table.concat({ 0.1, math.pi, 1e21, 1e100 }, " "))
    assert.equal("1.2345678901235e+15", ("%.14g"):format(1234567890123456))
    assert.has_error(function() return 1LL .. {} end)
    assert.has_error(function() return "a" .. require("ffi").new "char[1]" end)
  end)

  it("leaves the stored place of a 64-bit key as it was", function()
    local place_of = require("eddy.base.hash").place_of
    assert.equal(place_of("1234567890123456789LL", 1e9), place_of(1234567890123456789LL, 1e9))
    assert.equal(place_of("18446744073709551615ULL", 1e9), place_of(18446744073709551615ULL, 1e9))
  end)
end)

describe("math.random", function()
  it("differs between runs and cells on the real clock", function()
    local app = [[
      local first = math.random(1e15)
      local dice = eddy.actor("dice", { scheduler = "pool", on = { first = function() return first end } })
      eddy.main(function() print(first) print(dice:spawn():ask "first") end)
    ]]
    local result = run.app(app, { shell = "eddy run app.lua && eddy run app.lua" })
    local seen = {}
    for _, line in ipairs(result.lines) do
      assert.is_nil(seen[line])
      seen[line] = true
    end
    assert.equal(4, #result.lines, result.stderr)
  end)

  it(
    "repeats on the virtual clock",
    function() assert.same(run.main "print(math.random())", run.main "print(math.random())") end
  )
end)

it("has os.time and os.date follow the virtual clock", function()
  local before = os.time()
  eddy.sleep "2h"
  assert.equal(7200, os.time() - before)
  assert.same(
    { "90\t1970-01-01 00:01:30\t1970-01-02" },
    run.main [[
    eddy.sleep "90s"
    print(os.time(), os.date "!%F %T", os.date("!%F", 86400))]]
  )
  assert.equal(60, os.time { year = 2026, month = 1, day = 1, min = 1 } - os.time { year = 2026, month = 1, day = 1 })
end)
