SELECT seller, avg(final) OVER (
  PARTITION BY seller
  ORDER BY expires
  ROWS BETWEEN 9 PRECEDING AND CURRENT ROW
) AS price
FROM (
  SELECT auction.seller, auction.expires, max(bid.price) AS final
  FROM auction
  JOIN bid ON bid.auction = auction.id AND bid.time BETWEEN auction.time AND auction.expires
  GROUP BY auction.id
);
