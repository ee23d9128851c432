-- Something for each of the inspector's screens. Its events hold markup and a secret.
local cep = require "eddy.cep"
local eddy = require "eddy"

local MENDED = false
local MARKUP = "<img src=x onerror=document.title=1><b id=injected>"

local function check(event)
  if event.bad and not MENDED then error(("%s %d has %s"):format(event.bad, event.id, event.note)) end
  return event
end

eddy.loop("queued", { from = "queue:jobs", to = "jobs.jsonl", attempts = 1, script = check })
eddy.loop("piped", { from = "-", to = "piped.jsonl", script = check })

local unpaid = cep.rule("unpaid", {
  on = { type = "placed" },
  key = "order",
  run = function(placed)
    cep.step("reserve", function() return true end)
    cep.undo(function() eddy.write("undone.jsonl", { order = placed.order }) end)
    cep.wait({ type = "paid" }, "1h")
    cep.step("ship", function() assert(eddy.fs.read("carrier.txt") == "up", "no carrier for " .. placed.note) end)
    return { shipped = placed.order }
  end,
})
local totals = cep.window("totals", { key = "order", tumbling = "10000d", compute = { note = cep.last "note" } })
eddy.loop("orders", { from = "queue:orders", to = "orders.jsonl", script = unpaid })
eddy.loop("sales", { from = "queue:sales", to = "sales.jsonl", script = totals })

local Clerk = eddy.actor("Clerk", {
  init = function(self)
    self.note, self.secret = MARKUP, eddy.env "SHOP_TOKEN"
  end,
  on = { work = function() eddy.sleep "1h" end },
})

eddy.main(function()
  local clerk = Clerk:with({ name = "ann" }):spawn()
  clerk:tell "work"
  clerk:tell("work", MARKUP)
  for _ = 1, 30 do
    Clerk:spawn()
  end
end)
