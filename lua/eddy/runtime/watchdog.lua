-- The Lua side of the time and memory limits.
--
-- A dispatcher that runs several handlers on one fiber calls `begin` before each. A runaway's error is raised again
-- and again until `errors.capture` has seen it.
local duration = require "eddy.base.duration"
local errors = require "eddy.base.errors"
local invocation = require "eddy.runtime.invocation"
local options = require "eddy.base.options"
local raise_past_app = require "eddy.base.raise_past_app"
local C = require("eddy.base.host").bind "cell/heartbeat"

local heartbeat = C.heartbeat_own()

local watchdog = {
  ---The check for a declaration's `time_limit`.
  check = options.or_false(options.interval),
  ---`kind` is the running handler's.
  ---@type { beat: integer, kind: eddy.HandlerKind }
  heartbeat = heartbeat,
}

---@alias eddy.HandlerKind integer 0 has the default limit

---@param what string names such handlers in the log, such as 'loop "orders"'
---@param limit_ms? number|false default: `--time-limit`
---@return eddy.HandlerKind
function watchdog.kind(what, limit_ms)
  return C.heartbeat_add_kind(what, limit_ms == false and math.huge or limit_ms or 0)
end

---A handler starts, or goes on after a wait, with its whole limit before it.
---@param kind eddy.HandlerKind
function watchdog.begin(kind)
  heartbeat.beat, heartbeat.kind = heartbeat.beat + 1, kind
end

---For eddy's own long loops at the end of a run, so that they do not look like a standstill.
function watchdog.note_progress() heartbeat.beat = heartbeat.beat + 1 end

---@type eddy.Error?, integer?
local runaway, runaway_beat
local is_uncaptured = false

---@param err any
---@return boolean # whether it is a runaway's error that has yet to end its handler
function watchdog.is_runaway(err) return is_uncaptured and rawequal(err, runaway) end

---For where eddy has caught an error on the user's behalf, as from a coroutine: a runaway is raised again.
---@param err any
function watchdog.pass_on(err)
  if watchdog.is_runaway(err) then raise_past_app(err) end
end

---@param limit_ms number
---@return eddy.Error
local function runaway_error(limit_ms)
  if runaway and runaway_beat == heartbeat.beat then return runaway end
  local fiber = require "eddy.runtime.fiber"
  local current = fiber.current
  local err = errors.new("runaway", "the handler computed for " .. duration.format(limit_ms) .. " without waiting")
  runaway, runaway_beat, is_uncaptured = err, heartbeat.beat, true
  if current and not current.cancelled then current.cancelled = err end
  errors.when_captured(err, function()
    is_uncaptured = false
    if current and current.cancelled == err then current.cancelled = false end
    C.heartbeat_end_runaway()
  end)
  return err
end

-- An interrupt may come in the middle of a `require`. If it loaded a module itself, that could be loaded twice.
---@type (fun(): eddy.Error?)?
local judge_memory

---@param judge fun(): eddy.Error? gives what a handler that has passed the memory limit is to fail with
function watchdog.judge_memory_with(judge) judge_memory = judge end

---@param cause integer
---@param limit_ms number
---@return eddy.Error?
debug.getregistry()["eddy.interrupt"] = function(cause, limit_ms)
  if cause == C.INTERRUPT_RUNAWAY then return runaway_error(limit_ms) end
  if cause == C.INTERRUPT_MEMORY and judge_memory then return judge_memory() end
end

---Starts to apply `--time-limit`.
function watchdog.enforce()
  if invocation.value "time-limit" == "off" then return end
  C.heartbeat_enforce(invocation.checked("time-limit", options.interval, "5s"))
end

return watchdog
