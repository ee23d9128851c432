-- Every bid.
local fields = { "auction", "bidder", "price", "time", "extra" }
require("eddy").loop("q0", { where = { type = "bid" }, fields = fields, script = function(bid) return bid end })
