-- Runs a window's operator without a loop, so that a spec chooses each batch, clock, commit and crash.
local Batch = require "eddy.stream.batch"
local ffi = require "ffi"
local json = require "eddy.json"
require("eddy.base.host").bind "stream/time"

local Driven = {}
Driven.__index = Driven

function Driven.new(spec)
  local self =
    setmetatable({ store = {}, results = {}, failures = {}, origins = { list = { { name = "list" } } } }, Driven)
  self.committed = { results = 0, failures = 0 }
  self:restart(spec)
  return self
end

function Driven:is_full() return false end
function Driven:takes_lines() return true end
function Driven:write(value) self:write_lines(json.encode(value)) end
function Driven:fail(_, err, event) table.insert(self.failures, { error = err, event = event }) end

function Driven:write_lines(lines)
  for line in tostring(lines):gmatch "[^\n]+" do
    table.insert(self.results, json.decode(line))
  end
end

function Driven:list(first, last)
  local rows = {}
  for key, value in pairs(self.store) do
    rows[key] = key >= first and key <= last and value or nil
  end
  return rows
end

-- Forgets all since the last commit, as a crash would.
function Driven:restart(spec)
  if self.operator then self.operator:close() end
  for name, count in pairs(self.committed) do
    self[name] = table.move(self[name], 1, count, 1, {})
  end
  self.spec, self.counts = spec or self.spec, ffi.new "int32_t[2]"
  local member = { spec = self.spec, counts = self.counts, is_retired = false }
  self.operator = require(self.spec.module).new({ member }, { output = self, is_durable = true })
  self.operator:restore(self, { true })
end

-- Gives how many bytes it wrote.
function Driven:commit()
  local size = 0
  for key, value in pairs(self.operator:cut()) do
    self.store[key], size = value or nil, size + #(value or "")
  end
  self.committed = { results = #self.results, failures = #self.failures }
  return size
end

function Driven:stored_bytes()
  local size = 0
  for _, value in pairs(self.store) do
    size = size + #value
  end
  return size
end

-- The events have their times in `t`. The floor defaults to the last one's.
function Driven:take(events, floor)
  local batch, stamps = Batch.of_values({ name = "list" }, events, 1), ffi.new("struct time_stamp[?]", #events)
  for number, event in ipairs(events) do
    self.serial = (self.serial or 0) + 1
    stamps[number - 1] = { event.t, self.serial, 0, 1 }
  end
  local timed = ffi.new("struct timed_events", batch.handle, 0, #events, false, stamps)
  assert(self.operator:take(timed, floor or events[#events].t))
  batch:abandon()
  return stamps
end

function Driven:advance(clock, floor) assert(self.operator:advance(clock, floor or clock)) end

return Driven
