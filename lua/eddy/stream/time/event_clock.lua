-- The clock of a stage whose events say their own time. It stands where the input that has come least far does, and
-- goes on by the real clock once every input has been silent for `advance_after`.
local Progress = require "eddy.stream.time.progress"
local Reader = require "eddy.stream.time.reader"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local duration = require "eddy.base.duration"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local field = require "eddy.value.field"
local report = require "eddy.stream.time.report"
local C = require("eddy.base.host").bind "stream/time"

local max, min, huge = math.max, math.min, math.huge
local LAST_RANK = 2 ^ 31 - 1
local DAY_MS = 86400000
local FORGOTTEN_AFTER_MS = 30 * DAY_MS

local limits = ffi.new "struct time_limits" --[[@as any]]
local refusals, refusals_room = nil, 0

---@class eddy.EventClock: eddy.Timekeeper
---@field private timing eddy.Timing
---@field private reader eddy.TimeReader
---@field private wall eddy.WallClock
---@field private tally eddy.LateTally
---@field private latest number of all inputs
---@field private latest_at number by the steady clock: when the time is taken to have stood at `latest`
---@field private has_live_input boolean
---@field private ended_to number the greatest time of the inputs that have ended
---@field private is_idle boolean every input is
---@field private closed table<string, eddy.StoredProgress> the live inputs that are not open, by name
local EventClock = {}
EventClock.__index = EventClock

---@param timing eddy.Timing
---@param what string
---@param wall eddy.WallClock
---@return eddy.EventClock
function EventClock.new(timing, what, wall)
  local self = { wall = wall, tally = report.tally(what), floor = -huge, latest = -huge, latest_at = clock.steady() }
  self.has_live_input, self.ended_to, self.is_idle, self.closed = false, -huge, false, {}
  setmetatable(self, EventClock):set_timing(timing)
  return self
end

function EventClock:set_timing(timing)
  self.timing, self.reader = timing, Reader.new(timing)
end

function EventClock:open(input, rank)
  local now, stored = clock.steady(), self.closed[input.name]
  local progress = Progress.new(input, rank, self.floor, now)
  if stored then progress:restore(stored, now, self.wall.epoch() - now) end
  self.closed[input.name], self.has_live_input = nil, self.has_live_input or progress.is_live
  return progress
end

---@param progress eddy.EventProgress
function EventClock:close(progress)
  self.ended_to = max(self.ended_to, progress:greatest())
  if progress.is_live then self.closed[progress.input.name] = progress:save(self.wall.epoch() - clock.steady()) end
end

---@param progress eddy.EventProgress
function EventClock:note(progress, status) progress:on_status(status, self.timing, clock.steady(), self.wall.real()) end

---@private
---@param refusal any `struct time_refusal`
---@return eddy.Error
function EventClock:error_of(refusal)
  local span, name = duration.format(math.ceil(refusal.by_ms)), field.name(self.timing.time)
  if refusal.is_early then
    local text = "the event is %s in the future, by the time %s, and max_ahead is %s"
    local unit_ms = refusal.by_ms > 2 * DAY_MS and DAY_MS or refusal.by_ms > 120000 and 60000 or 1
    span = duration.format(math.ceil(refusal.by_ms / unit_ms) * unit_ms)
    return errors.bare("early", text:format(span, name, duration.format(self.timing.max_ahead)))
  end
  self.tally.count = self.tally.count + 1
  local text = 'the event is %s older than the latest, by the time %s; lateness = "%s" would have taken it'
  return errors.bare("late", text:format(span, name, span))
end

---@private
---@param progress eddy.EventProgress
---@param now number
---@param has_received boolean
function EventClock:note_latest(progress, now, has_received)
  local latest, at = max(self.latest, progress.state.latest), progress.heard_at
  -- What piled up while eddy was down is taken to have come at the pace of its times, so that the downtime counts.
  if progress.is_backlog and not has_received and self.latest > -huge and progress.is_live then
    at = min(now, self.latest_at + latest - self.latest)
  end
  self.latest_at = self.latest > -huge and max(self.latest_at, at) or at
  self.latest = latest
end

local function ignore() end

---@param progress eddy.EventProgress
---@param refuse? eddy.RefuseEvent nil for a sample, which fails where it is taken in
function EventClock:read(progress, batch, first, count, times, refuse)
  self.reader:read(batch, first, count, times, progress.near, refuse or ignore)
  local timing, state, is_live = self.timing, progress.state, progress.is_live
  local now, real = clock.steady(), self.wall.real()
  if count > refusals_room then
    refusals, refusals_room = ffi.new("struct time_refusal[?]", 2 * count), 2 * count
  end
  limits.lateness, limits.sorts_by_count = timing.lateness or huge, not timing.lateness
  limits.max_ahead, limits.floor, limits.latest = timing.max_ahead, self.floor, self.latest
  limits.real_now, limits.believes_first = is_live and real or huge, is_live
  local refused = C.time_input_judge(state, limits, times, count, refusals)
  local received, first_received = batch.received, batch.received
  if type(received) == "table" then
    received, first_received = received[first + count], received[first + 1]
  end
  ---@cast first_received number?
  progress:on_events(timing, now, real, first_received, received)
  if state.earliest < huge then self:note_latest(progress, now, received ~= nil) end
  if not refuse then return end
  self.tally.most_behind = max(self.tally.most_behind, state.most_behind)
  ---@cast refusals any
  for place = 0, refused - 1 do
    refuse(first + refusals[place].index, self:error_of(refusals[place]))
  end
