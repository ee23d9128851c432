-- A join is run as a window is. Only its words differ.
return setmetatable(
  { DECLARED_AS = "join", STATE_NOUN = "waiting event" },
  { __index = require "eddy.window.operator" }
)
