-- The feed of every queue whose messages are leased. A broker speaks to the queue; this decides what to ask of it.
--
--   Broker:fetch ──receive──> buffer ──poll──> the loop ──ack, defer, release──> Broker:settle ──> confirm
--
-- A message that kills the process takes its neighbours with it, and each counts as delivered. So one that has been
-- interrupted runs its last attempt alone, after those before it are confirmed. If a run of them then comes back with
-- no attempt left, only the first can have been running: it fails, and the others get their turn.
local Deque = require "eddy.base.deque"
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local options = require "eddy.base.options"

local EMPTY, LOADING, ENDED = contract.EMPTY, contract.LOADING, contract.ENDED
local max, min = math.max, math.min

local TIMEOUT_MS, ATTEMPTS, BACKOFF_MS = 30000, 5, 1000
local SHORTEST_LEASE_MS, LONGEST_LEASE_MS = 1000, 7 * 24 * 3600000
-- A feed fetches ahead what it has lately got through in about this time, so a slow one leaves the rest to others.
local PACE_MS = 100
-- A crash after a script has ended is most likely not its doing, though it can be, by way of an actor that it told.
local DOUBT_FACTOR = 4
-- How long the sources that it is combined with wait for a queue that has stopped answering.
local PATIENCE_MS = 500

