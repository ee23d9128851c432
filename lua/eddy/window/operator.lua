-- The operator of a window or a join (stream/operator.lua). It has one core, and after a reload or a restart that has
-- changed the definition, also the retired ones whose windows are still open. Each event goes to the oldest first.
local Core = require "eddy.window.core"
local clock = require "eddy.runtime.clock"
local compare = require "eddy.value.compare"
local contract = require "eddy.stream.contract"
local definitions = require "eddy.window.definition"
local errors = require "eddy.base.errors"
local event_id = require "eddy.stream.time.event_id"
local native = require("eddy.value.codec").native
local registry = require "eddy.metrics.registry"
local C = require("eddy.base.host").bind("base/counter", "stream/batch", "stream/time")

---@class eddy.WindowOperator: eddy.Operator
---@field spec eddy.Window
---@field output eddy.OperatorOutput
---@field is_durable boolean
---@field sends eddy.RowSends|false if it is durable
---@field private member eddy.OperatorMember
---@field private cores eddy.WindowCore[]
---@field private prefix string of its stored rows' keys
---@field private removals table<string, string|false> for the next cut
---@field private open_count integer
---@field private open_series any this cell's part of the metric, as is the next
---@field private rows_series any
---@field private origin integer of the last event, whose source takes the failures of rows
---@field private is_cut_off boolean the end of the run has stopped it midway
local Operator = { DECLARED_AS = "window", STATE_NOUN = "open window", NEEDS_ONE_SHARD = true }
Operator.__index = Operator

---On this cell.
local all_open, last_core_number = 0, 0

---@param members eddy.OperatorMember[]
---@param context eddy.OperatorContext
---@return eddy.WindowOperator
function Operator.new(members, context)
  local spec = members[1].spec --[[@as eddy.Window]]
  local self = setmetatable({
    spec = spec,
    member = members[1],
    output = context.output,
    is_durable = context.is_durable,
    sends = context.is_durable and require("eddy.window.sends").new(("%s in %s"):format(spec.what, context.loop)),
    cores = {},
    prefix = ("%s %s\0"):format(require(spec.module).DECLARED_AS, spec.name),
    removals = {},
    open_count = 0,
    open_series = registry.series("window_open", spec.name),
    rows_series = registry.series("window_rows_total", spec.name),
    origin = 1,
    is_cut_off = false,
  }, Operator)
  spec.operators[self] = true
  return self
end

---@param spec eddy.Window
---@return boolean
function Operator.may_wait(spec) return spec.definition.run ~= nil end

