-- The options that say how an operator reads time. docs/time.md describes them.
local duration = require "eddy.base.duration"
local errors = require "eddy.base.errors"
local field = require "eddy.value.field"
local options = require "eddy.base.options"

local settings = {}

---@class eddy.TimeOptions
---@field time? eddy.Field gives a number or a date and time as text; default: the time of arrival
---@field unit? "ms"|"s"|"us"|"ns" of a time that is a number
---@field zone? string for times that name none; default "UTC"
---@field time_format? string such as "%d.%m.%Y %H:%M"
---@field lateness? eddy.Duration|"all" events within this span are sorted; default: 100,000 events, or one live second
---@field advance_after? eddy.Duration|false the silence after which time goes on by the real clock; default "1m"
---@field max_ahead? eddy.Duration|false how far one event may move its input's clock; default "1h"

---The options with their defaults. Durations are milliseconds, and `false` and "all" are infinite.
---@class eddy.Timing
---@field time? eddy.Field
---@field unit? string
---@field zone? string
---@field time_format? string
---@field lateness? number
---@field advance_after number
---@field max_ahead number
---@field read? fun(event: any): any, eddy.Error?

---@type table<string, eddy.Check>
settings.SCHEMA = {
  time = field.check,
  unit = options.one_of("ms", "s", "us", "ns"),
  zone = function(value) return require("eddy.base.zone").check_name(value) end,
  time_format = function(value) return require("eddy.base.zone").check_format(value) end,
  lateness = function(value)
    return value == "all" and math.huge or duration.parse(value), duration.EXPECTED .. ', or "all"'
  end,
  advance_after = options.or_false(options.duration),
  max_ahead = options.or_false(options.duration),
}

---@param value? number|false
---@param default number
---@return number
local function limit_of(value, default) return value == false and math.huge or value or default end

---@param what string names the operator
---@param checked table its options, after SCHEMA
---@param read? fun(event: any): any, eddy.Error? calls a `time` that is a function, and gives its error
---@return eddy.Timing
function settings.new(what, checked, read)
  for _, name in ipairs { "unit", "lateness", "time_format", "max_ahead" } do
    if checked[name] and not checked.time then
      errors.raise("invalid", "%s: %s needs time, the field that holds it", what, name)
    end
  end
  return {
    time = checked.time,
    unit = checked.unit,
    zone = checked.zone,
    time_format = checked.time_format,
    lateness = checked.lateness,
    advance_after = limit_of(checked.advance_after, 60000),
    max_ahead = limit_of(checked.max_ahead, 3600000),
    read = checked.time and (read or field.reader(checked.time)),
  }
end

---Whether times that were read in one way can be compared with those read in the other. Any two functions are alike.
---@param one eddy.Timing
---@param other eddy.Timing
---@return boolean
function settings.read_alike(one, other)
  local are_functions = one.time and other.time and type(one.time) ~= "string" and type(other.time) ~= "string"
  return (one.time == other.time or are_functions or false) and one.unit == other.unit and one.zone == other.zone
end

---Whether one stage can serve both.
---@param one eddy.Timing
---@param other eddy.Timing
---@return boolean
function settings.are_equal(one, other)
  for name in pairs(settings.SCHEMA) do
    if one[name] ~= other[name] then return false end
  end
  return true
end

return settings
