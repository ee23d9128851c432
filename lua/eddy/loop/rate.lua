-- A loop's `rate`: the scripts that this process begins are evenly spaced.
local clock = require "eddy.runtime.clock"
local wait = require "eddy.runtime.wait"

local UNIT_MS = { s = 1000, m = 60000, h = 3600000 }
-- A timer rings a little late, and the starts that were due meanwhile may catch up.
local SLACK_MS = 5

---@class eddy.Rate
---@field interval_ms number
---@field private due number the earliest time for the next start
---@field private alarm eddy.Alarm|false
---@field private wake fun()
local Rate = {}
Rate.__index = Rate

---@type eddy.Check gives the milliseconds between two starts
function Rate.check(value)
  local count, unit = tostring(value):match "^%s*([%d.e]+)%s*/%s*([smh])%s*$"
  count = type(value) == "string" and tonumber(count)
  return count and count > 0 and UNIT_MS[unit] / count or nil, 'a rate such as "10/s", "600/m" or "1000/h"'
end

---@param wake fun() has the loop take events in again
---@return eddy.Rate
function Rate.new(wake) return setmetatable({ interval_ms = 0, due = -math.huge, alarm = false, wake = wake }, Rate) end

---@package
function Rate:ring()
  self.alarm = false
  self.wake()
end

---Whether a script could begin now. If not, the loop is woken when one can. So events wait in their source, where a
---shutdown or another consumer finds them.
---@return boolean
function Rate:is_due()
  if self.due <= clock.steady() then return true end
  self.alarm = self.alarm or clock.alarm_at(self.due, self.ring, self)
  return false
end

---Forgets the wake-up, which would keep the process alive.
function Rate:cancel()
  if self.alarm then clock.clear(self.alarm) end
  self.alarm = false
end

---Takes the next start, and waits for it.
---@generic T
---@param event T
---@return T event
function Rate:await_turn(event)
  local now = clock.steady()
  local start = now > self.due + SLACK_MS and now or self.due
  self.due = start + self.interval_ms
  if start > now then wait.sleep(start - now, "the loop's rate") end
  return event
end

return Rate
