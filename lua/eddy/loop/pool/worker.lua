-- The far side of a script that runs on another cell. An errand is a job that reports back rather than writes, so the
-- script settles, emits and times out exactly as it would on the main cell.
local Deque = require "eddy.base.deque"
local Job = require "eddy.loop.job"
local Slots = require "eddy.base.slots"
local attempt = require "eddy.loop.attempt"
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local mail = require "eddy.runtime.mail"
local message = require "eddy.value.message"
local new_buffer = require("string.buffer").new
local script = require "eddy.loop.script"

local MOST_SPARE, KEPT_BYTES, KEPT_WAITING_BYTES = 1024, 4096, 1024 * 1024

---@class eddy.Errand: eddy.Job
---@field from integer
---@field number number the sender's ticket for it
---@field timeout_ms number|false
---@field for_loop boolean
---@field wants_value boolean
---@field packed string.buffer what it succeeded with, if that is wanted
---@field raw string.buffer
---@field has_raw boolean
---@field reported boolean its outcome has been sent
local Errand = setmetatable({}, { __index = Job })
Errand.__index = Errand

local function nothing() end

---@param name string
---@return any
function Errand:setting(name) return name == "timeout" and self.timeout_ms end

---@param value any
function Errand:emit(value)
  if not self.for_loop then errors.raise("invalid", "eddy.emit works only in a script that a loop runs") end
  Job.emit(self, value)
end

---@param value any
function Errand:accept(value)
  if self.for_loop and value ~= nil then self:emit(value) end
  if self.wants_value then message.pack(self.packed, value) end
end

---@return eddy.EventInfo
function Errand:describe()
  local info = Job.describe(self)
  info.raw = self.has_raw and self.raw:tostring() or nil
  return info
end

