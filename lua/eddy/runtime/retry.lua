-- The retry loop, and `eddy.retry`, which is built on it. eddy.runtime.outage uses it to wait for a service.
local clock = require "eddy.runtime.clock"
local duration = require "eddy.base.duration"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local future = require "eddy.runtime.future"
local options = require "eddy.base.options"
local wait = require "eddy.runtime.wait"
local watchdog = require "eddy.runtime.watchdog"

local DEFAULT_ATTEMPTS, DEFAULT_BACKOFF_MS, LONGEST_BACKOFF_MS = 3, 1000, 3600000

local retry = {}

---Calls `try` until it gives no failure, and `pause` after each failure.
---@generic F
---@param try fun(attempt: integer): F|false|nil, any gives the failure, if there is one, and then a value
---@param pause fun(failure: F, attempt: integer, value: any): boolean? waits; to give up it raises, or returns false
---@return F|false|nil failure the last one, if `pause` has given up
---@return any value of the last try
function retry.loop(try, pause)
  local attempt = 0
  while true do
    attempt = attempt + 1
    local failure, value = try(attempt)
    if not failure or pause(failure, attempt, value) == false then return failure, value end
  end
end

---@class eddy.RetryPolicy
---@field attempts? integer default 3
---@field backoff? number the longest first pause; default one second. It doubles with each failure
---@field timeout? number for each attempt

---@type table<string, eddy.Check>
retry.SCHEMA = { attempts = options.count, backoff = options.duration, timeout = options.interval }

---From half of the doubled pause up to all of it, so that callers who failed together do not return together.
---@param policy eddy.RetryPolicy
---@param failures integer
---@return number milliseconds
function retry.pause_ms(policy, failures)
  local longest_ms = clock.backoff(policy.backoff or DEFAULT_BACKOFF_MS, failures, LONGEST_BACKOFF_MS)
  return longest_ms * (1 + clock.jitter()) / 2
end

---@param policy eddy.RetryPolicy
---@param failures integer
---@return boolean
function retry.has_attempts_left(policy, failures) return failures < (policy.attempts or DEFAULT_ATTEMPTS) end

---@param ... any
---@return table
local function pack(...) return { n = select("#", ...), ... } end

---The attempt runs as a task, so that a timeout cancels the attempt and not its caller.
---@param timeout_ms number
---@param body function
---@param attempt integer
---@return any ...
local function call_with_timeout(timeout_ms, body, attempt)
  local task = future.task(body, attempt)
  local outcome = pack(pcall(task.await, task, timeout_ms))
  local was_running = task:cancel()
  if outcome[1] then return unpack(outcome, 2, outcome.n) end
  if not was_running or outcome[2].kind ~= "timeout" then error(outcome[2]) end
  errors.raise("timeout", "attempt %d timed out after %s", attempt, duration.format(timeout_ms))
end

---@param value any
---@return eddy.Error # a runaway is left as it is, so that it goes on to end the whole handler
local function capture(value) return watchdog.is_runaway(value) and value or errors.capture(value) end

---Calls `body` until it returns. Raises the last error, and at once an error that no later attempt could avoid.
---@param policy eddy.RetryPolicy
---@param body fun(attempt: integer): any
---@param sleep? fun(milliseconds: number) makes each pause
---@return any ... what `body` returns
function retry.call(policy, body, sleep)
  sleep = sleep or wait.sleep
  local err, results = retry.loop(function(attempt)
    local outcome = policy.timeout and pack(xpcall(call_with_timeout, errors.capture, policy.timeout, body, attempt))
      or pack(xpcall(body, capture, attempt))
    watchdog.pass_on(outcome[2])
    return not outcome[1] and errors.capture(outcome[2]), outcome
  end, function(err, failures)
    ---@cast err eddy.Error
    if err.permanent or not retry.has_attempts_left(policy, failures) or not fiber.can_wait() then return false end
    sleep(retry.pause_ms(policy, failures))
  end)
  if err then error(err) end
  return unpack(results, 2, results.n)
end

-- A durable rule's instance records each pause as an `eddy.sleep`, so that a recovery does not make it again.
-- A pause's length is random, so a replay cannot know it by that.
local recorded_waits = { sleep = wait.sleep }
require("eddy.runtime.recorded").wrap(recorded_waits, "eddy.", { "sleep" }, { arguments = function() return {} end })

---`eddy.retry`
---@param given { attempts?: integer, backoff?: eddy.Duration, timeout?: eddy.Duration }
---@param body fun(attempt: integer): any
---@return any ...
function retry.for_user(given, body)
  local policy = options.check("eddy.retry", given, retry.SCHEMA)
  options.argument("eddy.retry: the second argument", options.callable, body)
  fiber.require_handler "eddy.retry"
  return retry.call(policy, body, recorded_waits.sleep)
end

return retry
