-- The mean winning price in each category. No auction lasts more than a minute.
local cep, eddy = require "eddy.cep", require "eddy"
local valid = cep.join("valid", {
  time = "time",
  left = { type = "auction" },
  left_key = "id",
  right = { type = "bid" },
  right_key = "auction",
  within = { 0, "1m" },
  run = function(lot, bid) return bid.time <= lot.expires and { lot = lot, price = bid.price } or nil end,
})
local final = cep.window("final", { key = { "lot.id", "lot.category" }, compute = { price = cep.max "price" } })
local mean = cep.window("mean", { key = "key.2", compute = { price = cep.mean "price" } })
local bids = eddy.loop("bids", { script = valid })
local winners = eddy.loop("winners", { from = bids, script = final })
eddy.loop("q4", { from = winners, script = mean })
