// Windows and joins over a file beside DuckDB, and durable ones beside a script that does nothing.
const fs = require('node:fs');
const { besideDuckDB } = require('../harness/duckdb.js');
const { compressed, input } = require('../harness/input.js');
const { eddy, measure } = require('../harness/measure.js');
const { atMost, beats, within } = require('../harness/targets.js');

const DATA = 'build/bench/windows-data';
const EVENTS = 1_000_000;

const events = (count = EVENTS) => input(require.resolve('../streams/sessions.js'), count);
const app = (name) => (name === 'count' ? [':count', '--', 'geo.country'] : [`${__dirname}/${name}.lua`]);
const remove = () => fs.rmSync(DATA, { recursive: true, force: true });
process.on('exit', remove);

const tumbling = (size, key, aggregates) =>
  `SELECT ts // ${size} * ${size} AS "from", "from" + ${size} AS "to", ${key} AS key, ${aggregates}
   FROM events GROUP BY "from", key`;

const QUERIES = {
  count: 'SELECT count(*) AS count, geo.country AS value FROM events GROUP BY ALL',
  tumbling: tumbling(10_000, 'geo.country', 'count(*) AS n, max(amount) AS most'),
  'many-keys': tumbling(60_000, '"user"', 'count(*) AS n, max(amount) AS most'),
  sketches: tumbling(10_000, 'geo.country', 'quantile_disc(amount, 0.95) AS p95, count(DISTINCT "user") AS users'),
  session: `WITH starts AS (
      SELECT "user", ts, CASE WHEN ts - lag(ts) OVER (PARTITION BY "user" ORDER BY ts) < 30000 THEN 0 ELSE 1 END AS is_start
      FROM events
    ), numbered AS (SELECT *, sum(is_start) OVER (PARTITION BY "user" ORDER BY ts) AS visit FROM starts)
    SELECT min(ts) AS "from", "user" AS key, count(*) AS n, max(ts) AS "to" FROM numbered GROUP BY "user", visit`,
  join: `WITH slim AS MATERIALIZED (SELECT ts, type, "user" FROM events)
    SELECT a.ts AS login, b.ts AS logout, a."user" FROM slim a JOIN slim b
    ON a."user" = b."user" AND a.type = 'login' AND b.type = 'logout' AND b.ts BETWEEN a.ts AND a.ts + 60000`,
};

const onFile = (name, about, times, prepare = () => events()) =>
  besideDuckDB({ about, prepare, words: app(name), query: QUERIES[name], times });

const run = (name, from, ...flags) => measure([eddy, 'run', '--from', from, ...flags, ...app(name)]);

function mostMemory(path) {
  const memories = Object.keys(QUERIES).map((name) => run(name, path, '--to', '/dev/null').memory);
  return { memory: Math.max(...memories), check: 'complete' };
}

// The results must be those that the same app gives from a plain file, with nothing stored.
function runDurably(name, path, from, wrapper = () => []) {
  const expected = run(name, path).output;
  const command = [
    ...wrapper(expected.length),
    eddy,
    'run',
    '--from',
    from,
    '--data',
    DATA,
    '--to',
    `${DATA}/out`,
    ...app(name),
  ];
  const { output, ...figures } = measure(command);
  if (!fs.readFileSync(`${DATA}/out`).equals(expected)) throw new Error(`${name} gave other results`);
  return { ...figures, ...(output.length > 0 && { store_bytes: Number(output) }), check: 'as from a file' };
}

const fromQueue = (name) => () => {
  remove();
  measure([eddy, 'queue', 'push', 'events', '--data', DATA], { stdin: events() });
  return runDurably(name, events(), 'queue:events?drain=true');
};

const onQueue = (name, about) => ({
  about,
  contenders: { eddy: fromQueue(name), script: fromQueue('nothing') },
  targets: [beats('script', 'wall', 0.8)],
});

const followed = (count) => () => {
  remove();
  fs.mkdirSync(DATA);
  const watcher = (bytes) => [`${__dirname}/peak-store`, `${DATA}/eddy.db`, `${DATA}/out`, bytes];
  return runDurably('sliding', events(count), `${events(count)}?follow=true`, watcher);
};

module.exports = {
  count: onFile('count', 'count 1,000,000 events by country with :count', 2),
  gzip: onFile('count', 'the same on a gzip file', 2, () => compressed(events())),
  tumbling: onFile('tumbling', 'a count and a maximum for each 10 s and 10 keys', 2),
  'many-keys': onFile('many-keys', 'the same for each minute and 50,000 keys', 1.5),
  sketches: onFile('sketches', 'distinct users and a 95th percentile for each 10 s and 10 keys', 2),
  session: onFile('session', 'sessions of 50,000 users, with a gap of 30 s', 2),
  join: onFile('join', "each login with its user's logouts in the next minute", 1.5),
  tenfold: {
    about: 'the most memory that any of those takes on 10,000,000 events',
    prepare: () => events(10 * EVENTS),
    contenders: { eddy: mostMemory },
    targets: [atMost('memory', 100e6)],
    runs: 1,
  },
  queue: onQueue('tumbling', 'tumbling, durable, from the embedded queue'),
  'queue-many-keys': onQueue('many-keys', 'many-keys in the same way'),
  flat: {
    about: 'a durable sliding window on a followed file of 10,000,000 events, beside 1,000,000',
    contenders: { eddy: followed(10 * EVENTS), 'a tenth': followed(EVENTS) },
    targets: [within('a tenth', 'store_bytes', 1.25), within('a tenth', 'memory', 1.25)],
    runs: 1,
  },
};
