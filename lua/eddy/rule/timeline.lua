-- The time of the rules that read it the same way, on the main cell: it reads the times that the host cannot, refuses
-- late events, and moves the time on when no events come.
local Engine = require "eddy.rule.engine"
local clock = require "eddy.runtime.clock"
local duration = require "eddy.base.duration"
local errors = require "eddy.base.errors"
local field = require "eddy.value.field"
local native = require "eddy.rule.native"
local time = require "eddy.rule.time"
local C = require("eddy.base.host").bind "rule/reload"

---@class eddy.Timeline
---@field engine eddy.Engine
---@field timing eddy.Timing
---@field watches eddy.RuleState[]
---@field scheduler? string
---@field spread? eddy.Spread
---@field keeper? eddy.Keeper if its one rule is durable
---@field is_closed? boolean
---@field private ticked number how far the clock alone has taken the time of arrival
---@field private silent_since number|false by the steady clock
local Timeline = {}
Timeline.__index = Timeline

---@param watches eddy.RuleState[]
---@param station eddy.RuleStation
---@param scheduler? string to spread the keys over; the rules then have the same `key`
---@return eddy.Timeline
function Timeline.new(watches, station, scheduler)
  local timing = watches[1].rule.timing
  local engine = Engine.new(scheduler and { watches[1] } or watches, station, timing, scheduler ~= nil)
  local self = { engine = engine, timing = timing, watches = watches, scheduler = scheduler }
  self.ticked, self.silent_since = -math.huge, false
  self.spread = scheduler and require("eddy.rule.shard_router").new(watches, station, engine, scheduler)
  engine.timeline, engine.spread = self, self.spread
  return setmetatable(self, Timeline)
end

---@private
---@param behind_ms number
---@return eddy.Error
function Timeline:late_error(behind_ms)
  local behind = duration.format(math.ceil(behind_ms))
  local format = 'the event is %s older than the latest, by the time %s; lateness = "%s" would have taken it'
  return errors.bare("late", format:format(behind, field.name(self.timing.time), behind))
end

---Gives the engine the time of the event in hand, or fails the event.
---@param latest number
---@param is_full boolean
---@param is_value? boolean whether the field's value follows, or the event
---@param value? any
function Timeline:read_time(latest, is_full, is_value, value)
  local timing, engine = self.timing, self.engine
  if not timing.time then return native.set_time(engine.handle, math.max(clock.now(), latest, self.ticked)) end
  local milliseconds, err
  if not is_value then
    value, err = timing.read(engine:share(value))
  end
  if not err then
    milliseconds, err = time.of(value, timing.time, timing.unit)
  end
  if milliseconds and milliseconds < latest - timing.lateness then
    err = self:late_error(latest - milliseconds)
  elseif milliseconds and is_full and milliseconds <= latest then
    err = errors.bare("full", "5,000,000 events are waiting to be sorted; lower the rule's lateness")
  end
  local excess = not err and timing.lateness > 0 and engine:check_growth()
  if excess then
    err = errors.bare(excess.kind, "the event cannot be held for its rule's lateness: " .. excess.message)
  end
  if err then engine:refuse(err) end
  -- Were the time to stand still meanwhile, nothing that is held would ever leave.
  native.set_time(engine.handle, (excess or not err) and milliseconds, excess)
end

---Deals with the events that its engine has been fed.
---@return boolean done
function Timeline:run()
  self.silent_since = false
  local done = self.engine:run()
  if self.spread then self.spread:follow() end
  return done
end

---How long until the clock alone would make something happen.
---@param is_silent boolean the source is live, and has no event
---@return number milliseconds
function Timeline:time_to_tick(is_silent)
  local timing, latest, due = self.timing, native.status(self.engine.handle)
  if self.spread then due = math.min(due, self.spread:next_due()) end
  if not timing.time then return due - clock.now() end
  if not is_silent or not timing.advance_after then return math.huge end
  self.silent_since = self.silent_since or clock.steady()
  return math.max(timing.advance_after, due + timing.lateness - latest) - (clock.steady() - self.silent_since)
end

---@private
---@param to number
function Timeline:advance(to)
  self.engine:advance(to)
  if self.spread then self.spread:follow() end
end

---Moves the time on by the clock, if that is due.
---@param is_silent boolean
function Timeline:tick(is_silent)
  if self:time_to_tick(is_silent) > 0 then return end
  local latest, due = native.status(self.engine.handle)
  if self.timing.time then
    local by_clock = latest + (clock.steady() - self.silent_since) - self.timing.lateness
    -- Rounding must not leave it just short of what is due.
    self:advance(due - by_clock < 1e-3 and math.max(by_clock, due) or by_clock)
  else
    self.ticked = math.max(clock.now(), latest, self.ticked)
    self:advance(self.ticked)
  end
end

function Timeline:finish() self:advance(math.huge) end

---@return integer # how many events are waiting to be sorted
function Timeline:count_unsorted() return (select(3, native.status(self.engine.handle))) end

---Whether a reload has left it with nothing to do, now or later.
---@return boolean
function Timeline:is_spent()
  for _, rule_state in ipairs(self.watches) do
    if not rule_state.is_retired or rule_state.census[0] > 0 then return false end
  end
  -- Another cell may yet start an instance for an event from before the reload.
  return not self.spread or self.spread:is_idle()
end

---For one that is spent.
function Timeline:close()
  self.is_closed = true
  if self.spread then self.spread:close() end
  if self.keeper then self.keeper:on_timeline_closed() end
end

---@param timing eddy.Timing one that reads the time as its own does
function Timeline:set_timing(timing)
  self.timing = timing
  C.engine_set_lateness(self.engine.handle, timing.lateness)
end

---Goes on from the time of the one that its rules have left, with the events that were being sorted there.
---@param former eddy.Timeline
function Timeline:inherit(former)
  self.ticked = former.ticked
  C.engine_inherit(self.engine.handle, former.engine.handle)
end

---@param rule_state eddy.RuleState
function Timeline:retire(rule_state)
  rule_state.is_retired = true
  self.engine:refresh()
  if self.spread then self.spread:tell_watches() end
end

return Timeline
