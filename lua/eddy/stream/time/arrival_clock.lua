-- The clock of a stage with no `time`. An event's time is when its source got it, or the clock if that is later, so
-- nothing is late. The clock follows the real one only while every input is read to its end.
--
-- An input that has a `clock` of its own, as another loop's results do, says both its events' times and how far it is.
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"

local EMPTY = contract.EMPTY
local max, min, huge = math.max, math.min, math.huge
local LAST_RANK = 2 ^ 31 - 1
-- Within this, a difference between the system's clock and the steady one is only from reading them in turn.
local LEAST_STEP_MS = 1000

---@class eddy.ArrivalClock: eddy.Timekeeper
---@field private given number the greatest time that the stage has given
---@field private proven number no input with a clock will give an older event
---@field private ended_at number the least clock that an input has ended with
---@field private has_arrivals? boolean whether any input has had no clock; nil until there is one
---@field private has_real_time? boolean whether any of those has been more than a file, a list or a push
---@field private wall eddy.WallClock
---@field private epoch_ahead number how far epoch time was ahead of the steady clock at the start
local ArrivalClock = {}
ArrivalClock.__index = ArrivalClock

---@param wall eddy.WallClock
---@return eddy.ArrivalClock
function ArrivalClock.new(wall)
  local self = { wall = wall, floor = -huge, given = -huge, proven = huge, ended_at = huge }
  self.epoch_ahead = wall.epoch() - clock.steady()
  return setmetatable(self, ArrivalClock)
end

function ArrivalClock.set_timing() end

function ArrivalClock:close(progress)
  if progress.input.clock then self.ended_at = min(self.ended_at, (select(2, progress.input:clock()))) end
end

---@private
---@return number now epoch milliseconds, as if the system's clock had not been set since the start
---@return number step by how much it has been
function ArrivalClock:now()
  local epoch = self.wall.epoch()
  local step = math.floor(epoch - clock.steady() - self.epoch_ahead + 0.5)
  if math.abs(step) < LEAST_STEP_MS then step = 0 end
  return epoch - step, step
end

---@param input eddy.TimedInput
---@return boolean? # whether events that were received some time ago can be waiting in it
local function may_have_older(input) return contract.is_real_time(input) and not input.is_passive end

function ArrivalClock:open(input, rank)
  local bound = input.clock and self.floor or self.given
  local reach = (input.clock or may_have_older(input)) and bound or huge
  self.has_arrivals, self.ended_at = self.has_arrivals or not input.clock, input.clock and huge or self.ended_at
  self.has_real_time = self.has_real_time or not (input.clock or input.is_passive) and contract.is_real_time(input)
  return { input = input, rank = rank, status = contract.LOADING, bound = bound, reach = reach, surplus = 0 }
end

function ArrivalClock:note(progress, status)
  progress.status = status
  if progress.input.clock then
    local floor, presumed = progress.input:clock()
    progress.bound = max(progress.bound, floor)
    progress.reach = max(progress.bound, presumed)
    return
  end
  if status == EMPTY then progress.bound = max(progress.bound, (self:now())) end
  progress.reach = status ~= EMPTY and may_have_older(progress.input) and progress.bound or huge
end

---@private
---@param progress eddy.InputProgress of an input with a clock
---@param batch eddy.Batch
---@param first integer
---@param count integer
---@param times any
---@param refuse eddy.RefuseEvent
function ArrivalClock:read_given(progress, batch, first, count, times, refuse)
  for place = 0, count - 1 do
    local event, time = batch.events[first + place], batch.received[first + place + 1]
    local is_wanted = not (event.is_broken or event.is_skipped)
    times[place] = is_wanted and time >= self.floor and time or 0 / 0
    if is_wanted then progress.reach = max(min(progress.reach, time), progress.bound) end
    if is_wanted and time < self.floor then
      local span = require("eddy.base.duration").format(math.ceil(self.floor - time))
      refuse(first + place, errors.bare("late", ("the result is %s older than its reader's clock"):format(span)))
    end
  end
end

function ArrivalClock:read(progress, batch, first, count, times, refuse)
  -- A sample says nothing that such a clock does not.
  if progress.input.clock then return refuse and self:read_given(progress, batch, first, count, times, refuse) end
  local received, events, now, step = batch.received, batch.events, self:now()
  local time = self.given
  -- Not `bound`: an input may have said that it was empty while an event was on its way from the broker.
  if progress.status ~= EMPTY and progress.last_read then time = max(time, min(progress.last_read, now)) end
  for place = 0, count - 1 do
    local at = received
    if type(received) == "table" then at = received[first + place + 1] end
    time = max(time, at and min(at - step, now) or now)
    local event = events[first + place]
    times[place] = (event.is_broken or event.is_skipped) and 0 / 0 or time
  end
  progress.bound, progress.last_read = time, time
  self:note(progress, contract.READY)
end

function ArrivalClock:limit(inputs)
  -- Events that were stored while being sorted wait for the inputs of this run.
  if self.has_arrivals == nil then return -huge, LAST_RANK, nil, self.floor end
  local reach, bound, slowest = huge, inputs[1] and huge or -huge, nil
  self.proven = huge
  for _, progress in ipairs(inputs) do
    local has_clock = progress.input.clock
    bound = min(bound, has_clock and progress.reach or max(progress.bound, self.given))
    if has_clock then self.proven = min(self.proven, progress.bound) end
    if progress.reach < reach then
      reach, slowest = progress.reach, progress
    end
  end
  -- Only `limit_at_end` says that the input has ended.
  if bound == huge then bound = self.floor end
  local is_held = inputs[2] and slowest and not slowest.input.clock
  return max(reach, min(self.given, self.proven)), LAST_RANK, is_held and slowest or nil, max(bound, self.floor)
end

function ArrivalClock:limit_at_end(_, is_durable)
  if not is_durable then return huge end
  -- A file's end is final. A drained queue, which may have opened no input, can get more later.
  local may_get_more = self.has_arrivals == nil or self.has_real_time
  local now = may_get_more and self.wall.real() < huge and self:now() or huge
  return max(min(now, self.ended_at), self.floor)
end

function ArrivalClock:limit_at_shutdown(inputs) return self:limit(inputs) end

function ArrivalClock:note_given(time)
  if time < huge then self.given = max(self.given, time) end
  self.floor = max(self.floor, min(self.given, self.proven))
end

function ArrivalClock:wake_in(inputs, target)
  local is_behind, is_read_up = false, true
  for _, progress in ipairs(inputs) do
    if progress.input.clock then
      if progress.input.await_time then progress.input:await_time(target) end
    else
      is_behind, is_read_up = is_behind or progress.bound < target, is_read_up and progress.status == EMPTY
    end
  end
  return is_behind and is_read_up and max(target - self:now(), 0) or huge
end

function ArrivalClock:save() return { latest = self.floor } end

function ArrivalClock:restore(stored)
  self.floor = min(stored.latest, self.wall.real())
  self.given = self.floor
end

return ArrivalClock
