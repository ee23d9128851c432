-- A cron expression, and the instants at which it is due.
--
-- Where the clocks change, a schedule that names its hours runs once: a time that is shown twice counts the first time,
-- and one that is skipped is read by the old offset, so 02:30 becomes 03:30. A schedule for every hour follows the
-- clocks as they go, so it runs in both of the hours that are shown twice.
local calendar = require "eddy.time.calendar"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local C = require("eddy.base.host").bind "base/zone"

local floor = math.floor
local DAY_MS = calendar.DAY_MS
-- The 29th of February falls on a given weekday at least once in 40 years.
local MOST_DAYS_APART = 41 * 366

local SHORTHANDS = {
  ["@hourly"] = "0 * * * *",
  ["@daily"] = "0 0 * * *",
  ["@midnight"] = "0 0 * * *",
  ["@weekly"] = "0 0 * * 0",
  ["@monthly"] = "0 0 1 * *",
  ["@yearly"] = "0 0 1 1 *",
  ["@annually"] = "0 0 1 1 *",
}

---@alias eddy.CronColumn { name: string, least: integer, most: integer, names?: string }

---@type eddy.CronColumn[]
local COLUMNS = {
  { name = "second", least = 0, most = 59 },
  { name = "minute", least = 0, most = 59 },
  { name = "hour", least = 0, most = 23 },
  { name = "day", least = 1, most = 31 },
  { name = "month", least = 1, most = 12, names = "jan feb mar apr may jun jul aug sep oct nov dec" },
  { name = "weekday", least = 0, most = 7, names = "sun mon tue wed thu fri sat" },
}

---@param column eddy.CronColumn
---@param word string
---@return integer?
local function value_of(column, word)
  local place = column.names and word:find "^%a%a%a$" and column.names:find(word:lower(), 1, true)
  local value = place and column.least + (place - 1) / 4 or word:find "^%d+$" and tonumber(word)
  return value and value >= column.least and value <= column.most and value or nil
end

---@param column eddy.CronColumn
---@param text string such as "1-5", "*/10" or "mon,wed"
---@return table<integer, boolean>? allowed nil if it is malformed
local function parse_column(column, text)
  local allowed = {}
  for item in (text .. ","):gmatch "(.-)," do
    local range, step = item:match "^(.*)/(%d+)$"
    range = range or item
    local from, to = range:match "^(%w+)%-(%w+)$"
    local first, last = value_of(column, from or range), value_of(column, to or range)
    if range == "*" then first = column.least end
    if range == "*" or step and not to then last = column.most end
    -- Sunday is both 0 and 7, as in "fri-sun".
    if column.name == "weekday" and to and last == 0 and first ~= 0 then last = 7 end
    step = tonumber(step) or 1
    if not (first and last and first <= last and step >= 1 and step <= column.most + 1) then return nil end
    for value = first, last, step do
      allowed[value] = true
    end
  end
  return allowed
end

---@class eddy.Schedule
---@field private zone? eddy.Zone
---@field private allowed table<string, table<integer, boolean>> by the column's name
---@field private takes_either_day boolean both the day and the weekday are given, and either will do
---@field private is_hourly boolean
local Schedule = {}
Schedule.__index = Schedule

---@private
---@param days integer
---@return boolean
function Schedule:has_day(days)
  local allowed, weekday = self.allowed, calendar.weekday_of(days)
  local _, month, day = calendar.date_of(days)
  local by_day, by_weekday = allowed.day[day], allowed.weekday[weekday] or allowed.weekday[weekday % 7]
  return allowed.month[month] and (by_day and by_weekday or self.takes_either_day and (by_day or by_weekday)) or false
end

---@private
---@param from number a local time
---@return number? # the first local time from then on that the expression names
function Schedule:next_local(from)
  local allowed, second = self.allowed, math.ceil(from / 1000)
  local last = second + MOST_DAYS_APART * 86400
  while second < last do
    local unit = not self:has_day(floor(second / 86400)) and 86400
      or not allowed.hour[floor(second / 3600) % 24] and 3600
      or not allowed.minute[floor(second / 60) % 60] and 60
      or not allowed.second[second % 60] and 1
    if not unit then return second * 1000 end
    second = (floor(second / unit) + 1) * unit
  end
end

local instants = ffi.new "struct zone_instants" --[[@as any]]

---@private
---@param local_time number
---@param after number
---@return number # the first instant after `after` at which that local time is due; infinity if none
function Schedule:due_at(local_time, after)
  C.zone_instants_of(self.zone, local_time, instants)
  if self.is_hourly and instants.before > instants.after then return math.huge end
  if instants.before > after then return instants.before end
  return self.is_hourly and instants.after > after and instants.after or math.huge
end

---@private
---@param instant number
---@return number least milliseconds ahead of UTC, in the hours around it
---@return number most
function Schedule:offsets_around(instant)
  local early, late = instant - DAY_MS / 4, instant + DAY_MS / 4
  early, late = C.zone_to_local(self.zone, early) - early, C.zone_to_local(self.zone, late) - late
  return math.min(early, late), math.max(early, late)
end

---@param after number epoch milliseconds
---@return number # the first instant after it that is due
function Schedule:next(after)
  -- Around a change of the clocks, local times are not in the order of their instants.
  local best, local_time = math.huge, self:next_local(after + self:offsets_around(after))
  repeat
    best = math.min(best, self:due_at(local_time --[[@as number]], after))
    local_time = self:next_local(local_time + 1)
  until best < math.huge and local_time > best + select(2, self:offsets_around(best))
  return best
end

---@param after number
---@param now number
---@return number? # the last instant that is due after `after` and not after `now`
function Schedule:last_between(after, now)
  local due = self:next(after)
  if due > now then return nil end
  -- Halves the span, since every second of a long outage may be due.
  while now - due >= 1000 do
    local middle = floor((due + now) / 2)
    local following = self:next(middle)
    if following <= now then
      due = following
    else
      now = middle
    end
  end
  return due
end

---Raises `invalid` if the expression is malformed or is never due.
---@param what string
---@param text string
---@param zone? eddy.Zone
---@return eddy.Schedule
function Schedule.new(what, text, zone)
  local function refuse(fault) errors.raise("invalid", "%s: %s %s", what, errors.show(text), fault) end
  local words, allowed = {}, {}
  for word in (SHORTHANDS[text] or text):gmatch "%S+" do
    words[#words + 1] = word
  end
  if #words == 5 then table.insert(words, 1, "0") end
  if #words ~= 6 then refuse 'needs five fields: minute, hour, day, month and weekday, as in "0 2 * * *"' end
  for index, column in ipairs(COLUMNS) do
    local fault = "has the %s %s, which is not *, a number from %d to %d, or a range, step or list of those"
    allowed[column.name] = parse_column(column, words[index])
      or refuse(fault:format(column.name, errors.show(words[index]), column.least, column.most))
  end
  local self = setmetatable({
    zone = zone,
    allowed = allowed,
    takes_either_day = not words[4]:find "^%*" and not words[6]:find "^%*",
    is_hourly = true,
  }, Schedule)
  for hour = 0, 23 do
    self.is_hourly = self.is_hourly and allowed.hour[hour] or false
  end
  if not self:next_local(0) then refuse "names a date that never comes" end
  return self
end

return Schedule
