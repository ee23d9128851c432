-- As each auction closes, the mean winning price of its seller's last ten.
local cep, eddy = require "eddy.cep", require "eddy"
local winner = cep.rule("winner", {
  on = { type = "auction" },
  time = "time",
  run = function(auction)
    local price
    for _, bid in ipairs(cep.collect({ auction = auction.id }, auction.expires + 1 - auction.time)) do
      price = math.max(price or 0, bid.price)
    end
    return price and { seller = auction.seller, price = price }
  end,
})
local prices = {}
local function mean_of_last_ten(sale)
  local last, total = table.move(prices[sale.seller] or {}, 1, 9, 2, { sale.price }), 0
  for _, price in ipairs(last) do
    total = total + price
  end
  prices[sale.seller] = last
  return { seller = sale.seller, price = total / #last }
end
eddy.loop("q6", { from = eddy.loop("winners", { script = winner }), script = mean_of_last_ten })
