-- The lease tracker against a model of a queue, whose consumer is closed or dies at seeded moments.
local batches = require "spec.support.batches"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local lease = require "eddy.stream.lease"
local testing = require "eddy.testing"

local MESSAGES, ATTEMPTS, CONCURRENCY, MOST_UNCONFIRMED = 40, 3, 2, 6
local random = math.random

-- Like Azure, the queue counts every delivery that was not given back. It answers in order, after a while.
local function connect(messages, session)
  local tracker, answers = session.tracker, {}
  local function later(answer)
    answers[#answers + 1] = answer
    clock.alarm(random(0, 8), function() return session.is_dead or table.remove(answers, 1)() end)
  end
  local function deliver(group)
    local values, first = {}, group[1]
    for index, message in ipairs(group) do
      values[index], message.state, message.attempts = message.id, "leased", message.attempts + 1
    end
    tracker:receive(
      batches.of_values(tracker, values, 1, { attempt = first.attempts, payload = group }),
      first.interrupted
    )
  end
  local broker = { most_fetched = 5, most_unconfirmed = MOST_UNCONFIRMED }
  function broker.fetch(_, count)
    assert(not session.is_fetching and not session.is_closed and count >= 1 and count <= broker.most_fetched)
    session.is_fetching = true
    later(function()
      local groups, is_empty = {}, true
      for _, message in ipairs(messages) do
        is_empty = is_empty and message.state == "gone"
        if message.state == "ready" and count > 0 then
          local last = groups[#groups]
          if not last or message.interrupted or last[1].interrupted or last[1].attempts ~= message.attempts then
            groups[#groups + 1] = {}
          end
          count = count - 1
          table.insert(groups[#groups], message)
        end
      end
      for _, group in ipairs(groups) do
        deliver(group)
      end
      session.is_fetching = false
      tracker:fetched(count == 0, is_empty)
    end)
  end
  function broker.watch() tracker:recheck_after(5) end
  function broker.settle(_, batch, first, count, outcome)
    for index = first + 1, first + count do
      assert.equal("leased", batch.payload[index].state)
      batch.payload[index].state = "settling"
    end
    later(function()
      for index = first + 1, first + count do
        local message = batch.payload[index]
        message.state = (outcome == "released" or outcome == "deferred") and "ready" or "gone"
        message.attempts = message.attempts - (outcome == "released" and 1 or 0)
        message.interrupted = message.interrupted and outcome == "released"
        session.unconfirmed[message] = nil
      end
      tracker:confirm(count)
    end)
  end
  function broker.close()
    assert(#answers == 0 and not session.is_closed)
    session.is_closed = true
  end
  return broker
end

local function count_of(set)
  local count = 0
  for _ in pairs(set) do
    count = count + 1
  end
  return count
end

-- One run of a consumer. Gives whether the queue was drained.
local function consume(messages, killer)
  local session, in_hand = { unconfirmed = {} }, {}
  local intake = { concurrency = CONCURRENCY, options = { attempts = ATTEMPTS }, fail = error }
  intake.wake, intake.add_input, intake.finish = os.clock, os.clock, os.clock
  local tracker = lease.open(intake, "model", "poison", true, function(tracker)
    session.tracker = tracker
    return connect(messages, session)
  end)
  local function settle_one()
    local batch, index = unpack(table.remove(in_hand, random(#in_hand)))
    local message = batch.payload[index + 1]
    local is_deferred = not batch.spent and batch.attempt < ATTEMPTS and random(6) == 1
    message.has_succeeded = message.has_succeeded or not batch.spent and not is_deferred
    message.has_failed = message.has_failed or is_deferred
    batch:settle(index, 1, batch.spent and "failed" or is_deferred and "deferred" or "done", is_deferred and 0 or nil)
    tracker:when_stored(function() assert.is_not.equal("settling", message.state) end)
  end
  local status, batch, count
  for _ = 1, random(20, 400) do
    local choice = random(10)
    if choice <= 4 then
      status, batch, count = tracker:poll()
      if status == contract.ENDED then break end
      for _ = 1, status == contract.READY and random(count) or 0 do
        local index = batch:take(1)
        in_hand[#in_hand + 1], session.unconfirmed[batch.payload[index + 1]] = { batch, index }, true
        assert(count_of(session.unconfirmed) <= (batch.runs_alone and 1 or MOST_UNCONFIRMED + CONCURRENCY))
        session.is_dead = session.is_dead or batch.payload[index + 1] == killer and not batch.spent
      end
      if session.is_dead then break end
    elseif choice <= 7 and #in_hand > 0 then
      settle_one()
    elseif choice == 8 and random(5) == 1 then
      tracker:pause()
    else
      testing.advance(random(4))
    end
  end
  if session.is_dead then
    tracker:recheck_after(nil)
    for _, message in ipairs(messages) do
      if message.state == "leased" or message.state == "settling" then
        message.state, message.interrupted = "lost", true
      end
    end
    -- Only to let go of the process: the queue hears nothing more from a dead consumer.
    tracker.broker.settle = os.clock
    tracker:pause()
  else
    tracker:close()
    while #in_hand > 0 do
      settle_one()
    end
  end
  testing.advance(100)
  assert(session.is_dead or session.is_closed)
  for _, message in ipairs(messages) do
    message.state = message.state == "lost" and "ready" or message.state
    assert(message.state == "gone" or message.state == "ready" and status ~= contract.ENDED)
  end
  return status == contract.ENDED
end

describe("the lease tracker", function()
  teardown(batches.release_all)

  it("settles each delivery once and within its bound, and condemns only a message that kills its consumer", function()
    for seed = 1, 100 do
      math.randomseed(seed)
      local messages = {}
      for id = 1, MESSAGES do
        messages[id] = { id = id, state = "ready", attempts = 0 }
      end
      local killer, runs = messages[random(2 * MESSAGES)], 0
      local ok, err = pcall(function()
        repeat
          runs = runs + 1
          assert(runs < 100, "the queue is never drained")
        until consume(messages, killer)
        for _, message in ipairs(messages) do
          -- A crash spends an attempt, which can be the last of a message that has also failed by itself.
          assert(
            message.has_failed or (message ~= killer) == (message.has_succeeded or false),
            "message " .. message.id
          )
        end
      end)
      assert(ok, ("seed %d: %s"):format(seed, tostring(err)))
    end
  end)
end)
