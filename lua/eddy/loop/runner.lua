-- Runs a loop's jobs on one cell: as many at once as there are permits, and those of one key in order.
--
-- One fiber at a time is the *pump*. It runs events itself, one after another. When one of them waits, that event keeps
-- the fiber, and the first fiber to be free takes over as the pump: one whose event has ended, or else a new one.
local Deque = require "eddy.base.deque"
local Keepalive = require "eddy.runtime.keepalive"
local Keys = require "eddy.loop.keys"
local cell = require "eddy.runtime.cell"
local fiber = require "eddy.runtime.fiber"
local work = require "eddy.loop.work"

-- A call that LuaJIT cannot compile. Without one it would hoist all that a job's path has in common out of the loop,
-- run out of room for that, and leave the loop to the interpreter.
local end_trace = fiber.isyieldable

---What a runner works for: the loop itself on the main cell, and a worker on any other.
---@class eddy.RunnerHost
---@field output eddy.SliceOutput
---@field may_start fun(self: any): boolean whether `acquire` is worth trying
---@field acquire fun(self: any): boolean takes a permit to run a job; after false, the host wakes the runner
---@field give_back? fun(self: any) the permit
---@field run_next fun(self: any): boolean takes new events and runs them on this fiber; false if there are none
---@field on_idle fun(self: any)

---@class eddy.Runner
---@field host eddy.RunnerHost
---@field output eddy.SliceOutput
---@field keys eddy.Keys
---@field ready eddy.Deque jobs that have been given their key, and lists of a `batch` that are complete
---@field spare_jobs eddy.Deque
---@field running integer
---@field held integer those of `running` that wait only for actors, and so need no permit
---@field is_admitting boolean an event is on its way to its key or an operator, and no later one may overtake it
---@field is_interrupted boolean the job in progress must ask its host before it takes another event
---@field private pump eddy.Fiber|false
---@field private is_spawning boolean a fiber is on its way to be the pump, if there is none by then
---@field private keepalive eddy.Keepalive
local Runner = {}
Runner.__index = Runner

---@param host eddy.RunnerHost
---@return eddy.Runner
function Runner.new(host)
  return setmetatable({
    host = host,
    output = host.output,
    keys = Keys.new(),
    ready = Deque.new(),
    spare_jobs = Deque.new(),
    running = 0,
    held = 0,
    is_admitting = false,
    is_interrupted = false,
    pump = false,
    is_spawning = false,
    keepalive = Keepalive.new "work",
  }, Runner)
end

---Runs one job, if there is one and a permit for it.
---@private
---@return boolean ran
function Runner:step()
  local host = self.host
  if not host:acquire() then return false end
  self.running, self.is_interrupted = self.running + 1, false
  self.keepalive:set(true)
  local job = self.ready:pop()
  if job then work.resume(job) end
  local ran = job ~= nil or not self.is_admitting and host:run_next()
  self.running = self.running - 1
  self.keepalive:set(self.running > 0)
  if host.give_back then host:give_back() end
  return ran
end

---@private
function Runner:run_pump()
  local current = fiber.current
  self.is_spawning = false
  while not self.pump or self.pump == current do
    self.pump = current
    end_trace()
    if not self:step() then
      self.pump = false
      return self.host:on_idle()
    end
    if self.pump == current and cell.turn_is_over() then
      self.pump = false
      return self:wake()
    end
  end
end

---Has it look for something to do. Cheap if it is looking already.
function Runner:wake()
  if self.pump or self.is_spawning or not self.host:may_start() then return end
  self.is_spawning = true
  fiber.spawn(self.run_pump, self)
end

---@param sign 1|-1 a running job has begun, or ceased, to wait only for actors
function Runner:count_held(sign)
  self.held = self.held + sign
  self:wake()
end

---Has the job in progress take no more events, since the loop has been stopped or pushed to.
function Runner:interrupt() self.is_interrupted = true end

---@param waiter eddy.Fiber one that runs a job and is about to wait
function Runner:hand_over(waiter)
  if self.pump ~= waiter then return end
  self.pump = false
  self:wake()
end

return Runner
