-- Fibers: the lines of execution that handlers run on, each on a pooled coroutine.
--
-- One fiber may run many handlers in a row, which costs no switch. Such a dispatcher uses `on_next_wait` to hand the
-- rest of its work to a new fiber when a handler does wait.
--
-- A fiber that another starts and waits for costs no switch either. It runs as a *guest*: a plain call on the coroutine
-- of that other fiber, its *host*. If the guest does wait, its frames are moved to a coroutine of its own, and the host
-- goes on as if it had resumed that coroutine all along.
--
-- Other folders read a fiber's fields, and change them only through the functions here, which the JIT inlines. Every
-- wait is built the same way:
--
--   local self = fiber.prepare("eddy.sleep")   -- raises if waiting is impossible, before anything is done
--   ...arrange for fiber.wake(self, value) or fiber.fail(self, err)...
--   return fiber.suspend(self, abort, argument)  -- `abort` undoes the arrangement if the wait ends another way
local Slots = require "eddy.base.slots"
local cell = require "eddy.runtime.cell"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local move_call = require "eddy.base.move_call"
local watchdog = require "eddy.runtime.watchdog"
local C = require("eddy.base.host").bind "cell/frames"

ffi.cdef "int lua_isyieldable(uintptr_t state);"

local create, resume, yield, running = coroutine.create, coroutine.resume, coroutine.yield, coroutine.running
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

local on_crash = error

---@param report fun(err: eddy.Error) is told of an error that escaped a fiber, which is a fault of eddy's
function fiber.report_crashes_to(report) on_crash = report end

-- What else a fiber yields: that it has ended, or that it is a guest and needs a coroutine of its own.
local WAIT, DONE, MOVE = fiber.WAIT, {}, {}
local MOST_SPARE_THREADS, MOST_RESUMERS = 1024, 8

local heartbeat = watchdog.heartbeat
local state_is_yieldable = ffi.C.lua_isyieldable
---The addresses of the pooled coroutines.
---@type table<thread|false, number>
local states = setmetatable({}, { __mode = "k" })
---@type (thread|false)[], integer
local spare_threads, spare_count = {}, 0
---The fibers that have waited and not ended.
local started = Slots.new()
---The queue of those that are ready, linked by `next_ready`.
---@type eddy.Fiber|false, eddy.Fiber|false
local first_ready, last_ready = false, false

---@param self eddy.Fiber
local function push_ready(self)
  if last_ready then
    last_ready.next_ready = self
  else
    first_ready = self
  end
  last_ready = self
end

---@return eddy.Fiber # the first, which must exist
local function pop_ready()
  local self = first_ready --[[@as eddy.Fiber]]
  first_ready, self.next_ready = self.next_ready, false
  if not first_ready then last_ready = false end
  return self
end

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

-- A function of its own, so that a spare thread keeps nothing of its last fiber alive.
local function run_current()
  local self = fiber.current --[[@as eddy.Fiber]]
  local run, first, second = self.abort, self.argument, self.value
  self.abort, self.argument, self.value = false, false, false
  local ok, err = xpcall(run --[[@as function]], errors.capture, first, second)
  if not ok then on_crash(errors.capture(err)) end
end

local function serve_fibers()
  while true do
    yield(DONE)
    run_current()
  end
end

---@return thread # suspended in `yield(DONE)`; when it is resumed, it runs the current fiber
local function take_thread()
  if spare_count > 0 then
    local thread = spare_threads[spare_count] --[[@as thread]]
    spare_threads[spare_count], spare_count = false, spare_count - 1
    return thread
  end
  local thread = create(serve_fibers)
  fiber.reserved[thread], states[thread] = true, tonumber(("%p"):format(thread))
  resume(thread)
  return thread
end

---@param self eddy.Fiber
local function forget(self)
  if self.ticket then started:remove(self.ticket) end
  self.ticket = false
end

---The innermost fiber that is running on the coroutine of another.
---@type eddy.Fiber|false
local guest = false

---The call that `move_call` moves. To its caller it then seems to return what the guest has yielded.
---@return table signal
local function run_guest()
  local self = guest
  run_current()
  if guest == self then return DONE end
  -- It was moved, so this call has taken the place of a spare thread's yield.
  return yield(DONE)
end
errors.end_tracebacks_at(run_guest)

---Takes what a resume of the fiber has given. If that came from a guest, moves the guest away and resumes again.
---@param self eddy.Fiber
---@param thread thread its own
---@param ok boolean
---@param signal any
---@return boolean ok
---@return any signal from the fiber itself
local function move_guests(self, thread, ok, signal)
  if self.thread or not ok then return ok, signal end
  local own_thread = take_thread()
  guest.thread = own_thread
  move_call(thread, own_thread, run_guest)
  return move_guests(self, thread, resume(thread, signal))
end

