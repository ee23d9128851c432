// Workloads in which eddy and DuckDB read one file, and must give the same rows in any order.
const { execFileSync } = require('node:child_process');
const { createHash } = require('node:crypto');
const { eddy, measure } = require('./measure.js');
const { atMost, beats } = require('./targets.js');

const PACKAGE = 'duckdb-cli=1.5';

let program;

// From conda-forge, or without micromamba, whichever is on the path.
function duckdb() {
  const install = ['micromamba', 'create', '-q', '-y', '-p', './env', '-c', 'conda-forge', PACKAGE];
  const script =
    'if command -v micromamba >/dev/null; then echo "$(tools/cached "$@")/env/bin/duckdb"; else echo duckdb; fi';
  program ??= execFileSync('bash', ['-c', script, 'bash', PACKAGE.replace('=', '-'), ...install], { encoding: 'utf8' });
  return program.trim();
}

// DuckDB gives every row all the columns, and has its own order of fields and spelling of numbers.
function canonical(value) {
  if (typeof value !== 'object' || value === null) return JSON.stringify(value);
  if (Array.isArray(value)) return `[${value.map(canonical)}]`;
  const names = Object.keys(value).filter((name) => value[name] !== null);
  return `{${names.sort().map((name) => `${name}:${canonical(value[name])}`)}}`;
}

const sha1 = (data) => createHash('sha1').update(data).digest('hex');

// Each run of a contender tends to write the same bytes, and reading them as rows takes longer than the run.
const known = new Map();

function describeRows(output) {
  const key = sha1(output);
  if (known.has(key)) return known.get(key);
  let [count, sum] = [0, 0];
  for (let start = 0; start < output.length; start = output.indexOf(10, start) + 1 || output.length, count++) {
    const row = canonical(JSON.parse(output.toString('utf8', start, output.indexOf(10, start))));
    sum = (sum + Number.parseInt(sha1(row).slice(0, 12), 16)) % 2 ** 48;
  }
  known.set(key, `${count} rows, whose hashes add up to ${sum}`);
  return known.get(key);
}

function measureRows(command) {
  const { output, ...figures } = measure(command);
  return { ...figures, check: describeRows(output) };
}

// `prepare` gives the file. `words` follow `eddy run --from FILE`, and in `query` the file's rows are `events`. The
// target is to be `times` as fast.
function besideDuckDB({ about, prepare, words, query, times }) {
  const reader = (path) => `${/\.csv/.test(path) ? 'read_csv' : 'read_ndjson'}('${path}')`;
  const statement = (path) =>
    `COPY (WITH events AS NOT MATERIALIZED (FROM ${reader(path)}) FROM (${query})) TO '/dev/stdout' (FORMAT json)`;
  return {
    about,
    prepare,
    contenders: {
      eddy: (path) => measureRows([eddy, 'run', words[0], '--from', path, ...words.slice(1)]),
      DuckDB: (path) => measureRows([duckdb(), '-c', statement(path)]),
    },
    targets: [beats('DuckDB', 'wall', times), atMost('memory', 100e6)],
  };
}

module.exports = { besideDuckDB };