local leased = {
  DEFAULT_LEASE_MS = 30000,
  POISON_SUFFIX = "-poison",
  ---The options that every such source has.
  SCHEMA = {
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
---| "retried" # an attempt failed, and the message is kept for the next. Not confirmed

---Keeps the lease of each message from `fetch` until `settle`, and then calls the feed's `confirm`. No method waits.
---@class eddy.Broker
---@field keeps_order? boolean a pause gives nothing back, since a fetch in progress would overtake it
---@field most_fetched integer at a time
---@field most_unconfirmed integer besides those that run; a crash repeats no more
---@field fetch fun(self: any, count: integer) calls the feed's `receive` for each and then `fetched`, or `fail`
---@field watch fun(self: any) calls the feed's `stir` when it is time to fetch again
---@field begin fun(self: any, delivery: eddy.Delivery, place: integer): eddy.PollStatus, any it is about to run
---@field settle fun(self: any, delivery: eddy.Delivery, place: integer, outcome: eddy.LeaseOutcome, delay_ms?: number)
---@field close fun(self: any) nothing is held or in progress
---@field claim? fun(self: any, delivery: eddy.Delivery, place: integer, most: integer): ffi.cdata*, integer, integer
---see `Delivery:claim`. The ids of a delivery are then consecutive numbers, and none is ever used again
---@field id fun(delivery: eddy.Delivery, place: integer): any
---@field text fun(delivery: eddy.Delivery, place: integer): string
---@field original fun(delivery: eddy.Delivery, place: integer): any

---@class eddy.LeasedFeed: eddy.Feed
---@field name string
---@field intake eddy.Intake
---@field broker eddy.Broker
---@field defaults table
---@field private drains boolean
---@field private attempts integer
---@field buffer eddy.Deque deliveries
---@field private buffered integer the messages that are left in them
---@field private low integer how few of those it takes to fetch more
---@field private out integer messages that the loop has
---@field private unconfirmed integer those, and the ones that the broker is settling
---@field package most_unconfirmed number
---@field private isolating boolean one is running alone
---@field private among_suspects boolean the last one received was to run alone or to fail
---@field private fetching boolean
---@field private may_have boolean a fetch is worth making
---@field private expects boolean and is likely to bring some
---@field private patience eddy.Alarm|false runs while the loop waits for the broker
---@field private is_slow boolean it has run out, or a try has failed
---@field private hungry boolean the last poll found none
---@field private exhausted boolean
---@field private paused boolean
---@field private closing boolean the broker is to be closed once it is idle
---@field private serving boolean it is counted in the cell's load
---@field private pace { settled: integer, earlier: integer, since: number }
---@field private starved_at number|false when the loop first found none during this fetch
---@field package stir_alarm? eddy.Alarm
local Feed = {}
Feed.__index = Feed

---@private
function Feed:update_load()
  -- A drain waits only for its own events while it has any, so one of them that is stuck is found out.
  local serving = not self.paused and not (self.drains and self.out > 0)
  if serving ~= self.serving then cell.load.service = cell.load.service + (serving and 1 or -1) end
  self.serving = serving
end

---@private
---@return integer # how many messages it has settled lately
function Feed:measure_pace()
  local pace, now = self.pace, clock.steady()
  local elapsed = now - pace.since
  if elapsed >= PACE_MS then
    pace.earlier, pace.settled, pace.since = math.floor(pace.settled * PACE_MS / elapsed), 0, now
  end
  return pace.earlier + pace.settled
end

---@private
function Feed:refill()
  if self.fetching or not self.may_have or self.isolating or self.exhausted then return end
  local ahead, most = self:measure_pace(), self.broker.most_fetched
  self.fetching, self.may_have, self.low = true, false, min(ahead, most)
  self.broker:fetch(min(max(self.intake.concurrency - self.out, 1) + 2 * ahead, most))
end

---@private
---@param delivery eddy.Delivery
function Feed:judge(delivery)
  -- With one attempt, a crash would otherwise condemn all that were running.
  local allowed = delivery.interrupted and max(self.attempts, 2) or self.attempts
  local is_over = delivery.attempt_number > allowed * (delivery.had_ended and DOUBT_FACTOR or 1)
  if is_over and not (delivery.interrupted and self.among_suspects) then
    delivery.is_spent, delivery.attempt_number = true, delivery.attempt_number - 1
  elseif delivery.interrupted and delivery.attempt_number >= allowed then
    delivery.runs_alone, self.low = true, 0
  end
  self.among_suspects = delivery.interrupted and (delivery.is_spent or delivery.runs_alone) or false
end

---@param delivery eddy.Delivery
function Feed:receive(delivery)
  if delivery.attempt_number > 1 then
    self:judge(delivery)
  else
    self.among_suspects = false
  end
  self.buffer:push(delivery)
  self.buffered = self.buffered + delivery.count
end

---@private
function Feed:give_back()
  if self.buffered == 0 or self.broker.keeps_order and not self.closing then return end
  self.unconfirmed, self.buffered, self.may_have, self.expects = self.unconfirmed + self.buffered, 0, true, true
  while self.buffer.count > 0 do
    local delivery = self.buffer:pop()
    for place = delivery.taken, delivery.count - 1 do
      self.broker:settle(delivery, place, "released")
    end
  end
end

---@private
function Feed:close_if_done()
  if not self.closing or self.fetching or self.unconfirmed > 0 then return end
  self.closing = false
  self.broker:close()
end

---@private
function Feed:note_answer()
  if self.patience then clock.clear(self.patience) end
  self.patience, self.is_slow = false, false
end

---@param more boolean whether others are likely to be ready
---@param empty boolean the queue has no message in any state
function Feed:fetched(more, empty)
  self:note_answer()
  -- Waiting for a queue that has plenty does not make the loop a slow one.
  if more and self.starved_at then self.pace.since = self.pace.since + clock.steady() - self.starved_at end
  self.fetching, self.starved_at, self.expects, self.may_have = false, false, more, more or self.may_have
  self.exhausted = self.drains and empty and self.buffered == 0
  if not more then self.among_suspects = false end
  if self.paused then self:give_back() end
  if not self.may_have and not self.closing then self.broker:watch() end
  self:close_if_done()
  self.intake.wake()
end

---The fetch is taking long, so the sources that this one is combined with should not wait for it.
function Feed:delayed()
  self.is_slow = true
  self.intake.wake()
end

---The fetch failed, and no other would succeed.
---@param err eddy.Error
function Feed:fail(err)
  self.intake.fail(err)
  self.drains = true
  self:fetched(false, true)
  self.exhausted = true
end

function Feed:stir()
  self.may_have = true
  if self.hungry and not self.paused then self:refill() end
end

function Feed:cancel_stir()
  if self.stir_alarm then clock.clear(self.stir_alarm) end
  self.stir_alarm = nil
end

---@param self eddy.LeasedFeed
local function ring_stir(self)
  self.stir_alarm = nil
  self:stir()
end

---Replaces the stir that was planned before.
---@param delay_ms number
function Feed:stir_after(delay_ms)
  self:cancel_stir()
  self.stir_alarm = clock.alarm(delay_ms, ring_stir, self, true)
end

---@param count integer how many more messages the broker is through with
function Feed:confirm(count)
  self:note_answer()
  self.unconfirmed = self.unconfirmed - count
  if self.unconfirmed == 0 then
    self.isolating, self.may_have = false, self.may_have or self.drains
  end
  self:close_if_done()
  self.intake.wake()
end

---@package
function Feed:lose_patience()
  self.patience = false
  self:delayed()
end

---@private
---@return eddy.PollStatus
function Feed:await_answer()
  if self.is_slow then return EMPTY end
  self.patience = self.patience or clock.alarm(PATIENCE_MS, self.lose_patience, self, true)
  return LOADING
end

---@private
---@return eddy.PollStatus
function Feed:explain_lack()
  self.hungry, self.starved_at = true, self.starved_at or self.fetching and clock.steady()
  self:update_load()
  if self.exhausted then return ENDED end
  return self.fetching and self.expects and self:await_answer() or EMPTY
end

---@param delivery eddy.Delivery the first in the buffer
---@param count integer how many more of its messages the loop has
function Feed:hand_out(delivery, count)
  delivery.taken = delivery.taken + count
  if delivery.taken == delivery.count then self.buffer:pop() end
  self.buffered, self.out, self.unconfirmed = self.buffered - count, self.out + count, self.unconfirmed + count
end

---@return number # how many more messages may be handed out now
function Feed:room_to_claim() return max(self.most_unconfirmed - self.unconfirmed, 0) end

---@return eddy.PollStatus, any, eddy.Origin?, any
function Feed:poll()
  self.paused = false
  if self.buffered <= self.low and self.may_have and not self.fetching then self:refill() end
  if self.buffered == 0 then return self:explain_lack() end
  local delivery = self.buffer:peek()
  if self.isolating or delivery.runs_alone and self.unconfirmed > 0 then return EMPTY end
  if self.unconfirmed >= self.most_unconfirmed then return self:await_answer() end
  local place = delivery.taken
  self:hand_out(delivery, 1)
  self.hungry, self.isolating = false, delivery.runs_alone
  local status, event = self.broker:begin(delivery, place)
  return status, event, delivery, place
end

function Feed:update() self.attempts = self.intake.attempts or ATTEMPTS end

function Feed:pause()
  self.paused = true
  self:give_back()
  self:update_load()
end

function Feed:close()
  self.closing = true
  self:pause()
  self:close_if_done()
end

---@param delivery eddy.Delivery
---@param place integer
---@param outcome eddy.LeaseOutcome
---@param delay_ms? number
function Feed:settle(delivery, place, outcome, delay_ms)
  self.out, self.pace.settled = self.out - 1, self.pace.settled + 1
  self.broker:settle(delivery, place, outcome, delay_ms)
end

---@param poison string
---@return table # for a loop's unset options
function leased.defaults(poison)
  return { timeout = TIMEOUT_MS, attempts = ATTEMPTS, backoff = BACKOFF_MS, failed = poison }
end

---@param name string the queue's address
---@param poison string the address where its failures go by default
---@param drains boolean|nil
---@param connect fun(feed: eddy.LeasedFeed): eddy.Broker may raise
---@return eddy.Source
function leased.source(name, poison, drains, connect)
  local defaults = leased.defaults(poison)
  local function open(_, intake)
    local self = setmetatable({
      name = name,
      defaults = defaults,
      intake = intake,
      drains = drains or false,
      attempts = intake.attempts or ATTEMPTS,
      buffer = Deque.new(),
      buffered = 0,
      low = 0,
      out = 0,
      unconfirmed = 0,
      isolating = false,
      among_suspects = false,
      fetching = false,
      may_have = true,
      expects = true,
      patience = false,
      is_slow = false,
      hungry = false,
      starved_at = false,
      exhausted = false,
      paused = false,
      closing = false,
      serving = false,
      pace = { settled = 0, earlier = 0, since = clock.steady() },
    }, Feed)
    self.broker = connect(self)
    self.most_unconfirmed = self.broker.most_unconfirmed + intake.concurrency
    return self
  end
  return contract.source { name = name, durable = true, live = not drains, open = open }
end

return leased
