-- Starts a durable instance for each order in the queue, and prints the mean seconds that it takes to find one by key.
local cep = require "eddy.cep"
local eddy = require "eddy"

local COUNT, SEARCHES = tonumber(eddy.args[1]), 10000

local order = cep.rule("order", {
  key = "order",
  on = { type = "placed" },
  run = function() return cep.wait({ type = "paid" }, "1d").outcome end,
})
eddy.loop("orders", { from = "queue:orders?drain=true", script = order })

eddy.main(function()
  while not order:instances(COUNT)[1] do
    eddy.sleep(20)
  end
  local began = eddy.clock()
  for _ = 1, SEARCHES do
    local key = math.random(COUNT)
    assert(order:instances(key)[1].event.order == key)
  end
  print((eddy.clock() - began) / 1000 / SEARCHES)
end)
