-- One time stage and the operator that it feeds, on the main cell. A durable timeline passes over repeated events.
local Batch = require "eddy.stream.batch"
local Stage = require "eddy.stream.time"
local errors = require "eddy.base.errors"
local event_id = require "eddy.stream.time.event_id"
local ffi = require "ffi"
local scheduler = require "eddy.runtime.scheduler"
local wall = require "eddy.runtime.clock"
local C = require("eddy.base.host").bind("stream/batch", "stream/field_check")

-- An operator's state can be stored only between two takes. So a durable one gets as many events as it deals with in
-- about this time, and none once a drain has lasted that long. The rest stay in the stage, which is stored.
local TAKE_MS, DRAIN_MS = 100, 1000
local FIRST_TAKE_COUNT, MOST_TAKE_COUNT = 16, 2 ^ 20

---@class eddy.Timeline
---@field members eddy.OperatorMember[]
---@field kind eddy.OperatorKind
---@field scheduler string|false
---@field is_durable boolean
---@field stored_id? integer that of the stored timeline which it is to go on from
---@field stage eddy.TimeStage
---@field operator eddy.Operator
---@field seen eddy.SeenEvents|false if it is durable
---@field private set eddy.OperatorSet
---@field private pending any the `struct timed_events *` that the operator has yet to take, or false
---@field private advanced_to number
---@field private reached number the clock that the operator has dealt with
---@field private reached_floor number
---@field package slice eddy.Slice|false
---@field private on_refusal function
---@field private id_with_original function
---@field private is_taking boolean the operator is
---@field private take_count integer|false the most events for the next take, if it is durable
---@field private stops_at number by the steady clock
---@field private is_abandoned boolean a shutdown has left the rest of its events in the stage
---@field private has_had_events boolean
---@field private is_partial boolean the last events had only the needed fields. Once that ends, it never begins again
---@field private partial_count integer of such events in the stage
---@field private last_partial_serial number
---@field private unseen table<string, ffi.cdata*>|false a check for each expected field that no event has had
local Timeline = {}
Timeline.__index = Timeline

