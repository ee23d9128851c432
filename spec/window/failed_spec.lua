-- What `failed` gets when a loop has changed an event before its operator fails it.
local run = require "spec.support.run"

local INPUT = '{"t":2,"k":"a","v":"x","extra":[1,2]}\n{"t":1,"k":"a","v":1,"extra":3}\n'
local WHOLE = { t = 2, k = "a", v = "x", extra = { 1, 2 } }

local OPERATORS = {
  ["a window"] = 'cep.window("w", { key = "k", time = "t", compute = { sum = cep.sum "v" } })',
  ["a rule"] = 'cep.rule("r", { key = "absent", time = "t", on = { v = "x" }, run = print })',
}

local function app(options, script)
  local text = 'local eddy, cep = require "eddy", require "eddy.cep"; eddy.loop("l", { %s, script = %s })'
  return text:format(options, script)
end

describe("failed keeps the event as it arrived", function()
  for name, operator in pairs(OPERATORS) do
    for _, options in ipairs {
      'fields = { "t", "k", "v", "absent" }',
      'fields = { "t", "k", "v", "absent" }, scheduler = "pool"',
      "map = function(e) return { t = e.t, k = e.k, v = e.v } end",
    } do
      it(("if %s fails it in a loop with %s"):format(name, options), function()
        local result = run.shell("eddy run app.lua --from in.jsonl --failed bad.jsonl >/dev/null; cat bad.jsonl", {
          files = { ["app.lua"] = app(options, operator), ["in.jsonl"] = INPUT },
        })
        local records = run.records(result.stdout)
        assert.equal(1, #records)
        assert.same({ 1, WHOLE }, { records[1].id, records[1].event })
        assert.matches("line 1 of in.jsonl", result.stderr)
      end)
    end
  end

  it("is never needed for a path that fields leaves out, as the app does not load", function()
    local window = 'cep.window("w", { time = "t", key = "k", tumbling = "1s", compute = { sum = cep.sum "v.n" } })'
    local function stderr_with(fields)
      return run.shell("eddy run app.lua </dev/null", { files = { ["app.lua"] = app(fields, window) } }).stderr
    end
    assert.matches('window "w" reads "v.n", which fields leaves out', stderr_with 'fields = { "t", "k", "value" }')
    assert.matches('window "w" reads "k", which fields leaves out', stderr_with 'fields = { "t", "v" }')
    assert.equal("", stderr_with 'fields = { "t", "k", "v" }')
    window = window:gsub("v%.n", "v.1.n")
    assert.equal("", stderr_with 'fields = { "t", "k", "v.n" }')
  end)

  it("if an instance fails, as does eddy.event().raw, while the rule sees only the fields", function()
    local rule = [[cep.rule("r", { time = "t", on = { t = 2 }, run = function(e)
      eddy.emit { seen = e, id = eddy.event().id, whole = eddy.json.decode(eddy.event().raw) }; error "no" end })]]
    local result = run.shell("eddy run app.lua --from in.jsonl --failed bad.jsonl; cat bad.jsonl", {
      files = { ["app.lua"] = app('fields = { "t" }', rule), ["in.jsonl"] = INPUT },
    })
    local emitted, record = unpack(run.records(result.stdout))
    assert.same({ seen = { t = 2 }, id = 1, whole = WHOLE }, emitted)
    assert.same(WHOLE, record.event)
  end)
end)
