-- SEED=N runs one seed alone, and SEEDS=N the first N. `make simulation` runs a thousand.
local eddy = require "eddy"
local simulate = require "spec.support.simulation"

local first = tonumber(os.getenv "SEED" or 1)
local last = tonumber(os.getenv "SEED" or os.getenv "SEEDS" or 100)

describe("a simulated cluster", function()
  it("loses no event, reorders no key and counts nothing twice, whatever fails", function()
    for seed = first, last do
      assert.matches("^%d+ steps, [1-9]%d* events", simulate(seed))
      -- The spec must not count as a runaway handler.
      eddy.sleep(1)
    end
  end)

  it("does the same again from the same seed", function()
    assert.equal(simulate(first), simulate(first))
    assert.not_equal(simulate(first), simulate(first + 1))
  end)
end)
