-- `eddy.erase`
local errors = require "eddy.base.errors"
local registry = require "eddy.actor.registry"
local turns = require "eddy.actor.turn"

---Removes the running durable actor's `self` and timers from the store once its handler returns. Its next message
---begins with `init`.
return function()
  local turn = turns.current()
  local extras = turn and turn.actor and registry.extras[turn.actor.slot]
  local durable = extras and extras.durable
  if not (durable and durable.is_changing) then
    errors.raise(
      "invalid",
      "eddy.erase works only in a durable actor's handler, and not in its on_stop, tasks or timers"
    )
  end
  ---@cast durable eddy.DurableActor
  durable:erase()
end
