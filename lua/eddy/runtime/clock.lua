-- The cell's time, real or virtual, and alarms on it.
local cell = require "eddy.runtime.cell"
local C = require("eddy.base.host").bind "base/clock"

local handle, floor = cell.handle, math.floor

local clock = {}

local virtual_start = 0

---The time that deadlines are given in, in milliseconds. It never goes back.
---@return number
function clock.steady() return (C.cell_time_ms(handle)) end

---Epoch milliseconds; under the virtual clock, milliseconds since the start.
---@return number
function clock.now() return cell.is_virtual and C.cell_time_ms(handle) - virtual_start or floor(C.clock_epoch_ms()) end

---Makes the virtual `now` 0 again.
function clock.restart() virtual_start = C.cell_time_ms(handle) end

---Real, monotonic, fractional milliseconds, for measuring.
---@return number
function clock.real() return (C.clock_monotonic_ms()) end

---@alias eddy.Alarm integer reused once it has rung or been cleared: forget it then

---@type table<eddy.Alarm, function|false>, table<eddy.Alarm, any>
local callbacks, arguments = {}, {}

---@generic T
---@param deadline number as `clock.steady`
---@param callback fun(argument: T) runs outside any handler: it must not wait, raise or call the user's code
---@param argument? T
---@param weak? boolean the process may end before it rings
---@return eddy.Alarm
function clock.alarm_at(deadline, callback, argument, weak)
  local alarm = C.cell_add_timer(handle, deadline, not weak)
  callbacks[alarm], arguments[alarm] = callback, argument or false
  return alarm
end

---As `alarm_at`, counted from now.
---@generic T
---@param delay_ms number
---@param callback fun(argument: T)
---@param argument? T
---@param weak? boolean
---@return eddy.Alarm
function clock.alarm(delay_ms, callback, argument, weak)
  return clock.alarm_at(C.cell_time_ms(handle) + delay_ms, callback, argument, weak)
end

---@param alarm eddy.Alarm one that has not rung
function clock.clear(alarm)
  C.cell_remove_timer(handle, alarm)
  callbacks[alarm], arguments[alarm] = false, false
end

---Rings the earliest alarm if it was due when this turn began.
---@return boolean rang
function clock.ring_next()
  local alarm = C.cell_take_due_timer(handle)
  if alarm == 0 then return false end
  local callback, argument = callbacks[alarm], arguments[alarm]
  callbacks[alarm], arguments[alarm] = false, false
  ---@cast callback function
  callback(argument)
  return true
end

---The first tick after now, of ticks `interval` apart from `last`. Missed ticks are skipped, and none drifts.
---@param last number
---@param interval number
---@return number
function clock.next_tick(last, interval)
  return last + (floor(math.max(clock.steady() - last, 0) / interval) + 1) * interval
end

---The pause before try number `failures` + 1: it doubles from `first_ms` up to `most_ms`.
---@param first_ms number
---@param failures integer
---@param most_ms number
---@return number
function clock.backoff(first_ms, failures, most_ms)
  return math.min(first_ms * 2 ^ math.min(failures - 1, 40), math.max(most_ms, first_ms))
end

return clock
