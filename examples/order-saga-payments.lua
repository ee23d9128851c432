-- Stands in for the payment provider of order-saga.lua. It declines the card "stolen", and prints what it does.
--   eddy run order-saga-payments.lua -- [HOST:PORT]
local eddy = require "eddy"
local http = require "eddy.http"

local charged_with = {}

http.server("payments", {
  listen = eddy.args[1] or "127.0.0.1:8081",
  routes = {
    ["POST /charges"] = function(request)
      local charge, key = request:json(), request.headers["idempotency-key"]
      if charge.card == "stolen" then return http.response(402, { error = "declined" }) end
      if charged_with[charge.order] ~= key then print("charged " .. charge.order) end
      charged_with[charge.order] = key
      return {}
    end,
    ["POST /refunds"] = function(request)
      local order = request:json().order
      if charged_with[order] then print("refunded " .. order) end
      charged_with[order] = nil
      return {}
    end,
  },
})
