-- The cell's time, real or virtual, and alarms on it.
local cell = require "eddy.runtime.cell"
local C = require("eddy.base.host").bind("base/clock", "cell/outage")

local handle, floor = cell.handle, math.floor

---What differs between the real clock and the virtual one.
---@class eddy.ClockBackend
---@field now fun(): number epoch milliseconds; under the virtual clock, milliseconds since the start
---@field epoch fun(): number for times that others read: virtual time counts from the real start
---@field from_epoch fun(epoch_ms: number): number such a time, as `now` counts
---@field outside fun(): number the latest time that an event from outside can have: any, if time is virtual
---@field idle_pause_ms number how long a source that has nothing must pause before it asks again. Only if that is 0 may
---it spin or wait at a server, since either would hold the virtual clock still
---@field first_jitter number
---@field install fun() suits Lua's own time, random numbers and `pairs` to it
local backend = require(cell.is_virtual and "eddy.runtime.virtual_clock" or "eddy.runtime.real_clock")

---@class eddy.Clock: eddy.ClockBackend
---@field restart? fun() of the virtual clock: makes `now` 0 again
local clock = require "table.clone"(backend)

---The time that deadlines are given in, in milliseconds. It never goes back.
---@return number
function clock.steady() return (C.cell_time_ms(handle)) end

---Real, monotonic, fractional milliseconds, for measuring.
---@return number
function clock.real() return (C.clock_monotonic_ms()) end

---@alias eddy.Alarm integer its number is reused once it has rung or been cleared, so do not keep it after that

---@type table<eddy.Alarm, function|false>, table<eddy.Alarm, any>
local callbacks, arguments = {}, {}
---For an alarm from `clock.timeout`: the `uptime` at which it is due.
---@type table<eddy.Alarm, number|false>
local due_uptimes = {}

-- During an outage a timeout looks this often whether it has ended. The margin absorbs rounding.
local OUTAGE_POLL_MS, MARGIN_MS = 50, 0.001

---As `steady`, but it stands still while eddy's own store or servers are out. See eddy.runtime.outage.
---@return number
function clock.uptime()
  local now = C.cell_time_ms(handle)
  return now - C.outage_total_ms(now)
end

---@generic T
---@param deadline number as `clock.steady`
---@param callback fun(argument: T) runs outside any handler: it must not wait, raise or call the user's code
---@param argument? T
---@param weak? boolean the process may end before it rings
---@return eddy.Alarm
function clock.alarm_at(deadline, callback, argument, weak)
  local alarm = C.cell_add_timer(handle, deadline, not weak)
  callbacks[alarm], arguments[alarm], due_uptimes[alarm] = callback, argument or false, false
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

---As `alarm`, for a user's timeout: the delay is counted in `uptime`.
---@generic T
---@param delay_ms number
---@param callback fun(argument: T)
---@param argument? T
---@return eddy.Alarm
function clock.timeout(delay_ms, callback, argument)
  local now = C.cell_time_ms(handle)
  local alarm = clock.alarm_at(now + delay_ms, callback, argument)
  due_uptimes[alarm] = now + delay_ms - C.outage_total_ms(now)
  return alarm
end

---@param alarm eddy.Alarm a timeout that has just been taken from the cell's timers
---@return boolean is_extended because an outage has taken some of its time
local function extend(alarm)
  local left_ms, is_out = due_uptimes[alarm] - clock.uptime(), C.outage_is_on()
  if left_ms <= MARGIN_MS and not is_out then return false end
  -- The cell reuses the slot that was freed last, so the alarm keeps its number.
  C.cell_add_timer(handle, clock.steady() + math.max(left_ms, is_out and OUTAGE_POLL_MS or 0), true)
  return true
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
  if due_uptimes[alarm] and extend(alarm) then return true end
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

local GOLDEN_RATIO, jitter = 0.6180339887498949, backend.first_jitter

---A fraction from 0 up to 1, evenly spread over the calls. It leaves the sequence of `math.random` alone.
---@return number
function clock.jitter()
  jitter = (jitter + GOLDEN_RATIO) % 1
  return jitter
end

return clock
