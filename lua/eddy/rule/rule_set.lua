-- All the rules of one loop, on the main cell: it takes the loop's events in, and writes what the instances give.
--
--   loop ──> station ──> a timeline for each way of reading time ──> an engine, here or on each of a scheduler's cells
--
-- One fiber at a time drives the timelines: the loop's with events, or one that the clock or the end of input starts.
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local fiber = require "eddy.runtime.fiber"
local lifecycle = require "eddy.runtime.lifecycle"
local message = require "eddy.value.message"
local native = require "eddy.rule.native"
local roster = require "eddy.rule.grouping"
local wait = require "eddy.runtime.wait"

-- Enough to keep other cells busy.
local MOST_BYTES_UNDER_WAY = 2 * 1024 * 1024
local PARTS = require("eddy.base.host").bind("rule/journal").JOURNAL_PARTS

---@class eddy.RuleStation: eddy.LoopOperator, eddy.RuleSink
---@field loop eddy.OperatorPort
---@field partition eddy.StationPartition|false in a cluster, the only one whose events it takes
---@field bytes_under_way integer to other cells
---@field vault eddy.Vault|false if any of its rules is durable
---@field timelines eddy.Timeline[]
---@field package has_news boolean events have come since the input last ended
---@field package has_input_ended boolean
---@field is_driven boolean
---@field pauses integer how many have asked to drive it before the next event or tick
---@field is_crowded boolean its durable rules hold too much for it to take more
---@field private attached eddy.Rule[] since it was last opened
---@field private unarranged eddy.Rule[]|false those that it was last opened with, until they have timelines
---@field private source_numbers table<string, integer>
---@field private scratch string.buffer
---@field private job eddy.Slice|false the events in hand
---@field private job_source integer|false with `job_id`, how its failure is known; false in a run
---@field private job_id any
---@field private runner eddy.Engine|false the one that is in a run
---@field private untaken integer how many of the run's events it has given back
---@field private alarm eddy.Alarm|false
---@field private will_review boolean a fiber is about to set the alarm
---@field private alarm_at number
local Station = {}
Station.__index = Station

---@type eddy.RuleStation[]
local stations = {}

