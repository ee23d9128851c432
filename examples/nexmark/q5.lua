-- Every two seconds, the auctions with the most bids in the last ten.
local cep, eddy = require "eddy.cep", require "eddy"
local counts = cep.window("counts", {
  on = { type = "bid" },
  key = "auction",
  time = "time",
  hopping = { "10s", "2s" },
  compute = { bids = cep.count() },
})
local hottest = cep.window("hottest", {
  tumbling = "2s",
  compute = { most = cep.max "bids", all = cep.list(function(count) return count end, math.huge) },
  run = function(row)
    for _, count in ipairs(row.all) do
      if count.bids == row.most then eddy.emit(count) end
    end
  end,
})
eddy.loop("q5", { from = eddy.loop("counts", { script = counts }), script = hottest })
