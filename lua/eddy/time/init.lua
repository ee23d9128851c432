-- `eddy.time`: reads, writes and takes apart times, which are epoch milliseconds.
local calendar = require "eddy.time.calendar"
local duration = require "eddy.base.duration"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local options = require "eddy.base.options"
local zones = require "eddy.base.zone"
local C = require("eddy.base.host").bind("base/zone", "value/time_text")

local floor = math.floor
local DAY_MS, NAN = calendar.DAY_MS, 0 / 0

local time = {}

local INSTANT = options.satisfying(
  "epoch milliseconds",
  function(value) return type(value) == "number" and math.abs(value) <= C.ZONE_MOST_DAYS * DAY_MS end
)

---@param what string
---@param name any
---@return eddy.Zone? # nil for UTC
local function zone_named(what, name)
  if name == nil then return nil end
  return zones.load(name) or options.argument(what .. ": the zone", zones.load, name)
end

---@type table<string, boolean>
local sound_formats = {}

local PARSE_OPTIONS = { format = zones.check_format, zone = zones.load }

---@param given any
---@return string? format
---@return eddy.Zone? zone
local function read_options(given)
  if given == nil then return nil, nil end
  -- The full check costs more than reading the time, so it is made once for each format.
  local format, name = type(given) == "table" and given.format, type(given) == "table" and given.zone
  local count = 0
  for _ in pairs(type(given) == "table" and given or {}) do
    count = count + 1
  end
  local zone = name and zones.load(name)
  if count > 0 and count == (sound_formats[format] and 1 or 0) + (zone and 1 or 0) then
    return format or nil, zone or nil
  end
  local checked = options.check("eddy.time.parse", given, PARSE_OPTIONS)
  if checked.format then sound_formats[checked.format] = true end
  return checked.format, checked.zone
end

---@param text string
---@return number? # milliseconds, if the text is a number that can only be that
local function read_number(text)
  local number = text:find "^%-?%d+%.?%d*$" and tonumber(text)
  return number and math.abs(number) <= 1e14 and (number < 1e9 or number > 1e10) and number or nil
end

---Raises `invalid` if the text is no time.
---@param text string
---@param given? { format?: string, zone?: string } `zone` is for a text that names none; default UTC
---@return number milliseconds
function time.parse(text, given)
  if type(text) ~= "string" then options.argument("eddy.time.parse: the text", options.string, text) end
  local format, zone = read_options(given)
  local instant = format and C.zone_parse(zone, format, text, #text, NAN) or C.time_parse(text, #text, zone, NAN)
  if instant == instant then return instant end
  if format then
    errors.raise("invalid", "eddy.time.parse: %s does not fit %s", errors.show(text), errors.show(format))
  end
  local advice = 'give its format, such as { format = "%d.%m.%Y %H:%M" }, or "%s" for epoch seconds'
  return read_number(text)
    or errors.raise("invalid", "eddy.time.parse: %s is no known time; %s", errors.show(text), advice)
end

local capacity = 256
local buffer = ffi.new("char[?]", capacity)

---@param instant number
---@param format? string strftime's; default RFC 3339, with milliseconds unless they are 0
---@param zone_name? string default UTC
---@return string
function time.format(instant, format, zone_name)
  options.argument("eddy.time.format: the time", INSTANT, instant)
  local zone = zone_named("eddy.time.format", zone_name)
  if format == nil then
    local is_whole, is_utc = instant % 1000 < 1, zone == nil or zone_name == "UTC"
    format = (is_whole and "%E4Y-%m-%dT%H:%M:%S" or "%E4Y-%m-%dT%H:%M:%S.%L") .. (is_utc and "Z" or "%Ez")
  end
  options.argument("eddy.time.format: the format", options.name, format)
  local size = tonumber(C.zone_format(zone, format, instant, buffer, capacity)) --[[@as integer]]
  if size <= capacity then return ffi.string(buffer, size) end
  local larger = ffi.new("char[?]", size)
  return ffi.string(larger, C.zone_format(zone, format, instant, larger, size))
end

---@class eddy.TimeFields
---@field year integer
---@field month integer from 1
---@field day integer from 1
---@field hour integer
---@field minute integer
---@field second integer
---@field millisecond number
---@field weekday integer 1 for Monday to 7 for Sunday
---@field yearday integer from 1
---@field offset integer milliseconds ahead of UTC
---@field dst boolean whether daylight saving is in force

local offset = ffi.new "struct zone_offset" --[[@as any]]

---@param instant number
---@param zone_name? string default UTC
---@return eddy.TimeFields
function time.fields(instant, zone_name)
  options.argument("eddy.time.fields: the time", INSTANT, instant)
  C.zone_offset_at(zone_named("eddy.time.fields", zone_name), instant, offset)
  local local_time = instant + offset.seconds * 1000
  local days, rest = floor(local_time / DAY_MS), local_time % DAY_MS
  local year, month, day = calendar.date_of(days)
  return {
    year = year,
    month = month,
    day = day,
    hour = floor(rest / 3600000),
    minute = floor(rest / 60000) % 60,
    second = floor(rest / 1000) % 60,
    millisecond = rest % 1000,
    weekday = calendar.weekday_of(days),
    yearday = days - calendar.days_of(year, 1, 1) + 1,
    offset = offset.seconds * 1000,
    dst = offset.is_daylight_saving,
  }
end

---The first day of each period, from any day in it.
---@type table<string, fun(days: integer): integer>
local PERIODS = {
  week = function(days) return days - calendar.weekday_of(days) + 1 end,
  month = function(days) return days - select(3, calendar.date_of(days)) + 1 end,
  year = function(days) return calendar.days_of(calendar.date_of(days), 1, 1) end,
}

---The start of the period that holds the time, by the zone's clocks.
---@param instant number
---@param size eddy.Duration|"week"|"month"|"year"
---@param zone_name? string default UTC
---@return number milliseconds
function time.floor(instant, size, zone_name)
  options.argument("eddy.time.floor: the time", INSTANT, instant)
  local zone = zone_named("eddy.time.floor", zone_name)
  if PERIODS[size] then
    return (C.zone_first_instant(zone, PERIODS[size](floor(C.zone_to_local(zone, instant) / DAY_MS)) * DAY_MS))
  end
  local size_ms = duration.parse(size)
  if not (size_ms and size_ms > 0 and size_ms <= C.ZONE_MOST_DAYS * DAY_MS) then
    local format = 'eddy.time.floor: the size must be a duration above 0, "week", "month" or "year"; got %s'
    errors.raise("invalid", format, errors.show(size))
  end
  return (C.zone_floor(zone, instant, size_ms))
end

return time
