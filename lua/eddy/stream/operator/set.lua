-- The operators of one loop, or of one of its partitions, on the main cell. It gives them events and time, and writes
-- what they give. One fiber at a time *drives* it: the loop's, a checkpoint's, or one that the clock has started.
local Keepalive = require "eddy.runtime.keepalive"
local Origins = require "eddy.stream.time.origins"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local event_id = require "eddy.stream.time.event_id"
local fiber = require "eddy.runtime.fiber"
local grouping = require "eddy.stream.operator.grouping"
local lifecycle = require "eddy.runtime.lifecycle"
local time_report = require "eddy.stream.time.report"
local wait = require "eddy.runtime.wait"

local WHAT = "an operator"

---Takes a set's results to the loops that read them. Only `restore` waits.
---@class eddy.OperatorTap
---@field join fun(self: any, set: eddy.OperatorSet)
---@field leave fun(self: any) the set is closed
---@field add fun(self: any, lines: string, count: integer, times: any, is_covered?: boolean) as for `write_lines`
---@field on_progress fun(self: any) the set's `result_clock` may have moved, or it may be at rest
---@field restore fun(self: any, state: eddy.StatePartition) whenever a durable set is arranged
---@field cut fun(self: any) the operators have been asked for their cuts
---@field seal fun(self: any): table<string, string|false> they have given them; gives its rows for the same commit
---@field confirm fun(self: any) those are committed

---@class eddy.OperatorSet: eddy.OperatorOutput
---@field port eddy.OperatorPort
---@field partition integer|false
---@field timelines eddy.Timeline[]
---@field open_inputs fun(stage: eddy.TimeStage)
---@field checkpoint eddy.Checkpoint|false once any of its operators is durable
---@field tap eddy.OperatorTap|false once another loop has read its results
---@field private awaited number the time that such a loop waits for
---@field private pulling integer how many of `pull_soon` are not over
---@field package is_flushed boolean
---@field package has_news boolean events have come since the input last ended
---@field package has_input_ended boolean
---@field private is_driven boolean
---@field private queued integer how many wait to drive it, ahead of the loop
---@field private arranging integer how many of those are to arrange it
---@field private is_closed boolean
---@field private slice eddy.Slice|false the events in hand
---@field private taking eddy.Timeline the one that has them
---@field private latest_specs eddy.OperatorSpec[]
---@field private failed_at integer the index of the last of them that an operator has failed
---@field private will_review boolean
---@field private alarm eddy.Alarm|false
---@field private alarm_at number
---@field private is_weak? boolean the alarm does not keep the process alive
local Set = {}
Set.__index = Set

---@type eddy.OperatorSet[]
local sets = {}
local working = Keepalive.new "work"

