-- The input and reader of every queue whose messages are leased. A broker speaks to the queue; this decides what to ask
-- of it.
--
--   Broker:fetch ──receive──> batches ──take──> the loop ──settle──> Broker:settle ──> confirm
--
-- A message that kills the process takes its neighbours with it, and each counts as delivered. So a message that has
-- been interrupted runs its last attempt alone, after those before it are confirmed. If several in a row then come back
-- with no attempt left, only the first can have been running: it fails, and the others get their turn. The members
-- of a list that must come again whole run and fail together.
local Deque = require "eddy.base.deque"
local Keepalive = require "eddy.runtime.keepalive"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local format = require "eddy.format"
local options = require "eddy.base.options"

local READY, EMPTY, LOADING, STALLED = contract.READY, contract.EMPTY, contract.LOADING, contract.STALLED
local max, min = math.max, math.min

local TIMEOUT_MS, ATTEMPTS, BACKOFF_MS = 30000, 5, 1000
local SHORTEST_LEASE_MS, LONGEST_LEASE_MS = 1000, 7 * 24 * 3600000
-- A consumer fetches ahead what it has lately settled in about this time, so a slow one leaves the rest to others.
local PACE_MS = 100
-- A crash after a script has ended is unlikely to be the script's doing, though an actor that it told could cause it.
local DOUBT_FACTOR = 4
-- A queue that takes longer than this to answer counts as down.
local ANSWER_TIMEOUT_MS = 500
-- An older answer no longer shows that the queue is empty. Brokers ask an idle queue more often than this.
local FRESH_MS = 3000
-- The same for a broker that only watches an idle queue, and so would not notice that it is locked.
local WATCHED_FRESH_MS = 100

local lease = {
  DEFAULT_MS = 30000,
  POISON_SUFFIX = "-poison",
  ---The options that every such source has.
  SCHEMA = format.extend {
    drain = options.boolean,
    lease = function(value)
      local lease_ms = options.duration(value)
      local fits = lease_ms and lease_ms >= SHORTEST_LEASE_MS and lease_ms <= LONGEST_LEASE_MS
      return fits and lease_ms or nil, 'a duration from "1s" to "7d"'
    end,
  },
}

---@alias eddy.LeaseOutcome
---| "done"
---| "released" # back at once, with no attempt spent if the queue can tell
---| "deferred" # an attempt failed; back after the delay
---| "poisoned" # its failure could not be stored, so it goes to the poison queue as it is

---Keeps the lease of each message from `fetch` until `settle`. No method waits.
---@class eddy.Broker
---@field most_fetched integer at a time
---@field is_watched? boolean it hears of new messages without asking
---@field may_forget? boolean a crash of its server can undo the latest outcomes that it has confirmed
---@field most_unconfirmed integer besides those that run; a crash repeats no more
---@field fetch fun(self: any, count: integer) calls the tracker's `receive` for each batch, then `fetched` or `fail`
---@field watch fun(self: any) calls the tracker's `recheck` when it is time to fetch again
---@field note? fun(self: any, batch: eddy.Batch, first: integer, count: integer, progress: eddy.Progress)
---@field settle fun(self: any, batch: eddy.Batch, first: integer, count: integer, how: eddy.LeaseOutcome, ms?: number)
---calls the tracker's `confirm` once the queue has the outcome, in the order settled
---@field close fun(self: any) nothing is held or in progress

---@class eddy.LeaseTracker: eddy.Input, eddy.Reader
---@field private intake eddy.LoopIntake
---@field package broker eddy.Broker
---@field private drains boolean
---@field private batches eddy.Deque those with messages that have not been taken
---@field private buffered integer such messages
---@field private low_water integer it fetches more once `buffered` is down to this
---@field private out integer messages that the loop has
---@field private unconfirmed integer those, and the ones that the broker is settling
---@field private confirmed number since the start
---@field private waiters eddy.Deque of `{ confirmed, callback }`
---@field private is_isolating boolean a message is running alone
---@field private follows_suspect boolean the last message received was to run alone or to fail
---@field private is_fetching boolean
---@field private may_have boolean a fetch is worth making
---@field private expects boolean and is likely to bring some
---@field private answered_at number
---@field private answer_alarm eddy.Alarm|false runs while the loop waits for the broker
---@field private is_down boolean an answer is overdue, or a try has failed
---@field private found_none boolean the last poll found no message
---@field private starved_at number|false when the loop first found none during this fetch
---@field private is_exhausted boolean
---@field private is_paused boolean
---@field private is_closing boolean the broker is to be closed once it is idle
---@field private has_been_polled boolean in vain, since the last answer
---@field private keepalive eddy.Keepalive
---@field private pace { settled: integer, earlier: integer, since: number }
---@field private recheck_alarm eddy.Alarm|false
local Tracker = { settles = "lease" }
Tracker.__index = Tracker

---@private
---@return integer # how many messages have been settled lately
function Tracker:measure_pace()
  local pace, now = self.pace, clock.steady()
  local elapsed = now - pace.since
  if elapsed >= PACE_MS then
    pace.earlier, pace.settled, pace.since = math.floor(pace.settled * PACE_MS / elapsed), 0, now
  end
  return pace.earlier + pace.settled
