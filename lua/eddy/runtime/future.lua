-- Futures, and tasks: functions that run as handlers of their own and give a future.
local clock = require "eddy.runtime.clock"
local duration = require "eddy.base.duration"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local guard = require "eddy.runtime.guard"
local options = require "eddy.base.options"
local recorded = require "eddy.runtime.recorded"
local wait = require "eddy.runtime.wait"

local NO_ARGUMENTS, MOST_SPARE_WORKERS = { n = 0 }, 64

---@class eddy.Future
---@field package state "pending"|"succeeded"|"failed"
---@field package value any the first value, or the error; until a task starts, this and `rest` hold its arguments
---@field package rest table|false any further values, with their count in `n`
---@field package observed boolean|eddy.Unobserved the latter for a failure that is to be logged unless it is observed
---@field package waiter eddy.Fiber|false the first to wait, as there is mostly no other
---@field package [true] eddy.Signal|false for the others. No JSON has such a key, so writers come to `__complete`
---@field package watchers any[]|false pairs of a function and its argument
---@field package fiber eddy.Fiber|false the task's, while it runs
local Future = { what = "future" }
Future.__index = Future

function Future.__complete()
  errors.raise("invalid", "a future cannot be sent or written as JSON; get its value with future:await()")
end

local future = {}

---@return eddy.Future # to be settled with `future.succeed` or `future.fail`
function future.pending()
  return setmetatable({
    state = "pending",
    value = false,
    rest = false,
    observed = false,
    waiter = false,
    [true] = false,
    watchers = false,
    fiber = false,
  }, Future)
end

---@param value any
---@return boolean
function future.is(value) return getmetatable(value) == Future end

---@param self eddy.Future
---@param state "succeeded"|"failed"
---@param value any
local function settle(self, state, value)
  self.state, self.value = state, value
  if self.waiter then fiber.wake(self.waiter) end
  if self[true] then self[true]:notify() end
  self.waiter = false
  local watchers = self.watchers
  if not watchers then return end
  self.watchers = false
  for index = 1, #watchers, 2 do
    watchers[index](self, watchers[index + 1])
  end
end

---@param ... any
---@return table|false
local function pack_rest(...) return select("#", ...) > 0 and { n = select("#", ...), ... } end

---@param self eddy.Future
---@param value any
---@param ... any
---@return boolean settled false if it was settled already
function future.succeed(self, value, ...)
  if self.state ~= "pending" then return false end
  self.rest = pack_rest(...)
  settle(self, "succeeded", value)
  return true
end

---@param self eddy.Future
---@param err eddy.Error
---@return boolean settled false if it was settled already
function future.fail(self, err)
  if self.state ~= "pending" then return false end
  settle(self, "failed", err)
  if not self.observed then self.observed = require("eddy.runtime.unobserved").add(self, err) end
  return true
end

---@param self eddy.Future
local function observe(self)
  local unobserved = self.observed
  if type(unobserved) == "table" then unobserved.err = false end
  self.observed = true
end

---@param self eddy.Future
---@return any ...
local function values(self)
  if self.rest then return self.value, unpack(self.rest, 1, self.rest.n) end
  return self.value
end

---@param self eddy.Future
local function drop_waiter(self) self.waiter = false end

---Waits for the result. Running out of time raises `timeout` here and leaves the future as it is.
---@param timeout? eddy.Duration
---@return any ...
function Future:await(timeout)
  errors.require_colon(self, Future, "future:await")
  local timeout_ms = timeout ~= nil and duration.check(timeout, "await") or nil
  if self.state == "pending" and not (self.waiter or self[true]) then
    self.waiter = fiber.prepare "await"
    wait.limited(self.waiter, timeout_ms, drop_waiter, self, clock.timeout)
  elseif self.state == "pending" then
    self[true] = self[true] or wait.signal()
    self[true]:wait("await", timeout_ms, clock.timeout)
  elseif fiber.current and fiber.current.cancelled then
    error(fiber.current.cancelled)
  end
  observe(self)
  if self.state == "failed" then recorded.raise_from_task(self.value) end
  return values(self)
end

