-- RFC 3339 times agree with a plain reading that leaves the calendar to the C library.
local expect = require "expect"
local ffi = require "ffi"
local time = require "eddy.rule.time"

ffi.cdef [[
  struct fuzzed_tm { int second, minute, hour, day, month, year, rest[10]; };
  long timegm(struct fuzzed_tm *parts);
]]

---@param text string
---@return number? milliseconds
local function reference(text)
  local year, month, day, hour, minute, second, rest =
    text:match "^(%d%d%d%d)-(%d%d)-(%d%d)[Tt ](%d%d):(%d%d):(%d%d)(.*)$"
  local fraction = rest and rest:match "^%.%d+" or ""
  local zone = (rest or ""):sub(#fraction + 1):gsub("^[Zz]$", "+0000")
  local sign, hours, minutes = zone:match "^([+-])(%d%d):?(%d%d)$"
  if not sign or hour > "23" or minute > "59" or second > "60" or hours > "23" or minutes > "59" then return nil end
  local date = ffi.new("struct fuzzed_tm", { day = day + 0, month = month - 1, year = year - 1900 })
  local midnight = tonumber(ffi.C.timegm(date))
  if date.day ~= day + 0 or date.month ~= month - 1 then return nil end
  local offset = (sign .. "60") * (hours * 60 + minutes)
  return (midnight + hour * 3600 + minute * 60 + second - offset) * 1000 + ("0" .. fraction:sub(1, 20)) * 1000
end

return {
  seeds = { "2026-03-01T12:00:00.250Z", "2000-02-29 23:59:60-0530", "0001-12-31t00:00:00.123456789+14:00" },
  words = "1900-02-29 2100-02-28 0000-01-01 9999-12-31",
  check = function(input)
    local got, err = time.of(input, "ts")
    local wanted = reference(input)
    expect.same(err and err.kind, not wanted and "invalid" or nil)
    assert(not wanted or math.abs(got - wanted) <= 1e-9 + math.abs(wanted) * 2 ^ -52, "it is another time")
  end,
}
