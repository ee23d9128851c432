-- The people who open an auction in the same ten seconds as they join.
local cep = require "eddy.cep"
return cep.window("q8", {
  on = { type = cep.one_of { "person", "auction" } },
  key = function(event) return event.seller or event.id end,
  time = "time",
  tumbling = "10s",
  compute = { name = cep.first "name", auctions = cep.count { type = "auction" } },
  when = { name = cep.present(), auctions = cep.gt(0) },
  run = function(row) return { id = row.key, name = row.name, start = row.from } end,
})
