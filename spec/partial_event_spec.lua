-- A script is given only the fields that it can touch. Nothing but the cost may show that.
local field_use = require "eddy.base.field_use"
local run = require "spec.support.run"

describe("what a script does with its event", function()
  local function use_in(body)
    local source = [[
      local function mark(e) e.mark = true; return e end
      return function(e, x) %s end]]
    local use, names = field_use.find(assert(loadstring(source:format(body)))(), 0), {}
    for name in pairs(use and use.names or {}) do
      names[#names + 1] = name
    end
    table.sort(names)
    return use and table.concat(names, " ") .. (use.is_returned and "; returned" or "")
  end

  for body, expected in pairs {
    ["e.b = e.a"] = "a b",
    ["if e == nil or not e.a then return nil end; return e"] = "a; returned",
    ["return e.a and e or nil"] = "a; returned",
    ["local f = e or x; f.a = nil; return f"] = "a; returned",
    ["return mark(e)"] = "mark; returned",
  } do
    it("is known in: " .. body, function() assert.equal(expected, use_in(body)) end)
  end

  for _, body in ipairs { "e.a = e", "x.a = e", "e[x] = 1", "G = mark(e)", "mark(e); return mark(e).a", "return e, 1" } do
    it("may be anything in: " .. body, function() assert.is_nil(use_in(body)) end)
  end
end)

describe("a script that names few fields", function()
  local EVENT = '{"id":0.1000000000000000000001,"a.b":"k","n":1,"none":null,"rest":{"list":[1,"é\\n"]}}'
  local CHANGED = EVENT:gsub('"n":1', '"n":2'):gsub("}$", ',"added":true}')
  local function results_of(options, input)
    local result = run.app([[local function change(e) e.n, e.added = e.n + 1, true; return e end
      eddy.loop("l", { ]] .. options .. " })", { input = input or { EVENT } })
    assert.equal(0, result.status, result.stderr)
    return run.lines(result.stdout)
  end

  it("has no other field built", function()
    local script = "script = function(e) return { e.n, next((select(2, debug.getlocal(1, 1))), 'n') == nil } end"
    assert.same({ "[1,true]" }, results_of(script))
  end)

  for _, options in ipairs {
    "script = change",
    "script = change, scheduler = 'pool'",
    "script = change, key = 'a.b'",
    "script = change, key = { 'a.b', 'id' }, scheduler = 'pool'",
    "script = change, key = function(e) return assert(e.rest).list[1] end",
    "script = change, route = 'a.b', routes = { other = '-' }",
    "script = function(e) eddy.sleep(1); return change(e) end",
    "attempts = 2, backoff = 1, script = function(e) e.n = e.n + 1; assert(eddy.event().attempt == 2); "
      .. "e.added = true; return e end",
  } do
    it("returns all of them with " .. options, function() assert.same({ CHANGED }, results_of(options)) end)
  end

  it("shows all of them to a callback, and to a later script", function()
    local shown = "script = change, scheduler = 'pool', on_success = function(result) print(result.rest.list[1]) end"
    local lines = results_of(shown)
    table.sort(lines)
    assert.same({ "1", CHANGED }, lines)
    assert.same({ CHANGED, EVENT }, results_of "script = { change, function(e) return e end }")
  end)

  it("keeps the events of a key in order", function()
    local options = [[key = "a.b", concurrency = 4, ordered = false, script = function(e)
      while e.n == 1 and not HAS_SEEN_LAST do eddy.sleep(1) end
      HAS_SEEN_LAST = e.n == 3 or HAS_SEEN_LAST
      return e.n
    end]]
    local input = { '{"a":{"b":1},"n":1}', '{"a.b":1,"n":2}', '{"a":{"b":2},"n":3}' }
    assert.same({ "3", "1", "2" }, results_of(options, input))
  end)

  it("returns an event that is too large or too odd for the quick writer", function()
    local large = ('{"n":1,"text":"%s"}'):format(("x"):rep(2e6))
    assert.same(
      { (large:gsub('"n":1', '"n":2'):gsub("}$", ',"added":true}')) },
      results_of("script = change", { large })
    )
    local odd = { "5", '"text"', "{}", '{"n":1.000000000000000000001}' }
    assert.same(odd, results_of("script = function(e) if e == nil then e.n = 1 end; return e end", odd))
  end)
end)
