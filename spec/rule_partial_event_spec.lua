-- A rule's `run` is given only the fields that it can read. Nothing but the cost may show that.
local json = require "eddy.json"
local run = require "spec.support.run"

describe("the fields that a function reads", function()
  local function fields_read(body)
    local source = [[
      local function inner(_, e) return e.inner end
      local function keep(e) _G.kept = e end
      local function again(e, n) return n > 0 and again(e, n - 1) or e.last end
      local replaced = inner
      local function replace() replaced = keep end
      return function(e, x) %s end]]
    local names, list = require("eddy.base.field_use").find_reads(assert(loadstring(source:format(body)))(), 0), {}
    for name in pairs(names or {}) do
      list[#list + 1] = name
    end
    table.sort(list)
    return names and table.concat(list, " ")
  end

  for body, names in pairs {
    ["return 1"] = "",
    ["return { e.a, b = e.b.c }"] = "a b",
    ["if x then return e.a elseif e then print(e.b) end"] = "a b",
    ["for i = 1, 3 do x = x .. e.a end; for _, v in pairs(x) do print(v, e.b) end"] = "a b",
    ["local f = e; while x do x = f.a end"] = "a",
    ["local f = x; while x do x = f.a; f = e end"] = "a",
    ["return inner(x, e)"] = "inner",
    ["inner(e.a, e); return e.b"] = "a b inner",
    ["return again(e, 3)"] = "last",
    ["e = x; return e"] = "",
  } do
    it("are known in: " .. body, function() assert.equal(names, fields_read(body)) end)
  end

  for _, body in ipairs {
    "return e",
    "return 1, e",
    "return { e }",
    "return { x = e }",
    "return e[x]",
    "return e[1]",
    "return #e",
    "return e .. x",
    "return x == e",
    "return x or e",
    "local f = e or x; return f",
    "e = x and x.y or e; return e",
    "e.a = 1",
    "x[e] = 1",
    "G = e",
    "print(e)",
    "e()",
    "e:method()",
    "keep(e)",
    "replaced(x, e)",
    "(x or inner)(x, e)",
    "for _ in next, e do end",
    "return function() return e.a end",
    "local f; while x do print(f); f = e end",
  } do
    it("may be any in: " .. body, function() assert.is_nil(fields_read(body)) end)
  end
end)

for kind, before in pairs { dormant = "", awake = "cep.now();" } do
  describe("an instance that reads few fields, and is " .. kind, function()
    local START = '{"k":1,"id":9007199254740993,"none":null,"geo":{"city":"Oslo"},"unread":[1,2]}'

    local function outcome(parameters, body)
      local source = [[local cep, late = require "eddy.cep", {}
        return cep.rule("r", { key = "k", on = { geo = {} }, run = function(%s) %s
          local seen = cep.wait { is = "b" }
          %s end })]]
      local input = { START, '{"k":1,"is":"b"}' }
      local options = { input = input, flags = "--failed failed", keep = { "failed" } }
      local result = run.app(source:format(parameters, before, body), options)
      return result.lines[1],
        result.files.failed and result.files.failed ~= "" and json.decode(result.files.failed).event
    end

    it(
      "gets their values",
      function()
        assert.equal(
          '[9007199254740993,"Oslo",true,true,"matched"]',
          (outcome("e", "return { e.id, e.geo.city, e.none == nil, e.missing == nil, seen.outcome }"))
        )
      end
    )

    it("gets its trace if it looks at that", function()
      assert.equal('"b"', (outcome("e", "if seen.matched then return seen.event.is end")))
      assert.equal("1", (outcome("e", "local other = seen; return #other.events")))
    end)

    it(
      "has the whole event in eddy.event",
      function() assert.equal(START, json.decode((outcome("e", "return eddy.event().raw")))) end
    )

    it("fails with the whole event, as it then stands", function()
      local _, event = outcome("e", 'e.geo.city = "Bergen"; error "no"')
      assert.same(json.decode((START:gsub("Oslo", "Bergen"))), event)
    end)

    it(
      "fails with the whole event after it has ended",
      function() assert.same(json.decode(START), select(2, outcome("e, _, failure", "eddy.after(1, failure)"))) end
    )
  end)
end
