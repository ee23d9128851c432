-- Reads an event's time, as epoch milliseconds.
local errors = require "eddy.base.errors"
local field = require "eddy.value.field"
local integer = require "eddy.value.integer"

local floor, byte = math.floor, string.byte

local time = {}

local DASH, COLON, DOT, PLUS, ZERO = byte("-:.+0", 1, 5)
local SEPARATORS = { [byte "T"] = true, [byte "t"] = true, [byte " "] = true }
local UTC = { [byte "Z"] = true, [byte "z"] = true }
local DAYS = { 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31 }

---@param text string
---@param at integer
---@return number # NaN if it is none
local function digit(text, at)
  local value = (byte(text, at) or 0) - ZERO
  return value >= 0 and value <= 9 and value or 0 / 0
end

---@param text string
---@param at integer
---@return number
local function two_digits(text, at) return 10 * digit(text, at) + digit(text, at + 1) end

---@param year number
---@param month number
---@param day number
---@return number? days since 1970; nil if there is no such date
local function days_of(year, month, day)
  local is_leap = year % 4 == 0 and (year % 100 ~= 0 or year % 400 == 0)
  if not (year >= 0 and day >= 1 and day <= (DAYS[month] or 0)) or month == 2 and day == 29 and not is_leap then
    return nil
  end
  -- In a year that starts in March the leap day comes last, and five months always have 153 days.
  local years, months = month > 2 and year or year - 1, (month + 9) % 12
  local leap_days = floor(years / 4) - floor(years / 100) + floor(years / 400)
  return 365 * years + leap_days + floor((153 * months + 2) / 5) + day - 719469
end

---@param text string
---@param at integer
---@return number? minutes ahead of UTC
local function offset_of(text, at)
  local sign = byte(text, at)
  if UTC[sign] then return at == #text and 0 or nil end
  local minutes_at = byte(text, at + 3) == COLON and at + 4 or at + 3
  local hours, minutes = two_digits(text, at + 1), two_digits(text, minutes_at)
  if not ((sign == PLUS or sign == DASH) and minutes_at + 1 == #text and hours < 24 and minutes < 60) then
    return nil
  end
  return (sign == PLUS and 1 or -1) * (60 * hours + minutes)
end

---@param text string such as "2026-03-01T12:00:00.250Z"; the offset may lack its colon
---@return number? milliseconds
function time.parse(text)
  if byte(text, 5) ~= DASH or byte(text, 8) ~= DASH or not SEPARATORS[byte(text, 11)] then return nil end
  if byte(text, 14) ~= COLON or byte(text, 17) ~= COLON then return nil end
  local days = days_of(100 * two_digits(text, 1) + two_digits(text, 3), two_digits(text, 6), two_digits(text, 9))
  local hour, minute, second = two_digits(text, 12), two_digits(text, 15), two_digits(text, 18)
  local at, nanoseconds, weight = 20, 0, 1e9
  if byte(text, at) == DOT and digit(text, at + 1) >= 0 then
    at = at + 1
    while digit(text, at) >= 0 do
      weight = weight / 10
      nanoseconds, at = nanoseconds + digit(text, at) * weight, at + 1
    end
  end
  local offset = offset_of(text, at)
  if not (days and offset and hour < 24 and minute < 60 and second <= 60) then return nil end
  return (((days * 24 + hour) * 60 + minute - offset) * 60 + second) * 1000 + nanoseconds / 1e6
end

local PER_MILLISECOND = { ms = 1, us = 1e3, ns = 1e6 }

---@param value any a number or a 64-bit integer
---@param unit? string
---@return number? milliseconds
---@return string? likely_unit if with none given it seems not to be in milliseconds
local function of_number(value, unit)
  local number = tonumber(value) --[[@as number]]
  if number ~= number or math.abs(number) == math.huge then return nil end
  -- 1.005 s is 1005 ms, not 1004.9999999999999.
  if unit == "s" then return floor(number * 1e6 + 0.5) / 1e3 end
  if unit then
    local rest = value % PER_MILLISECOND[unit]
    return tonumber((value - rest) / PER_MILLISECOND[unit]) + tonumber(rest) / PER_MILLISECOND[unit]
  end
  if number > 1e14 then return nil, number > 1e17 and "ns" or "us" end
  if number >= 1e9 and number <= 1e10 then return nil, "s" end
  return number
end

local UNIT_NAMES = { s = "seconds", us = "microseconds", ns = "nanoseconds" }

---@param path eddy.Field
---@param value any
---@param likely_unit? string
---@return eddy.Error
local function unreadable(path, value, likely_unit)
  local subject = type(path) == "string" and "the time field " .. field.name(path) or "the time that the function gave"
  if value == nil then return errors.bare("invalid", subject .. " is missing") end
  local shown = type(value) == "number" and ("%.17g"):format(value) or errors.show(value):gsub("U?LL$", "")
  local advice = "which is neither epoch milliseconds nor an RFC 3339 time such as 2026-03-01T12:00:00Z"
  if likely_unit then
    local format = 'which looks like %s, not milliseconds; give the rule unit = "%s", or "ms" if it is'
    advice = format:format(UNIT_NAMES[likely_unit], likely_unit)
  elseif type(value) == "string" and time.parse(value .. "Z") then
    advice = "which lacks the time zone that an RFC 3339 time ends in, such as Z or +01:00"
  end
  return errors.bare("invalid", ("%s is %s, %s"):format(subject, shown, advice))
end

---@param value any
---@param path eddy.Field where it came from
---@param unit? string
---@return number? milliseconds
---@return eddy.Error? err
function time.of(value, path, unit)
  local milliseconds, likely_unit
  if type(value) == "string" then
    milliseconds = time.parse(value)
  elseif type(value) == "number" or integer.kind_of(value) then
    milliseconds, likely_unit = of_number(value, unit)
  end
  if milliseconds then return milliseconds end
  return nil, unreadable(path, value, likely_unit)
end

return time