end

---@private
---@return boolean # whether a message that is to run alone must first be joined by the rest of its list
function Tracker:awaits_rest_of_list() return self.intake.kept_lists ~= nil and self.intake.kept_lists() == "in part" end

---@private
function Tracker:refill()
  if self.is_fetching or not self.may_have or self.is_exhausted then return end
  if self.is_isolating and not self:awaits_rest_of_list() then return end
  local ahead, most = self:measure_pace(), self.broker.most_fetched
  self.is_fetching, self.may_have, self.low_water = true, false, min(ahead, most)
  self:recheck_after(nil)
  self.broker:fetch(min(max(self.intake.concurrency - self.out, 1) + 2 * ahead, most))
end

---@param batch eddy.Batch messages that share an `attempt`
---@param interrupted? boolean the delivery before may have ended in a crash. The batch then has one message
---@param had_ended? boolean its script was over by the time of that crash
function Tracker:receive(batch, interrupted, had_ended)
  -- With one attempt, a crash would otherwise condemn all that were running.
  local allowed = max(self.intake.options.attempts or ATTEMPTS, interrupted and 2 or 1)
  local is_over = batch.attempt > allowed * (had_ended and DOUBT_FACTOR or 1)
  local is_spared = interrupted and self.follows_suspect and not (self.intake.kept_lists and self.intake.kept_lists())
  if is_over and not is_spared then
    local ending = interrupted and ", and its consumer died or let go of it during the last" or ""
    batch.attempt = batch.attempt - 1
    batch.spent = errors.bare("failed", ("the message has used its %d attempts%s"):format(batch.attempt, ending))
  elseif interrupted and batch.attempt >= allowed then
    batch.runs_alone, self.low_water = true, 0
  end
  self.follows_suspect = interrupted and (batch.spent or batch.runs_alone) and true or false
  self.batches:push(batch)
  self.buffered = self.buffered + batch.count
end

---@private
function Tracker:give_back()
  if self.buffered == 0 then return end
  self.unconfirmed, self.buffered, self.may_have, self.expects = self.unconfirmed + self.buffered, 0, true, true
  while self.batches.count > 0 do
    local batch = self.batches:pop()
    self.broker:settle(batch, batch.taken, batch.count - batch.taken, "released")
    batch:abandon()
  end
end

---@private
function Tracker:on_answer()
  if self.answer_alarm then clock.clear(self.answer_alarm) end
  self.answer_alarm, self.is_down = false, false
  if self.is_closing and not self.is_fetching and self.unconfirmed == 0 then
    self.is_closing = false
    self:recheck_after(nil)
    self.broker:close()
  end
  self.intake.wake()
end

---@param more boolean whether other messages are likely to be ready
---@param empty boolean the queue has no message in any state
function Tracker:fetched(more, empty)
  -- Waiting for a queue that has plenty does not make the loop a slow one.
  if more and self.starved_at then self.pace.since = self.pace.since + clock.steady() - self.starved_at end
  self.is_fetching, self.starved_at, self.expects, self.may_have = false, false, more, more or self.may_have
  self.is_exhausted, self.answered_at = self.drains and empty and self.buffered == 0, clock.real()
  self.follows_suspect, self.has_been_polled = more and self.follows_suspect, false
  if self.is_paused then self:give_back() end
  if not self.may_have and not self.is_closing then self.broker:watch() end
  self:on_answer()
end

---The queue is down or locked, until its next answer.
function Tracker:delayed()
  self.is_down = true
  self.intake.wake()
end

---The fetch failed, and no other would succeed.
---@param err eddy.Error
function Tracker:fail(err)
  self.intake.fail(err)
  self:fetched(false, true)
  self.is_exhausted = true
end

---The queue may have gained a message.
function Tracker:recheck()
  self.may_have = true
  if self.found_none and not self.is_paused then self:refill() end
end

---@package
function Tracker:ring_recheck()
  self.recheck_alarm = false
  self:recheck()
end

---Replaces the `recheck` that was planned before.
---@param delay_ms? number nil plans none
function Tracker:recheck_after(delay_ms)
  if self.recheck_alarm then clock.clear(self.recheck_alarm) end
  self.recheck_alarm = delay_ms and clock.alarm(delay_ms, self.ring_recheck, self, true) or false
end

---@param count integer for how many more messages the queue has the outcome
function Tracker:confirm(count)
  self.unconfirmed, self.confirmed = self.unconfirmed - count, self.confirmed + count
  if self.unconfirmed == 0 then
    self.is_isolating, self.may_have = false, self.may_have or self.drains
  end
  while self.waiters.count > 0 and self.waiters:peek().confirmed <= self.confirmed do
    self.waiters:pop().callback(self.broker.may_forget)
  end
  self:on_answer()
end