---@param set eddy.OperatorSet
---@param specs eddy.OperatorSpec[]
---@param scheduler_name string|false to spread the keys over
---@param is_durable boolean
---@param past? eddy.Timeline|integer the one that a reload has taken the specs from, or a stored one's id
---@return eddy.Timeline
function Timeline.new(set, specs, scheduler_name, is_durable, past)
  local members, unseen, kind, timing = {}, {}, require(specs[1].module), specs[1].timing
  for number, spec in ipairs(specs) do
    local owned = ffi.new "int32_t[2]"
    members[number] = { spec = spec, owned = owned, counts = owned + 0, is_retired = false }
    -- Another partition may have the events that this one lacks, and a spec has its own ways to say what is missing.
    for _, path in ipairs(not set.partition and scheduler.has_cells() and spec.expected_fields or {}) do
      unseen[path] = unseen[path] or ffi.gc(C.field_check_new(path, #path), C.field_check_free)
    end
  end
  local settings = { what = set.port.what, origins = set.origins, is_durable = is_durable }
  local context = { output = set, loop = set.port.name, is_durable = is_durable, shard = 0, shard_count = 1 }
  local former = type(past) == "table" and past
  local self = setmetatable({
    set = set,
    members = members,
    kind = kind,
    scheduler = scheduler_name,
    is_durable = is_durable,
    stored_id = not former and past or nil,
    stage = former and former.stage:copy(timing, settings) or Stage.new(timing, settings),
    operator = scheduler_name and require("eddy.stream.operator.shard_router").new(members, context, scheduler_name)
      or kind.new(members, context),
    seen = is_durable and require("eddy.stream.operator.seen_events").new(former and former.seen),
    pending = false,
    advanced_to = -math.huge,
    reached = -math.huge,
    reached_floor = -math.huge,
    slice = false,
    is_taking = false,
    take_count = is_durable and FIRST_TAKE_COUNT,
    stops_at = math.huge,
    is_abandoned = false,
    has_had_events = false,
    is_partial = false,
    partial_count = 0,
    last_partial_serial = 0,
    unseen = next(unseen) and unseen or false,
  }, Timeline)
  -- A mapped event is in a batch of its own.
  local function index_in_slice(index) return self.slice.packed and self.slice.first or index end
  self.on_refusal = function(index, err) self:refuse(index_in_slice(index), err) end
  self.id_with_original = function(batch, index)
    return event_id.with_original(batch:id(index), self.slice.batch:packed_original(index_in_slice(index)))
  end
  return self
end

---Fails one of the events in hand.
---@param index integer
---@param err eddy.Error
function Timeline:refuse(index, err)
  self.slice:fail(index, err)
  if self.seen then self.seen:note_refused(index) end
end

---@return boolean done
function Timeline:take_pending()
  local events = self.pending
  if not events then return true end
  self.pending, self.advanced_to, self.is_taking = false, -math.huge, true
  self.reached = math.min(self.reached, events.stamps[0].time)
  local count, began = events.count, self.take_count and wall.steady()
  local done = self:give(events)
  self.is_taking = false
  if began then
    local now = wall.steady()
    self:adjust_take_count(count, now - began)
    self.is_abandoned = now > self.stops_at
  end
  return done
end

---@private
---@param count integer of the events that the operator has just taken
---@param taken_ms number
function Timeline:adjust_take_count(count, taken_ms)
  if taken_ms > TAKE_MS then
    self.take_count = math.ceil(count * TAKE_MS / taken_ms)
  elseif count == self.take_count then
    self.take_count = math.min(2 * count, MOST_TAKE_COUNT)
  end
end

---Tells the operator as soon as the last partial event is through, since a reload may be waiting for that.
---@private
---@param events any
---@return boolean done
function Timeline:give(events)
  local count, floor = 0, self.stage.floor
  if self.is_partial then
    count, self.partial_count = events.count, self.partial_count - events.count
  end
  while count < events.count and self.partial_count > 0 do
    if events.stamps[count].serial <= self.last_partial_serial then self.partial_count = self.partial_count - 1 end
    count = count + 1
  end
  if count == 0 or self.is_partial then return self.operator:take(events, floor) end
  local part = ffi.new("struct timed_events", events[0]) --[[@as any]]
  part.count = count
  if not self.operator:take(part, floor) then return false end
  self.members[1].has_partial_events = self.partial_count > 0
  part.first, part.count, part.stamps = part.first + count, events.count - count, part.stamps + count
  return part.count == 0 or self.operator:take(part, floor)
end

---@return boolean # whether `pull` would do anything
function Timeline:has_work()
  self.pending = self.pending or self.stage:next(self.take_count) or false
  local clock, deadline = self.stage.clock, self.operator:next_deadline()
  if self.pending or clock == math.huge and self.advanced_to < clock then return true end
  if deadline <= clock and deadline < math.huge then return true end
  -- Advancing the operator would change nothing.
  self.reached, self.reached_floor = clock, self.stage.floor
  return false
end

---@return number milliseconds until the real clock may give it work
function Timeline:wake_in(awaited)
  return self.stage:wake_in(
    math.min(self.operator:next_deadline(), awaited > self.stage.clock and awaited or math.huge)
  )
end

---@param clock number
---@return number # as an operator's
function Timeline:earliest_result(clock)
  local operator = self.operator
  return operator.earliest_result and operator:earliest_result(clock) or clock
end

---@return number floor no result that is still to come is older
---@return number clock none is presumed to be
function Timeline:result_clock()
  local clock = self:earliest_result(self.reached)
  -- A window's results are a millisecond before its end.
  return self.reached_floor < self.reached and math.min(self.reached_floor - 1, clock) or clock, clock
end

---Gives the operator the events whose time has come, and then the clock.
---@return boolean done false if the end of the run has cut it off
function Timeline:pull()
  local stage = self.stage
  while not self.is_abandoned do
    self.pending = self.pending or stage:next(self.take_count) or false
    if not self.pending then
      self.advanced_to = stage.clock
      local clock, floor = stage.clock, stage.floor
      if not self.operator:advance(clock, floor) then return false end
      self.reached, self.reached_floor = clock, floor
      return true
    end
    if not self:take_pending() then return false end
  end
  return true
end

---@param batch eddy.Batch
---@param index integer
---@param packed string what the loop's `map` has made of that event
---@return eddy.Batch # of that one value
local function with_value(batch, index, packed)
  local handle, received = C.batch_new(), batch.received
  C.batch_append(handle, "", 0, packed, #packed).line = batch.events[index].line
  local facts =
    { ids = batch.ids and { batch:id(index) }, received = type(received) == "table" and received[index + 1] or nil }
  return Batch.new(batch.input, handle, setmetatable(facts, { __index = batch }))
end

---Whether the events in hand have been changed, and may yet be asked for as they arrived. Keeping them is slow.
---@private
---@return boolean
function Timeline:needs_originals()
  local options, defaults = self.slice.plan.options, self.slice.batch.defaults
  local records_failures = options.failed or defaults and defaults.failed
  if options.fields and self.kind.SHOWS_EVENTS then return true end
  return (options.fields or options.map) and records_failures and true or false
end

---@private
---@param batch eddy.Batch
---@param first integer
---@param count integer
function Timeline:add(batch, first, count)
  local mapped, unseen = self.slice.packed and with_value(batch, first, self.slice.packed), self.unseen
  if mapped then
    batch, first = mapped, 0
  end
  for path, check in pairs(unseen or {}) do
    if C.field_check_finds(check, batch.handle, first, count) then unseen[path] = nil end
  end
  self.unseen, self.has_had_events = unseen and next(unseen) and unseen or false, true
  self.stage:add(batch, first, count, self.on_refusal, self:needs_originals() and self.id_with_original or nil)
  self.is_partial = self.slice.plan.needed_fields ~= false
  if self.is_partial then
    self.partial_count, self.last_partial_serial = self.stage:count(), self.stage.serial
  end
  self.members[1].has_partial_events = self.is_partial or self.partial_count > 0
  if mapped then mapped:abandon() end
end

---@param slice eddy.Slice
---@return boolean done
function Timeline:take(slice)
  if not self:take_pending() then return false end
  local batch, seen, from, limit = slice.batch, self.seen, slice.first, slice.first + slice.count
  self.slice = slice
  while from < limit do
    local to = limit
    if seen then
      from, to = seen:next_new(batch, from, limit)
    end
    if from < to then self:add(batch, from, to - from) end
    from = to
  end
  local done = self:pull()
  if seen then seen:note_taken(batch, slice.first, slice.count) end
  self.slice = false
  return done
end

---The input has ended. An operator whose last events are left in a durable stage is told in the next run.
---@return boolean done
function Timeline:finish()
  return self.is_durable and self.is_abandoned or not self.operator.finish or self.operator:finish()
end

---A file is left where it is at a shutdown, though the stage has read on in it.
function Timeline:on_drain()
  local source = self.set.port:options().from
  self.stops_at = wall.steady() + DRAIN_MS
  if not self.is_taking or self.is_durable or source.live or source.durable then return end
  self.is_abandoned = true
  if self.operator.abandon_input then self.operator:abandon_input() end
end

---@return string[] # the `what` of each member that is not retired
function Timeline:active_members()
  local whats = {}
  for _, member in ipairs(self.members) do
    if not member.is_retired then whats[#whats + 1] = member.spec.what end
  end
  return whats
end

---Whether a reload has left it with nothing to do, now or later.
---@return boolean
function Timeline:is_spent()
  for _, member in ipairs(self.members) do
    if not member.is_retired or member.counts[0] > 0 then return false end
  end
  return not (self.operator.is_busy and self.operator:is_busy())
end

---@private
---@param spec eddy.OperatorSpec
---@return string
function Timeline:describe_unseen(spec)
  local paths = {}
  for _, path in ipairs(spec.expected_fields or {}) do
    if self.unseen and self.unseen[path] then paths[#paths + 1] = errors.show(path) end
  end
  return paths[1] and "; no event had the field " .. table.concat(paths, " or ") or ""
end

---Says what the end of the run has dropped, and which members had nothing to do.
function Timeline:report_end()
  local what, log = self.set.port.what, require "eddy.runtime.log"
  for _, member in ipairs(self.members) do
    local spec = member.spec
    if member.counts[0] > 0 and not self.is_durable then
      local dropped = errors.count(member.counts[0], self.kind.STATE_NOUN)
      log.warn(("%s: the shutdown dropped %s of %s"):format(what, dropped, spec.what))
    end
    local is_telling = self.has_had_events and not self.set.partition and scheduler.has_cells() and spec.expected_fields
    if is_telling and member.counts[1] == 0 and not member.is_retired then
      log.info(("%s: %s never started%s"):format(what, spec.what, self:describe_unseen(spec)))
    end
  end
  if self.is_durable or self.is_abandoned or self.stage:count() == 0 then return end
  local unsorted = errors.count(self.stage:count(), "event")
  log.warn(("%s: the shutdown dropped %s still within the rules' lateness"):format(what, unsorted))
end

return Timeline
