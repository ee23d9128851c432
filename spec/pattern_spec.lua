local pattern = require "eddy.value.pattern"
local is = pattern.matchers

local function matches(given, event) return pattern.compile(given)(event) end
local function meets(expected, value) return matches({ x = expected }, { x = value }) end

describe("a pattern", function()
  it("matches when each of its fields does", function()
    assert.is_true(matches({ a = 1, b = "x", c = false }, { a = 1, b = "x", c = false, d = 2 }))
    assert.is_false(matches({ a = 1, b = "x" }, { a = 1, b = "y" }))
    assert.is_false(matches({ c = false }, {}))
  end)

  it("matches any event if it is empty", function()
    for _, event in ipairs { {}, { a = 1 }, 5, "text", false } do
      assert.is_true(matches({}, event))
    end
    assert.is_false(matches({ len = is.present() }, "text"))
  end)

  it("nests", function()
    assert.is_true(meets({ y = { z = is.gt(1) } }, { y = { z = 2 } }))
    assert.is_true(meets({ "a" }, { "a", "b" }))
    assert.is_false(meets({ y = 1 }, "y"))
  end)

  it("gives a predicate the event or the field, once the other fields fit", function()
    assert.is_true(matches(function(event) return event.a end, { a = 0 }))
    assert.is_true(meets(function(value) return value == 2 end, 2))
    assert.is_false(matches({ a = error, type = "x", z = error }, { a = 1, type = "y", z = 1 }))
  end)

  it("lets a missing field match only absent", function()
    for _, expected in ipairs { is.ne(1), is.lt(1), is.one_of { 1 }, is.like "", is.present(), {}, error, 1 } do
      assert.is_false(meets(expected, nil))
    end
    assert.is_true(meets(is.absent(), nil))
    assert.is_false(meets(is.absent(), false))
    assert.is_true(meets(is.present(), false))
  end)

  it("orders numbers and strings, but not one against the other", function()
    local function verdicts(value, bound)
      local found = {}
      for index, name in ipairs { "lt", "le", "ge", "gt" } do
        found[index] = meets(is[name](bound), value) and name or "-"
      end
      return table.concat(found, " ")
    end
    assert.equal("lt le - -", verdicts(1, 2))
    assert.equal("- le ge -", verdicts("b", "b"))
    assert.equal("- - ge gt", verdicts("b", "a"))
    local pairings = { { "1", 1 }, { 1, "1" }, { {}, 1 }, { true, 1 }, { 0 / 0, 1 }, { "1", 1LL }, { 1LL, "1" } }
    for _, pair in ipairs(pairings) do
      assert.equal("- - - -", verdicts(pair[1], pair[2]))
    end
    assert.is_false(meets(1, "1"))
  end)

  it("compares 64-bit integers exactly", function()
    assert.is_true(meets(9007199254740993LL, 9007199254740993ULL))
    assert.is_false(meets(2 ^ 53, 9007199254740993LL))
    assert.is_true(meets(is.gt(2 ^ 53), 9007199254740993LL))
    assert.is_true(meets(is.lt(9007199254740993LL), 2 ^ 53))
    assert.is_false(meets(-1LL, 18446744073709551615ULL))
    assert.is_true(meets(is.gt(-1), 18446744073709551615ULL))
    assert.is_true(meets(is.lt(2 ^ 64), 18446744073709551615ULL))
    assert.is_true(meets(is.lt(2 ^ 63), 9223372036854775807LL))
    assert.is_false(meets(5.5, 5LL))
    assert.is_true(meets(is.one_of { "a", 9007199254740993LL }, 9007199254740993LL))
  end)

  it("has ne, one_of and like", function()
    assert.is_true(meets(is.ne "a", "b"))
    assert.is_false(meets(is.ne "a", "a"))
    assert.is_false(meets(is.ne { a = { 1 } }, { a = { 1 } }))
    assert.is_true(meets(is.ne { a = 1 }, { a = 1, b = 2 }))
    assert.is_true(meets(is.one_of { "a", false, is.gt(3) }, 4))
    assert.is_true(meets(is.one_of { "a", false }, false))
    assert.is_false(meets(is.one_of { "a", 1 }, "1"))
    assert.is_true(meets(is.like "^a%d", "a1b"))
    assert.is_false(meets(is.like "1", 1))
  end)

  it("names a malformed Lua pattern", function()
    local _, err = pcall(meets, is.like "a(", "a")
    assert.equal('cep.like: "a(" is no Lua pattern: unfinished capture', err.message)
  end)

  it("is not changed by later changes to its table", function()
    local given = { a = { b = 1 } }
    local test = pattern.compile(given)
    given.a.b = 2
    assert.is_true(test { a = { b = 1 } })
  end)

  it("refuses what is malformed", function()
    local cycle = {}
    cycle.next = cycle
    for message, call in pairs {
      ["cep.ne needs a value"] = function() is.ne(nil) end,
      ["cep.gt needs a number or a string"] = function() is.gt {} end,
      ["must be a list"] = function() is.one_of "a" end,
      ["may not contain itself"] = function() pattern.compile(cycle) end,
      ["must be a pattern"] = function() pattern.compile(5) end,
    } do
      assert.matches(message, select(2, pcall(call)).message, 1, true)
    end
  end)
end)