---@private
---@param definition eddy.WindowDefinition
---@param number? integer that of its stored rows
---@return eddy.WindowCore
function Operator:add_core(definition, number)
  local core = Core.new(self, definition)
  -- By the clock, since a reload may have left another cell with rows of this window.
  last_core_number = math.max(last_core_number + 1, number or math.floor(clock.now()))
  core.log = self.is_durable and require("eddy.window.log").new(core, self.prefix, number or last_core_number)
  core:follow(self.cores[#self.cores])
  self.cores[#self.cores + 1] = core
  return core
end

---Takes up what a reload has declared, and drops the retired cores that have finished.
---@private
function Operator:review_cores()
  local cores, definition = self.cores, not self.member.is_retired and self.spec.definition
  local last = cores[#cores]
  local has_changed = last and not last.is_retired and last.definition ~= definition
  -- The events that were read for the former definition are still its own, if they lack what the new one reads.
  if has_changed and definition and self.member.has_partial_events then
    has_changed = compare.is_same(definition.needed_fields, last.definition.needed_fields)
  end
  if has_changed then
    if definition and definitions.continues(definition, last.definition) then
      last:redefine(definition)
    else
      last:retire()
    end
  end
  if definition and (not last or last.is_retired) then self:add_core(definition) end
  for place = #cores, 1, -1 do
    local core = cores[place]
    if core.is_retired and core.status.open_count == 0 then
      if cores[place + 1] then cores[place + 1]:follow(cores[place - 1]) end
      if core.log then core.log:remove(self.removals) end
      table.remove(cores, place):close()
    end
  end
end

function Operator:count_open()
  local count = 0
  for _, core in ipairs(self.cores) do
    count = count + core.status.open_count
  end
  local change = count - self.open_count
  if change == 0 then return end
  self.open_count, self.open_series[0], all_open = count, self.open_series[0] + change, all_open + change
  C.counter_add(self.member.counts, change)
  self.member.counts[1] = 1
end

---@return integer # what all the windows and joins of this cell hold
function Operator:count_all_open() return all_open end

---@param count integer
function Operator:count_rows(count)
  self.rows_series[0], self.member.counts[1] = self.rows_series[0] + count, 1
end

---@param verb string
---@param value any
---@param place? string
function Operator:trace(verb, value, place)
  local notify = self.spec.progress.notify
  if notify then notify(place and self.spec.name .. ": " .. place or self.spec.name, verb, value) end
end

---@return boolean # whether rows may go to the output as JSON text
function Operator:takes_lines() return not self.spec.progress.notify and self.output:takes_lines() end

---@param value any
---@param time number
---@return eddy.Error? # if it is not JSON
function Operator:write(value, time)
  self:trace("result", value)
  local ok, err = xpcall(self.output.write, errors.capture, self.output, value, time)
  return not ok and errors.capture(err) or nil
end

---@param events any `const struct timed_events *`
---@param place integer
---@return any
function Operator:build_event(events, place)
  local event = events.batch.events + events.first + place
  return (native.unpack(events.batch.packed + event.packed_start, event[1].packed_start - event.packed_start))
end

---@param events any
---@param place integer
---@return any
local function id_of(events, place)
  local event = events.batch.events[events.first + place]
  if not events.has_ids or event.text_size == 0 then return event.line end
  return (native.unpack(events.batch.text + event.text_start, event.text_size))
end

---@private
---@param events any
---@param place integer
---@return string
function Operator:place_of(events, place)
  local origin = self.output.origins.list[events.stamps[place].origin]
  return contract.place(origin.name, origin.unit, (event_id.split(id_of(events, place))))
end

---@param events any
---@param place integer
---@param err eddy.Error
function Operator:fail_event(events, place, err)
  if self.spec.progress.notify then self:trace("failed", err, self:place_of(events, place)) end
  self.member.counts[1] = 1
  self.output:fail(false, err, self:build_event(events, place), events.stamps[place].origin, id_of(events, place))
end

---@param row table
---@param err eddy.Error
function Operator:fail_row(row, err)
  self:trace("failed", err)
  registry.count("window_failures_total", self.spec.name)
  self.output:fail(
    "a row of " .. self.spec.what:gsub("%%", "%%%%"),
    err,
    row,
    self.origin,
    self.rows_series[0],
    { row_of = self.spec.name }
  )
end

---Closes the cores' windows in the order of their deadlines.
---@private
---@param time number
---@param floor number
---@return boolean done
function Operator:advance_together(time, floor)
  local deadline = self.cores[2] and self:next_deadline() or time
  repeat
    deadline = math.min(deadline, time)
    for _, core in ipairs(self.cores) do
      if not core:advance(deadline, floor) then return false end
    end
    local is_last = deadline == time
    deadline = self:next_deadline()
  until is_last
  return true
end

---@private
---@param events any
---@param place integer
---@param floor number
---@return boolean done
function Operator:take_one(events, place, floor)
  if not self:advance_together(events.stamps[place].time, floor) then return false end
  local is_taken, is_traced = false, self.spec.progress.notify
  if is_traced then self:trace("event", self:build_event(events, place), self:place_of(events, place)) end
  for _, core in ipairs(self.cores) do
    local before = core.status.taken_count
    local done, has_failed = core:take(events, place, 1, floor)
    if has_failed or not done then return done end
    is_taken = is_taken or core.status.taken_count > before
  end
  if is_traced and not is_taken then self:trace("passed over", nil, self:place_of(events, place)) end
  return true
end

function Operator:take(events, floor)
  ---@cast events any
  if self.is_cut_off then return false end
  self:review_cores()
  self.origin = events.stamps[events.count - 1].origin
  if #self.cores == 1 and not self.spec.progress.notify then
    self.is_cut_off = not self.cores[1]:take(events, 0, events.count, floor)
  else
    for place = 0, events.count - 1 do
      self.is_cut_off = self.is_cut_off or not self:take_one(events, place, floor)
    end
  end
  return not self.is_cut_off
end

function Operator:advance(time, floor)
  if self.is_cut_off then return false end
  self:review_cores()
  self.is_cut_off = not self:advance_together(time, floor)
  return not self.is_cut_off
end

function Operator:finish()
  for _, core in ipairs(self.cores) do
    if core.definition.shape == "whole" then
      self.is_cut_off = self.is_cut_off or not core:advance(math.huge, -math.huge)
    end
  end
  return not self.is_cut_off
end

function Operator:next_deadline()
  local deadline = math.huge
  for _, core in ipairs(self.cores) do
    deadline = math.min(deadline, core:next_deadline())
  end
  return deadline
end

---A row's time is the last millisecond before its window closed.
function Operator:earliest_result(time)
  local earliest = time
  for _, core in ipairs(self.cores) do
    local shape = core.definition.shape
    local own = shape == "session" and time - 1 or (shape == "tumbling" or shape == "hopping") and math.floor(time)
    earliest = math.min(earliest, own or time, core.running_at)
  end
  return earliest
end

function Operator:is_saturated() return false end

function Operator:refresh() self:review_cores() end

function Operator:restore(state, wanted)
  local present = self.spec.definition
  local all = wanted[1] and require("eddy.window.log").read_all(state, self.prefix) or {}
  for place, stored in ipairs(all) do
    local header = stored.header or errors.raise("invalid", "the stored state of %s is corrupt", self.spec.what)
    local goes_on = place == #all and not header.is_retired and definitions.fits(header.description, present)
    local definition = goes_on and present or definitions.revive(header.description, header.fingerprints or {}, present)
    local core = self:add_core(definition, stored.number)
    core.log:restore(stored, self.spec.what)
    if not goes_on then core:retire() end
    if definition.lost and core.status.open_count > 0 then
      local text = "%s: the rows of the windows that are open leave out %s, whose code the app no longer has"
      require("eddy.runtime.log").warn(text:format(self.spec.what, table.concat(definition.lost, " and ")))
    end
  end
  self:count_open()
end

function Operator:cut()
  -- Its state has moved past rows that were never given.
  if self.is_cut_off then error(require("eddy.runtime.lifecycle").cancellation()) end
  self:review_cores()
  local rows = self.removals
  self.removals = {}
  if self.sends then self.sends:cut() end
  for _, core in ipairs(self.cores) do
    core.log:cut(rows)
  end
  return rows
end

function Operator:confirm()
  if self.sends then self.sends:confirm() end
end

function Operator:close()
  while self.cores[1] do
    table.remove(self.cores):close()
  end
  self:count_open()
  self.is_cut_off, self.spec.operators[self] = true, nil
end

---@param key? any
---@param limit integer
---@param rows table[] gains rows, until it has that many
function Operator:list(key, limit, rows)
  for _, core in ipairs(self.cores) do
    core:list(key, limit, rows)
  end
end

return Operator
