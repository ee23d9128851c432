WITH counts AS (
  SELECT auction AS key, (time / 2000 - value) * 2000 AS start, count(*) AS bids
  FROM bid, generate_series(0, 4)
  GROUP BY key, start
), ranked AS (
  SELECT *, rank() OVER (PARTITION BY start ORDER BY bids DESC) AS place
  FROM counts
)
SELECT key, start AS "from", start + 10000 AS "to", bids
FROM ranked
WHERE place = 1;
