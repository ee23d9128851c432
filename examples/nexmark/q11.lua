-- How many bids each bidder makes in a session, which ten idle seconds end.
local cep = require "eddy.cep"
return cep.window("q11", {
  on = { type = "bid" },
  key = "bidder",
  time = "time",
  session = "10s",
  compute = { bids = cep.count() },
})
