-- Objects on the cell that loads no app, where a script that computes delays nothing, such as the renewal of a lease.
-- Each has an owner on the main cell. The two call each other's methods by mail, in order, and get no answer.
local Keepalive = require "eddy.runtime.keepalive"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local mail = require "eddy.runtime.mail"

local service = {}

---Calls a method of the other party, which must not wait or raise. "close" is the last call in either direction.
---@alias eddy.Tell fun(method: string, ...: any)

---This cell's end of each pair, by the number of the pair.
---@type table<integer, table>
local parties = {}

local send = mail.route("eddy.runtime.service", function(_, number, method, ...)
  local party = parties[number]
  if method == "close" then parties[number] = nil end
  if party then party[method](party, ...) end
end)

---@param to integer a cell's id
---@param number integer
---@return eddy.Tell
local function teller(to, number)
  return function(method, ...)
    if method == "close" then parties[number] = nil end
    send(to, number, method, ...)
  end
end

local open = mail.route(
  "eddy.runtime.service#open",
  function(from, number, module, settings) parties[number] = require(module).new(teller(from, number), settings) end
)

local last_number, working = 0, Keepalive.new "work"

---On the main cell.
---@param module string its `new(tell, settings)` makes the object
---@param owner table
---@param settings table
---@return eddy.Tell
function service.start(module, owner, settings)
  local home = require("eddy.runtime.scheduler").service_cell()
  last_number = last_number + 1
  parties[last_number] = owner
  open(home, last_number, module, settings)
  return teller(home, last_number)
end

---@param run fun(argument: any)
---@param argument any
local function run_counted(run, argument)
  working:add(1)
  run(argument)
  working:add(-1)
end

---Runs it on a fiber that a shutdown waits for and does not cancel.
---@generic T
---@param run fun(argument: T) may raise only if there is an `on_error`
---@param argument? T
---@param on_error? fun(argument: T, err: eddy.Error)
function service.work(run, argument, on_error)
  local function run_guarded()
    local ok, err = xpcall(run, errors.capture, argument)
    if not ok and on_error then on_error(argument, errors.capture(err)) end
  end
  fiber.spawn_internal(run_counted, on_error and run_guarded or run, argument)
end

return service
