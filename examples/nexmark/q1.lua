-- Every bid, with its price in euros.
return function(bid)
  if bid.type ~= "bid" then return end
  return { auction = bid.auction, bidder = bid.bidder, price = 0.908 * bid.price, time = bid.time, extra = bid.extra }
end
