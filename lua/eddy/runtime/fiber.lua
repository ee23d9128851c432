-- Fibers: the lines of execution that handlers run on, and how they wait. eddy.runtime.fiber_runner runs them.
--
-- One fiber may run many handlers in a row, which costs no switch. Such a dispatcher uses `on_next_wait` to hand the
-- rest of its work to a new fiber when a handler does wait.
--
-- Other folders read a fiber's fields, and change them only through the functions here, which the JIT inlines. Every
-- wait is built the same way:
--
--   local self = fiber.prepare("eddy.sleep")   -- raises if waiting is impossible, before anything is done
--   ...arrange for fiber.wake(self, value) or fiber.fail(self, err)...
--   return fiber.suspend(self, abort, argument)  -- `abort` undoes the arrangement if the wait ends another way
local Slots = require "eddy.base.slots"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local ready = require "eddy.runtime.ready_fibers"
local watchdog = require "eddy.runtime.watchdog"

ffi.cdef "int lua_isyieldable(uintptr_t state);"

local yield = coroutine.yield
local isyieldable = coroutine.isyieldable ---@diagnostic disable-line: deprecated

---What a handler is working on, such as an event. Tasks and timers that it starts inherit it.
---@class eddy.Context
---@field share? fun(self: any): eddy.Context? gives the context for work that may outlive the handler
---@field outlives_work? boolean it is no piece of work that a drain finishes
---@field describe? fun(self: any): eddy.EventInfo for `eddy.event`
---@field given_event? fun(self: any): any as the script got it, which may have changed it since
---@field emit? fun(self: any, value: any) for `eddy.emit`
---@field note_outage? fun(self: any) it waits for a service that is away, so a timeout would not be its own fault
---@field is_durable? fun(self: any): boolean whether what it writes must be synced
---@field branch_off? fun(self: any, body: function, is_for_items?: boolean): function see `recorded.branch`

---It has sixteen fields. One more would double the size of its table.
---@class eddy.Fiber
---@field next_ready eddy.Fiber|false
---@field ticket number|false its key in `started`
---@field thread thread|false false before it starts, while it has a guest, and after it ends
---@field context eddy.Context|false
---@field cancelled eddy.Error|false raised at every wait, until `reset`
---@field on_suspend fun(self: eddy.Fiber)|false called and cleared at the next wait
---@field waiting string|false the name of the call that it is suspended in
---@field abort function|false undoes its wait; at first, what it is to run
---@field argument any for `abort`
---@field failure eddy.Error|false
---@field value any what it is woken with; at first, the second argument of what it is to run
---@field barriers integer how many of the user's coroutines it has entered from where Lua cannot suspend
---@field internal boolean it is eddy's own: a shutdown neither reports nor cancels it
---@field kind eddy.HandlerKind its time limit, which it inherits from the handler that spawned it
---@field owner any for whoever spawned it
---@field on_return (fun(self: eddy.Fiber, ok: boolean, value: any): boolean)|false see `adopt`

local fiber = {
  ---False at the top level of an app and in listeners and alarms.
  ---@type eddy.Fiber|false
  current = false,
  ---What a fiber yields to wait; users' coroutines pass it outwards.
  WAIT = {},
  isyieldable = isyieldable, ---@type fun(): boolean
  ---Coroutines that the user may neither resume nor yield from.
  ---@type table<thread, boolean>
  reserved = setmetatable({}, { __mode = "k" }),
  ---How many of the user's coroutines are running, one inside the other.
  nested = 0,
  ---Set when a shutdown gives up the work in hand. From then on, every wait of the user's code raises it.
  ---@type eddy.Error|false
  shutdown_error = false,
}

local WAIT, heartbeat, push_ready = fiber.WAIT, watchdog.heartbeat, ready.push
local state_is_yieldable = ffi.C.lua_isyieldable
---The addresses of the pooled coroutines.
---@type table<thread|false, number>
local states = setmetatable({}, { __mode = "k" })
---The fibers that have waited and not ended.
local started = Slots.new()
fiber.states, fiber.started = states, started

