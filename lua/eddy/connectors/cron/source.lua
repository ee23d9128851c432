-- `source.cron`. The time of the last event that was settled is stored, so a start can tell whether one was missed.
-- Only the process that owns that stored value gives events, so a cluster has each once.
local Batch = require "eddy.stream.batch"
local Keepalive = require "eddy.runtime.keepalive"
local Schedule = require "eddy.time.schedule"
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local options = require "eddy.base.options"
local state = require "eddy.store.state"
local zones = require "eddy.base.zone"

local cron = {}

local STORED_KEY = "last"
-- Alarms follow the steady clock, and the schedule the system's, which can be stepped. So it looks at least this often.
local LONGEST_SLEEP_MS = 60000
-- A process that is this far behind may have been frozen, and have lost the state to another meanwhile.
local OVERDUE_MS = 1000
-- A stored time this far ahead came from a wrong clock, and would hold the schedule up.
local MOST_AHEAD_MS = 24 * 3600000

---Its own reader and input, and the holder of its state.
---@class eddy.CronReader: eddy.Reader, eddy.Input, eddy.StateHolder
---@field schedule eddy.Schedule
---@field intake eddy.Intake
---@field partition_number integer
---@field stored eddy.StatePartition|false
---@field last number the latest time that is settled, or when the schedule first ran
---@field due number|false the next event's time; false until the state is loaded, and while another process owns it
---@field is_shared boolean the state can move to another process
---@field owned_at number|false when it last knew that it owns the state; false while it is finding out
---@field batch eddy.Batch|false
---@field alarm eddy.Alarm|false
---@field is_starting boolean
---@field is_ended boolean
---@field standing_by eddy.Keepalive
---@field committing eddy.Keepalive
local Reader = {}
Reader.__index = Reader

---Of several times that were missed, only the latest is given.
function Reader:skip_missed(after)
  self.due = self.schedule:last_between(after, clock.now()) or self.schedule:next(after)
end

---@param time number
function Reader:store(time)
  self.last = time
  local stored, asked_at = self.stored, clock.now()
  if not stored then return end
  stored:put(STORED_KEY, tostring(time))
  self.committing:add(1)
  stored:when_committed(function(err)
    self.committing:add(-1)
    if not err and self.stored == stored then
      self.owned_at = asked_at
      self.intake.wake()
    end
    if err and not state.is_refusal(err) then self:fail(err) end
  end)
end

---@param err eddy.Error
function Reader:fail(err)
  if self.is_ended then return end
  self:close()
  self.intake.fail(err)
end

---Waits. Raises a refusal if another process owns the state.
function Reader:load()
  local stored = state.open(self.space, self.partition_number)
  local last = tonumber(stored:get(STORED_KEY))
  if self.stored or self.is_ended then return end
  self.stored, self.owned_at = stored, clock.now()
  if last and last < clock.now() + MOST_AHEAD_MS then
    self.last = last
  else
    self:store(clock.now())
  end
  self:skip_missed(self.last)
  self.intake.wake()
end

---@param numbers integer[]
---@return boolean
function Reader:is_among(numbers)
  for _, number in ipairs(numbers) do
    if number == self.partition_number then return true end
  end
  return false
end

function Reader:take_up(numbers)
  if self:is_among(numbers) and not self.is_ended then self:load() end
end

function Reader:drop(numbers)
  local stored = self.stored
  if not (stored and self:is_among(numbers)) then return end
  self.stored, self.due = false, false
  self:abandon()
  self.intake.wake()
  stored:close()
end

---@param self eddy.CronReader
local function start(self)
  local ok, err = xpcall(state.manage, errors.capture, self)
  if ok and not self.stored then
    -- The state of a spec or the REPL is never handed out, but can be opened.
    ok, err = xpcall(self.load, errors.capture, self)
    ok = ok or state.is_refusal(err --[[@as eddy.Error]])
  end
  self.is_starting = false
  if not ok then self:fail(errors.capture(err)) end
  self.intake.wake()
end

---@param self eddy.CronReader
local function ring(self)
  self.alarm = false
  -- The machine has slept, or its clock has been stepped.
  if self.due and clock.now() - self.due > LONGEST_SLEEP_MS then self:skip_missed(self.due - 1) end
  self.intake.wake()
end

---Only the owner's commit succeeds.
---@param due number
---@return boolean # whether it is known to have owned the state at that time
function Reader:confirm_ownership(due)
  if self.owned_at and self.owned_at < due then
    self.owned_at = false
    self:store(self.last)
  end
  return self.owned_at ~= false
end

function Reader:poll()
  if self.is_ended then return contract.ENDED end
  if self.batch and self.batch.taken == 0 then return contract.READY, self.batch, 1 end
  local due = self.due
  self.standing_by:set(not due)
  if not due then return self.is_starting and contract.LOADING or contract.EMPTY end
  if clock.now() < due then
    local delay_ms = due - clock.now()
    self.alarm = self.alarm
      or clock.alarm(cell.is_virtual and delay_ms or math.min(delay_ms, LONGEST_SLEEP_MS), ring, self)
    return contract.EMPTY
  end
  if self.is_shared and clock.now() - due > OVERDUE_MS and not self:confirm_ownership(due) then
    return contract.LOADING
  end
  -- Its position is its time, so an event that comes again after a crash is known as a repeat.
  self.batch = Batch.of_values(self, { { time = due } }, due, { series = "time", payload = due })
  self.due = self.schedule:next(due)
  return contract.READY, self.batch, 1
end

function Reader:settle(batch, _, _, outcome)
  if outcome ~= "released" and batch.payload > self.last then self:store(batch.payload) end
end

function Reader:abandon()
  if self.batch then self.batch:abandon() end
  self.batch = false
end

function Reader:pause()
  if self.alarm then clock.clear(self.alarm) end
  self.alarm = false
  self.standing_by:set(false)
end

function Reader:close()
  self.is_ended = true
  self:pause()
  self:abandon()
end

---@param source { name: string, schedule: eddy.Schedule }
---@param intake eddy.Intake
---@return eddy.Reader
local function open(source, intake)
  local space = ('%s of loop "%s"'):format(source.name, intake.name)
  local self = setmetatable({
    name = source.name,
    live = true,
    settles = "callback",
    space = space,
    partition_number = state.partition_of(space),
    schedule = source.schedule,
    intake = intake,
    stored = false,
    is_shared = require("eddy.runtime.invocation").value "cluster" and true or false,
    owned_at = false,
    last = clock.now(),
    -- Virtual time starts again in each run, so nothing is stored for it.
    due = cell.is_virtual and source.schedule:next(clock.now()),
    batch = false,
    alarm = false,
    is_starting = not cell.is_virtual,
    is_ended = false,
    standing_by = Keepalive.new "service",
    committing = Keepalive.new "work",
  }, Reader)
  if self.is_starting then fiber.spawn_internal(start, self) end
  intake.add_input(self)
  intake.finish()
  return self
end

---@param expression string
---@param given? { zone?: string }
---@return eddy.Source
function cron.new(expression, given)
  local what = "source.cron"
  options.argument(what .. ": the schedule", options.string, expression)
  local zone_name = options.check(what, given, { zone = zones.check_name }).zone
  return contract.source {
    name = "cron:" .. expression .. (zone_name and "?zone=" .. zone_name or ""),
    live = true,
    schedule = Schedule.new(what, expression, zone_name and zones.load(zone_name)),
    open = open,
  }
end

return cron
