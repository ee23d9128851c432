-- Three steps for each order. They do no work of their own, so the time is that of recording them.
local cep = require "eddy.cep"

return cep.rule("order", {
  key = "order",
  on = { type = "placed" },
  run = function(placed)
    local reserved = cep.step("reserve", function() return placed.order + 1 end)
    local charged = cep.step("charge", function() return reserved * 2 end)
    return cep.step("ship", function() return charged - placed.order end)
  end,
})
