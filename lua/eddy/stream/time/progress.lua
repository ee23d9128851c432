-- How far one input has come in event time. Its events prove a *bound*, below which it gives no more; its silence may
-- let the stage presume more, which is its *reach*. host/stream/time_input.c judges each event, and this file adds
-- what depends on the real clock.
--
-- The real clock is read only when the input answers a poll, so an input that is not being polled never moves on.
local Deque = require "eddy.base.deque"
local contract = require "eddy.stream.contract"
local ffi = require "ffi"
local C = require("eddy.base.host").bind "stream/time"

local EMPTY, STALLED = contract.EMPTY, contract.STALLED
local max, min, huge = math.max, math.min, math.huge

-- With no `lateness`, a live event waits this long for earlier ones. Arrivals are noted in steps.
local SORTING_MS, STEP_MS = 1000, 50
-- A pipe that gives more than this in SORTING_MS is being fed from something at rest, and is sorted as a file is.
local MOST_EVENTS_OF_LIVE_PIPE = 10000
-- The greatest delay of an input's events is remembered for between one and two of these.
local DELAY_PERIOD_MS = 600000

---How far the input had come at one moment.
---@class eddy.Arrival
---@field first_at number by the steady clock, as is `at`
---@field at number
---@field latest number
---@field count number
---@field received? number

---@class eddy.EventProgress: eddy.InputProgress
---@field is_live boolean
---@field state any `struct time_input`
---@field near ffi.cdata* `double *`: its last time, which gives a year to the next
---@field heard_at number by the steady clock: when its silence began
---@field idle_at number when it last said that it was empty, if it had then been silent for `advance_after`; else -inf
---@field is_backlog boolean it has not been read to its end yet
---@field private arrivals eddy.Deque those that are still being sorted
---@field private last_arrival eddy.Arrival|false
---@field private sorted_to number the latest time of the arrivals that have waited long enough
---@field private has_answered boolean
---@field private has_stalled boolean
---@field private delay number the greatest of this period from an event's time to its arrival; -inf if there is none
---@field private former_delay number that of the period before
---@field private first_delay number the most that it can have been for the last event of the backlog
---@field private period_at number
local Progress = {}
Progress.__index = Progress

---@param input eddy.TimedInput
---@param rank integer
---@param floor number
---@param now number
---@return eddy.EventProgress
function Progress.new(input, rank, floor, now)
  local state = ffi.new "struct time_input" --[[@as any]]
  C.time_input_init(state)
  state.bound = floor
  return setmetatable({
    input = input,
    is_live = contract.is_real_time(input),
    rank = rank,
    status = contract.LOADING,
    bound = floor,
    reach = floor,
    surplus = 0,
    state = state,
    near = ffi.new("double[1]", 0 / 0),
    heard_at = now,
    idle_at = -huge,
    is_backlog = true,
    arrivals = Deque.new(),
    last_arrival = false,
    sorted_to = -huge,
    has_answered = false,
    has_stalled = false,
    delay = -huge,
    former_delay = -huge,
    first_delay = -huge,
    period_at = now,
  }, Progress)
end

---@private
---@param now number
---@param received? number
function Progress:add_arrival(now, received)
  local last = self.last_arrival
  if not last or self.arrivals.count == 0 or now - last.first_at >= STEP_MS then
    last = { first_at = now } --[[@as table]]
    self.arrivals:push(last)
  end
  last.at, last.latest, last.count, last.received = now, self.state.latest, self.state.count, received
  self.last_arrival = last
end

---@private
---@param arrival eddy.Arrival
---@param now number
---@return boolean
function Progress:has_waited(arrival, now)
  if now < arrival.at + SORTING_MS then return false end
  if not self.is_live then
    return self.status == EMPTY and self.state.count - arrival.count < MOST_EVENTS_OF_LIVE_PIPE
  end
  if self.status == EMPTY then return true end
  -- A second in which nothing was read proves nothing, and a backlog may have arrived all at once.
  local received = self.last_arrival and self.last_arrival.received
  return self.arrivals.count > SORTING_MS / STEP_MS
    and not (received and arrival.received and received - arrival.received <= SORTING_MS)
end

---@private
---@param timing eddy.Timing
---@param now number
---@param real number
function Progress:raise_bound(timing, now, real)
  local state, arrivals = self.state, self.arrivals
  while arrivals.count > 0 do
    local arrival = arrivals:peek()
    local is_due = self:has_waited(arrival, now)
    -- A fast pipe may since have paused, which lets a later arrival through, and this one with it.
    if not is_due and arrival.latest > state.bound and not self:has_waited(self.last_arrival or arrival, now) then
      break
    end
    self.sorted_to = max(self.sorted_to, arrivals:pop().latest)
  end
  local proven = timing.lateness and state.latest - timing.lateness or self.sorted_to
  state.bound = max(state.bound, min(proven, self.is_live and real or huge))
  self.bound, self.reach, self.idle_at = state.bound, state.bound, -huge
end

---@private
---@param delay number
---@param now number
function Progress:note_delay(delay, now)
  if now - self.period_at >= DELAY_PERIOD_MS then
    self.former_delay, self.delay, self.period_at = self.delay, -huge, now
  end
  self.delay = max(self.delay, delay)
end

