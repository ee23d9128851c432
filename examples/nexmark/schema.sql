-- cat schema.sql q5.sql | sqlite3
CREATE TABLE events (e);
.mode tabs
.import events.jsonl events
.mode json
CREATE TABLE person AS SELECT e->>'time' AS time, e->>'id' AS id, e->>'name' AS name, e->>'city' AS city,
  e->>'state' AS state FROM events WHERE e->>'type' = 'person';
CREATE TABLE auction AS SELECT e->>'time' AS time, e->>'id' AS id, e->>'seller' AS seller, e->>'category' AS category,
  e->>'expires' AS expires FROM events WHERE e->>'type' = 'auction';
CREATE TABLE bid AS SELECT e->>'time' AS time, e->>'auction' AS auction, e->>'bidder' AS bidder, e->>'price' AS price,
  e->>'extra' AS extra FROM events WHERE e->>'type' = 'bid';