---@param callback eddy.OnStored called once the queue has the outcome of every message that has been settled so far
function Tracker:when_stored(callback)
  if self.unconfirmed == self.out then return callback(self.broker.may_forget) end
  self.waiters:push { confirmed = self.confirmed + self.unconfirmed - self.out, callback = callback }
end

---@package
function Tracker:on_answer_timeout()
  self.answer_alarm = false
  self:delayed()
end

---@private
---@param status eddy.PollStatus
---@return eddy.PollStatus # that, until the broker has taken too long
function Tracker:await_answer(status)
  if self.is_down then return STALLED end
  self.answer_alarm = self.answer_alarm or clock.alarm(ANSWER_TIMEOUT_MS, self.on_answer_timeout, self, true)
  return status
end

---@private
---@return eddy.PollStatus
function Tracker:explain_lack()
  self.found_none, self.starved_at = true, self.starved_at or self.is_fetching and clock.steady()
  -- While a drain has messages out it waits only for those, so that a stuck script is reported as a deadlock.
  self.keepalive:set(not self.is_exhausted and not (self.drains and self.out > 0))
  if self.is_exhausted then return contract.ENDED end
  local is_stale = self.broker.is_watched
    and self.has_been_polled
    and clock.real() - self.answered_at > WATCHED_FRESH_MS
  self.has_been_polled = true
  if is_stale and self.intake.needs_order and not self.is_fetching then
    self.expects = true
    self:recheck()
  end
  if not self.is_fetching then return self.is_isolating and STALLED or EMPTY end
  return self:await_answer((self.expects or clock.real() - self.answered_at > FRESH_MS) and LOADING or EMPTY)
end

---@return eddy.PollStatus, eddy.Batch?, integer?
function Tracker:poll()
  self.is_paused = false
  if self.buffered <= self.low_water and self.may_have then self:refill() end
  if self.buffered == 0 then return self:explain_lack() end
  local batch = self.batches:peek()
  if (self.is_isolating or batch.runs_alone and self.unconfirmed > 0) and not self:awaits_rest_of_list() then
    return STALLED
  end
  local room = self.broker.most_unconfirmed + self.intake.concurrency - self.unconfirmed
  if room <= 0 then return self:await_answer(LOADING) end
  return READY, batch, min(room, batch.count - batch.taken)
end

---@param batch eddy.Batch
---@param first integer
---@param count integer
---@param progress eddy.Progress
function Tracker:note(batch, first, count, progress)
  if progress == "taken" then
    if first + count == batch.count then self.batches:pop() end
    self.buffered, self.out, self.unconfirmed = self.buffered - count, self.out + count, self.unconfirmed + count
    self.found_none, self.is_isolating = false, batch.runs_alone or false
  end
  if self.broker.note then self.broker:note(batch, first, count, progress) end
end

---@param batch eddy.Batch
---@param first integer
---@param count integer
---@param outcome eddy.Outcome
---@param detail any
function Tracker:settle(batch, first, count, outcome, detail)
  self.out, self.pace.settled = self.out - count, self.pace.settled + count
  outcome = outcome == "failed" and "done" or outcome
  self.broker:settle(batch, first, count, outcome --[[@as any]], outcome == "deferred" and detail or nil)
end

function Tracker:pause()
  self.is_paused = true
  self:give_back()
  self.keepalive:set(false)
end

function Tracker:close()
  self.is_closing = true
  self:pause()
  self:on_answer()
end

---@param poison string
---@return table # for a loop's unset options
function lease.defaults(poison)
  return { timeout = TIMEOUT_MS, attempts = ATTEMPTS, backoff = BACKOFF_MS, failed = poison }
end

---@param intake eddy.Intake
---@param name string the queue's address
---@param poison string the address where its failures go by default
---@param drains boolean|nil
---@param connect fun(tracker: eddy.LeaseTracker): eddy.Broker may raise
---@return eddy.LeaseTracker
function lease.open(intake, name, poison, drains, connect)
  local self = setmetatable({
    name = name,
    live = not drains,
    defaults = lease.defaults(poison),
    intake = intake,
    drains = drains or false,
    batches = Deque.new(),
    buffered = 0,
    low_water = 0,
    out = 0,
    unconfirmed = 0,
    confirmed = 0,
    waiters = Deque.new(),
    may_have = true,
    expects = true,
    answered_at = 0,
    has_been_polled = false,
    keepalive = Keepalive.new "service",
    pace = { settled = 0, earlier = 0, since = clock.steady() },
  }, Tracker)
  self.broker = connect(self)
  intake.add_input(self)
  intake.finish()
  return self
end

---A source of messages, each of which is read in the format that the options name.
---@param name string
---@param checked table options that have passed `SCHEMA`
---@param open fun(self: any, intake: eddy.Intake): eddy.Reader
---@param holds_json? boolean its messages are always JSON, whatever the format
---@return eddy.Source
function lease.source(name, checked, open, holds_json)
  local decoder = format.decoder(name, checked)
  if not decoder.is_plain then open = require("eddy.stream.decoded_input").around(open, decoder, holds_json) end
  return contract.source { name = name, durable = true, live = not checked.drain, open = open }
end

return lease
