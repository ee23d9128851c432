-- Chooses, once and before any user's code runs, how `eddy test` and a REPL with its own host differ from a run.
local declarations = require "eddy.runtime.declarations"

local mode = {}

---There is no app for other cells to load, so everything is declared at any time and runs in this one cell.
function mode.become_interactive()
  declarations.make_immediate()
  require("eddy.runtime.scheduler").keep_to_one_cell()
  require("eddy.store.state").use "eddy.store.memory_state"
end

return mode