---It has given events, which the host has judged.
---@param timing eddy.Timing
---@param now number by the steady clock
---@param real number epoch milliseconds, or infinite under the virtual clock
---@param first_received? number when the source got the first of them
---@param received? number and the last
function Progress:on_events(timing, now, real, first_received, received)
  local earliest, was_read_up = self.state.earliest, not self.is_backlog
  -- The silence of an input that was filled while eddy was down began then.
  self.heard_at = self.is_backlog and received and real < huge and now - max(real - received, 0) or now
  self.status, self.has_answered, self.has_stalled = contract.READY, true, false
  if earliest < huge then
    if received or was_read_up then self:note_delay(min(first_received or real, real) - earliest, now) end
    if not timing.lateness then self:add_arrival(now, received) end
  end
  self:raise_bound(timing, now, real)
end

---How long after its time an event may still come from it, going by those that have.
---@param timing eddy.Timing
---@return number # `advance_after` at most
function Progress:presumed_delay(timing)
  local delay = max(self.delay, self.former_delay)
  if delay == -huge then delay = self.first_delay end
  if delay < -C.TIME_SKEW_MS or timing.advance_after == huge then return timing.advance_after end
  return min(2 * max(delay, 0) + SORTING_MS, timing.advance_after)
end

---Events that were far ahead are believed if nothing else has come and the real clock agrees.
---@private
---@param timing eddy.Timing
---@param real number
function Progress:review_candidate(timing, real)
  local state = self.state
  if state.candidate ~= state.candidate then return end
  if state.candidate < real - timing.max_ahead and math.abs(state.greatest_candidate - real) <= timing.max_ahead then
    state.candidate, state.first_candidate = state.greatest_candidate, state.greatest_candidate
  end
  local is_future = self.is_live and state.first_candidate > real
  if is_future or state.latest > -huge and math.abs(state.candidate - real) > timing.max_ahead then return end
  C.time_input_confirm(state)
  if not timing.lateness then self:add_arrival(self.heard_at) end
end

---@param status eddy.PollStatus
---@param timing eddy.Timing
---@param now number
---@param real number
function Progress:on_status(status, timing, now, real)
  self.status = status
  self.has_stalled = self.has_stalled or status == STALLED and self.has_answered
  if status ~= EMPTY then return self:raise_bound(timing, now, real) end
  -- Whoever writes to it may have been held up too, and needs as long as after any pause.
  if self.has_stalled then self.heard_at = now end
  if self.is_backlog and self.state.count > 0 then self.first_delay = real - self.state.latest end
  self.has_answered, self.has_stalled, self.is_backlog = true, false, false
  self:review_candidate(timing, real)
  self:raise_bound(timing, now, real)
  if timing.lateness == huge then return end
  local is_idle, delay = now - self.heard_at >= timing.advance_after, self:presumed_delay(timing)
  if is_idle or delay < timing.advance_after and real < huge then
    self.reach = max(self.bound, real - delay - (timing.lateness or 0))
  end
  if not is_idle then return end
  -- One more event will do to confirm those that are far ahead.
  self.idle_at, self.state.confirmations = now, C.TIME_CONFIRMING_EVENTS
end

---The greatest time that it has given, but for events that were far ahead and that later ones have contradicted.
---@return number
function Progress:greatest()
  local state = self.state
  return state.candidate == state.candidate and max(state.latest, state.greatest_candidate) or state.latest
end

---@param wait number
---@param other number counts only if it is above 0
---@return number
local function sooner(wait, other) return other > 0 and min(wait, other) or wait end

---How long until, if it stays silent, it should be polled again.
---@param timing eddy.Timing
---@param target number the time that the stage is trying to reach
---@param now number
---@param real number
---@return number milliseconds
function Progress:wake_in(timing, target, now, real)
  if self.status ~= EMPTY or timing.lateness == huge then return huge end
  local state, wait = self.state, huge
  if self.arrivals.count > 0 then
    local is_fast = not self.is_live and state.count - self.arrivals:peek().count >= MOST_EVENTS_OF_LIVE_PIPE
    wait = max((is_fast and self.last_arrival or self.arrivals:peek()).at + SORTING_MS - now, 0)
  end
  if self.idle_at == -huge then wait = min(wait, max(self.heard_at + timing.advance_after - now, 0)) end
  if self.is_live then wait = sooner(sooner(wait, target - real), state.first_candidate - real) end
  return sooner(wait, target + self:presumed_delay(timing) + (timing.lateness or 0) - real)
end

---@class eddy.StoredProgress
---@field latest number
---@field bound number
---@field heard number epoch milliseconds
---@field delay number
---@field candidate? number

---@param epoch_ahead number how far epoch time is ahead of the steady clock
---@return eddy.StoredProgress
function Progress:save(epoch_ahead)
  local state = self.state
  return {
    latest = state.latest,
    bound = state.bound,
    heard = self.heard_at + epoch_ahead,
    delay = max(self.delay, self.former_delay),
    candidate = state.candidate == state.candidate and state.candidate or nil,
  }
end

---@param stored eddy.StoredProgress
---@param now number
---@param epoch_ahead number
function Progress:restore(stored, now, epoch_ahead)
  local state = self.state
  state.latest, state.bound = stored.latest, max(state.bound, stored.bound)
  if stored.candidate then
    state.candidate, state.first_candidate, state.greatest_candidate =
      stored.candidate, stored.candidate, stored.candidate
  end
  if stored.latest > -huge then self.near[0] = stored.latest end
  self.heard_at, self.delay = min(stored.heard - epoch_ahead, now), stored.delay
  self.bound, self.reach = state.bound, state.bound
  self:add_arrival(now)
end

return Progress
