-- Has each connector that is compiled in register itself. A connector's `init.lua` only names its modules.
local ffi = require "ffi"
local C = require("eddy.base.host").bind "base/embedded"

for number = 0, math.huge do
  local name = C.embedded_below("eddy.connectors.", number)
  if name == nil then return end
  require(ffi.string(name))
end
