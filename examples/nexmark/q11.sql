WITH starts AS (
  SELECT bidder, time, coalesce(time - lag(time) OVER (PARTITION BY bidder ORDER BY time) >= 10000, 1) AS is_start FROM bid
), numbered AS (SELECT *, sum(is_start) OVER (PARTITION BY bidder ORDER BY time) AS session FROM starts)
SELECT bidder AS key, min(time) AS "from", max(time) AS "to", count(*) AS bids
FROM numbered
GROUP BY bidder, session;
