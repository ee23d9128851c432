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

  it("orders numbers, strings, and a number against a string that is one", function()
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
    assert.equal("- le ge -", verdicts("1", 1))
    assert.equal("- - ge gt", verdicts("503", 500))
    assert.equal("lt le - -", verdicts(9, "1.5e1"))
    assert.equal("- - ge gt", verdicts("9007199254740993", 9007199254740992LL))
    assert.equal("- - ge gt", verdicts("9", "10"))
    local pairings = { { "01", 1 }, { 1, " 1" }, { {}, 1 }, { true, 1 }, { 0 / 0, 1 }, { "0x1", 1LL }, { 1LL, "1." } }
    for _, pair in ipairs(pairings) do
      assert.equal("- - - -", verdicts(pair[1], pair[2]))
    end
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
    assert.is_true(meets(is.one_of { "a", 1 }, "1"))
    assert.is_true(meets(is.like "^a%d", "a1b"))
    assert.is_false(meets(is.like "1", 1))
  end)

  it("names a malformed Lua pattern where it is written", function()
    local _, err = pcall(is.like, "a(")
    assert.equal('cep.like: "a(" is no Lua pattern: unfinished capture', err.message)
    for _, text in ipairs { "(\0)", "[\0]", "a\0." } do
      local _, refusal = pcall(is.like, text)
      assert.equal("write a zero byte as %z", refusal.message:match "pattern: (.*)")
    end
  end)

  it("refuses the Lua patterns that Lua can, and no others", function()
    local pieces = { "a", "(", ")", "[", "]", "^", "%", "%b", "%f", "%1", "%2", "*", "." }
    local subjects, refused = { "", "a", "aa", "aaaa", "(a)", "[a]", "a]a", "%" }, 0
    math.randomseed(1)
    for _ = 1, 5000 do
      local text = ""
      for _ = 1, math.random(5) do
        text = text .. pieces[math.random(#pieces)]
      end
      local is_sound = pcall(is.like, text)
      refused = refused + (is_sound and 0 or 1)
      for _, subject in ipairs(is_sound and subjects or {}) do
        if not pcall(string.find, subject, text) then error("took " .. text) end
      end
    end
    assert.is_true(refused > 1000)
    for _, text in ipairs { "a)", "[]]", "[^]]", "[%]]", "%b()", "%f[%w]", "(a)%1", "()", "%(", "[(]" } do
      assert.has_no_error(function() is.like(text) end)
    end
  end)

  it("finds plain text and regular expressions, and can ignore case", function()
    local NO_CASE = { case = false }
    for _, case in ipairs {
      { is.contains ".*", "a.*b", "ab" },
      { is.starts_with "/api", "/api/x", "x/api" },
      { is.ends_with ".exe", "a.exe", "exe" },
      { is.ends_with "", "", 1 },
      { is.contains("ØL.", NO_CASE), "et øl.", "et ølx" },
      { is.starts_with("Get", NO_CASE), "GET /", "x\nget" },
      { is.ends_with(".EXE", NO_CASE), "a.exe", "a.exe\n" },
      { is.regex [[^\d{3}$]], "123", 123 },
      { is.regex("^a", NO_CASE), "A", "bA" },
      { is.regex(require("eddy").regex "b+"), "abb", {} },
    } do
      assert.same({ true, false, false }, { meets(case[1], case[2]), meets(case[1], case[3]), meets(case[1], nil) })
    end
  end)

  it("knows ranges of addresses", function()
    for range, case in pairs {
      ["10.0.0.0/8"] = { { "10.255.0.1", "::ffff:10.0.0.1" }, { "11.0.0.0", "10", "10.0.0.1\0", "a00::", 10 } },
      ["172.16.5.5/12"] = { { "172.16.0.0", "172.31.255.255" }, { "172.15.255.255", "172.32.0.0" } },
      ["192.0.2.1"] = { { "192.0.2.1" }, { "192.0.2.10", "192.0.2.0" } },
      ["0.0.0.0/0"] = { { "255.1.1.1" }, { "::1", "" } },
      ["fe80::/10"] = { { "FEBF::1", "fe80::1%eth0" }, { "fec0::", "254.128.0.0" } },
    } do
      for side, addresses in ipairs(case) do
        for _, address in ipairs(addresses) do
          assert.equal(side == 1, meets(is.cidr(range), address), range .. " " .. address)
        end
      end
    end
  end)

  it("has has and none_of", function()
    assert.is_true(meets(is.has "b", { "a", "b" }))
    assert.is_true(meets(is.has { port = is.lt(1024) }, { { port = 8080 }, { port = "22" } }))
    assert.is_true(meets(is.has(is.absent()), require("eddy.json").decode "[1,null]"))
    assert.is_false(meets(is.has "b", "b"))
    assert.is_false(meets(is.has "b", { x = "b" }))
    local others = is.none_of { "a", 1, is.starts_with "x" }
    assert.same({ false, false, false }, { meets(others, "a"), meets(others, "1"), meets(others, "xy") })
    assert.same({ true, true, true }, { meets(others, "b"), meets(others, {}), meets(others, nil) })
    assert.is_false(meets(is.none_of { is.absent() }, nil))
    assert.is_true(meets(is.one_of { "a", is.absent() }, nil))
  end)

  it("refuses a field that is nil, interpreted and compiled, and names it", function()
    local login = {}
    for _ = 1, 300 do
      local ok, err = pcall(pattern.compile, { type = "logout", ip = login.ip })
      assert(not ok and err.kind == "invalid" and err.message:find 'the field "ip" of a pattern is nil')
    end
    assert.is_false(pcall(pattern.compile, { geo = { city = login.city } }))
    assert.is_false(pcall(is.has, { ip = login.ip }))
    assert.is_false(pcall(is.none_of, { { ip = login.ip } }))
    local assigned = { a = 1 }
    assigned[("collected"):rep(3)] = nil
    collectgarbage()
    assert.matches("^a field of a pattern is nil", select(2, pcall(pattern.compile, assigned)).message)
  end)

  it("refuses a last choice or an only member that is nil, interpreted and compiled", function()
    local function others(login) return { ip = is.none_of { "::1", login.ip } } end
    for round = 1, 300 do
      local ok, err = pcall(others, { ip = round % 100 ~= 0 and "10.0.0.1" or nil })
      assert(ok == (round % 100 ~= 0) and (ok or err.message:find "^cep.none_of: item 2 is nil"))
    end
    local login = {}
    assert.is_false(pcall(function() return { is.one_of { login.ip } } end))
    assert.is_false(pcall(function() return { is.none_of { nil } } end))
    assert.is_true(meets(is.none_of {}, 1))
    local cep = require "eddy.cep"
    assert.matches("^cep.all: item 1 is nil", select(2, pcall(function() cep.all { login.ip } end)).message)
    assert.is_false(pcall(function() cep.any { nil } end))
    assert.is_true(pcall(function() cep.any { login } end))
  end)

  for _, name in ipairs { "all", "any", "seq" } do
    it(("refuses a last member of cep.%s that is nil, interpreted and compiled"):format(name), function()
      local function caller(list)
        local text = 'local cep = require "eddy.cep"; return function(a, b) return (cep.%s { %s }) end'
        return assert(loadstring(text:format(name, list)))()
      end
      for list, count in pairs { ["a, b"] = 2, ["a, a, b"] = 3, ["a, a, a, { n = 1 }, b"] = 5 } do
        local call = caller(list)
        for round = 1, 300 do
          local ok, err = pcall(call, {}, round % 100 ~= 0 and {} or nil)
          assert(ok == (round % 100 ~= 0) and (ok or err.message:find(("item %d is nil"):format(count))), list)
        end
      end
      assert.matches("item 2 is nil", select(2, pcall(caller "a, nil", {})).message)
      assert.is_true(pcall(caller "a", {}))
      assert.is_true(pcall(caller(name == "seq" and "strict = b, a" or "{ n = 1 }"), {}, true))
    end)
  end

  it("refuses such a member in a rule's first wait", function()
    local cep, none = require "eddy.cep", nil
    for name, run in pairs {
      written = function() cep.wait(cep.all { { n = 2 }, nil }, "1s") end,
      variable = function() cep.wait(cep.all { { n = 2 }, none }, "1s") end,
    } do
      assert.is_false((require "eddy.rule.first_wait" { call = run }))
      local _, failures = require("eddy.testing").feed(cep.rule(name, { on = { n = 1 }, run = run }), { { n = 1 } })
      assert.matches("cep.all: item 2 is nil", failures[1].error.message)
    end
  end)

  it("takes a decoded object with nulls, and any value in ne", function()
    for _ = 1, 100 do
      local geo = require("eddy.json").decode '{"city":"Oslo","zip":null}'
      assert.is_true(meets(geo, { city = "Oslo" }))
      assert.is_false(meets(is.ne { city = geo.city, zip = geo.zip }, geo))
    end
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
      ["cep.regex: missing closing parenthesis"] = function() is.regex "(" end,
      ["cep.cidr needs a range"] = function() is.cidr "10.0.0.0/33" end,
      ["cep.contains: the text must be a string"] = function() is.contains(nil) end,
      ['unknown option "cas"'] = function() is.ends_with("a", { cas = false }) end,
      ["cep.has: the argument must be a value"] = function() is.has(nil) end,
      ["must be a list"] = function() is.one_of "a" end,
      ["may not contain itself"] = function() pattern.compile(cycle) end,
      ["must be a pattern"] = function() pattern.compile(5) end,
    } do
      assert.matches(message, select(2, pcall(call)).message, 1, true)
    end
  end)
end)
