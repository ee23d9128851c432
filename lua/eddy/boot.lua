-- Sets a new cell up, and gives C the function that runs one turn of it.
require "eddy.base.globals"

local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local fiber_runner = require "eddy.runtime.fiber_runner"
local invocation = require "eddy.runtime.invocation"
local lifecycle = require "eddy.runtime.lifecycle"
local memory = require "eddy.runtime.memory"
local C = require("eddy.base.host").bind()

require("eddy.base.collector").tune()
require("eddy.runtime.coroutines").install()
require("eddy.runtime.output").install()
require("eddy.base.integer_text").install()
clock.install()

require("eddy.store.state").use(
  invocation.value "cluster" and "eddy.cluster.state_backend" or "eddy.store.embedded_state"
)

cell.listen(function(size, payload)
  local receive = require("eddy.runtime.mail").receive
  cell.listen(receive, C.TOKEN_MAIL)
  receive(size, payload)
end, C.TOKEN_MAIL)
cell.listen(function(client, request) require "eddy.inspect"(client, request) end, C.TOKEN_CONTROL)
cell.listen(memory.collect, C.TOKEN_COLLECT)
require("eddy.runtime.watchdog").judge_memory_with(memory.judge)

errors.describe_tables_with(function(value) return require("eddy.json").encode(value) end)
fiber_runner.report_crashes_to(function(err)
  require("eddy.runtime.report").error("internal error", err)
  lifecycle.mark_failed()
  lifecycle.shut_down(true)
end)

if not cell.is_service then require "eddy.connectors" end
if not cell.is_service then require("eddy.cli.commands." .. invocation.command)() end

---@return boolean more whether to run again without sleeping
return function()
  cell.deliver_notices()
  -- What one alarm wakes runs before the next rings, so that it can still cancel an alarm with the same deadline.
  local rang = clock.ring_next()
  while not fiber_runner.run_ready() and rang and not cell.turn_is_over() do
    rang = clock.ring_next()
  end
  -- Fibers that never stop must not starve the timers.
  while fiber.any_ready() and clock.ring_next() do
  end
  cell.end_turn()
  if not fiber.any_ready() and lifecycle.step() then cell.end_turn() end
  return fiber.any_ready()
end
