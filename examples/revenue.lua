-- Takes orders from Kafka, and keeps each country's revenue for each minute in PostgreSQL. The window is durable, so
-- its totals are exact after a crash. A row may then be written twice, and the upsert makes that harmless.
--
-- These commands start a mock Kafka broker inside kcat, and a PostgreSQL server for the rest of the shell's life:
--
--   kcat -b none -X test.mock.num.brokers=1 -C -t orders >/dev/null 2>kafka.log & sleep 1
--   export KAFKA_BROKERS=$(grep -om1 '127.0.0.1:[0-9]*' kafka.log)
--   pg_virtualenv -t bash
--   psql -f examples/revenue.sql
--   kcat -b $KAFKA_BROKERS -P -t orders <examples/revenue.jsonl
--   eddy run examples/revenue.lua -- drain     # without `-- drain`, it waits for more orders
--   psql -c 'table revenue'
local cep = require "eddy.cep"
local eddy = require "eddy"

eddy.loop("revenue", {
  from = "kafka:orders?group=revenue" .. (eddy.args[1] == "drain" and "&drain=true" or ""),
  to = "postgres:revenue?upsert=country,minute",
  script = cep.window("revenue", {
    on = { status = "paid" },
    key = "country",
    time = "at",
    lateness = "10s",
    tumbling = "1m",
    compute = { orders = cep.count(), total = cep.sum "amount" },
    run = function(row) return { country = row.key, minute = row.from, orders = row.orders, total = row.total } end,
  }),
})
