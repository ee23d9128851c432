-- An order service. An order reserves its stock, has 15 minutes to be paid, is charged and is shipped. If it is
-- cancelled, is not paid or its card is declined, what it has done is undone. It survives restarts and deploys.
--   PAYMENTS_URL=http://... eddy run order-saga.lua -- [HOST:PORT]
-- order-saga.sh plays the customers, and order-saga-payments.lua the payment provider.
local cep = require "eddy.cep"
local eddy = require "eddy"
local http = require "eddy.http"

local PAYMENTS_URL, ON_HAND = eddy.env "PAYMENTS_URL", { kettle = 5, lamp = 1, teapot = 2 }

-- A step may be tried twice, so each change names its order, and a second one changes nothing.
local Stock = eddy.actor("Stock", {
  durable = true,
  init = function(self, item)
    self.free, self.held = ON_HAND[item] or 0, {}
  end,
  on = {
    reserve = function(self, order, count)
      if self.held[order] or count > self.free then return self.held[order] ~= nil end
      self.free, self.held[order] = self.free - count, count
      return true
    end,
    release = function(self, order)
      self.free, self.held[order] = self.free + (self.held[order] or 0), nil
    end,
    ship = function(self, order) self.held[order] = nil end,
    count = function(self) return self.free end,
  },
})

-- The provider acts once on each idempotency key. An outage is retried and then parks the order; a refusal ends it.
local function call_provider(path, body, id)
  local ok, err = pcall(http.post, PAYMENTS_URL .. path, body, { headers = { ["idempotency-key"] = id } })
  if not ok then error(err.status == 402 and eddy.permanent "the card was declined" or err) end
end

local order = cep.rule("order", {
  key = "order",
  on = { type = "placed" },
  unique = "30d",
  run = function(placed)
    local stock = Stock:get(placed.item)
    -- An undo comes before its step, since a step that is interrupted may have had its effect.
    cep.undo(function() stock:ask("release", placed.order) end)
    if not cep.step("reserve", function() return stock:ask("reserve", placed.order, placed.count) end) then
      return { order = placed.order, state = "out of stock" }
    end
    local payment = cep.wait({ type = "payment" }, "15m")
    if not payment.matched then error(eddy.permanent "it was not paid in time") end
    local charge = { order = placed.order, card = payment.event.card }
    cep.undo(function(id) call_provider("/refunds", { order = placed.order }, id) end)
    cep.step("charge", function(id) call_provider("/charges", charge, id) end, { attempts = 5, timeout = "10s" })
    cep.step("ship", function() stock:ask("ship", placed.order) end)
    return { order = placed.order, state = "shipped" }
  end,
})

eddy.loop("orders", { from = "queue:orders", script = order })

local function accept(event)
  eddy.write("queue:orders", event)
  return http.response(202, { order = event.order })
end

http.server("web", {
  listen = eddy.args[1] or "127.0.0.1:8080",
  routes = {
    ["POST /orders/:order"] = function(request)
      local wanted = request:json()
      local count = type(wanted) == "table" and type(wanted.item) == "string" and wanted.count
      if type(count) ~= "number" or count < 1 or count % 1 ~= 0 then
        return http.response(400, { error = "an order needs an item and a count" })
      end
      return accept { type = "placed", order = request.params.order, item = wanted.item, count = count }
    end,
    ["POST /orders/:order/payment/:card"] = function(request)
      return accept { type = "payment", order = request.params.order, card = request.params.card }
    end,
    ["GET /orders/:order"] = function(request)
      local live = order:instances(request.params.order)[1]
      if not live then return http.response(404, { error = "no such order is in progress" }) end
      return { state = live.state, step = live.step, error = live.error }
    end,
    ["DELETE /orders/:order"] = function(request) return { cancelled = order:cancel(request.params.order) > 0 } end,
    ["GET /stock/:item"] = function(request) return { free = Stock:get(request.params.item):ask "count" } end,
  },
})
