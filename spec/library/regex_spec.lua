local eddy = require "eddy"

local regex = eddy.regex

local function raised(action, ...)
  local ok, err = pcall(action, ...)
  assert.is_false(ok)
  return tostring(err)
end

describe("eddy.regex", function()
  it("tests anywhere in a text, by characters", function()
    assert.is_true(regex("b+c"):test "abbcd")
    assert.is_false(regex("^b"):test "abc")
    assert.is_true(regex("^.$"):test "ø")
    assert.is_true(regex("ØL", { case = false }):test "øl")
    assert.is_false(regex("ØL"):test "øl")
    assert.is_true(regex("a\0b"):test "\255a\0b")
  end)

  it("gives groups by number and name, and leaves out those that took no part", function()
    assert.same(
      { [0] = "port 22", [1] = "22", [3] = "", port = "22" },
      regex([[port (?<port>\d+)(?<x>x)?(y?)(z)?]]):match "from port 22 ssh2"
    )
    assert.is_nil(regex("x"):match "abc")
    assert.equal("b", regex("(?J)(?<n>a)|(?<n>b)"):match("b").n)
  end)

  it("finds all matches, and each empty one once", function()
    assert.same({ { [0] = "a=1", "a", "1" }, { [0] = "b=2", "b", "2" } }, regex([[(\w)=(\d)]]):all "a=1 b=2")
    assert.same({ { [0] = "" }, { [0] = "x" }, { [0] = "" } }, regex("x*"):all "øx")
    assert.same({}, regex("x"):all "")
  end)

  it("replaces with a template or a function", function()
    local pair = regex [[(?<name>\w+)=(\d)]]
    assert.equal("1:a 2:b", pair:replace("a=1 b=2", "$2:$name"))
    assert.equal("ax $1 {1x} $ b=2", pair:replace("a=1 b=2", "${name}x $$1 {$2x} $", 1))
    assert.equal("-a-ø-", regex(""):replace("aø", "-"))
    assert.equal("a=1 $1", pair:replace("a=1 b=2", function(match) return match.name == "b" and "$1" end))
    assert.equal("zzz zzz", pair:replace("a=1 b=2", function() return pair:match("      zzz=9").name end))
    assert.matches('has no group "3"', raised(pair.replace, pair, "a=1", "$3"))
  end)

  it("splits", function()
    assert.same({ "", "a", "b", "", "c", "" }, regex([[\s*,\s*]]):split ",a , b,,c,")
    assert.same({ "a", "b c" }, regex(" "):split("a b c", 2))
    assert.same({ "a", "ø" }, regex(""):split "aø")
    assert.same({ "" }, regex(","):split "")
  end)

  it("escapes every ASCII character", function()
    for code = 0, 127 do
      local text = "ø" .. string.char(code) .. "1"
      assert.equal(text, regex("(?x)^" .. regex.escape(text) .. "$"):match(text)[0])
    end
    assert.is_false(regex(regex.escape "a.c"):test "abc")
  end)

  it("raises for a malformed expression, a wrong argument, and runaway backtracking", function()
    assert.matches('^invalid: .*missing closing parenthesis at offset 3 in "a%(b"', raised(regex, "a(b"))
    assert.matches("the text must be a string; got nil", raised(regex("a").test, regex "a"))
    assert.matches("with a colon", raised(regex("a").test, "a"))
    local nested = regex "^(a+)+$"
    assert.matches("^runaway: .*match limit", raised(nested.test, nested, ("a"):rep(50) .. "b"))
  end)

  it(
    "matches a repeated group over a megabyte",
    function() assert.is_true(regex([[^"(?:[^"\\]|\\.)*"$]]):test('"' .. ("x"):rep(1e6) .. '"')) end
  )
end)
