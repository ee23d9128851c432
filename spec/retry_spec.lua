local Outage = require "eddy.runtime.outage"
local clock = require "eddy.runtime.clock"
local eddy = require "eddy"

describe("eddy.retry", function()
  it("gives the results of the first attempt that returns, after pauses that double", function()
    local times = {}
    local results = {
      eddy.retry({ attempts = 5, backoff = "1s" }, function(attempt)
        times[attempt] = eddy.now()
        if attempt < 4 then error "not yet" end
        return "a", nil, 3
      end),
    }
    assert.same({ "a", nil, 3 }, results)
    for failures = 1, 3 do
      local pause, longest = times[failures + 1] - times[failures], 1000 * 2 ^ (failures - 1)
      assert.is_true(pause >= longest / 2 and pause <= longest)
    end
  end)

  it("spreads the pauses of callers that fail together", function()
    local times = {}
    eddy.flow.map({ 1, 2, 3, 4 }, function()
      pcall(eddy.retry, { attempts = 2 }, error)
      assert.is_nil(times[eddy.now()])
      times[eddy.now()] = true
    end)
  end)

  it("raises the last error, and a permanent one at once", function()
    local _, err = pcall(eddy.retry, {}, function(attempt) error("attempt " .. attempt, 0) end)
    assert.equal("attempt 3", err.message)
    _, err = pcall(eddy.retry, {}, function(attempt) error(eddy.permanent("attempt " .. attempt)) end)
    assert.equal("attempt 1", err.message)
  end)

  it("cancels an attempt that passes the timeout, and makes the next", function()
    local finished = 0
    local function slow(attempt)
      eddy.sleep(attempt == 3 and "1s" or "1m")
      finished = finished + 1
      return attempt
    end
    assert.equal(3, eddy.retry({ timeout = "2s", backoff = 0 }, slow))
    assert.equal(5000, eddy.now())
    local _, err = pcall(eddy.retry, { timeout = "2s", attempts = 2 }, slow)
    assert.same({ "timeout", "attempt 2 timed out after 2s" }, { err.kind, err.message })
    eddy.sleep "5m"
    assert.equal(1, finished)
  end)

  it("ends when its caller is cancelled", function()
    for _, given in ipairs { {}, { timeout = "1h" } } do
      local begun = 0
      local task = eddy.task(eddy.retry, given, function()
        begun = begun + 1
        eddy.sleep "1m"
      end)
      eddy.sleep "1s"
      task:cancel()
      eddy.sleep "1d"
      assert.equal(1, begun)
    end
  end)

  it("refuses an unknown option", function()
    assert.error_matches(function() eddy.retry({ attemps = 2 }, print) end, 'did you mean "attempts"')
  end)
end)

describe("eddy.env", function()
  it("gives the variable or the default, and else names what is unset", function()
    assert.equal(os.getenv "PATH", eddy.env("PATH", "other"))
    assert.equal(false, eddy.env("EDDY_SPEC_UNSET", false))
    assert.error_matches(function() eddy.env "EDDY_SPEC_UNSET" end, "variable EDDY_SPEC_UNSET is not set")
  end)
end)

describe("an outage", function()
  ---When a timeout of 3 s rings, if `try` begins to be retried 1 s into it.
  local function timeout_rings_at(outage, try)
    local rang, ring = eddy.future()
    clock.timeout(3000, function() ring(eddy.now()) end)
    eddy.sleep "1s"
    pcall(outage.retry, outage, try, "release")
    return eddy.now(), rang:await()
  end

  local function down_until_10s() return eddy.now() < 10000 and "it is down" end

  before_each(function()
    stub(eddy.log, "warn")
    stub(eddy.log, "info")
  end)

  it("of eddy's own service stops timeouts for as long as it lasts", function()
    local ended, rang = timeout_rings_at(Outage.new("a store", { is_own = true }), down_until_10s)
    assert.near(ended + 2000, rang, 0.01)
    assert.is_false(require("eddy.base.host").bind("cell/outage").outage_is_on())
  end)

  it(
    "of another service does not",
    function() assert.near(3000, select(2, timeout_rings_at(Outage.new "a webhook", down_until_10s)), 0.01) end
  )

  it("begins once a try is slow, and ends if the try raises", function()
    local _, rang = timeout_rings_at(Outage.new("a store", { is_own = true, slow_ms = 250 }), function()
      eddy.sleep "5s"
      error "damaged"
    end)
    assert.near(7750, rang, 0.01)
  end)
end)

describe("eddy.retry in a durable rule", function()
  it("repeats none of its attempts after a restart", function()
    local result = require("spec.support.run").app(
      [[local cep = require "eddy.cep"
      return cep.rule("r", { on = { type = "begin" }, run = function()
        local attempts = eddy.retry({ backoff = "1h" }, function(attempt)
          eddy.fs.append("attempts", attempt .. "\n")
          return attempt == 3 and attempt or error "not yet"
        end)
        cep.wait { type = "end" }
        return { attempts = attempts }
      end })]],
      {
        shell = [[
        for type in begin end; do
          echo "{\"type\":\"$type\"}" | eddy queue push in
          eddy run app.lua --from 'queue:in?drain=true' --clock virtual
        done; cat attempts]],
      }
    )
    assert.same({ '{"attempts":3}', "1", "2", "3" }, result.lines)
  end)
end)
