-- `eddy.erase`
local errors = require "eddy.base.errors"
local registry = require "eddy.actor.registry"
local turns = require "eddy.actor.turn"

---Removes the running durable actor's `self` and timers from the store once its handler returns. Its next message
---begins with `init`.
return function()
  local turn = turns.current()
  local extras = turn and turn.actor and registry.extras[turn.actor.slot]
  local saved = extras and extras.saved
  if not (saved and saved.is_changing) then
    errors.raise(
      "invalid",
      "eddy.erase works only in a durable actor's handler, and not in its on_stop, tasks or timers"
    )
  end
  ---@cast saved eddy.Saved
  saved:erase()
end
