SELECT category AS key, avg(final) AS price
FROM (
  SELECT auction.category, max(bid.price) AS final
  FROM auction
  JOIN bid ON bid.auction = auction.id AND bid.time BETWEEN auction.time AND auction.expires
  GROUP BY auction.id
)
GROUP BY category;