---A fiber that is not scheduled yet: for `spawn`, or to make current while resuming a coroutine that `adopt` may get.
---@param run? fun(first: any, second: any)
---@param first? any
---@param second? any
---@return eddy.Fiber
function fiber.new(run, first, second)
  return {
    next_ready = false,
    ticket = false,
    thread = false,
    context = false,
    cancelled = false,
    on_suspend = false,
    waiting = false,
    abort = run or false,
    argument = first,
    failure = false,
    value = second,
    barriers = 0,
    internal = false,
    kind = heartbeat.kind,
    owner = false,
    on_return = false,
  }
end

---Makes a fiber that has ended new again, which costs far less than `new`. It keeps its context, owner and callback.
---@param self eddy.Fiber
---@param run fun(first: any, second: any)
---@param first? any
---@param second? any
function fiber.renew(self, run, first, second)
  self.abort, self.argument, self.value, self.kind = run, first, second, heartbeat.kind
end

---@param run fun(first: any, second: any) must catch the user's errors itself
---@param first? any
---@param second? any
---@return eddy.Fiber # runs after those that are ready now
function fiber.spawn(run, first, second)
  local self = fiber.new(run, first, second)
  push_ready(self)
  return self
end

---As `spawn`, for eddy's own work: a shutdown neither reports nor cancels it.
---@param run fun(first: any, second: any)
---@param first? any
---@param second? any
---@return eddy.Fiber
function fiber.spawn_internal(run, first, second)
  local self = fiber.spawn(run, first, second)
  self.internal = true
  return self
end

---Makes the running handler eddy's own work, as `spawn_internal` would have.
function fiber.make_internal() fiber.current.internal = true end

---@param self eddy.Fiber
---@param owner any its dispatcher's record of what it is running
function fiber.set_owner(self, owner) self.owner = owner end

---@param self eddy.Fiber
---@param context eddy.Context|false
function fiber.set_context(self, context) self.context = context end

---@param self eddy.Fiber one that is not running
---@param kind eddy.HandlerKind
function fiber.set_kind(self, kind) self.kind = kind end

---@param self eddy.Fiber from `new`
---@param thread thread|false the caller's own coroutine, which it resumes under this fiber
function fiber.set_thread(self, thread) self.thread = thread end

---@param self eddy.Fiber
---@param callback fun(self: eddy.Fiber)|false is called once, just before the fiber next suspends; must not wait
function fiber.on_next_wait(self, callback) self.on_suspend = callback end

---Between two handlers on one fiber: forgets the cancellation of the first.
---@param self eddy.Fiber
function fiber.reset(self) self.cancelled = false end

---Makes a fiber current without switching coroutines. The caller must restore the previous one before it waits.
---@param self eddy.Fiber|false false to run code as a top level is run
---@return eddy.Fiber|false previous
function fiber.make_current(self)
  local previous = fiber.current
  fiber.current = self
  return previous
end

---Takes over the caller's coroutine, which has begun to wait under this fiber, until `on_return` gives true.
---@param self eddy.Fiber from `new`, with that coroutine as its `thread`
---@param on_return fun(self: eddy.Fiber, ok: boolean, value: any): boolean is given what each resume gives
function fiber.adopt(self, on_return)
  self.on_return, self.ticket = on_return, self.ticket or started:add(self)
end

---The context for a task or timer that the running handler starts.
---@return eddy.Context|false
function fiber.shared_context()
  local context = fiber.current and fiber.current.context
  return context and context.share and context:share() or false
end

---Raises at the top level of an app, which every cell evaluates and which therefore only declares.
---@param what string the call that the user made
---@return eddy.Fiber
function fiber.require_handler(what)
  return fiber.current
    or errors.raise("invalid", "%s cannot be used at the top level, which only declares; call it in eddy.main", what)
end

---A protected call on the current fiber, in which any wait raises.
---@param call function
---@param ... any
---@return boolean ok
---@return any value the first result, or the error
function fiber.try_without_waiting(call, ...)
  local current = fiber.current --[[@as eddy.Fiber]]
  current.barriers = current.barriers + 1
  local ok, value = xpcall(call, errors.capture, ...)
  current.barriers = current.barriers - 1
  return ok, value
