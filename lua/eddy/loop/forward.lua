-- Makes a loop's method calls from other cells on the main one, where loops live.
local declarations = require "eddy.runtime.declarations"

return require("eddy.runtime.mail").procedure("eddy.loop.forward", "a call to a loop", function(name, method, argument)
  local loop = declarations.find("loop", name)
  loop[method](loop, argument)
end)
