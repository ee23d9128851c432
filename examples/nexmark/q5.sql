WITH counts AS (
  SELECT auction AS key, (time / 2000 - value) * 2000 AS began, count(*) AS bids
  FROM bid, generate_series(0, 4)
  GROUP BY key, began
), ranked AS (
  SELECT *, rank() OVER (PARTITION BY began ORDER BY bids DESC) AS place
  FROM counts
)
SELECT key, began AS "from", began + 10000 AS "to", bids
FROM ranked
WHERE place = 1;
