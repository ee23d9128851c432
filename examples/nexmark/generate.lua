-- Writes the events of an auction site, after the Nexmark benchmark: 2% people, 6% auctions and 92% bids, some of them
-- out of order. q0.lua to q11.lua answer its queries. Beside each is the same in SQLite's SQL, on schema.sql's tables.
-- eddy run generate.lua -- 5000 > events.jsonl; eddy run q5.lua < events.jsonl
local eddy = require "eddy"

local STATES = { "AZ", "CA", "ID", "OR", "WA", "WY" }

eddy.main(function()
  local random, people, auctions = math.random, 0, 0
  math.randomseed(1)
  for number = 0, (tonumber(eddy.args[1]) or 5000) - 1 do
    local event = { time = 1772000000000 + 40 * number - random(0, 200) }
    if number % 50 == 0 then
      people = people + 1
      event.type, event.id, event.name = "person", people, "person " .. people
      event.city, event.state = "city " .. random(20), STATES[random(#STATES)]
    elseif number % 50 <= 3 then
      auctions = auctions + 1
      event.type, event.id, event.category = "auction", auctions, random(10, 14)
      event.seller, event.expires = random(math.max(people - 20, 1), people + 1), event.time + random(60000)
    else
      event.type, event.price, event.extra = "bid", 100 * random(200), "note " .. random(1000)
      event.auction, event.bidder = random(math.max(auctions - 50, 1), auctions + 2), random(people)
    end
    print(eddy.json.encode(event))
  end
end)
