// Files that are not JSON lines.
const { besideDuckDB } = require('../harness/duckdb.js');
const { input } = require('../harness/input.js');
const { eddy, measureOutput } = require('../harness/measure.js');
const { beats } = require('../harness/targets.js');

const COLUMNS = ['ts', 'type', 'user', 'ip', 'amount', 'agent', 'country', 'city'];
const PATTERN = String.raw`^(?<ip>\S+) \S+ (?<user>\S+) \[(?<time>[^\]]+)\] "(?<method>\S+) (?<path>\S+) [^"]*" (?<status>\d+) (?<bytes>\d+)`;

const rows = (name, count, header) =>
  input(`${__dirname}/${name}.js`, count, {}, { extension: header ? 'csv' : 'log', header });

const besideNode = (about, query) => ({
  about,
  prepare: () => rows('requests', 1_000_000),
  contenders: {
    eddy: (stdin) => measureOutput([eddy, 'run', `${__dirname}/errors.lua`, '--from', `-?${query}`], { stdin }),
    Node: (stdin) => measureOutput([process.execPath, `${__dirname}/errors.js`, PATTERN], { stdin }),
  },
  targets: [beats('Node', 'wall', 2)],
});

module.exports = {
  csv: besideDuckDB({
    about: 'keep the logins among 1,000,000 rows of CSV',
    prepare: () => rows('rows', 1_000_000, COLUMNS.join()),
    words: [`${__dirname}/logins.lua`],
    query: "SELECT * FROM events WHERE type = 'login'",
    times: 1,
  }),
  access: besideNode('keep four fields of the errors among 1,000,000 lines of an access log', 'format=access'),
  pattern: besideNode("the same with Node's regular expression", `pattern=${encodeURIComponent(PATTERN)}`),
};
