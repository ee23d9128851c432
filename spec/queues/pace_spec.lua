local Batch = require "eddy.stream.batch"
local clock = require "eddy.runtime.clock"
local eddy = require "eddy"
local lease = require "eddy.stream.lease"
local testing = require "eddy.testing"

local FETCH_MS, MOST_FETCHED = 300, 32

-- Runs a loop for a minute over an endless queue that is slow to answer, and gives the size of each fetch.
local function fetches(script_ms, concurrency)
  local counts = {}
  local function connect(tracker)
    local function answer(count)
      tracker:receive(Batch.of_values(tracker, { n = count }, 1))
      tracker:fetched(true, false)
    end
    return {
      most_fetched = MOST_FETCHED,
      most_unconfirmed = 256,
      fetch = function(_, count)
        counts[#counts + 1] = count
        clock.alarm(FETCH_MS, answer, count)
      end,
      settle = function(_, _, _, count)
        clock.alarm(0, function() tracker:confirm(count) end)
      end,
      close = function() end,
    }
  end
  local loop = eddy.loop("jobs", {
    from = lease.source(
      "far",
      {},
      function(_, intake) return lease.open(intake, "far", "/dev/null", false, connect) end
    ),
    concurrency = concurrency,
    script = function() eddy.sleep(script_ms) end,
  })
  testing.advance "1m"
  loop:stop()
  testing.advance "1m"
  return counts
end

describe("a queue that is far away", function()
  it("is fetched from in full batches for a quick script", function()
    local counts = fetches(1, 1)
    assert.equal(MOST_FETCHED, counts[#counts])
  end)

  it("is left to others by a slow script", function() assert.equal(1, math.max(unpack(fetches(1000, 1)))) end)

  it(
    "is left to others by several slow scripts",
    function() assert.is_true(math.max(unpack(fetches(5000, 8))) <= 3 * 8) end
  )
end)
