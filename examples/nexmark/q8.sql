SELECT id, name, time / 10000 * 10000 AS start
FROM person
WHERE EXISTS (
  SELECT 1 FROM auction
  WHERE auction.seller = person.id AND auction.time / 10000 = person.time / 10000
);
