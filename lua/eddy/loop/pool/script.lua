-- `eddy.script`: a script that runs on a scheduler's threads, for a loop or as a pool of background workers.
local Assignment = require "eddy.loop.pool.assignment"
local Caller = require "eddy.loop.pool.caller"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local future = require "eddy.runtime.future"
local options = require "eddy.base.options"
local scheduler = require "eddy.runtime.scheduler"

local MOST_UNDER_WAY = 65536

---@class eddy.PooledScript: eddy.Declaration
---@field body function
---@field name string
---@field options { scheduler?: string, timeout?: number, time_limit?: number|false }
---@field private caller eddy.Caller
local PooledScript = {}
PooledScript.__index = PooledScript

function PooledScript:validate()
  self.caller =
    Caller.new(self.options.scheduler or "pool", Assignment.heading("script", self.name, 0), self.options.timeout)
end

---@param fresh eddy.PooledScript
function PooledScript:update(fresh)
  self.body, self.options, self.caller = fresh.body, fresh.options, fresh.caller
end

---@private
---@param what string
---@return eddy.Caller
function PooledScript:await_room(what)
  errors.require_colon(self, PooledScript, what)
  fiber.require_handler(what)
  local caller = self.caller
  while caller.lanes.under_way >= MOST_UNDER_WAY do
    caller.has_ended:wait(what)
  end
  return caller
end

---Runs the script with a copy of `properties`, and waits for what it settles with.
---@param properties any
---@return any
function PooledScript:call(properties)
  local caller = PooledScript.await_room(self, "script:call")
  local request = { waiter = fiber.prepare "script:call" }
  local context = request.waiter.context --[[@as eddy.Attempt]]
  request.origin = context and context.origin_of_call and context:origin_of_call(self.name) or nil
  caller:send(request, properties)
  return fiber.suspend(request.waiter, Caller.cancel, request)
end

---Starts the script and returns, unless 65,536 runs are under way. A failure with no callback is logged.
---@param properties any
---@param success? fun(value: any)
---@param failure? fun(err: eddy.Error)
function PooledScript:run(properties, success, failure)
  local caller = PooledScript.await_room(self, "script:run")
  local outcome = future.pending():on(success, failure)
  caller:send({ future = outcome }, properties)
end

require("eddy.runtime.recorded").wrap(PooledScript, "script:", { "call", "run" }, {
  target = function(script) return type(script) == "table" and script.name end,
})

local SCHEMA =
  { scheduler = scheduler.check, timeout = options.interval, time_limit = require("eddy.runtime.watchdog").check }

---@param name string
---@param body function takes the properties, and settles as a loop's script does
---@param given? { scheduler?: string|eddy.Scheduler, timeout?: eddy.Duration, time_limit?: eddy.Duration|false }
--- the default scheduler is "pool"
---@return eddy.PooledScript
local function declare(name, body, given)
  local what = declarations.claim("script", name)
  local self = setmetatable({
    body = options.argument(what .. ": the second argument", options.callable, body),
    name = name,
    options = options.check(what, given, SCHEMA),
  }, PooledScript)
  return declarations.add("script", name, self)
end

return { declare = declare }
