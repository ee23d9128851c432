-- Calls the user's code where nobody is there to take its error.
local errors = require "eddy.base.errors"
local lifecycle = require "eddy.runtime.lifecycle"
local watchdog = require "eddy.runtime.watchdog"

local guard = {}

---Logs an error that nobody took, unless a shutdown caused it.
---@param subject string
---@param err eddy.Error
function guard.report(subject, err)
  if not lifecycle.caused(err) then require("eddy.runtime.report").error(subject, err) end
end

---@param subject string names the handler in the log, such as "a timer failed"
---@param handler function
---@param ... any
---@return boolean ok
---@return any value_or_error
function guard.call(subject, handler, ...)
  watchdog.begin(watchdog.heartbeat.kind)
  local ok, value = xpcall(handler, errors.capture, ...)
  if not ok then
    value = errors.capture(value)
    guard.report(subject, value)
  end
  return ok, value
end

---As `call`, for work whose failure makes the exit status 1.
---@param subject string
---@param handler function
---@param ... any
---@return boolean ok
---@return any value_or_error
function guard.call_vital(subject, handler, ...)
  local ok, value = guard.call(subject, handler, ...)
  if not ok and not lifecycle.caused(value) then lifecycle.mark_failed() end
  return ok, value
end

return guard