---@param port eddy.OperatorPort
---@param partition integer|false
---@param open_inputs fun(stage: eddy.TimeStage) tells a new stage of the inputs that are open
---@return eddy.OperatorSet
function Set.new(port, partition, open_inputs)
  sets[#sets + 1] = setmetatable({
    port = port,
    partition = partition,
    open_inputs = open_inputs,
    timelines = {},
    origins = Origins.new(),
    checkpoint = false,
    room = wait.signal(),
    tap = false,
    awaited = math.huge,
    pulling = 0,
    is_flushed = false,
    has_news = false,
    has_input_ended = false,
    is_driven = false,
    queued = 0,
    arranging = 0,
    is_closed = false,
    slice = false,
    failed_at = 0,
    will_review = false,
    alarm = false,
    alarm_at = math.huge,
  }, Set)
  return sets[#sets]
end

---Gives the operators all that their stages have ready.
---@package
---@return boolean done false if the end of the run has cut it off
function Set:pull()
  for _, timeline in ipairs(self.timelines) do
    if not timeline:pull() then return false end
  end
  return true
end

---@private
---@param act function
---@param ... any
---@return boolean ok
---@return any value
function Set:drive_now(act, ...)
  self.is_driven = true
  local ok, value = xpcall(act, errors.capture, ...)
  self.is_driven = false
  self.room:notify()
  return ok, value
end

---Runs `act` as the fiber that drives the set, ahead of the loop's next events. Raises what it raises.
---@param act function
---@param ... any
---@return any
function Set:drive(act, ...)
  local ok, value = true, nil
  self.queued = self.queued + 1
  while ok and (self.is_driven or self.arranging > 0) do
    ok, value = pcall(self.room.wait, self.room, WHAT)
  end
  self.queued = self.queued - 1
  if ok then
    ok, value = self:drive_now(act, ...)
  end
  if not ok then error(value, 0) end
  return value
end

---@private
---@param subject string
---@param err eddy.Error
---@param what? string|false the operator that it concerns
function Set:abort(subject, err, what)
  if lifecycle.caused(err) then return end
  lifecycle.abort(("%s%s: %s"):format(what and what .. " of " or "", self.port.what, subject), err)
end

---@private
---@param specs eddy.OperatorSpec[]
function Set:place(specs)
  self.tap = self.tap or self.port:tap_for(self.partition)
  self.needs_times = self.tap ~= false
  if self.tap then self.tap:join(self) end
  if not self.checkpoint and grouping.any_durable(self, specs) then
    -- A loop that a reload has removed, and another has brought back.
    for _, other in ipairs { unpack(self.partition and {} or sets) } do
      if other ~= self and other.port.what == self.port.what and other.checkpoint then other:close() end
    end
    self.checkpoint = require("eddy.stream.checkpoint").open(self)
  end
  for _, timeline in ipairs(self.timelines) do
    timeline:take_pending()
  end
  local added
  self.timelines, added = grouping.arrange(self, specs)
  if self.checkpoint and self.tap then self.tap:restore(self.checkpoint.partition) end
  if self.checkpoint then self.checkpoint:restore(added) end
  for _, timeline in ipairs(added) do
    self.open_inputs(timeline.stage)
  end
end

---@param list eddy.EventOrigin[] as they were stored
function Set:restore_origins(list)
  for _, origin in ipairs(list) do
    self.origins:add(origin)
  end
end

---Makes these its operators. It takes no more events until they are in place, with their stored state.
---@param specs eddy.OperatorSpec[]
function Set:arrange(specs)
  local is_simple = #self.timelines == 0 and not self.is_driven and not grouping.any_durable(self, specs)
  if is_simple and self.arranging == 0 then return self:place(specs) end
  -- A message that was taken meanwhile would spend an attempt on each crash. Other partitions must go on, though.
  local release = not self.partition and self.port:hold_intake()
  self.arranging, self.latest_specs = self.arranging + 1, specs
  working:add(1)
  fiber.spawn(function()
    local ok, err = true, nil
    while ok and self.is_driven do
      ok, err = pcall(self.room.wait, self.room, WHAT)
    end
    if ok and specs == self.latest_specs and not self.is_closed then
      ok, err = self:drive_now(self.place, self, specs)
    end
    self.arranging, self.is_closed = self.arranging - 1, self.is_closed or not ok
    working:add(-1)
    self.room:notify()
    if ok and release then release() end
    if ok or self.partition and require("eddy.store.state").is_refusal(err) then return self:on_change() end
    self:abort("its state cannot be recovered", err, #specs == 1 and specs[1].what)
  end)
end

---Waits until the sets that are being arranged have their operators, with their stored state.
---@param partition? integer default: any
---@return eddy.OperatorSet[] # those that are not closed
function Set.list(partition)
  local found = {}
  for _, set in ipairs { unpack(sets) } do
    while set.partition == (partition or set.partition) and set.arranging > 0 do
      set.room:wait(WHAT)
    end
    if set.partition == (partition or set.partition) and not set.is_closed then found[#found + 1] = set end
  end
  return found
end

---@return boolean
function Set:is_full() return self.port:is_full() end

---@param value any
---@param time? number
function Set:write(value, time)
  if self.tap then return self:write_lines(self.port:encode(value), 1, time) end
  self.port:write(value)
  if self.checkpoint then self.checkpoint:note_output() end
end

function Set:takes_lines() return not self.port:options().route end

---@param lines string
---@param count integer
---@param times? number|number[] one for all, or for each
---@param is_covered? boolean they come from a shard that has yet to make the cut that it was asked for
function Set:write_lines(lines, count, times, is_covered)
  local plain = self.tap and self.port:for_readers(lines)
  if plain then self.tap:add(plain, count, times, is_covered) end
  self.port:write_lines(lines, count)
  if self.checkpoint then self.checkpoint:note_output() end
end

---@return number floor no result that is still to come is older
---@return number clock none is presumed to be
function Set:result_clock()
  if self.arranging > 0 or not self.timelines[1] then return -math.huge, -math.huge end
  local floor, presumed = math.huge, math.huge
  for _, timeline in ipairs(self.timelines) do
    local own_floor, own_clock = timeline:result_clock()
    floor, presumed = math.min(floor, own_floor), math.min(presumed, own_clock)
  end
  return floor, presumed
end

---Has the inputs polled when the clock would come to that time, though the operators may have no deadline then.
---@param time number
function Set:await_time(time)
  self.awaited = time
  self:review_soon()
end

---@return boolean # whether only more events or more time can bring a result
function Set:is_at_rest()
  if self.slice or self.pulling + self.arranging > 0 then return false end
  for _, timeline in ipairs(self.timelines) do
    if timeline:earliest_result(math.huge) < math.huge then return false end
  end
  return true
end

---@return boolean # whether the operators have been told of the input's end, or of a shutdown
function Set:has_finished() return self.is_flushed or self.has_input_ended and not self.has_news end

function Set:fail(subject, err, event, origin_number, carried_id, details)
  local slice, origin, id = self.slice, self.origins.list[origin_number], event_id.split(carried_id)
  if not subject and err.kind == "late" then time_report.count_late_for_key(self.port.what) end
  -- An event that has not settled fails as it would in a script, once, and its source hears of it.
  for step = 0, not subject and slice and slice.batch.source == origin.name and slice.count - 1 or -1 do
    ---@cast slice eddy.Slice
    local index = slice.first + (self.failed_at - slice.first + step) % slice.count
    if slice.batch:id(index) == id then
      self.failed_at = index
      return self.taking:refuse(index, err)
    end
  end
  local place = contract.place(origin.name, origin.unit, id)
  local record = { source = origin.name, id = id, attempts = 1, event = event }
  -- An instance's record has its starting event as it then stands, unless that lacks fields.
  if not subject or self.port:options().fields then record.event = event_id.original(carried_id, event) end
  for name, value in pairs(details or {}) do
    record[name] = value
  end
  local function write()
    self.port:fail(subject and subject:format(place) or place, err, record, origin, event)
    if self.checkpoint then self.checkpoint:note_output() end
  end
  -- The loop writes the failures of the events in hand as they settle, and those came first.
  if slice and slice.errors then fiber.spawn_internal(write) end
  if not (slice and slice.errors) then write() end
end

---@param slice eddy.Slice
---@param err eddy.Error
function Set.fail_all(slice, err)
  for index = slice.first, slice.first + slice.count - 1 do
    slice:fail(index, err)
  end
end

---@private
---@return boolean
function Set:must_wait()
  if self.is_driven or self.queued + self.arranging > 0 then return true end
  for _, timeline in ipairs(self.timelines) do
    if timeline.operator:is_saturated() then return true end
  end
  return false
end

---@private
---@param slice eddy.Slice
---@return boolean done
function Set:feed(slice)
  if self.checkpoint then self.checkpoint:hold_back(slice) end
  for _, timeline in ipairs(self.timelines) do
    self.taking = timeline
    if not timeline:take(slice) then return false end
  end
  return true
end

---@param slice eddy.Slice
function Set:take(slice)
  local ok, done = true, false
  while ok and self:must_wait() do
    ok = pcall(self.room.wait, self.room, WHAT)
  end
  if ok and not self.is_closed then
    self.slice, self.has_news = slice, true
    ok, done = self:drive_now(self.feed, self, slice)
    self.slice = false
    if not ok then self:abort("its operators cannot go on", done) end
    if self.checkpoint then self.checkpoint:request() end
    if self.tap then self.tap:on_progress() end
  end
  if not (ok and done) then Set.fail_all(slice, lifecycle.cancellation()) end
end

---@param method? "finish"|"flush"|"on_upstreams_end" to call on each stage first. All but "flush" end the input
---@param argument? any
function Set:pull_soon(method, argument)
  local function pull()
    for _, timeline in ipairs(method and self.timelines or {}) do
      timeline.stage[method](timeline.stage, argument)
    end
    local done = self:pull()
    for _, timeline in ipairs(method and method ~= "flush" and self.timelines or {}) do
      done = done and timeline:finish()
    end
    return done
  end
  working:add(1)
  self.queued, self.pulling = self.queued + 1, self.pulling + 1
  fiber.spawn(function()
    self.queued = self.queued - 1
    local ok, done = pcall(self.drive, self, pull)
    self.pulling = self.pulling - 1
    working:add(-1)
    if not ok then self:abort("its operators cannot go on", errors.capture(done)) end
    if ok and done then self:on_change() end
  end)
end

---Silence counts only through fresh polls, so the loop goes first.
---@private
function Set:ring()
  self.alarm, self.alarm_at = false, math.huge
  self.port:wake()
  self:review_soon()
end

---Has the operators given what is due, or else sets the alarm for when something will be.
function Set:review()
  if self.tap then self.tap:on_progress() end
  if self.is_driven or self.queued + self.arranging > 0 then return end
  -- Once only pushes can bring more, event time does not wait for the real clock: the input ends instead.
  local delay_ms, is_weak = math.huge, self.has_input_ended
  for _, timeline in ipairs((self.is_closed or lifecycle.reached.drain) and {} or self.timelines) do
    if timeline:has_work() then return self:pull_soon() end
    delay_ms = math.min(delay_ms, timeline:wake_in(self.awaited))
    is_weak = is_weak and timeline.stage.timing.time ~= nil
  end
  local alarm_at = clock.steady() + delay_ms
  -- An alarm that rings early does no harm, and spares setting one for each event.
  if alarm_at >= self.alarm_at and alarm_at < math.huge and is_weak == self.is_weak then return end
  if self.alarm then clock.clear(self.alarm) end
  self.alarm = alarm_at < math.huge and clock.alarm_at(alarm_at, self.ring, self, is_weak)
  self.alarm_at, self.is_weak = alarm_at, is_weak
end

---Each shard of each timeline reports by itself, and a review looks at them all.
---@private
function Set:review_soon()
  if self.will_review then return end
  self.will_review = true
  fiber.spawn(function()
    self.will_review = false
    self:review()
  end)
end

---@param is_only_progress? boolean a shard has reported, and its state is as it was
function Set:on_change(is_only_progress)
  if self.checkpoint and not is_only_progress then self.checkpoint:request() end
  self.room:notify()
  self:review_soon()
end

---@package
function Set:finish()
  self.has_news = false
  self:pull_soon "finish"
end

---The input is cut short, by a shutdown or by its source's failure.
function Set:flush()
  self.is_flushed = true
  self:pull_soon "flush"
end

function Set:on_input_open()
  self.has_input_ended, self.is_flushed = false, false
end

---@param is_pushed_to boolean more may be pushed, so that the input has ended only once nothing else can happen
function Set:on_input_end(is_pushed_to)
  self.has_input_ended = true
  if lifecycle.reached.drain and self.port:options().from.is_chained then return self:flush() end
  if self.checkpoint then self.checkpoint:forget_settled(true) end
  if not is_pushed_to and not lifecycle.reached.drain then self:finish() end
end

---@param spent eddy.Timeline
function Set:remove(spent)
  local timelines = {}
  for _, timeline in ipairs(self.timelines) do
    if timeline ~= spent then timelines[#timelines + 1] = timeline end
  end
  self.timelines = timelines
  spent.operator:close()
end

---Drops the operators, and stores nothing more. Waits.
function Set:discard()
  self:drive(function()
    local timelines = self.timelines
    self.timelines, self.is_closed = {}, true
    if self.tap then self.tap:leave() end
    for _, timeline in ipairs(timelines) do
      timeline.operator:close()
    end
  end)
  self:review()
end

---Commits what it still may, and leaves the state to its next owner. Waits.
function Set:close()
  self:drive(type, self)
  if self.checkpoint then self.checkpoint:close() end
  self:discard()
  for place, other in ipairs(sets) do
    if other == self then table.remove(sets, place) end
  end
end

lifecycle.on("unstick", function()
  local any = false
  for _, set in ipairs(lifecycle.reached.drain and {} or sets) do
    if set.has_input_ended and set.has_news then
      set:finish()
      any = true
    end
  end
  return any
end)

lifecycle.on("drain", function()
  for _, set in ipairs(sets) do
    for _, timeline in ipairs(set.timelines) do
      timeline:on_drain()
    end
    -- The loop that it reads has yet to give its last results.
    if set.has_input_ended or not set.port:options().from.is_chained then set:flush() end
  end
end)

lifecycle.on("stop", function()
  for _, set in ipairs(lifecycle.reached.release and {} or sets) do
    -- The event behind a result may have been given up for another reader's sake.
    if set.checkpoint and not set.port:options().from.is_chained then set.checkpoint:forget_settled(false) end
  end
end)

lifecycle.on("close", function()
  for _, set in ipairs(sets) do
    for _, timeline in ipairs(set.timelines) do
      timeline:report_end()
    end
  end
end)

return Set
