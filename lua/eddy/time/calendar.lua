-- Dates of the Gregorian calendar as days since 1970.
local ffi = require "ffi"

ffi.cdef [[
  struct calendar_date { int second, minute, hour, day, month, year, weekday, yearday, dst; long offset; char *zone; };
  void *calendar_split(const int64_t *seconds, struct calendar_date *date) asm("gmtime_r");
  int64_t calendar_join(struct calendar_date *date) asm("timegm");
]]

local DAY_SECONDS = 86400

local calendar = { DAY_MS = DAY_SECONDS * 1000 }

local seconds = ffi.new "int64_t[1]"
local date = ffi.new "struct calendar_date" --[[@as any]]

---@param days integer
---@return integer year
---@return integer month from 1
---@return integer day from 1
function calendar.date_of(days)
  seconds[0] = days * DAY_SECONDS
  ffi.C.calendar_split(seconds, date)
  return date.year + 1900, date.month + 1, date.day
end

---@param year integer
---@param month integer
---@param day integer
---@return integer days
function calendar.days_of(year, month, day)
  date.year, date.month, date.day, date.hour, date.minute, date.second = year - 1900, month - 1, day, 0, 0, 0
  return tonumber(ffi.C.calendar_join(date)) / DAY_SECONDS
end

---@param days integer
---@return integer # 1 for Monday to 7 for Sunday
function calendar.weekday_of(days) return (days + 3) % 7 + 1 end

return calendar
