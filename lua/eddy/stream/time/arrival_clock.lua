-- The clock of a stage with no `time`. An event's time is when its source got it, or the clock if that is later, so
-- nothing is late. The clock follows the real one only while every input is read to its end.
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"

local EMPTY = contract.EMPTY
local max, min, huge = math.max, math.min, math.huge
local LAST_RANK = 2 ^ 31 - 1
-- Within this, a difference between the system's clock and the steady one is only from reading them in turn.
local LEAST_STEP_MS = 1000

---@class eddy.ArrivalClock: eddy.Timekeeper
---@field private wall eddy.WallClock
---@field private epoch_ahead number how far epoch time was ahead of the steady clock at the start
local ArrivalClock = {}
ArrivalClock.__index = ArrivalClock

---@param wall eddy.WallClock
---@return eddy.ArrivalClock
function ArrivalClock.new(wall)
  return setmetatable({ wall = wall, floor = -huge, epoch_ahead = wall.epoch() - clock.steady() }, ArrivalClock)
end

function ArrivalClock.set_timing() end

function ArrivalClock.close() end

---@private
---@return number now epoch milliseconds, as if the system's clock had not been set since the start
---@return number step by how much it has been
function ArrivalClock:now()
  local epoch = self.wall.epoch()
  local step = math.floor(epoch - clock.steady() - self.epoch_ahead + 0.5)
  if math.abs(step) < LEAST_STEP_MS then step = 0 end
  return epoch - step, step
end

---@param input eddy.Input
---@return boolean? # whether events that were received some time ago can be waiting in it
local function may_have_older(input) return contract.is_real_time(input) and not input.is_passive end

function ArrivalClock:open(input, rank)
  local reach = may_have_older(input) and self.floor or huge
  return { input = input, rank = rank, status = contract.LOADING, bound = self.floor, reach = reach, surplus = 0 }
end

function ArrivalClock:note(progress, status)
  if status == EMPTY then progress.bound = max(progress.bound, (self:now())) end
  progress.status, progress.reach =
    status, status ~= EMPTY and may_have_older(progress.input) and progress.bound or huge
end

function ArrivalClock:read(progress, batch, first, count, times)
  local received, events, now, step = batch.received, batch.events, self:now()
  local time = self.floor
  if progress.status ~= EMPTY or not received then time = max(time, min(progress.bound, now)) end
  for place = 0, count - 1 do
    local at = received
    if type(received) == "table" then at = received[first + place + 1] end
    time = max(time, at and min(at - step, now) or now)
    local event = events[first + place]
    times[place] = (event.is_broken or event.is_skipped) and 0 / 0 or time
  end
  progress.bound = time
  self:note(progress, contract.READY)
end

function ArrivalClock:limit(inputs)
  local reach, bound, slowest = huge, inputs[1] and huge or -huge, nil
  for _, progress in ipairs(inputs) do
    bound = min(bound, progress.bound)
    if progress.reach < reach then
      reach, slowest = progress.reach, progress
    end
  end
  return max(reach, self.floor), LAST_RANK, inputs[2] and slowest, max(bound, self.floor)
end

function ArrivalClock:limit_at_end(_, is_durable)
  return is_durable and self.wall.real() < huge and max(self:now(), self.floor) or huge
end

function ArrivalClock:limit_at_shutdown(inputs) return self:limit(inputs) end

function ArrivalClock:note_given(time)
  if time < huge then self.floor = max(self.floor, time) end
end

function ArrivalClock:wake_in(inputs, target)
  for _, progress in ipairs(inputs) do
    if progress.status ~= EMPTY then return huge end
  end
  return inputs[1] and max(target - self:now(), 0) or huge
end

function ArrivalClock:save() return { latest = self.floor } end

function ArrivalClock:restore(stored) self.floor = min(stored.latest, self.wall.real()) end

return ArrivalClock
