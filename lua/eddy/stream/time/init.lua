-- The time stage stands before an operator. It takes batches from several inputs, and gives their events in order of
-- time, with a clock. docs/time.md has the promise that it keeps.
--
--   add ──> read times ──> refuse late and early ones ──> sorter ──> next
--   note ──> each input's progress ──> the limit, up to which the sorter may give ──> clock, floor
--
-- The *floor* is proven: no event that is added later may be older. The *clock* may be further on, because an input
-- that is silent is presumed to have nothing more. If it then gives an event after all, times and the clock go back,
-- though never under the floor. So an operator notes by key what it does above the floor, and fails an event that is
-- older than that.
--
-- It lives on the main cell, and none of its methods waits.
local ArrivalClock = require "eddy.stream.time.arrival_clock"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local host = require "eddy.base.host"
local message = require "eddy.value.message"
local report = require "eddy.stream.time.report"
local C = host.bind("stream/batch", "stream/time")

local READY, EMPTY, LOADING, ENDED = contract.READY, contract.EMPTY, contract.LOADING, contract.ENDED
local huge = math.huge
local LAST_RANK, ANY_COUNT = 2 ^ 31 - 1, 2 ^ 31 - 1
-- An input that is ahead of another is read on for this many events, so that a silent one does not stop it at once.
local MOST_SURPLUS = 100000
-- After a wake this late, eddy was frozen or behind. Its readers then get a moment to find what has come meanwhile.
local OVERDUE_MS, RECOVERY_MS = 1000, 500

---@class eddy.InputProgress
---@field input eddy.TimedInput
---@field place integer in the stage's list
---@field rank integer orders events of equal time
---@field status eddy.PollStatus as it last answered
---@field bound number it will give no older event
---@field reach number it is presumed to give no older event
---@field surplus integer how many events it has given since it got ahead of the limit
---@field last_read? number with no `time`: that of its last event
---@field sample? eddy.TimeSample the last that has been read, if the input is an `eddy.Upstream`

---@class eddy.WallClock
---@field epoch fun(): number epoch milliseconds
---@field real fun(): number the same, or infinite if events' times have nothing to do with it

---What differs between event time and the time of arrival. `inputs` are the open ones.
---@class eddy.Timekeeper
---@field floor number
---@field set_timing fun(self: any, timing: eddy.Timing)
---@field open fun(self: any, input: eddy.TimedInput, rank: integer): eddy.InputProgress
---@field close fun(self: any, progress: any)
---@field note fun(self: any, progress: any, status: eddy.PollStatus)
---@field read fun(self: any, progress: any, batch: eddy.Batch, first: integer, count: integer, times: any, refuse: any)
---@field limit fun(self: any, inputs: any[]): number, integer, eddy.InputProgress?, number? the time and rank up to
---which events may go; the input that holds the others back; and the clock, if it is not that time
---@field limit_at_end fun(self: any, inputs: any[], is_durable: boolean): number
---@field limit_at_shutdown fun(self: any, inputs: any[]): number
---@field note_given fun(self: any, time: number)
---@field wake_in fun(self: any, inputs: any[], target: number): number
---@field save fun(self: any, inputs: any[], is_copy?: boolean): table
---@field restore fun(self: any, stored: table)

---@class eddy.StageSettings
---@field what string names the loop
---@field origins eddy.Origins
---@field is_durable? boolean
---@field wall? eddy.WallClock for a simulation

---@class eddy.TimeStage
---@field clock number once `next` has given nil, deadlines up to this are due. Infinite at the end of the input
---@field floor number
---@field timing eddy.Timing
---@field wait eddy.InputWait|false the input that other inputs' events are waiting for
---@field settings eddy.StageSettings
---@field private timekeeper eddy.Timekeeper
---@field private sorter ffi.cdata*
---@field private rows eddy.StageRows|false
---@field private inputs eddy.InputProgress[]
---@field private progress_of table<eddy.TimedInput, eddy.InputProgress>
---@field private last_rank integer
---@field serial number that of the last event that was added
---@field private phase "open"|"ended"|"flushed"
---@field private changes number since the limit was found; infinite if it may now be too high
---@field private limit number
---@field private limit_rank integer
---@field private limit_clock number
---@field private slowest eddy.InputProgress|false
---@field private wake_at number by the steady clock, as are the next two
---@field private polled_at number
---@field private recovered_at number until then no input counts as silent
-- Finding the limit looks at every input. With many, it may lag by one change for each so many of them.
local Stage = { INPUTS_PER_CHANGE = 32 }
Stage.__index = Stage

---@type eddy.WallClock
local SYSTEM_WALL = { epoch = clock.now, real = clock.outside }

