-- Times that begin with the year agree with a plain reading that leaves the calendar to the C library.
local expect = require "expect"
local ffi = require "ffi"
local time = require "eddy.time"

ffi.cdef [[
  struct fuzzed_tm { int second, minute, hour, day, month, year, rest[10]; };
  long timegm(struct fuzzed_tm *parts);
]]

local UTC_NAMES = { Z = true, z = true, UT = true, UTC = true, GMT = true }
local MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"

---@param text string what follows the time of day
---@return number? seconds east of UTC
local function offset_of(text)
  local zone = text:match "^ ?(.*)$"
  if text == "" or UTC_NAMES[zone] then return 0 end
  zone = zone:match "^UTC(.*)$" or zone:match "^GMT(.*)$" or zone
  zone = zone:match "^(.*) %a+$" or zone:match "^(.*) %(%a+%)$" or zone
  local sign, hours, minutes = zone:gsub("^[+-]%d%d$", "%000"):match "^([+-])(%d%d):?(%d%d)$"
  if not sign or hours > "23" or minutes > "59" then return nil end
  return (sign .. "60") * (hours * 60 + minutes)
end

---@param text string
---@return number? milliseconds
local function reference(text)
  local year, _, month, day, clock = text:match "^(%d%d%d%d)([-/])(%d%d)%2(%d%d)(.*)$"
  if not year then return nil end
  local hour, minute, rest = (clock == "" and "T00:00" or clock):match "^[Tt ](%d%d):(%d%d)(.*)$"
  if not hour then return nil end
  local seconds = rest:match "^:%d%d[.,]%d+" or rest:match "^:%d%d" or ""
  local second, nanoseconds = tonumber(seconds:sub(2, 3)) or 0, (seconds:sub(5) .. "000000000"):sub(1, 9)
  local offset = offset_of(rest:sub(#seconds + 1))
  if not offset or hour > "23" or minute > "59" or second > 60 then return nil end
  local date = ffi.new("struct fuzzed_tm", { day = day + 0, month = month - 1, year = year - 1900 })
  local midnight = tonumber(ffi.C.timegm(date))
  if date.day ~= day + 0 or date.month ~= month - 1 then return nil end
  return (midnight + hour * 3600 + minute * 60 + second - offset) * 1000 + nanoseconds / 1e6
end

---The other two spellings that are read without a format.
---@param text string
---@return boolean
local function is_number_or_names_month(text)
  if text:find "^%d%d%d%d[-/]" then return false end
  for month in MONTHS:gmatch "%a+" do
    if text:lower():find(month, 1, true) then return true end
  end
  return text:find "^%-?%d+%.?%d*$" ~= nil
end

return {
  seeds = {
    "2026-03-01T12:00:00.250Z",
    "2000-02-29 23:59:60-0530",
    "0001-12-31t00:00:00.123456789+14:00",
    "2026/03/01 12:00 GMT+01 (CET)",
    "2026-03-01T12:00.5Z",
  },
  words = "1900-02-29 2100-02-28 0000-01-01 9999-12-31 UTC",
  check = function(input)
    local ok, got = expect.clean(time.parse, input)
    if is_number_or_names_month(input) then return end
    local wanted = reference(input)
    expect.same(ok, wanted ~= nil)
    assert(not wanted or math.abs(got - wanted) <= 1e-9 + math.abs(wanted) * 2 ^ -52, "it is another time")
  end,
}
