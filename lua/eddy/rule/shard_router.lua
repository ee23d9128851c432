-- The near side of rules whose keys are spread over a scheduler's cells. The timeline stays on the main cell, so each
-- cell's engine is given its keys' events in the same order, and at the same times, as a single one would be.
--
--   Spread ──events and the time──> eddy.rule.shard ──results, failures, its next deadline──> the station
local canonical = require("eddy.value.compare").canonical
local cell = require "eddy.runtime.cell"
local declarations = require "eddy.runtime.declarations"
local ffi = require "ffi"
local fiber = require "eddy.runtime.fiber"
local mail = require "eddy.runtime.mail"
local message = require "eddy.value.message"
local native = require "eddy.rule.native"
local new_buffer = require("string.buffer").new
local scheduler = require "eddy.runtime.scheduler"

local LOAD_BYTES = 32 * 1024

---@class eddy.Lane
---@field cell integer
---@field load string.buffer to be sent: for each event its time, source, packed form and id; or a time and false
---@field time number the last that was put there
---@field next_due number as it last reported
---@field sources_told integer

---@class eddy.Spread
---@field package station eddy.RuleStation
---@field lanes table<integer, eddy.Lane> by cell, those that have been used
---@field private watches eddy.Watch[]
---@field private engine eddy.Engine the one that puts the events in order
---@field number integer
---@field private scheduler eddy.Scheduler
---@field package loads_under_way integer
---@field private now number
---@field private is_sending boolean the loads will be sent before the turn ends
local Spread = {}
Spread.__index = Spread

---@type table<integer, eddy.Spread>
local spreads = {}
local last_number = 0

---@param watches eddy.Watch[]
---@param station eddy.RuleStation
---@param engine eddy.Engine
---@param name string a scheduler's
---@return eddy.Spread
function Spread.new(watches, station, engine, name)
  last_number = last_number + 1
  spreads[last_number] = setmetatable({
    number = last_number,
    loads_under_way = 0,
    watches = watches,
    station = station,
    engine = engine,
    scheduler = scheduler.resolve(name),
    lanes = {},
    now = -math.huge,
    is_sending = false,
  }, Spread)
  return spreads[last_number]
end

---@private
---@param lane eddy.Lane
function Spread:describe_watches(lane)
  local described = {}
  for number, watch in ipairs(self.watches) do
    local census = ffi.cast("uint64_t", watch.census)
    -- A rule that a reload has removed keeps its watch until the events in hand are dealt with.
    local is_retired = watch.is_retired or not declarations.find("rule", watch.rule.name)
    described[number] =
      { name = watch.rule.name, census = census, is_retired = is_retired, is_durable = watch.is_durable }
  end
  mail.post(lane.cell, "eddy.rule.shard#watches", mail.draft():encode(self.number):encode(described))
end

function Spread:tell_watches()
  self:send_all()
  for _, lane in pairs(self.lanes) do
    self:describe_watches(lane)
  end
end

---@private
---@param lane eddy.Lane
function Spread:send(lane)
  local station, letter =
    self.station, mail.draft():encode(self.number):encode(#self.station.sources - lane.sources_told)
  for number = lane.sources_told + 1, #station.sources do
    local source = station.sources[number]
    letter:encode { name = source.name, unit = source.unit, durable = source.durable }
  end
  lane.sources_told, self.loads_under_way = #station.sources, self.loads_under_way + 1
  station.bytes_under_way, cell.load.work = station.bytes_under_way + #lane.load, cell.load.work + 1
  mail.post(lane.cell, "eddy.rule.shard", letter:encode(#lane.load):put(lane.load))
  lane.load:reset()
end

---Tells the cell the time and the sources, whether or not it has events to get.
---@param lane eddy.Lane
function Spread:send_now(lane)
  lane.load:encode(self.now):encode(false)
  self:send(lane)
end

function Spread:send_all()
  self.is_sending = false
  for _, lane in pairs(self.lanes) do
    if lane.time ~= self.now then lane.load:encode(self.now):encode(false) end
    if lane.next_due <= self.now then lane.next_due = math.huge end
    lane.time = self.now
    if #lane.load > 0 then self:send(lane) end
  end
end

---@private
---@param time number
function Spread:move_to(time)
  -- Every cell has to learn how far the time went before it goes back.
  if time < self.now then self:send_all() end
  if not self.is_sending then fiber.spawn(self.send_all, self) end
  self.now, self.is_sending = time, true
end

---Brings the cells to the time that the engine has come to.
function Spread:follow() self:move_to((select(4, native.status(self.engine.handle)))) end

---@param key any
---@return eddy.Lane
function Spread:lane_of(key)
  -- Any cell can tell whether an event with no key is at fault.
  local to = key == nil and self.scheduler:lane(0) or self.scheduler:place_key(canonical(key))
  local lane = self.lanes[to]
  if not lane then
    lane = { cell = to, load = new_buffer(), time = -math.huge, next_due = math.huge, sources_told = 0 }
    self.lanes[to] = lane
    self:describe_watches(lane)
  end
  return lane
end

---@param is_key boolean whether the key follows, or the event
---@param key any
---@param packed string
---@param time number
---@param source integer
---@param id any
function Spread:forward(is_key, key, packed, time, source, id)
  if not is_key then key = self.watches[1].rule.key_of(self.engine:share(key)) end
  local lane = self:lane_of(key)
  self:move_to(time)
  lane.time = time
  lane.load:encode(time):encode(source):encode(packed):encode(type(id) == "number" and id or message.to_string(id))
  if #lane.load >= LOAD_BYTES then self:send(lane) end
end

---@return boolean # whether the cells have dealt with all that they were sent
function Spread:is_idle() return self.loads_under_way == 0 end

---For one that is idle, and has no instance and no rule left. It is forgotten once each cell has answered.
function Spread:close()
  for _, lane in pairs(self.lanes) do
    self.loads_under_way = self.loads_under_way + 1
    mail.post(lane.cell, "eddy.rule.shard#close", mail.draft():encode(self.number))
  end
  self.lanes = {}
  if self:is_idle() then spreads[self.number] = nil end
end

mail.read("eddy.rule.shard_router#closed", function(letter)
  local self = spreads[letter:decode()]
  self.loads_under_way = self.loads_under_way - 1
  if self:is_idle() then spreads[self.number] = nil end
end)

---@return number
function Spread:next_due()
  local due = math.huge
  for _, lane in pairs(self.lanes) do
    due = math.min(due, lane.next_due)
  end
  return due
end

mail.read("eddy.rule.shard_router", function(letter, from)
  local self, report = spreads[letter:decode()], letter:decode() --[[@as eddy.OutpostReport]]
  local station, lane = self.station, self.lanes[from] or { time = math.huge }
  self.loads_under_way = self.loads_under_way - report.loads
  -- What the cell has yet to read, it will report on again.
  lane.next_due = report.next_due > lane.time and report.next_due or math.huge
  station.bytes_under_way, cell.load.work = station.bytes_under_way - report.bytes, cell.load.work - report.loads
  if report.count > 0 then
    station.loop:write_lines(report.lines, report.count)
    station:note_output()
  end
  station:on_caught_up()
end)

mail.read("eddy.rule.shard_router#failure", function(letter)
  local self, failure = spreads[letter:decode()], message.unpack(letter)
  self.station:fail(failure.rule, failure.err, failure.event, failure.source, failure.id)
end)

return Spread