local stamp = ffi.new "struct time_stamp" --[[@as any]]
local times, times_room = nil, 0

---@return ffi.cdata*
local function new_sorter() return ffi.gc(C.time_sorter_new(), C.time_sorter_free) end

---@param timing eddy.Timing
---@param settings eddy.StageSettings
---@return eddy.TimeStage
function Stage.new(timing, settings)
  local wall, sorter = settings.wall or SYSTEM_WALL, new_sorter()
  local self = setmetatable({
    clock = -huge,
    floor = -huge,
    timing = timing,
    wait = false,
    settings = settings,
    timekeeper = timing.time and require("eddy.stream.time.event_clock").new(timing, settings.what, wall)
      or ArrivalClock.new(wall),
    sorter = sorter,
    rows = settings.is_durable and require("eddy.stream.time.rows").new(sorter) or false,
    inputs = {},
    progress_of = {},
    last_rank = 0,
    serial = 0,
    phase = "open",
    changes = huge,
    limit = -huge,
    limit_rank = 0,
    limit_clock = -huge,
    slowest = false,
    wake_at = huge,
    polled_at = -huge,
    recovered_at = -huge,
  }, Stage)
  report.watch(self)
  return self
end

---@param timing eddy.Timing one that reads time as its own does
function Stage:set_timing(timing)
  self.timing, self.changes = timing, huge
  self.timekeeper:set_timing(timing)
end

