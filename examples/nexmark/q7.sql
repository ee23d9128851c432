WITH highest AS (
  SELECT time / 10000 AS period, max(price) AS price
  FROM bid
  GROUP BY period
)
SELECT bid.auction, bid.price, bid.bidder, bid.time, bid.extra
FROM bid
JOIN highest ON bid.price = highest.price
WHERE bid.time / 10000 = highest.period;