---@param loop eddy.OperatorPort
---@param partition? eddy.StationPartition
---@return eddy.RuleStation
function Station.new(loop, partition)
  stations[#stations + 1] = setmetatable({
    loop = loop,
    partition = partition or false,
    attached = {},
    unarranged = false,
    timelines = {},
    sources = {},
    source_numbers = {},
    scratch = require("string.buffer").new(),
    job = false,
    job_source = false,
    job_id = false,
    runner = false,
    untaken = 0,
    vault = false,
    is_driven = false,
    pauses = 0,
    is_crowded = false,
    has_news = false,
    has_input_ended = false,
    alarm = false,
    will_review = false,
    alarm_at = math.huge,
    bytes_under_way = 0,
    room = wait.signal(),
  }, Station)
  return stations[#stations]
end

---@param rule eddy.Rule
function Station:add(rule) self.attached[#self.attached + 1] = rule end

---@private
function Station:arrange()
  local rules = self.unarranged
  self.unarranged = false
  if rules then self.timelines = roster.arrange(self, self.timelines, rules) end
end

---Waits until no fiber drives it.
---@param what string names the wait
---@return boolean ok
---@return any err what has cut the wait short
function Station:await_free(what)
  local ok, err = true, nil
  while ok and self.is_driven do
    ok, err = pcall(self.room.wait, self.room, what)
  end
  return ok, err
end

---@private
function Station:arrange_when_free()
  if self:await_free "a rule" then self:arrange() end
  self:resume()
end

function Station:open()
  self.unarranged, self.attached = self.attached, {}
  if not self.is_driven then return self:arrange() end
  -- The events in hand reach only the timelines that there are now, so those have to go on starting instances.
  self:pause()
  fiber.spawn(self.arrange_when_free, self)
end

---@param timeline eddy.Timeline a new one, of a durable rule
function Station:keep(timeline)
  self.vault = self.vault or require("eddy.rule.durable.checkpoint").new(self)
  self.vault:keep(timeline)
end

function Station:pause() self.pauses = self.pauses + 1 end

function Station:resume()
  self.pauses = self.pauses - 1
  self.room:notify()
  self:on_idle()
end

---@return boolean
function Station:is_full() return self.loop:is_full() or self.bytes_under_way >= MOST_BYTES_UNDER_WAY end

function Station:on_room() self.room:notify() end

function Station:note_output()
  if self.vault then self.vault.has_output = true end
end

---@param value any
function Station:write(value)
  self.loop:write(value)
  self:note_output()
end

---@param rule string|false
---@param err eddy.Error
---@param event any
---@param source_number integer
---@param id any
function Station:fail(rule, err, event, source_number, id)
  -- An event that has not settled fails as it would in a script, once, and its source hears of it.
  local slice = not rule
    and source_number == self.job_source
    and (not self.runner or self.job.batch.input.settles)
    and self.job
  for index = slice and slice.first or 0, slice and slice.first + slice.count - 1 or -1 do
    if slice.batch:id(index) == id then return slice:fail(index, err) end
  end
  local loop, source = self.loop, self.sources[source_number]
  local place = contract.place(source.name, source.unit, id)
  local record = { source = source.name, id = id, attempts = 1, event = event }
  if rule then place = ("%s: the instance that %s started"):format(rule, place) end
  if self.vault then self.vault.has_output = true end
  loop:fail(place, err, record, source)
end

---@param name string
---@param origin eddy.EventSource
---@return integer # the first of its numbers. A durable rule adds the partition that an event is stored with
function Station:source_number(name, origin)
  if not self.source_numbers[name] then
    local source = { name = name, unit = origin.unit, durable = origin.durable, defaults = origin.defaults }
    self.source_numbers[name] = #self.sources + 1
    for _ = 1, PARTS do
      self.sources[#self.sources + 1] = source
    end
  end
  return self.source_numbers[name]
end

---@private
function Station:cut_run()
  self.untaken, self.runner = native.cut_input(self.runner.handle), false
end

---Ends a run as soon as the loop would have taken no more of the batch.
function Station:after_action()
  if self.runner and self.loop:should_cut(self.job) then self:cut_run() end
end

---The engine reads the slice in place.
---@private
---@param slice eddy.Slice
---@param source integer
---@return boolean done
function Station:take_run(slice, source)
  local timeline = self.timelines[1]
  native.feed_batch(timeline.engine.handle, source, slice.batch.handle, slice.first, slice.first + slice.count)
  self.runner, self.untaken = timeline.engine, 0
  local done = timeline:run()
  if self.runner then self:cut_run() end
  if self.untaken > 0 then self.loop:cut(slice, self.untaken) end
  return done
end

---@private
---@param slice eddy.Slice
---@param index integer
---@param source integer
---@param part integer
---@return boolean done
function Station:take_one(slice, index, source, part)
  local batch = slice.batch
  local id, text = batch:id(index), slice.packed or require("ffi").string(batch:packed(index, 1))
  for _, timeline in ipairs(self.timelines) do
    local keeper = timeline.keeper
    if not keeper or keeper:wants(slice, index, part) then
      local had_failed = slice:error_of(index)
      native.feed(timeline.engine.handle, source, text, type(id) == "number" and id or message.to_string(id))
      if not timeline:run() then return false end
      if keeper and slice:error_of(index) == had_failed then keeper:note_taken(batch, index, part) end
    end
  end
  return true
end

---@param slice eddy.Slice
function Station:take(slice)
  local done = true
  while
    done and (self.is_driven or self.pauses > 0 or self.is_crowded or self.bytes_under_way >= MOST_BYTES_UNDER_WAY)
  do
    done = pcall(self.room.wait, self.room, "a rule")
  end
  if done then
    local batch, part = slice.batch, self.vault and self.vault:admit(slice) or 0
    local facts = { unit = batch.unit, durable = contract.is_durable(batch.input), defaults = batch.defaults }
    local source = self:source_number(batch.source, facts) + part
    self.job, self.job_source, self.has_news, self.is_driven = slice, source, true, true
    if #self.timelines == 1 and not (self.vault or slice.packed or batch.ids) then
      done = self:take_run(slice, source)
    else
      for index = slice.first, slice.first + slice.count - 1 do
        done = done and self:take_one(slice, index, source, part)
      end
    end
    self.job, self.is_driven = false, false
    if self.pauses > 0 then self.room:notify() end
    if self.vault then self.vault:touch() end
  end
  if not done then slice:fail(slice.first, lifecycle.cancellation()) end
end

---@package
---@return boolean
function Station:is_silent()
  if self.partition then return self.partition.is_silent() end
  return self.loop:options().from.live and self.loop:is_silent() or false
end

---@package
---@return boolean # whether the clock may move its time on
function Station:may_tick() return not lifecycle.reached.drain and (not self.partition or self.partition.is_held()) end

---@param self eddy.RuleStation
---@param method "tick"|"finish"
local function drive(self, method)
  cell.load.work = cell.load.work + 1
  local may_wait = method == "finish"
  while may_wait and (self.is_driven or self.pauses > 0) do
    may_wait = pcall(self.room.wait, self.room, "a rule")
  end
  if not self.is_driven and self.pauses == 0 and self:may_tick() then
    self.is_driven = true
    for _, timeline in ipairs(self.timelines) do
      timeline[method](timeline, self:is_silent())
    end
    self.is_driven = false
    self:on_caught_up()
  end
  cell.load.work = cell.load.work - 1
end

---@param self eddy.RuleStation
local function ring(self)
  self.alarm, self.alarm_at = false, math.huge ---@diagnostic disable-line: invisible
  fiber.spawn(drive, self, "tick")
end

---@package
function Station:set_alarm()
  local delay_ms, is_silent = math.huge, self:is_silent()
  for _, timeline in ipairs(self.timelines) do
    if self:may_tick() then delay_ms = math.min(delay_ms, timeline:time_to_tick(is_silent)) end
  end
  local alarm_at = clock.steady() + math.max(delay_ms, 0)
  -- One that rings early does no harm, and spares setting one for each event.
  if alarm_at >= self.alarm_at and alarm_at < math.huge then return end
  if self.alarm then clock.clear(self.alarm) end
  self.alarm, self.alarm_at = alarm_at < math.huge and clock.alarm_at(alarm_at, ring, self), alarm_at
end

function Station:on_idle()
  if not self.is_driven and self.pauses == 0 then self:set_alarm() end
end

---@private
function Station:review_alarm()
  self.will_review = false
  self:on_idle()
end

function Station:on_caught_up()
  if self.vault then self.vault:touch() end
  self.room:notify()
  -- Each cell of each timeline reports by itself, and setting the alarm looks at them all.
  if not self.will_review then fiber.spawn(self.review_alarm, self) end
  self.will_review = true
end

---@package
function Station:finish()
  self.has_news = false
  fiber.spawn(drive, self, "finish")
end

---@param is_pushed_to boolean more may be pushed, so that the input has ended only once nothing else can happen
function Station:on_input_end(is_pushed_to)
  self.has_input_ended = true
  if self.vault then self.vault:on_input_end() end
  if not is_pushed_to then self:finish() end
end

---Leaves its partition's instances to the next owner. Waits.
function Station:close()
  self.unarranged = false
  if self.vault then self.vault:close() end
  self.timelines = {}
  self:set_alarm()
  for place, other in ipairs(stations) do
    if other == self then table.remove(stations, place) end
  end
end

lifecycle.on("unstick", function()
  local any = false
  for _, station in ipairs(stations) do
    if station.has_input_ended and station.has_news and not lifecycle.reached.drain then
      station:finish()
      any = true
    end
  end
  return any
end)

lifecycle.on("drain", function()
  for _, station in ipairs(stations) do
    station:set_alarm()
  end
end)

lifecycle.on("close", function()
  for _, station in ipairs(stations) do
    roster.report_dropped(station.loop.what, station.timelines)
  end
end)

return Station
