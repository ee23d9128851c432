-- Reads the times of a batch's events. The host reads a field; Lua calls a function, and explains a faulty time.
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local field = require "eddy.value.field"
local integer = require "eddy.value.integer"
local message = require "eddy.value.message"
local C = require("eddy.base.host").bind("stream/batch", "stream/time")

local NAN = 0 / 0
local UNITS = { s = C.TIME_UNIT_S, ms = C.TIME_UNIT_MS, us = C.TIME_UNIT_US, ns = C.TIME_UNIT_NS }
local UNIT_NAMES = { s = "seconds", us = "microseconds", ns = "nanoseconds" }

---@alias eddy.RefuseEvent fun(index: integer, err: eddy.Error)

---@class eddy.TimeReader
---@field private timing eddy.Timing
---@field private handle ffi.cdata*
local Reader = {}
Reader.__index = Reader

---@param timing eddy.Timing one that has a `time`
---@return eddy.TimeReader
function Reader.new(timing)
  local path = type(timing.time) == "string" and timing.time or nil
  local zone = timing.zone and require("eddy.base.zone").load(timing.zone)
  local handle = C.time_reader_new(path, UNITS[timing.unit] or C.TIME_UNIT_UNKNOWN, zone, timing.time_format)
  return setmetatable({ timing = timing, handle = ffi.gc(handle, C.time_reader_free) }, Reader)
end

---@param timing eddy.Timing
---@param value any
---@return string
local function advice_for(timing, value)
  if timing.time_format then return ('which does not fit time_format = "%s"'):format(timing.time_format) end
  local number = (type(value) ~= "cdata" or integer.kind_of(value)) and tonumber(value)
  if number and number >= 1e9 and number < math.huge and not timing.unit then
    local unit = number > 1e17 and "ns" or number > 1e14 and "us" or "s"
    return ('which looks like %s, not milliseconds; give unit = "%s", or "ms" if it is'):format(UNIT_NAMES[unit], unit)
  end
  local advice = "which is neither epoch milliseconds nor a time such as 2026-03-01T12:00:00Z"
  if type(value) ~= "string" then return advice end
  if value:find "%d:%d%d.* %u%u%u%u?$" then
    return 'whose zone is not known by that name; give the place, such as zone = "Europe/Berlin"'
  end
  return advice .. '; say how it is written, such as time_format = "%d/%m/%Y %H:%M"'
end

---@param timing eddy.Timing
---@param value any
---@return eddy.Error
local function unreadable(timing, value)
  local path = timing.time
  local subject = type(path) == "string" and "the time field " .. field.name(path) or "the time that the function gave"
  if value == nil then return errors.bare("invalid", subject .. " is missing") end
  local shown = type(value) == "number" and ("%.17g"):format(value) or errors.show(value)
  return errors.bare("invalid", ("%s is %s, %s"):format(subject, shown, advice_for(timing, value)))
end

---@param value any
---@param near ffi.cdata* `double *`: the input's last time, or NaN
---@return number milliseconds NaN if there are none
---@return eddy.Error? err
function Reader:of_value(value, near)
  local time = NAN
  if type(value) == "number" and not self.timing.time_format then
    time = C.time_read_number(self.handle, value)
  elseif type(value) == "string" or type(value) == "number" or integer.kind_of(value) then
    local packed = message.to_string(value)
    time = C.time_read_packed(self.handle, packed, #packed, near)
  end
  return time, time ~= time and unreadable(self.timing, value) or nil
end

---Fills `times`, with NaN for each event that is broken, skipped or refused.
---@param batch eddy.Batch
---@param first integer
---@param count integer
---@param times ffi.cdata* `double *`
---@param near ffi.cdata* as for `of_value`
---@param refuse eddy.RefuseEvent
function Reader:read(batch, first, count, times, near, refuse)
  if C.time_read_batch(self.handle, batch.handle, first, count, times, near) == 0 then return end
  local read, events = self.timing.read, batch.events
  ---@cast read function
  for place = 0, count - 1 do
    local index = first + place
    if times[place] ~= times[place] and not (events[index].is_broken or events[index].is_skipped) then
      local value, err = read(batch:build(index))
      if not err then
        times[place], err = self:of_value(value, near)
      end
      if err then refuse(index, err) end
    end
  end
end

return Reader
