-- Lets a handler wait from inside the user's own coroutines, by passing the wait outwards through each `resume`.
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local fiber_runner = require "eddy.runtime.fiber_runner"
local watchdog = require "eddy.runtime.watchdog"

local create, resume, yield, status = coroutine.create, coroutine.resume, coroutine.yield, coroutine.status
local running, isyieldable = coroutine.running, fiber.isyieldable
local WAIT, reserved = fiber.WAIT, fiber.reserved

---@param ... any
---@return any ...
local function leave(...)
  fiber.nested = fiber.nested - 1
  return ...
end

---@param thread thread
---@param ... any
---@return boolean, any ...
local function enter(thread, ...)
  fiber.nested = fiber.nested + 1
  return leave(resume(thread, ...))
end

---@param thread thread one that has been waiting
---@param ... any what its wait is to give
---@return boolean, any ...
local function go_on(thread, ...)
  reserved[thread] = nil
  return enter(thread, ...)
end

---@param thread thread
---@param ok boolean
---@param ... any
---@return boolean, any ...
local function relay(thread, ok, ...)
  if not rawequal((...), WAIT) then return ok, ... end
  reserved[thread] = true
  return relay(thread, go_on(thread, yield(WAIT)))
end

---@param current eddy.Fiber
---@param ... any
---@return any ...
local function leave_barrier(current, ...)
  current.barriers = current.barriers - 1
  return ...
end

---@param thread thread
---@param ... any
---@return boolean, any ...
local function resume_and_relay(thread, ...)
  if reserved[thread] then return false, "cannot resume a coroutine that eddy runs or that is waiting" end
  if type(thread) ~= "thread" then return (resume(thread)) end
  local current = fiber.current
  if not current or isyieldable() then return relay(thread, enter(thread, ...)) end
  current.barriers = current.barriers + 1
  return leave_barrier(current, enter(thread, ...))
end

---@param thread thread
---@param ok boolean
---@param ... any
---@return any ...
local function unwrap(thread, ok, ...)
  if ok then return ... end
  if status(thread) == "dead" then errors.pass_on((...), thread) end
  error((...), 0)
end

---@param ok boolean
---@param ... any
---@return boolean, any ...
local function unless_runaway(ok, ...)
  if not ok then watchdog.pass_on((...)) end
  return ok, ...
end

local replacements = {}

---@param ... any
---@return boolean, any ...
function replacements.resume(...) return unless_runaway(resume_and_relay(...)) end

---@param body function
---@return function
function replacements.wrap(body)
  local thread = create(body)
  return function(...) return unwrap(thread, replacements.resume(thread, ...)) end
end

---A rule's instance is reserved only once the user has hold of it, as a million would make a large table.
---@return thread?
function replacements.running()
  fiber_runner.claim_thread()
  local thread = running()
  if fiber.current and fiber.current.thread == thread then reserved[thread] = true end
  return thread
end

---@param ... any
---@return any ...
function replacements.yield(...)
  if reserved[replacements.running() or false] then
    errors.raise("invalid", "coroutine.yield works only in a coroutine of your own; to wait, use eddy.future")
  end
  return yield(...)
end

---@param thread thread
---@return string
function replacements.status(thread)
  local found = status(thread)
  return found == "suspended" and reserved[thread] and "normal" or found
end

return {
  ---The originals, for eddy's own coroutines.
  raw = { resume = resume, yield = yield },
  install = function()
    for name, replacement in pairs(replacements) do
      rawset(coroutine, name, replacement)
    end
  end,
}
