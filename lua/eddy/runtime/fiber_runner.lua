-- Runs fibers, each on a pooled coroutine.
--
-- A fiber that another starts and waits for costs no switch either. It runs as a *guest*: a plain call on the coroutine
-- of that other fiber, its *host*. If the guest does wait, its frames are moved to a coroutine of its own, and the host
-- goes on as if it had resumed that coroutine all along.
local cell = require "eddy.runtime.cell"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local move_call = require "eddy.base.move_call"
local ready = require "eddy.runtime.ready_fibers"
local watchdog = require "eddy.runtime.watchdog"
local C = require("eddy.base.host").bind "cell/frames"

local create, resume, yield, running = coroutine.create, coroutine.resume, coroutine.yield, coroutine.running
local begin_wait, can_suspend, started, states = fiber.begin_wait, fiber.can_suspend, fiber.started, fiber.states
local heartbeat, pop_ready = watchdog.heartbeat, ready.pop

-- What else a fiber yields: that it has ended, or that it is a guest and needs a coroutine of its own.
local WAIT, DONE, MOVE = fiber.WAIT, {}, {}
local MOST_SPARE_THREADS, MOST_RESUMERS = 1024, 8

local runner = {}

---@type (thread|false)[], integer
local spare_threads, spare_count = {}, 0
local on_crash = error

---@param report fun(err: eddy.Error) is told of an error that escaped a fiber, which is a fault of eddy's
function runner.report_crashes_to(report) on_crash = report end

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
function runner.run_inside(self)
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
function runner.claim_thread()
  if guest and guest == fiber.current and can_suspend(guest) and guest.thread == running() then yield(MOVE) end
end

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
  if is_resumer(ready.first, depth) then return false end
  scheduled, resumer_count = pop_ready(), depth + 1
  run_on(self, scheduled)
  if not ready.first or cell.turn_is_over() then return false end
  if ready.first == self then return true end
  return run_until_next(self, depth)
end

---@param self eddy.Fiber one that has begun to wait
---@return boolean
local function may_run_next(self)
  if self ~= scheduled or not ready.first or ready.first ~= ready.last or not self.waiting or self.on_return then
    return false
  end
  return resumer_count < MOST_RESUMERS and can_host(self)
end

---As `fiber.suspend`, for a wait that the next fiber is likely to end, such as that for a task. The waiter runs that
---fiber itself, which saves the switches and changes no order. It never raises, and `fiber.end_wait` must follow.
---@generic T
---@param self eddy.Fiber from `fiber.prepare`
---@param abort? fun(argument: T, self: eddy.Fiber)
---@param argument? T
function runner.suspend_briefly(self, abort, argument)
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
function runner.run_ready()
  while ready.first do
    scheduled = pop_ready()
    run(scheduled)
    if cell.turn_is_over() then break end
  end
  scheduled = false
  return ready.first ~= false
end

return runner
