-- Waits out a service that is down, and says so without flooding the log.
--
-- While a service that is marked as eddy's own is down, timeouts stand still in every cell: `clock.uptime` stops, and
-- no `clock.timeout` rings.
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local lifecycle = require "eddy.runtime.lifecycle"
local retry = require "eddy.runtime.retry"
local wait = require "eddy.runtime.wait"
local C = require("eddy.base.host").bind "cell/outage"

local FIRST_PAUSE_MS, LONGEST_PAUSE_MS, REMINDER_MS = 50, 2000, 30000
-- A service that throttles goes down and comes back with nearly every request.
local MOST_WARNINGS_A_REMINDER = 3

---@class eddy.OutageOptions
---@field is_own? boolean eddy keeps its own state in the service, so timeouts stand still while it is down
---@field slow_ms? number with `is_own`: they also stand still once a try of `retry` has taken this long
---@field longest_pause_ms? number default 2000

---@class eddy.Outage: eddy.OutageOptions one service's, shared by all who call it
---@field name string
---@field private is_needless? fun(): boolean
---@field private stops_timeouts boolean
---@field private hurried eddy.Signal
---@field private is_down boolean
---@field private warned_at number|false in this outage
---@field private warnings integer
---@field private counted_since number
local Outage = {}
Outage.__index = Outage

---@type table<eddy.Outage, boolean>
local outages = setmetatable({}, { __mode = "k" })

---Ends the pauses that are running.
function Outage:hurry() self.hurried:notify() end

local function hurry_all()
  for outage in pairs(outages) do
    outage:hurry()
  end
end

lifecycle.on("drain", hurry_all)
lifecycle.on("release", hurry_all)

---@param name string such as "azure:orders"
---@param given? eddy.OutageOptions
---@return eddy.Outage
function Outage.new(name, given)
  given = given or {}
  local self = setmetatable({
    name = name,
    is_own = given.is_own,
    slow_ms = given.slow_ms,
    longest_pause_ms = given.longest_pause_ms or LONGEST_PAUSE_MS,
    stops_timeouts = false,
    is_down = false,
    warned_at = false,
    warnings = 0,
    counted_since = -math.huge,
    hurried = wait.signal(),
  }, Outage)
  outages[self] = true
  return self
end

---Does nothing unless the service is marked as eddy's own.
---@param stops boolean
function Outage:stop_timeouts(stops)
  if not self.is_own or stops == self.stops_timeouts then return end
  self.stops_timeouts = stops
  local change = stops and C.outage_begin or C.outage_end
  change(C.cell_time_ms(cell.handle))
end

---A try has failed. `finish` must follow, also if the caller gives up.
---@param cause string
function Outage:note(cause)
  local now = clock.real()
  self.is_down = true
  self:stop_timeouts(true)
  if self.warned_at and now - self.warned_at < REMINDER_MS then return end
  if now - self.counted_since >= REMINDER_MS then
    self.warnings, self.counted_since = 0, now
  end
  if self.warnings == MOST_WARNINGS_A_REMINDER then return end
  self.warned_at, self.warnings = now, self.warnings + 1
  require("eddy.runtime.log").warn(("%s is unavailable and will be retried: %s"):format(self.name, cause))
end

---@param is_needless fun(): boolean is asked at each pause whether to give up rather than try again
function Outage:give_up_if(is_needless) self.is_needless = is_needless end

---What `pause` raises if that is needless.
Outage.GIVEN_UP = errors.bare("cancelled", "the service is no longer needed")

---Pauses after a failed try, for longer each time. Raises instead once a shutdown has reached `last_phase`.
---@param cause string
---@param failures integer how many tries in a row have failed
---@param last_phase "drain"|"release" the first for what is only a read
---@param asked_ms? number the least pause that the service has asked for
function Outage:pause(cause, failures, last_phase, asked_ms)
  local is_needless = self.is_needless and self.is_needless()
  if not is_needless and not lifecycle.reached[last_phase] then
    fiber.prepare "a retry"
    self:note(cause)
    local pause_ms = math.max(clock.backoff(FIRST_PAUSE_MS, failures, self.longest_pause_ms), asked_ms or 0)
    -- The wait usually ends by its timeout, which raises.
    pcall(self.hurried.wait, self.hurried, "a retry", pause_ms)
  end
  local err = is_needless and Outage.GIVEN_UP
    or lifecycle.reached[last_phase] and lifecycle.ending_error("io", cause)
    or fiber.current.cancelled
  if not err then return end
  self:stop_timeouts(false)
  error(err)
end

---@return boolean
function Outage:is_on() return self.is_down end

---A try has succeeded.
function Outage:finish()
  if self.warned_at then require("eddy.runtime.log").info(self.name .. " is available again") end
  self.is_down, self.warned_at = false, false
  self:stop_timeouts(false)
end

---Calls `try` until the service answers, with a `pause` after each failure. An error that `try` raises ends it.
---@param try fun(attempt: integer): string|false|nil, any gives the cause of a failure and, if the service has asked
---for one, the least pause in milliseconds; or else no cause and a result
---@param last_phase "drain"|"release"|fun(): "drain"|"release" as for `pause`
---@return any result
function Outage:retry(try, last_phase)
  local _, result = retry.loop(function(attempt)
    local alarm
    alarm = self.slow_ms
      and clock.alarm(self.slow_ms, function()
        alarm = nil
        self:stop_timeouts(true)
      end, nil, true)
    local ok, cause, value = xpcall(try, errors.capture, attempt)
    if alarm then clock.clear(alarm) end
    if ok then return cause, value end
    self:stop_timeouts(false)
    error(cause)
  end, function(cause, failures, asked_ms)
    local phase = type(last_phase) == "function" and last_phase() or last_phase --[[@as "drain"|"release"]]
    self:pause(tostring(cause), failures, phase, asked_ms)
  end)
  self:finish()
  return result
end

return Outage
