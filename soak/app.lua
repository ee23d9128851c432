-- The app that run.js soaks. Each order ends as results that name it, or as a failure that is posted to the driver.
local cep = require "eddy.cep"
local eddy = require "eddy"
local http = require "eddy.http"

local VERSION = 0
local DRIVER = eddy.args[1]

local function result(id, outcome) return { id = id, outcome = outcome, version = VERSION } end

local Clerk = eddy.actor("Clerk", {
  on = {
    stamp = function(self, order)
      if order.fate == "poison" then error "planned failure" end
      return result(order.id, "priced")
    end,
  },
  supervisor = function(actor) actor:kill() end,
})

-- Few keys come often and the rest seldom, so that some of these actors live throughout while others stop and return.
local Desk = eddy.actor("Desk", {
  scheduler = "pool",
  idle = "200ms",
  supervisor = function(actor) actor:restart() end,
  on = {
    price = function(self, order, attempt)
      if order.fate == "flaky" and attempt == 1 then error "planned failure" end
      local clerk = Clerk:spawn()
      local priced = clerk:ask("stamp", order)
      clerk:stop()
      return priced
    end,
  },
})

local Account = eddy.actor("Account", {
  durable = true,
  init = function(self) self.orders = 0 end,
  on = {
    count = function(self, added)
      self.orders = self.orders + added
      return self.orders
    end,
  },
})

eddy.dead_letters(function(letter)
  if letter.reason ~= "failed" then eddy.write("-", result(letter.message[2].id, letter.reason)) end
end)

local Audit = eddy.channel("Audit", { on_order = { "number" } })
Audit:subscribe(
  "auditor",
  { on_order = function(id) eddy.write("-", result(id, "audited")) end },
  { scheduler = "sticky" }
)

eddy.loop("pricing", {
  from = "queue:orders",
  failed = DRIVER,
  concurrency = 16,
  attempts = 2,
  backoff = "20ms",
  script = function(order) return Desk:get(order.desk):ask("price", order, eddy.event().attempt) end,
})

local function payment_rule(name)
  return cep.rule(name, {
    key = "id",
    time = "ts",
    advance_after = false,
    on = { type = "placed" },
    run = function(placed)
      local id = cep.step("reserve", function() return placed.id end)
      local outcome = cep.wait({ type = "paid" }, "2s").outcome
      return cep.step("settle", function() return result(id, name .. " " .. outcome) end)
    end,
  })
end

local function forward(event) eddy.write("queue:payments", event) end

eddy.loop(
  "intake",
  { from = "http://127.0.0.1:0/payments", concurrency = 64, script = { payment_rule "live", forward } }
)
eddy.loop("payments", { from = "queue:payments", script = payment_rule "durable" })

-- Each order also goes through MQTT, Kafka and a durable window into PostgreSQL.
local db = eddy.postgres "soak"
local desks = eddy.lookup("desks", { from = eddy.source.list { { parity = 0 }, { parity = 1 } }, key = "parity" })

eddy.loop("bridge", {
  from = "mqtt:orders",
  to = "kafka:orders?key=id",
  script = function(order) return { id = order.id, parity = desks:get(order.id % 2).parity } end,
})

local seconds = eddy.loop("seconds", {
  from = "kafka:orders?group=soak",
  script = cep.window("seconds", { key = "parity", tumbling = "1s", compute = { ids = cep.list("id", 10000) } }),
})

eddy.loop("rows", {
  from = seconds,
  to = "postgres:seconds",
  script = function(row)
    for _, id in ipairs(row.ids) do
      eddy.write("-", result(id, "windowed"))
    end
    return { orders = #row.ids }
  end,
})

local function total()
  local stored = db:query("select sum(orders) as orders from seconds")[1].orders
  return { orders = Account:get("all"):ask("count", 0), stored = stored, version = VERSION }
end

local function take_orders(request)
  local orders = request:json()
  eddy.flow.map(orders, function(order)
    eddy.write("queue:orders", order)
    eddy.write("mqtt:orders", { id = order.id })
    Audit:publisher().on_order(order.id)
  end)
  Account:get("all"):ask("count", #orders)
end

local function echo(socket)
  for text in socket:messages() do
    socket:send(text)
  end
end

http.server("web", {
  listen = 0,
  routes = {
    ["POST /orders"] = take_orders,
    ["GET /total"] = total,
    ["GET /broken"] = function() error "planned failure" end,
    ["GET /echo"] = http.websocket(echo),
  },
})
