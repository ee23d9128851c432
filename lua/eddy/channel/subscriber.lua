-- A subscriber is an actor, whose mailbox is its queue. With one worker it runs the calls itself. With several it
-- starts a task for each, and takes the next call only when a worker is free.
local Keepalive = require "eddy.runtime.keepalive"
local actor = require "eddy.actor"
local cell = require "eddy.runtime.cell"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local future = require "eddy.runtime.future"
local guard = require "eddy.runtime.guard"
local declare_helper = require("eddy.actor.behaviour").declare_helper
local mail = require "eddy.runtime.mail"
local message = require "eddy.value.message"
local options = require "eddy.base.options"
local scheduler = require "eddy.runtime.scheduler"
local wait = require "eddy.runtime.wait"

---@class eddy.SubscriberOptions
---@field scheduler? string|eddy.Scheduler
---@field workers? integer how many calls run at once; default 1
---@field queue? integer how many may wait; default 65,536
---@field time_limit? eddy.Duration|false

local SCHEMA = {
  scheduler = scheduler.check,
  workers = options.count_up_to(65536),
  queue = options.count,
  time_limit = require("eddy.runtime.watchdog").check,
}

---@class eddy.Subscriber
---@field name string
---@field what string
---@field ref eddy.Ref
---@field requests eddy.Ref the same with no timeout
---@field package channel eddy.Channel
---@field package handlers table<string, function>
---@field package counts eddy.SubscriberCounts
---@field package settings table
local Subscriber = {}
Subscriber.__index = Subscriber

---Counts a call that has ended.
---@package
---@param method eddy.Signature
---@param ok boolean
---@param value any
---@return eddy.Error? failure
function Subscriber:conclude(method, ok, value)
  local err = not ok and errors.capture(value) or method:fault_in(value)
  self.counts.consumed[0] = self.counts.consumed[0] + 1
  if not err then return nil end
  self.counts.failed[0] = self.counts.failed[0] + 1
  if not method.returns then guard.report(self.what .. ": " .. method.name .. " failed", err) end
  return err
end

---Passes a call's outcome on, now, or later if that is a future.
---@package
---@param method eddy.Signature
---@param success fun(value: any)
---@param failure fun(err: eddy.Error)
---@param ok boolean
---@param value any
function Subscriber:settle(method, success, failure, ok, value)
  if ok and future.is(value) then
    local function later(settled) self:settle(method, success, failure, future.outcome(settled)) end
    return future.watch(value, later)
  end
  if ok and method.returns then
    ok, value = pcall(message.copy, value)
  end
  local err = self:conclude(method, ok, value)
  if err then return failure(err) end
  success(value)
end

---@param self eddy.Subscriber
---@param method eddy.Signature
---@return function # the actor's handler for the method
local function with_one_worker(self, method)
  local handler, consumed, returns = self.handlers[method.name], self.counts.consumed, method.returns
  return function(_, ...)
    local ok, value = xpcall(handler, errors.capture, ...)
    local is_plain = ok and type(value) ~= "function" and not future.is(value)
    -- An answer that is no message must count as this call's failure.
    if is_plain and returns and type(value) == "table" then is_plain = pcall(message.copy, value) end
    if is_plain and not (returns and method:fault_in(value)) then
      consumed[0] = consumed[0] + 1
      return value
    end
    local success, failure = actor.defer()
    self:settle(method, success, failure, ok, value)
  end
end

local call_on_cell = mail.procedure("eddy.channel.subscriber", "a channel's call", function(channel, name, method, ...)
  local self = declarations.find("channel", channel).named[name]
  local value = self.handlers[method](...)
  if future.is(value) then value = value:await() end
  if self.channel.methods[method].returns then return value end
end)

---@class eddy.WorkerPool the state of the actor
---@field free integer[] workers that were used and are idle
---@field used integer
---@field space eddy.Signal
---@field keepalive eddy.Keepalive held while a worker is busy

---@param self eddy.Subscriber
---@param method eddy.Signature
---@param worker integer
---@param ... any
---@return any
local function call_as(self, method, worker, ...)
  local lanes = self.settings.scheduler and scheduler.resolve(self.settings.scheduler)
  local to = lanes and lanes.lanes > 1 and lanes:lane((worker - 1) % lanes.lanes) or cell.id
  if to == cell.id then return self.handlers[method.name](...) end
  return call_on_cell(to, self.channel.name, self.name, method.name, ...)
end

---@param self eddy.Subscriber
---@param method eddy.Signature
---@return function
local function with_several_workers(self, method)
  local function work(pool, worker, success, failure, ...)
    self:settle(method, success, failure, xpcall(call_as, errors.capture, self, method, worker, ...))
    pool.free[#pool.free + 1] = worker
    pool.keepalive:set(#pool.free < pool.used)
    pool.space:notify()
  end
  ---@param pool eddy.WorkerPool
  return function(pool, ...)
    while #pool.free == 0 and pool.used >= self.settings.workers do
      pool.space:wait "a call for a free worker"
    end
    local worker, success, failure = table.remove(pool.free), actor.defer()
    pool.used = pool.used + (worker and 0 or 1)
    pool.keepalive:set(true)
    future.task(work, pool, worker or pool.used, success, failure, ...)
  end
end

---@param pool eddy.WorkerPool
local function init(pool)
  pool.free, pool.used, pool.space, pool.keepalive = {}, 0, wait.signal(), Keepalive.new "work"
end

---@param channel eddy.Channel
---@param name string
---@param handlers table<string, function>
---@param given? eddy.SubscriberOptions
---@return eddy.Subscriber
function Subscriber.new(channel, name, handlers, given)
  local what = ('%s: subscriber "%s"'):format(channel.what, name)
  local settings, on = options.check(what, given, SCHEMA), {}
  options.argument(what .. ": the handlers", options.table, handlers)
  local counts = require("eddy.channel.counts").of_subscriber(channel.name, name)
  local self =
    { name = name, what = what, channel = channel, handlers = handlers, counts = counts, settings = settings }
  setmetatable(self, Subscriber)
  for method_name, method in pairs(channel.methods) do
    if not options.is_callable(handlers[method_name]) then
      errors.raise("invalid", "%s lacks the method %s", what, method_name)
    end
    on[method_name] = ((settings.workers or 1) == 1 and with_one_worker or with_several_workers)(self, method)
  end
  self.ref = declare_helper(channel.name .. ":" .. name, {
    init = init,
    on = on,
    scheduler = settings.scheduler,
    mailbox = { size = settings.queue },
    time_limit = settings.time_limit,
  })
  self.requests = self.ref:with { timeout = false }
  return self
end

---Runs the call in the caller's own handler.
---@param method eddy.Signature
---@param ... any
---@return eddy.Future? # if the method returns
function Subscriber:call_inline(method, ...)
  local arguments, outcome = message.copy { ... }, future.pending()
  local function succeed(value) future.succeed(outcome, value) end
  local function fail(err) return method.returns and future.fail(outcome, err) end
  local ok, value = xpcall(self.handlers[method.name], errors.capture, unpack(arguments, 1, select("#", ...)))
  if fiber.current.cancelled then error(fiber.current.cancelled) end
  self:settle(method, succeed, fail, ok, value)
  return method.returns and outcome or nil
end

return Subscriber