end

---@private
---@param inputs eddy.EventProgress[]
---@return number
function EventClock:greatest(inputs)
  local greatest = max(self.latest, self.ended_to)
  for _, progress in ipairs(inputs) do
    greatest = max(greatest, progress:greatest())
  end
  return greatest
end

---@private
---@return number # what the clock may not pass
function EventClock:ceiling() return self.has_live_input and self.wall.real() or huge end

---@param one eddy.InputProgress
---@param other eddy.InputProgress
---@return boolean
local function is_behind(one, other)
  return one.reach < other.reach or one.reach == other.reach and one.rank < other.rank
end

---@param inputs eddy.EventProgress[]
function EventClock:limit(inputs)
  local least, most, idle_at = huge, self.ended_to, huge
  local slowest ---@type eddy.EventProgress?
  self.is_idle = false
  if not inputs[1] then return self.floor, LAST_RANK end
  for _, progress in ipairs(inputs) do
    most, idle_at = max(most, progress.bound), min(idle_at, progress.idle_at)
    if not progress.input.is_passive then
      least = min(least, progress.bound)
      if not slowest or is_behind(progress, slowest) then slowest = progress end
    end
  end
  self.floor, self.is_idle = max(self.floor, slowest and least or most), idle_at > -huge
  if self.is_idle then
    -- Rounded, so that it does not fall just short of what the alarm was set for.
    local silence = math.floor((idle_at - self.latest_at) * 1000 + 0.5) / 1000
    local presumed = self:greatest(inputs) + silence - (self.timing.lateness or 0)
    return max(self.floor, min(max(presumed, most), self:ceiling())), LAST_RANK
  end
  -- What is presumed of one input lets the others' events through, but moves the time no further than they do.
  if not slowest or slowest.reach > most then return most, LAST_RANK end
  return slowest.reach,
    slowest.reach > slowest.bound and LAST_RANK or slowest.rank,
    slowest.reach < most and slowest or nil
end

---@param inputs eddy.EventProgress[]
function EventClock:limit_at_end(inputs, is_durable)
  if is_durable and self:ceiling() < huge then return max(self:ceiling(), self.floor) end
  -- Only a push can bring more.
  self.floor = max(self.floor, min(self:greatest(inputs), self:ceiling()))
  return huge
end

---@param inputs eddy.EventProgress[]
function EventClock:limit_at_shutdown(inputs)
  local limit = self:greatest(inputs)
  for _, progress in ipairs(inputs) do
    local has_more = progress.status == contract.READY or progress.status == contract.STALLED
    if has_more then limit = min(limit, progress:greatest()) end
  end
  self.floor = max(self.floor, min(limit - (self.timing.lateness or 0), self:ceiling()))
  return self.floor
end

function EventClock.note_given() end

---@param inputs eddy.EventProgress[]
function EventClock:wake_in(inputs, target)
  local timing, now, real, wait = self.timing, clock.steady(), self.wall.real(), huge
  for _, progress in ipairs(inputs) do
    wait = min(wait, progress:wake_in(timing, target, now, real))
  end
  if not self.is_idle then return wait end
  local silence = target + (timing.lateness or 0) - self:greatest(inputs) - (now - self.latest_at)
  return min(wait, max(silence, target - self:ceiling(), 0))
end

---@param inputs eddy.EventProgress[]
function EventClock:save(inputs, is_copy)
  local epoch, stored = self.wall.epoch(), {}
  local epoch_ahead = epoch - clock.steady()
  for name, progress in pairs(self.closed) do
    stored[name] = epoch - progress.heard < FORGOTTEN_AFTER_MS and progress or nil
  end
  for _, progress in ipairs(inputs) do
    -- A file or a pipe of the same name will have other events in the next run.
    if progress.is_live or is_copy then stored[progress.input.name] = progress:save(epoch_ahead) end
  end
  return { latest = self.latest, heard = self.latest_at + epoch_ahead, floor = self.floor, inputs = stored }
end

function EventClock:restore(stored)
  local now, epoch = clock.steady(), self.wall.epoch()
  local present = self.wall.real() + C.TIME_SKEW_MS
  -- A time in the future was believed wrongly, or the system's clock has been corrected since.
  if stored.latest > present then
    self.latest, self.latest_at = epoch, now
  else
    self.latest, self.floor = stored.latest, stored.floor or stored.latest - (self.timing.lateness or 0)
    self.latest_at = now - max(epoch - (stored.heard or epoch), 0)
  end
  if self.floor > present then self.floor = -huge end
  for name, progress in pairs(stored.inputs or {}) do
    self.closed[name] = progress.latest <= present and progress or nil
  end
end

return EventClock