---For eddy's own use: `watcher` runs as the future settles, and must not wait or raise. It counts as an observer.
---@param self eddy.Future
---@param watcher fun(future: eddy.Future, argument: any)
---@param argument? any
function future.watch(self, watcher, argument)
  observe(self)
  if self.state ~= "pending" then return watcher(self, argument) end
  local watchers = self.watchers
  if watchers then
    watchers[#watchers + 1], watchers[#watchers + 2] = watcher, argument or false
  else
    self.watchers = { watcher, argument or false }
  end
end

---@param self eddy.Future one that has settled
---@return boolean ok
---@return any value_or_error
function future.outcome(self) return self.state == "succeeded", self.value end

---@alias eddy.Callbacks { success?: function, failure?: function, context: eddy.Context|false }

---@param self eddy.Future one that has settled
---@param callbacks eddy.Callbacks
local function call_back(self, callbacks)
  if self.state == "succeeded" then
    if callbacks.success then guard.call("a future's callback failed", callbacks.success, values(self)) end
  elseif callbacks.failure then
    guard.call("a future's callback failed", callbacks.failure, self.value)
  elseif self.value.kind ~= "cancelled" then
    guard.report("a future failed and has no failure callback", self.value)
  end
end

---@param self eddy.Future
---@param callbacks eddy.Callbacks
local function call_back_soon(self, callbacks) fiber.spawn(call_back, self, callbacks).context = callbacks.context end

---Calls one of the two, as a handler of its own, once the future has settled.
---@param success? fun(...: any)
---@param failure? fun(err: eddy.Error)
---@return eddy.Future self
function Future:on(success, failure)
  errors.require_colon(self, Future, "future:on")
  fiber.require_handler "future:on"
  if success ~= nil then options.argument("future:on: success", options.callable, success) end
  if failure ~= nil then options.argument("future:on: failure", options.callable, failure) end
  future.watch(self, call_back_soon, { success = success, failure = failure, context = fiber.shared_context() })
  return self
end

---Fails the future as `cancelled`. Its task raises at its current wait, or never starts.
---@return boolean cancelled false if it was settled already
function Future:cancel()
  errors.require_colon(self, Future, "future:cancel")
  if self.state ~= "pending" then return false end
  local err = errors.new("cancelled", "the task was cancelled")
  observe(self)
  if self.fiber then fiber.cancel(self.fiber, err) end
  return future.fail(self, err)
end

---@return eddy.Future
---@return fun(...: any) success
---@return fun(err: any) failure
function future.new()
  local self = future.pending()
  return self, function(...) future.succeed(self, ...) end, function(err) future.fail(self, errors.capture(err)) end
end

---@param self eddy.Future
---@param ok boolean
---@param ... any
local function finish(self, ok, ...)
  self.fiber = false
  if ok then
    future.succeed(self, ...)
    return
  end
  local err = errors.capture((...))
  if not future.fail(self, err) and err.kind ~= "cancelled" then guard.report("a cancelled task failed", err) end
end

---Fibers whose task has ended. To make a fiber costs more than a short task does.
---@type (eddy.Fiber|false)[], integer
local spare_workers, spare_count = {}, 0

---@param self eddy.Future
---@param body function
local function run_task(self, body)
  if self.state ~= "pending" then return end
  local worker = self.fiber --[[@as eddy.Fiber]]
  if self.rest == NO_ARGUMENTS then
    finish(self, xpcall(body, errors.capture))
  else
    finish(self, xpcall(body, errors.capture, values(self)))
  end
  if worker.cancelled or spare_count == MOST_SPARE_WORKERS then return end
  worker.context, worker.owner, worker.on_suspend = false, false, false
  spare_count = spare_count + 1
  spare_workers[spare_count] = worker
end

---@return eddy.Fiber
local function take_worker()
  if spare_count == 0 then return fiber.new() end
  local worker = spare_workers[spare_count] --[[@as eddy.Fiber]]
  spare_workers[spare_count], spare_count = false, spare_count - 1
  return worker
end

---Runs `body(...)` as a handler of its own, from when the caller next waits.
---@param body function
---@param ... any
---@return eddy.Future
function future.task(body, ...)
  fiber.require_handler "eddy.task"
  if type(body) ~= "function" then options.argument("eddy.task: the first argument", options.callable, body) end
  local self, context = future.pending(), fiber.shared_context()
  if select("#", ...) > 0 then
    self.value, self.rest = ..., pack_rest(select(2, ...))
  else
    self.rest = NO_ARGUMENTS
  end
  local worker = take_worker()
  self.fiber, worker.context = worker, context
  fiber.renew(worker, run_task, self, recorded.branch(body, context))
  fiber.schedule(worker)
  return self
end

recorded.wrap(Future, "future:", { "await" }, { is_hot = true })

return future