---@param took_ms number|false false if the script has yet to end
function Errand:report(took_ms)
  local letter = mail.draft():encode(self.number):encode(took_ms)
  if self.reported then
    letter:encode(nil)
  elseif self.failure then
    message.pack(letter:encode(false), mail.portable(self.failure))
  else
    local lines = self.emitted
    letter:encode(true):encode(lines and self.emitted_count or 0)
    if lines and self.emitted_count > 0 then letter:encode(#lines):put(lines) end
    letter:encode(self.wants_value):put(self.packed)
    self.spare_lines = self.spare_lines or lines and #lines < KEPT_BYTES and lines:reset()
  end
  self.reported, self.emitted = true, false
  mail.post(self.from, "eddy.loop.pool.caller", letter)
end

function Errand:complete()
  self.completed = true
  self:report(false)
end

---The requests that wait, as they came. Each becomes an errand only when its turn comes, so that many take little room.
local waiting = new_buffer()
---One fiber at a time runs the errands that wait, and is replaced when one of them suspends it.
---@type eddy.Fiber|false
local runner = false
---@type fun()
local run_waiting

local function wake()
  if not runner and #waiting > 0 then runner = fiber.spawn(run_waiting) end
end

local pump = {}

---@param suspending eddy.Fiber
function pump.hand_over(suspending)
  if runner == suspending then runner = false end
  wake()
end

---What an attempt needs of a loop and its plan.
---@class eddy.Station
---@field script eddy.Script
---@field name string

---By heading. Those of the code before the last reload are kept, for the events that began under it.
---@type table<string, eddy.Station>, table<string, eddy.Station>
local stations, earlier_stations = {}, {}
local newest_generation = 0

---@param heading string
---@return eddy.Station
local function new_station(heading)
  local generation, kind, index, name = heading:match "^(%d+) (%S+) (%d+) (.*)$"
  if tonumber(generation) > newest_generation then
    stations, earlier_stations, newest_generation = {}, stations, math.floor(generation)
  end
  local what, declared = ('%s "%s"'):format(kind, name), declarations.find(kind, name)
  local options = declared and (declared.plan or declared).options or {}
  local function missing() errors.raise("stopped", "a reload has removed %s", what) end
  local station = {
    kind = require("eddy.runtime.watchdog").kind(what, options.time_limit),
    script = script.of_function(declared and declared.body or (options.script or {})[tonumber(index)] or missing),
    name = name,
    what = what,
    wake = nothing,
    pump = pump,
  }
  -- A spec may declare a name again.
  if not declarations.immediate then stations[heading] = station end
  return station
end

local spare = Deque.new()
local call_count = 0

---By the cell that sent them and its slot for them: true for one that waits, or its error if it has been cancelled.
---@type table<integer, table<integer, eddy.Errand|eddy.Error|boolean>>
local errands = {}

---@return eddy.Errand
local function new_errand()
  -- It gets its loop when it runs.
  ---@diagnostic disable-next-line: param-type-mismatch
  local self = setmetatable(Job.new(false), Errand) --[[@as any]]
  self.packed, self.raw, self.origin, self.info, self.is_last_script = new_buffer(), new_buffer(), {}, {}, true
  return self
end

---@param self any
---@param letter string.buffer
local function read_event_info(self, letter)
  local origin, info = self.origin, self.info
  self.wants_value, origin.durable, origin.unit = letter:decode(), letter:decode(), letter:decode()
  info.source, info.id, self.attempt = letter:decode(), letter:decode(), letter:decode()
  local raw_size = letter:decode() --[[@as integer|false]]
  self.has_raw = raw_size ~= false
  if not raw_size then return end
  self.raw:reset():putcdata((letter:ref()), raw_size)
  letter:skip(raw_size)
end

---@param self any
---@param letter string.buffer
local function read_request(self, letter)
  self.from, self.number, self.completed, self.reported, self.err =
    letter:decode(), letter:decode(), false, false, false
  local heading = letter:decode() --[[@as string]]
  local station = stations[heading] or earlier_stations[heading] or new_station(heading)
  self.loop, self.plan, self.timeout_ms, self.for_loop = station, station, letter:decode(), letter:decode()
  self.packed:reset()
  if self.for_loop then
    read_event_info(self, letter)
  else
    call_count = call_count + 1
    self.wants_value, self.origin.durable, self.origin.unit = true, false, "call"
    self.info.source, self.info.id, self.attempt, self.has_raw = station.name, call_count, 1, false
  end
  self.event = message.unpack(letter)
end

---@param on eddy.Fiber
local function run_next(on)
  local self = spare:pop() or new_errand() --[[@as any]]
  read_request(self, waiting)
  local under_way, slot = errands[self.from], Slots.slot_of(self.number)
  self.failure = under_way[slot] ~= true and under_way[slot] or fiber.shutdown_error
  under_way[slot], self.fiber, on.owner = self, on, self
  local began_ms = clock.real()
  if not self.failure then attempt.run(self, self.plan.script, self.event) end
  self:report(clock.real() - began_ms)
  under_way[slot], self.event, cell.load.work = false, false, cell.load.work - 1
  if spare.count < MOST_SPARE and #self.raw + #self.packed < KEPT_BYTES then spare:push(self) end
end

local has_grown = false

function run_waiting()
  local self = fiber.current --[[@as eddy.Fiber]]
  repeat
    run_next(self)
  until runner ~= self or #waiting == 0 or cell.turn_is_over()
  if has_grown and #waiting == 0 then
    waiting:free()
    has_grown = false
  end
  pump.hand_over(self)
end

mail.read("eddy.loop.pool.worker", function(letter, from)
  local number, size = letter:decode(), letter:decode()
  ---@cast number number
  ---@cast size integer
  waiting:encode(from):encode(number):putcdata((letter:ref()), size)
  letter:skip(size)
  has_grown, errands[from] = has_grown or #waiting > KEPT_WAITING_BYTES, errands[from] or {}
  errands[from][Slots.slot_of(number)], cell.load.work = true, cell.load.work + 1
  wake()
end)

mail.read("eddy.loop.pool.worker#cancel", function(letter, from)
  local slot = Slots.slot_of(letter:decode() --[[@as number]])
  local errand, err = errands[from][slot], message.unpack(letter)
  if errand == true then
    errands[from][slot] = err
  elseif getmetatable(errand) == Errand then
    attempt.cancel(errand --[[@as eddy.Errand]], err)
  end
end)