---From now on no event is given that one from this input could precede. It does nothing if the input is open.
---@param input eddy.TimedInput
---@param rank? integer of events of equal time, the lower goes first; default: after all so far
---@return eddy.InputProgress
function Stage:open(input, rank)
  local progress = self.progress_of[input]
  if progress then return progress end
  -- A reload has replaced a source that had ended or failed, or a process has joined the cluster.
  if not input.is_passive then self.phase = "open" end
  rank = rank or self.last_rank + 1
  progress = self.timekeeper:open(input, rank)
  self.progress_of[input], self.inputs[#self.inputs + 1] = progress, progress
  self.last_rank, self.changes, progress.place = math.max(self.last_rank, rank), huge, #self.inputs
  return progress
end

---@private
---@return boolean
function Stage:is_recovering()
  local now = clock.steady()
  if now > self.wake_at + OVERDUE_MS then
    -- Not twice in a row, or a process that is always behind would never reach a deadline.
    if self.wake_at ~= self.recovered_at then self.recovered_at = now + RECOVERY_MS end
    self.wake_at = huge
  end
  return now < self.recovered_at
end

---Lets an upstream's events for other partitions move this one's time on, as they would in one process.
---@private
---@param upstream eddy.Upstream
function Stage:note_sample(upstream)
  local sample = upstream.sample
  local progress = sample and self:open(upstream)
  if not (sample and progress) or progress.sample == sample then return end
  local batch = require("eddy.stream.batch").of_texts(upstream, { sample.text }, { received = sample.received })
  progress.sample, self.changes = sample, self.changes + 1
  self.timekeeper:read(progress, batch, 0, 1, ffi.new "double[1]", nil)
  batch:abandon()
end

---An input that passes on the events of others has just answered a poll.
---@param upstreams eddy.Upstream[] those others, which are the ones that count
function Stage:note_upstreams(upstreams)
  for _, upstream in ipairs(upstreams) do
    self:note_sample(upstream)
    self:note(upstream, upstream.status)
  end
  -- An upstream can end and leave the list between two calls. Left open, it would hold the clock for good.
  for place = #self.inputs, 1, -1 do
    local upstream = self.inputs[place].input --[[@as eddy.Upstream]]
    if upstream.status == ENDED then self:note(upstream, ENDED) end
  end
end

---The input has just answered a poll.
---@param input eddy.TimedInput
---@param status eddy.PollStatus
function Stage:note(input, status)
  -- No further poll need follow one that finds nothing.
  self.changes = (status == EMPTY or status == contract.STALLED) and huge or self.changes + 1
  self.polled_at = clock.steady()
  if self:is_recovering() and status == EMPTY then status = LOADING end
  if status ~= ENDED then return self.timekeeper:note(self:open(input), status) end
  local inputs, progress = self.inputs, self.progress_of[input]
  if not progress then return end
  inputs[progress.place], inputs[#inputs].place = inputs[#inputs], progress.place
  inputs[#inputs], self.progress_of[input] = nil, nil
  self.timekeeper:close(progress)
end

---Every input has ended, and none will be added. An event that comes all the same undoes this.
function Stage:finish()
  self.phase, self.changes = "ended", huge
end

---@alias eddy.UpstreamsEnd
---| "drained" # they were queues, read with `drain=true`
---| "read" # they were at rest
---| "interrupted" # by a shutdown or a failure, or events may yet be pushed

---The inputs that feed its partition have ended. As in any durable stage, deadlines then fire up to the real clock.
---@param ending eddy.UpstreamsEnd
function Stage:on_upstreams_end(ending)
  -- With no `time`, a file's deadlines all lie in the real future, and would never fire if the process ended.
  if ending == "interrupted" or ending == "read" and not self.timing.time then return end
  for _, progress in ipairs(self.inputs) do
    if not progress.input.is_passive then return end
  end
  self:finish()
end

---At a shutdown or a failure of the source, `next` gives the events that were waiting only for the real clock, and
---the clock stays with them.
---A durable stage keeps them for the next run.
function Stage:flush()
  if self.phase == "open" and not self.rows then
    self.phase, self.changes = "flushed", huge
  end
end

---@private
---@param batch eddy.Batch
---@param first integer
---@param count integer
---@param id_of fun(batch: eddy.Batch, index: integer): any
function Stage:add_with_ids(batch, first, count, id_of)
  ---@cast times any
  for place = 0, count - 1 do
    local index = first + place
    if times[place] == times[place] then
      local id, packed, size = message.to_string(id_of(batch, index)), batch:packed(index, 1)
      stamp.time = times[place]
      C.time_sorter_add_one(self.sorter, stamp, 0, packed, size, id, #id)
    end
    stamp.serial = stamp.serial + 1
  end
end

---Takes the events in, but for those that are broken or skipped. The caller may then settle them.
---@param batch eddy.Batch
---@param first integer
---@param count integer
---@param refuse eddy.RefuseEvent called for each one that is invalid, late or early; it must not call a stage
---@param id_of? fun(batch: eddy.Batch, index: integer): any what the operator is to get in place of an event's id
function Stage:add(batch, first, count, refuse, id_of)
  local progress = self:open(batch.upstream or batch.input)
  if count > times_room then
    times, times_room = ffi.new("double[?]", 2 * count), 2 * count
  end
  self.timekeeper:read(progress, batch, first, count, times, refuse)
  stamp.serial, stamp.rank, stamp.origin = self.serial + 1, progress.rank, self.settings.origins:number(batch)
  if batch.ids or id_of then
    self:add_with_ids(batch, first, count, id_of or batch.id)
  else
    C.time_sorter_add(self.sorter, batch.handle, first, count, times, stamp)
  end
  self.serial, self.changes, progress.surplus = self.serial + count, self.changes + 1, progress.surplus + count
  if self.phase == "ended" then
    self.phase, self.changes = "open", huge
  end
end

---@private
function Stage:update_limit()
  local timekeeper, rank = self.timekeeper, LAST_RANK
  local limit, slowest, limit_clock
  if self.phase == "open" then
    limit, rank, slowest, limit_clock = timekeeper:limit(self.inputs)
  elseif self.phase == "ended" then
    limit = timekeeper:limit_at_end(self.inputs, self.rows ~= false)
  else
    limit, limit_clock = timekeeper:limit_at_shutdown(self.inputs), self.clock
  end
  self.limit, self.limit_rank, self.limit_clock = limit, rank, limit_clock or limit
  self.slowest, self.changes = slowest or false, 0
  for _, progress in ipairs(self.inputs) do
    if progress.bound <= limit then progress.surplus = 0 end
  end
end

---@private
function Stage:review_limit()
  if self.changes * Stage.INPUTS_PER_CHANGE > #self.inputs then self:update_limit() end
end

---How soon the input should be read.
---@param input eddy.TimedInput
---@return number time the input with the least is the one that the stage needs most
---@return boolean is_wanted false while it is so far ahead of another that reading on would only fill the memory
function Stage:need_of(input)
  local progress = self:open(input)
  if progress.surplus >= MOST_SURPLUS and self.changes > 0 then self:update_limit() end
  return progress.bound, progress.surplus < MOST_SURPLUS
end

---The next events whose time has come. Raises if the disk has lost some.
---@param most? integer
---@return ffi.cdata*? events a `const struct timed_events *`, valid until the next call of `next`, `add` or `copy`
function Stage:next(most)
  self:review_limit()
  local timekeeper, events =
    self.timekeeper, C.time_sorter_take(self.sorter, self.limit, self.limit_rank, most or ANY_COUNT)
  if events ~= nil then
    local time = events.stamps[events.count - 1].time
    timekeeper:note_given(time)
    self.clock, self.floor = time, timekeeper.floor
    return events
  end
  local code = C.time_sorter_error(self.sorter)
  if code ~= 0 then
    local text = "%s cannot keep the events that it is sorting in %s: %s; set TMPDIR to a folder with room"
    errors.raise("io", text, self.settings.what, os.getenv "TMPDIR" or "/tmp", host.strerror(code))
  end
  timekeeper:note_given(self.limit_clock)
  self.clock, self.floor = math.max(self.limit_clock, timekeeper.floor), timekeeper.floor
end

---@return integer # how many events are being sorted
function Stage:count() return C.time_sorter_count(self.sorter) end

---@private
---@return number milliseconds until the wait should be looked at again
function Stage:review_wait()
  local slowest = self.slowest
  if
    not slowest
    or slowest.status == READY
    or not slowest.input.live and slowest.status ~= EMPTY
    or self:count() == 0
  then
    self.wait = false
    return huge
  end
  if not self.wait or self.wait.progress ~= slowest then
    self.wait = { progress = slowest, since = clock.steady(), is_noted = false }
  end
  return report.note_wait(self.settings.what, self.wait, self.timing)
end

---How long until the inputs should be polled again, though none has woken the loop. Only once `next` has given nil.
---@param deadline number the operator's next
---@return number milliseconds infinite if the real clock alone can make nothing happen
function Stage:wake_in(deadline)
  self:review_limit()
  -- Few of the inputs have been polled, so one of them has events or is about to.
  if self.changes > 0 then return huge end
  local now, target = clock.steady(), math.min(deadline, C.time_sorter_next_time(self.sorter))
  local wait = self:review_wait()
  if target == huge or self.phase ~= "open" then
    self.wake_at = huge
  elseif self.wake_at <= now and self.polled_at < self.wake_at then
    -- The loop is busy, and has not polled since the last wake. Each pause doubles the one before.
    return math.max(now - self.wake_at, 1)
  elseif now < self.recovered_at then
    self.wake_at = self.recovered_at
  else
    self.wake_at = now + math.max(math.min(wait, self.timekeeper:wake_in(self.inputs, target)), 0.001)
  end
  return self.wake_at - now
end

---Only for a durable stage, and only while its operator has dealt with all that `next` has given.
---@return table<string, string|false> rows to be committed with the operator's state; false deletes one
function Stage:cut()
  ---@diagnostic disable-next-line: param-type-mismatch
  return self.rows:cut(self.timekeeper:save(self.inputs), self.serial, self:count() == 0)
end

---Goes on from a stored clock. Before any input is opened.
---@param stored { latest: number } a stage's own has more
function Stage:restore_clock(stored)
  self.timekeeper:restore(stored)
  self.clock, self.floor, self.changes = self.timekeeper.floor, self.timekeeper.floor, huge
end

---Before anything else.
---@param rows table<string, string> all that `cut` has left; any others are passed over
function Stage:restore(rows)
  local stored, serial = (self.rows --[[@as eddy.StageRows]]):restore(rows, self.sorter)
  self.serial = serial
  if stored then self:restore_clock(stored) end
end

---Takes in an event that was stored in some other way while it was being sorted. The next cut has it.
---@param time number
---@param origin integer
---@param id any
---@param packed string
function Stage:restore_event(time, origin, id, packed)
  local line, packed_id = type(id) == "number" and id or 0, type(id) == "number" and "" or message.to_string(id)
  self.serial = self.serial + 1
  stamp.time, stamp.serial, stamp.rank, stamp.origin = time, self.serial, 0, origin
  C.time_sorter_add_one(self.sorter, stamp, line, packed, #packed, packed_id, #packed_id)
end

---A stage with the same clock and events, for an operator that a reload has moved. Its first cut gives all its rows.
---@param timing eddy.Timing one that reads time as its own does
---@param settings? eddy.StageSettings default: its own
---@return eddy.TimeStage
function Stage:copy(timing, settings)
  local copy, kept = Stage.new(timing, settings or self.settings), new_sorter()
  -- To its own journal, the events stay where they are.
  C.time_sorter_set_journal(self.sorter, nil)
  local events = C.time_sorter_take(self.sorter, huge, LAST_RANK, ANY_COUNT)
  while events ~= nil do
    C.time_sorter_add_timed(kept, events)
    C.time_sorter_add_timed(copy.sorter, events)
    events = C.time_sorter_take(self.sorter, huge, LAST_RANK, ANY_COUNT)
  end
  self.sorter = kept
  if self.rows then self.rows:follow(kept) end
  copy:restore_clock(self.timekeeper:save(self.inputs, true))
  for _, progress in ipairs(self.inputs) do
    copy:open(progress.input, progress.rank)
  end
  copy.serial, copy.phase = self.serial, self.phase
  return copy
end

return Stage