---@param self eddy.Fiber
local function run(self)
  local thread, outer, outer_kind = self.thread or take_thread(), fiber.current, heartbeat.kind
  self.thread, fiber.current = thread, self
  watchdog.begin(self.kind)
  local ok, signal = move_guests(self, thread, resume(thread))
  fiber.current, self.kind, heartbeat.kind = outer, heartbeat.kind, outer and outer_kind or 0
  if self.on_return then
    if self:on_return(ok, signal) then forget(self) end
    return
  end
  if signal == WAIT then
    self.ticket = self.ticket or started:add(self)
    return
  end
  self.thread = false
  forget(self)
  if signal ~= DONE then return on_crash(errors.capture(signal)) end
  if spare_count == MOST_SPARE_THREADS then return end
  spare_count = spare_count + 1
  spare_threads[spare_count] = thread
end

---As `run`, from inside a fiber for which `can_host` holds.
---@param host eddy.Fiber
---@param self eddy.Fiber
local function run_on(host, self)
  if self.thread then return run(self) end
  local thread, outer_guest, host_kind = host.thread, guest, heartbeat.kind
  host.thread, self.thread, guest, fiber.current = false, thread, self, self
  watchdog.begin(self.kind)
  local signal = run_guest()
  host.thread, guest, fiber.current, self.kind, heartbeat.kind = thread, outer_guest, host, heartbeat.kind, host_kind
  -- A cancellation meanwhile could not be placed at the host's line.
  if host.cancelled then
    host.cancelled = errors.place(host.cancelled --[[@as eddy.Error]])
  end
  if signal == DONE then
    self.thread = false
    forget(self)
  elseif signal == WAIT then
    self.ticket = self.ticket or started:add(self)
  else
    return run(self)
  end
end

---@param self eddy.Fiber the current one
---@return boolean # whether it is running on a pooled coroutine with nearly all of its stack to spare
local function can_host(self)
  local state = fiber.nested == 0 and states[self.thread]
  return state and C.frames_have_room(state)
end

---Runs a new fiber from inside the current one, until it ends or waits.
---@param self eddy.Fiber
function fiber.run_inside(self)
  local host = fiber.current --[[@as eddy.Fiber]]
  if can_host(host) and can_suspend(host) then
    run_on(host, self)
  else
    run(self)
  end
  -- The other fiber's time must not count against this one's limit.
  watchdog.begin(heartbeat.kind)
end

---Gives the current fiber a coroutine of its own at once, since the user is about to learn which it has.
function fiber.claim_thread()
  if guest and guest == fiber.current and can_suspend(guest) and guest.thread == running() then yield(MOVE) end
end

---Suspends the fiber, unseen by a shutdown, until `schedule`.
function fiber.park() yield(WAIT) end

---@param self eddy.Fiber a new or parked one
function fiber.schedule(self) push_ready(self) end

---The fiber that was last taken from `ready`. When it yields, nothing runs but the next that is ready.
---@type eddy.Fiber|false
local scheduled = false
---The waiting fibers that are running others, outermost first. Their coroutines cannot be resumed.
---@type (eddy.Fiber|false)[], integer
local resumers, resumer_count = {}, 0

---@param candidate eddy.Fiber|false
---@param depth integer
---@return boolean # whether it is among that many of `resumers`
local function is_resumer(candidate, depth)
  if depth == 0 then return false end
  return resumers[depth] == candidate or is_resumer(candidate, depth - 1)
end

---Does the work of `run_ready` from inside a waiting fiber, until that fiber or one around it is next.
---@param self eddy.Fiber
---@param depth integer how many are around it
---@return boolean is_next
local function run_until_next(self, depth)
  if is_resumer(first_ready, depth) then return false end
  scheduled, resumer_count = pop_ready(), depth + 1
  run_on(self, scheduled)
  if not first_ready or cell.turn_is_over() then return false end
  if first_ready == self then return true end
  return run_until_next(self, depth)
end

---@param self eddy.Fiber one that has begun to wait
---@return boolean
local function may_run_next(self)
  if self ~= scheduled or not first_ready or first_ready ~= last_ready or not self.waiting or self.on_return then
    return false
  end
  return resumer_count < MOST_RESUMERS and can_host(self)
end

---As `suspend`, for a wait that the next fiber is likely to end, such as that for a task. The waiter runs that fiber
---itself, which saves the switches and changes no order. It never raises, and `end_wait` must follow.
---@generic T
---@param self eddy.Fiber from `prepare`
---@param abort? fun(argument: T, self: eddy.Fiber)
---@param argument? T
function fiber.suspend_briefly(self, abort, argument)
  begin_wait(self, abort, argument)
  if may_run_next(self) then
    local depth = resumer_count
    self.ticket, resumers[depth + 1] = self.ticket or started:add(self), self
    local is_next = run_until_next(self, depth)
    resumers[depth + 1], resumer_count = false, depth
    if is_next then
      scheduled = pop_ready()
      return watchdog.begin(heartbeat.kind)
    end
  end
  yield(WAIT)
end

---Runs fibers until none is ready or the turn is over.
---@return boolean more whether some are still ready
function fiber.run_ready()
  while first_ready do
    scheduled = pop_ready()
    run(scheduled)
    if cell.turn_is_over() then break end
  end
  scheduled = false
  return first_ready ~= false
end

---@return boolean
function fiber.any_ready() return first_ready ~= false end

return fiber
