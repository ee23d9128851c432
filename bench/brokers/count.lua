-- Counts events, and prints a line for the first and for each thousandth.
local count = 0

return function()
  count = count + 1
  if count == 1 or count % 1000 == 0 then return count end
end
