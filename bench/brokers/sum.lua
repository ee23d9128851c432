-- Reads as many events as its argument says, and prints the sum of their times.
local eddy = require "eddy"

local left, sum = tonumber(eddy.args[1]), 0

return function(event)
  left, sum = left - 1, sum + event.ts % 1000
  if left > 0 then return end
  print(sum)
  eddy.shutdown()
end
