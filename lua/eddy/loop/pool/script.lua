-- `eddy.script`: a script that runs on a scheduler's threads, for a loop or as a pool of background workers.
local caller = require "eddy.loop.pool.caller"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local future = require "eddy.runtime.future"
local options = require "eddy.base.options"
local scheduler = require "eddy.runtime.scheduler"
local wait = require "eddy.runtime.wait"

local MOST_UNDER_WAY = 65536

---@class eddy.PooledScript: eddy.Declaration, eddy.Attachable
---@field body function
---@field private reference eddy.ScriptReference
---@field options { scheduler?: string, timeout?: number, time_limit?: number|false }
---@field private crew eddy.Crew|false
---@field private room eddy.Signal
local PooledScript = {}
PooledScript.__index = PooledScript

function PooledScript:validate()
  self.crew = caller.crew(self.options.scheduler or "pool", self.reference, self.options.timeout)
end

---@param fresh eddy.PooledScript
function PooledScript:update(fresh)
  self.body, self.options, self.crew = fresh.body, fresh.options, fresh.crew
end

---@param loop eddy.Loop
---@return eddy.Script
function PooledScript:attach(loop)
  local name = self.options.scheduler or loop.plan.options.scheduler or "pool"
  return caller.attach(loop, name, self.reference, self.options.timeout)
end

---@private
---@param what string
---@return eddy.Crew
function PooledScript:await_room(what)
  errors.require_colon(self, PooledScript, what)
  fiber.require_handler(what)
  local crew = self.crew --[[@as eddy.Crew]]
  while crew.under_way >= MOST_UNDER_WAY do
    self.room:wait(what)
  end
  return crew
end

---Runs the script with a copy of `properties`, and waits for what it settles with.
---@param properties any
---@return any
function PooledScript:call(properties)
  local crew = PooledScript.await_room(self, "script:call")
  local request = { waiter = fiber.prepare "script:call", room = self.room, crew = false, lane = 0, number = 0 }
  crew:send(request, properties)
  return fiber.suspend(request.waiter, caller.cancel, request)
end

---Starts the script and returns, unless 65,536 runs are under way. A failure with no callback is logged.
---@param properties any
---@param success? fun(value: any)
---@param failure? fun(err: eddy.Error)
function PooledScript:run(properties, success, failure)
  local crew = PooledScript.await_room(self, "script:run")
  local outcome = future.pending():on(success, failure)
  crew:send({ future = outcome, room = self.room, crew = false, lane = 0, number = 0 }, properties)
end

require("eddy.runtime.recorded").wrap(PooledScript, "script:", { "call", "run" }, {
  target = function(script) return type(script) == "table" and script.reference and script.reference.name end,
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
    reference = { kind = "script", name = name, index = 0 },
    options = options.check(what, given, SCHEMA),
    crew = false,
    room = wait.signal(),
  }, PooledScript)
  return declarations.add("script", name, self)
end

return { declare = declare }
