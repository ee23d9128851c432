-- The bids on certain auctions.
local function is_wanted(event) return event.type == "bid" and event.auction % 123 == 0 end
return function(bid) return is_wanted(bid) and { auction = bid.auction, price = bid.price } or nil end
