-- How a run ends. The main cell leads every cell through the phases, and after each waits until all are idle:
--
--   running ──(signal, eddy.shutdown)──> drain ──(30 s, second signal)──> release
--      └───────────────────────────────────┴─────────────────────────────────┴──> stop ──> abandon ──> close ──> exit
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local watchdog = require "eddy.runtime.watchdog"
local C = require("eddy.base.host").bind()

---@alias eddy.Phase
---| "drain" # stop taking in new work
---| "release" # give up the work in hand; every waiting handler is then cancelled
---| "unstick" # on the main cell, whenever all cells are idle: fail what can never go on; return true if there was any
---| "stuck" # the same, if no hook of "unstick" found any
---| "stop" # stop what lives until the end, such as actors
---| "abandon" # a handler that still waits is a deadlock, or after a shutdown is cancelled
---| "close" # report what is left undone, and let go of files and connections
---| "exit" # write the last log records

local PHASES = { "drain", "release", "stop", "abandon", "close", "exit" }
local DRAIN, RELEASE, STOP = 1, 2, 3
-- In a drain, a short sleep in `eddy.main` or a task may finish; a longer sleep does not delay the end.
local GRACE_MS = 1000

local lifecycle = {
  ---The phases that this cell has entered.
  ---@type table<eddy.Phase, boolean>
  reached = {},
}

---@type table<eddy.Phase, function[]>
local hooks = {}

---Hooks run outside any handler, in the order added: they must not wait or raise.
---@param phase eddy.Phase
---@param hook fun(): boolean?
function lifecycle.on(phase, hook)
  hooks[phase] = hooks[phase] or {}
  table.insert(hooks[phase], hook)
end

---@param phase eddy.Phase
---@return boolean # whether any hook returned true
function lifecycle.run_hooks(phase)
  local any = false
  lifecycle.reached[phase] = true
  for _, hook in ipairs(hooks[phase] or {}) do
    any = hook() or any
  end
  return any
end

---Whether the error only ended a handler at the end of the run, and so needs no report of its own.
---@param err eddy.Error
---@return boolean
function lifecycle.caused(err) return rawget(err, "at_shutdown") == true end

---An error of which `caused` is true.
---@param kind eddy.ErrorKind
---@param message string
---@return eddy.Error
function lifecycle.ending_error(kind, message) return rawset(errors.bare(kind, message), "at_shutdown", true) end

---@return eddy.Error
function lifecycle.cancellation() return lifecycle.ending_error("cancelled", "the app is shutting down") end

---Makes the exit status 1.
function lifecycle.mark_failed() C.app_fail(cell.app, C.EXIT_FAILED) end

---Logs the error and makes the exit status 1, unless the end of the run caused it.
---@param subject string
---@param err eddy.Error
function lifecycle.fail(subject, err)
  if lifecycle.caused(err) then return end
  require("eddy.runtime.report").error(subject, err)
  lifecycle.mark_failed()
end

---@type fun(now: number)
local begin_shutdown

---@type fun()?
local diverted

---@param callback fun() is called in place of every later `shut_down`
function lifecycle.divert_shutdowns(callback) diverted = callback end

---@param now? boolean skip the drain
function lifecycle.shut_down(now)
  if diverted then return diverted() end
  C.app_shut_down(cell.app, now or false)
  -- The notice would come only after this turn, in which more events could be taken in.
  if cell.is_main then begin_shutdown(now and 1 or 0) end
end

---As `fail`, for a fault that the run cannot go on with.
---@param subject string
---@param err eddy.Error
function lifecycle.abort(subject, err)
  lifecycle.fail(subject, err)
  if not lifecycle.caused(err) then lifecycle.shut_down(true) end
end

local function cancel_handlers()
  fiber.shutdown_error = lifecycle.cancellation()
  for _, waiter in ipairs(fiber.waiting()) do
    fiber.cancel(waiter, fiber.shutdown_error)
    watchdog.note_progress()
  end
end

---@param waiter eddy.Fiber
---@return string
function lifecycle.explain_deadlock(waiter) return tostring(waiter.waiting) .. " waits for what can never happen" end

local function report_deadlocks()
  for _, waiter in ipairs(fiber.waiting()) do
    fiber.cancel(waiter, lifecycle.ending_error("deadlock", lifecycle.explain_deadlock(waiter)))
    require("eddy.runtime.report").error("a handler never finished", waiter.cancelled --[[@as eddy.Error]])
    lifecycle.mark_failed()
  end
end

---@param number integer
local function enter(number)
  local phase = PHASES[number]
  lifecycle.run_hooks(phase)
  if phase == "drain" then C.cell_drain(cell.handle, GRACE_MS) end
  if phase == "release" then C.cell_drain(cell.handle, 0) end
  if phase == "release" or phase == "abandon" and lifecycle.reached.drain then
    cancel_handlers()
  elseif phase == "abandon" then
    report_deadlocks()
  end
end

cell.listen(enter, C.TOKEN_PHASE)

---@type table<integer, boolean>
local announced = {}

---@param number integer
local function announce(number)
  if announced[number] then return end
  announced[number] = true
  C.runtime_announce(cell.runtime, number)
  enter(number)
end

local function release()
  if not announced[RELEASE] then lifecycle.shut_down(true) end
end

function begin_shutdown(now)
  if not announced[DRAIN] then clock.alarm(C.DRAIN_LIMIT_MS, release, nil, true) end
  announce(DRAIN)
  if now == 1 then announce(RELEASE) end
end

cell.listen(begin_shutdown, C.TOKEN_SHUTDOWN)

local function advance()
  for number = STOP, #PHASES do
    if not announced[number] then return announce(number) end
  end
  C.runtime_finish(cell.runtime)
end

local may_be_quiet = false
cell.listen(function() may_be_quiet = true end, C.TOKEN_QUIET)

---Called when a turn has left nothing ready to run.
---@return boolean acted
function lifecycle.step()
  if not may_be_quiet then return false end
  may_be_quiet = false
  if not C.cell_all_is_quiet(cell.handle) then return false end
  if not (lifecycle.run_hooks "unstick" or lifecycle.run_hooks "stuck") then advance() end
  return true
end

return lifecycle
