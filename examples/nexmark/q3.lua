-- Who in three states is selling in category 10. A stream cannot keep people for ever, so they are kept for a year.
local cep = require "eddy.cep"
return cep.join("q3", {
  time = "time",
  left = { type = "auction", category = 10 },
  left_key = "seller",
  right = { type = "person", state = cep.one_of { "OR", "ID", "CA" } },
  right_key = "id",
  within = "365d",
  run = function(auction, who) return { name = who.name, city = who.city, state = who.state, id = auction.id } end,
})
