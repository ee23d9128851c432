-- What eddy says about a rule that does not do what its author meant.
local run = require "spec.support.run"

local APP = [[
local cep = require "eddy.cep"
return cep.rule("r", { key = "k", time = "t", on = { type = "a" }, %s run = function(a)
  return cep.wait(%s, "1s").outcome
end })]]
local INPUT = {
  '{"t":0,"k":1,"type":"a"}',
  '{"t":1,"k":2,"type":"b"}',
  '{"t":2,"k":1,"type":"b","status":"ok","geo":{"n":3}}',
}

describe("eddy run --trace", function()
  for member, why in pairs {
    ['cep.any { { type = "c", status = 1 }, { type = "b", status = 200 } }'] = 'line 3: status is "ok", wanted 200',
    ["{ geo = { n = cep.gt(5) } }"] = "line 3: geo.n is 3, wanted more than 5",
    ['{ user = cep.one_of { "x", "y" } }'] = 'line 3: user is missing, wanted "x" or "y"',
    ["function() return false end"] = "a function or matcher in the wait does not accept it",
  } do
    it("says: " .. why, function()
      for _, scheduler in ipairs { "", 'scheduler = "pool",' } do
        local result = run.app(APP:format(scheduler, member), { input = INPUT, flags = "--trace r --threads 2" })
        assert.same({ '"timeout"' }, result.lines)
        assert.matches(why, result.stderr, 1, true)
        assert.equal(1, select(2, result.stderr:gsub("passes over", "")))
        assert.matches('starts {.*timeout.*result "timeout".*ends', result.stderr)
      end
    end)
  end

  it("refuses a name that the app lacks", function()
    local result = run.app(APP:format("", "{}"), { input = INPUT, flags = "--trace q" })
    assert.equal(2, result.status)
    assert.matches('is called "q"', result.stderr, 1, true)
  end)
end)

describe("a rule that never started", function()
  for _, scheduler in ipairs { "main", "pool" } do
    local app = APP:format(("scheduler = %q,"):format(scheduler), "{}")

    it("says so at the end, with the fields that no event had, on " .. scheduler, function()
      local result = run.app(app, { input = { '{"t":1,"kind":"a"}' }, flags = "--threads 2" })
      assert.matches('rule "r" never started; no event had the field "type" or "k"\n', result.stderr, 1, true)
      assert.equal("", run.app(app, { input = INPUT, flags = "--threads 2" }).stderr)
    end)
  end
end)

describe("eddy check", function()
  for member, verdict in pairs {
    ["{ k = a.k }"] = "dormant until its wait at app.lua:3 ends",
    ["{ k = a.k or 1 }"] = "not dormant, since app.lua:3 branches",
    ["{ k = tostring(a.k) }"] = "not dormant, since app.lua:3 calls a function before any wait",
    ["cep.on({}, { id = 1 })"] = "not dormant, since its wait at app.lua:3 has an id",
  } do
    it("says: " .. verdict, function()
      local result = run.shell("eddy check app.lua", { files = { ["app.lua"] = APP:format("", member) } })
      assert.matches('rule "r": ' .. verdict, result.stderr, 1, true)
    end)
  end
end)