end

---`coroutine.isyieldable` ends a trace, so where the running coroutine is known, the FFI asks instead.
---@param self eddy.Fiber the current one
---@return boolean
local function can_suspend(self)
  if self.barriers > 0 then return false end
  local state = fiber.nested == 0 and states[self.thread]
  if state then return state_is_yieldable(state) ~= 0 end
  return isyieldable()
end
fiber.can_suspend = can_suspend

---@return boolean
function fiber.can_wait()
  local self = fiber.current
  return self and not self.cancelled and not fiber.shutdown_error and can_suspend(self)
end

---@param what string the call that the user made
---@return eddy.Fiber
function fiber.prepare(what)
  local self = fiber.require_handler(what)
  if self.cancelled then error(self.cancelled) end
  if fiber.shutdown_error and not self.internal then error(fiber.shutdown_error) end
  if not can_suspend(self) then
    errors.raise("invalid", "%s cannot wait here: Lua cannot suspend inside require, a sort comparator or gsub", what)
  end
  self.argument = what
  return self
end

---@param self eddy.Fiber
---@param abort? function
---@param argument? any
local function begin_wait(self, abort, argument)
  self.waiting, self.abort, self.argument = self.argument, abort or false, argument
  local on_suspend = self.on_suspend
  if on_suspend then
    self.on_suspend = false
    on_suspend(self)
  end
end
fiber.begin_wait = begin_wait

---Raises if the wait has failed or the fiber is cancelled.
---@param self eddy.Fiber
---@return any value what it was woken with
local function end_wait(self)
  local failure, value = self.failure, self.value
  self.failure, self.value, self.argument = false, false, false
  if self.cancelled then error(self.cancelled) end
  if failure then
    error(errors.place(failure, self.thread --[[@as thread]]))
  end
  return value
end
fiber.end_wait = end_wait

---A fiber that is cancelled after it was woken and before it runs still raises, and what it was woken with is dropped.
---@generic T
---@param self eddy.Fiber from `prepare`
---@param abort? fun(argument: T, self: eddy.Fiber) makes sure that no `wake` or `fail` follows
---@param argument? T
---@return any value what it was woken with
function fiber.suspend(self, abort, argument)
  begin_wait(self, abort, argument)
  yield(WAIT)
  return end_wait(self)
end

---@param self eddy.Fiber
---@param value? any what `suspend` returns
function fiber.wake(self, value)
  if not self.waiting then return end
  self.waiting, self.value = false, value
  push_ready(self)
end

---Ends the wait with an error, which is placed at the line that waits if it has no place yet.
---@param self eddy.Fiber
---@param err eddy.Error
function fiber.fail(self, err)
  if not self.waiting then return end
  self.failure = err
  fiber.wake(self)
end

---As `fail`, but first undoes the wait's arrangement. It is for callers other than whatever the fiber waits for.
---@param self eddy.Fiber
---@param err eddy.Error
function fiber.interrupt(self, err)
  if self.waiting and self.abort then self.abort(self.argument, self) end
  fiber.fail(self, err)
end

---Raises `err` at the current wait and at every later one.
---@param self eddy.Fiber
---@param err eddy.Error
function fiber.cancel(self, err)
  if self.cancelled then return end
  self.cancelled = self.thread and errors.place(err, self.thread) or err
  fiber.interrupt(self, self.cancelled)
end

---@return eddy.Fiber[] # those that are suspended, without eddy's own
function fiber.waiting()
  local found = {}
  for _, self in ipairs(started.values) do
    if self and self.waiting and not self.internal then found[#found + 1] = self end
  end
  return found
end

---Suspends the fiber, unseen by a shutdown, until `schedule`.
function fiber.park() yield(WAIT) end

---@param self eddy.Fiber a new or parked one
function fiber.schedule(self) push_ready(self) end

---@return boolean
function fiber.any_ready() return ready.first ~= false end

return fiber
