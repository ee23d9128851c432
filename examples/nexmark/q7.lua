-- The highest bids of each ten seconds.
local cep, eddy = require "eddy.cep", require "eddy"
local function keep_highest(bids, bid)
  if bids[1] and bids[1].price < bid.price then return { bid } end
  if not bids[1] or bids[1].price == bid.price then table.insert(bids, bid) end
  return bids
end
return cep.window("q7", {
  on = { type = "bid" },
  time = "time",
  tumbling = "10s",
  compute = { highest = cep.fold({}, keep_highest) },
  run = function(row)
    for _, bid in ipairs(row.highest) do
      eddy.emit { auction = bid.auction, price = bid.price, bidder = bid.bidder, time = bid.time, extra = bid.extra }
    end
  end,
})
