-- Waits out a service that is down, and says so without flooding the log.
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local lifecycle = require "eddy.runtime.lifecycle"
local wait = require "eddy.runtime.wait"

local FIRST_PAUSE_MS, LONGEST_PAUSE_MS, REMINDER_MS = 50, 2000, 30000
-- A service that throttles goes down and comes back with nearly every request.
local MOST_WARNINGS_A_REMINDER = 3

---@class eddy.Outage one service's, shared by all who call it
---@field name string
---@field is_needless? fun(): boolean whether to give up rather than try again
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
---@return eddy.Outage
function Outage.new(name)
  local self = setmetatable({
    name = name,
    is_down = false,
    warned_at = false,
    warnings = 0,
    counted_since = -math.huge,
    hurried = wait.signal(),
  }, Outage)
  outages[self] = true
  return self
end

---A try has failed.
---@param cause string
function Outage:note(cause)
  local now = clock.real()
  self.is_down = true
  if self.warned_at and now - self.warned_at < REMINDER_MS then return end
  if now - self.counted_since >= REMINDER_MS then
    self.warnings, self.counted_since = 0, now
  end
  if self.warnings == MOST_WARNINGS_A_REMINDER then return end
  self.warned_at, self.warnings = now, self.warnings + 1
  require("eddy.runtime.log").warn(("%s is unavailable and will be retried: %s"):format(self.name, cause))
end

---What `pause` raises if that is needless.
Outage.GIVEN_UP = errors.bare("cancelled", "the service is no longer needed")

---Pauses after a failed try, for longer each time. Raises instead once a shutdown has reached `last_phase`.
---@param cause string
---@param failures integer how many tries in a row have failed
---@param last_phase "drain"|"release" the first for what is only a read
---@param asked_ms? number the least pause that the service has asked for
function Outage:pause(cause, failures, last_phase, asked_ms)
  if self.is_needless and self.is_needless() then error(Outage.GIVEN_UP) end
  if not lifecycle.reached[last_phase] then
    self:note(cause)
    local pause_ms = math.max(clock.backoff(FIRST_PAUSE_MS, failures, LONGEST_PAUSE_MS), asked_ms or 0)
    fiber.prepare "a retry"
    -- Its timeout is the usual way out.
    pcall(self.hurried.wait, self.hurried, "a retry", pause_ms)
  end
  if lifecycle.reached[last_phase] then error(lifecycle.ending_error("io", cause)) end
end

---@return boolean
function Outage:is_on() return self.is_down end

---A try has succeeded.
function Outage:finish()
  if self.warned_at then require("eddy.runtime.log").info(self.name .. " is available again") end
  self.is_down, self.warned_at = false, false
end

return Outage
