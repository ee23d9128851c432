-- The offset tracker against a plain model: a set of settled events, and the longest prefix of it.
local Offset = require "eddy.stream.offset"
local contract = require "eddy.stream.contract"
local eddy = require "eddy"
local testing = require "eddy.testing"

local MOST_UNSTORED, CONCURRENCY = 8192, 3

-- A batch whose memory, as a real one's, is gone once all of its events are settled or abandoned.
local function batch_at(start, count)
  local batch = { start = start, count = count, taken = 0, open = count }
  function batch.abandon()
    batch.open, batch.taken = batch.open - (count - batch.taken), count
  end
  return batch
end

local function simulate(seed)
  math.randomseed(seed)
  local random, most = math.random, seed % 4 == 0 and 3000 or 6
  local settled, prefix, stored, appended, taken, in_hand = {}, 0, 0, 0, 0, {}
  local poisoned, is_storing, closings, is_open, is_revoked, waiting = {}, false, 0, true, false, 0
  local log = { on_closed = function() closings = closings + (is_storing and 100 or 1) end }
  function log.position_after(_, batch, index)
    assert(batch.open > 0, "a released batch was read")
    return batch.start + index + 1
  end
  function log.poison(_, batch, index) poisoned[batch.start + index] = true end
  function log.store(_, position)
    assert(not is_storing and closings == 0 and position >= stored and position <= prefix)
    is_storing = true
    eddy.sleep(random(0, 5))
    is_storing, stored = false, position
  end
  local intake = { concurrency = CONCURRENCY, wake = function() end, fail = error }
  local input = Offset.new(intake, log, { name = "log", store_delay_ms = seed % 3 })

  local function take()
    local status, batch, count = input:poll()
    if status ~= contract.READY then
      local is_at_limit = taken - stored >= MOST_UNSTORED + CONCURRENCY
      local expected = not is_open and contract.ENDED or appended == taken and contract.LOADING
      return assert.equal(expected or is_at_limit and contract.STALLED, status)
    end
    assert(is_open and batch.start + batch.taken == taken)
    count = random(2) == 1 and count or random(count)
    in_hand[#in_hand + 1] = { batch, batch.taken, count }
    batch.taken, taken = batch.taken + count, taken + count
    assert(taken - stored <= MOST_UNSTORED + CONCURRENCY)
  end

  local function settle(outcome)
    local batch, first, count = unpack(table.remove(in_hand, random(#in_hand)))
    local part = outcome == "poisoned" and 1 or random(count)
    if part < count and random(2) == 1 then
      in_hand[#in_hand + 1], first = { batch, first, count - part }, first + count - part
    elseif part < count then
      in_hand[#in_hand + 1] = { batch, first + part, count - part }
    end
    local counts, last = outcome ~= "released" and not is_revoked, batch.start + first + part
    for event = batch.start + first, last - 1 do
      settled[event] = counts
    end
    while settled[prefix] do
      prefix = prefix + 1
    end
    input:settle(batch, first, part, outcome)
    batch.open = batch.open - part
    assert.equal(counts and outcome == "poisoned", poisoned[batch.start + first] or false)
    if not counts then return end
    waiting = waiting + 1
    input:when_stored(function() waiting = waiting - (stored >= last and 1 or 0.5) end)
  end

  for step = 1, 150 do
    local choice = random(10)
    if choice <= 2 and is_open then
      local batch = batch_at(appended, random(most))
      appended = appended + batch.count
      input:append(batch)
      if random(4) == 1 then input:skip_to(appended) end
    elseif choice <= 5 then
      take()
    elseif choice <= 9 and #in_hand > 0 then
      settle(random(8) == 1 and "poisoned" or not is_open and random(8) == 1 and "released" or "done")
    else
      testing.advance(random(3))
    end
    if step == 120 and seed % 5 < 2 then
      is_open, is_revoked = false, seed % 5 == 0
      input[is_revoked and "revoke" or "close"](input)
    end
  end
  testing.advance(50)
  assert.equal((is_revoked or not is_open and #in_hand == 0) and 1 or 0, closings)
  while #in_hand > 0 do
    settle "done"
  end
  input:close()
  testing.advance(50)
  assert.same({ prefix, 1 }, { stored, closings })
  if prefix == taken then assert.equal(0, waiting) end
end

describe("the offset tracker", function()
  it("stores exactly the settled prefix, within its bound, through closes and revocations", function()
    for seed = 1, 200 do
      local ok, err = pcall(simulate, seed)
      assert(ok, ("seed %d: %s"):format(seed, tostring(err)))
    end
  end)

  it("fails its source, and stores no later position, when one cannot be stored", function()
    local failures, tries = {}, 0
    local intake =
      { concurrency = 1, wake = function() end, fail = function(err) failures[#failures + 1] = err.message end }
    local log = { position_after = function(_, _, index) return index + 1 end }
    function log.store()
      tries = tries + 1
      error("no disk", 0)
    end
    local input, batch = Offset.new(intake, log, { name = "log" }), batch_at(0, 3)
    input:append(batch)
    batch.taken = 2
    for index = 0, 1 do
      input:settle(batch, index, 1, "done")
      testing.settle()
    end
    assert.same({ { "no disk" }, 1, contract.ENDED }, { failures, tries, (input:poll()) })
  end)
end)
