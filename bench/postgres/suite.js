// A server with default settings on loopback. Rows go in beside psql's \copy, which gets them ready-made in COPY's own
// format, and queries run beside Node's `pg`. CPU is that of the client alone.
const { execFileSync, spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const os = require('node:os');
const { input } = require('../harness/input.js');
const { eddy, measure, measureOutput } = require('../harness/measure.js');
const { beats } = require('../harness/targets.js');

const ROWS = Number(process.env.ROWS) || 1_000_000;
const COPY_TEXT = 'build/bench/postgres-rows.txt';
const COLUMNS = 'ts bigint, type text, "user" text, ip text, amount numeric, agent text, geo jsonb, tags text[]';
const USERS = `create table users (id int primary key, name text, balance numeric, joined timestamptz, profile jsonb);
  insert into users select n, 'user ' || n, n / 100.0, '2026-01-01'::timestamptz + n * interval '1 s',
    jsonb_build_object('level', n % 7, 'city', 'Oslo') from generate_series(0, 99999) n; analyze users`;

// The server ends, and its files are removed, when this process closes the shell's input.
const SERVE = `. "$1"; make_cluster 16 && serve && echo "$DATABASE_URL" && read -r; unserve; rm -rf "$PWD"`;
let env;

const psql = (command) => ['psql', env.DATABASE_URL, '-XAtq', '-v', 'ON_ERROR_STOP=1', '-c', command];
const sql = (command) => String(execFileSync('psql', psql(command).slice(1))).trim();

async function serve() {
  if (env) return;
  const shell = spawn('bash', ['-c', SERVE, 'bash', require.resolve('../../spec/support/postgres.sh')], {
    cwd: fs.mkdtempSync(`${os.tmpdir()}/eddy-postgres-`),
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  const [url] = await Promise.race([once(shell.stdout, 'data'), once(shell, 'exit')]);
  if (!Buffer.isBuffer(url)) throw new Error('PostgreSQL did not start');
  for (const handle of [shell, shell.stdin, shell.stdout]) handle.unref();
  env = { DATABASE_URL: String(url).trim() };
  sql(USERS);
}

const events = () => input(require.resolve('../streams/sessions.js'), ROWS);
process.on('exit', () => fs.rmSync(COPY_TEXT, { force: true }));

// No value of the input needs an escape.
async function prepareRows() {
  await serve();
  const cells = ({ geo, tags, ...plain }) => [...Object.values(plain), JSON.stringify(geo), `{${tags}}`];
  const lines = fs.readFileSync(events(), 'utf8').trimEnd().split('\n');
  fs.writeFileSync(COPY_TEXT, lines.map((line) => `${cells(JSON.parse(line)).join('\t')}\n`).join(''), { flush: true });
}

const storing = (key, command, stdin) => () => {
  sql(`set client_min_messages = error; drop table if exists events; create table events (${COLUMNS}${key})`);
  sql('checkpoint');
  const { wall, cpu, memory } = measure(command(), { stdin: stdin(), env });
  const check = sql('select count(*), sum(hashtext(events::text)) from events');
  return { rows_per_s: ROWS / wall, cpu, memory, check };
};

const rows = (about, key, address, targets) => ({
  about,
  prepare: prepareRows,
  contenders: {
    eddy: storing(key, () => [eddy, 'run', `${__dirname}/rows.lua`, '--to', address], events),
    psql: storing(
      key,
      () => psql('\\copy events from pstdin'),
      () => COPY_TEXT,
    ),
  },
  targets,
});

const queries = (about, ...counts) => ({
  about,
  prepare: serve,
  contenders: {
    eddy: () => measureOutput([eddy, 'run', `${__dirname}/queries.lua`, '--', ...counts], { env }),
    Node: () => measureOutput([process.execPath, `${__dirname}/queries.js`, ...counts], { env }),
  },
  targets: [beats('Node', 'cpu', 2)],
});

module.exports = {
  rows: rows('store events of 200 bytes as rows of 8 columns', '', 'postgres:events', [
    beats('psql', 'rows_per_s', 0.6),
  ]),
  upsert: rows(
    'upsert them by a primary key, beside a plain \\copy',
    ', primary key (ts)',
    'postgres:events?upsert=ts',
  ),
  queries: queries('50,000 queries of one row, 32 at once on 8 connections', 50_000, 32, 1),
  serial: queries('20,000 of them, one at a time', 20_000, 1, 1),
  results: queries('500 queries of 1,000 rows', 500, 8, 1000),
};
