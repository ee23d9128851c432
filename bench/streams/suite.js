// One script over a file of events, to standard output. The scripts have default settings unless they name a pool.
const { besideDuckDB } = require('../harness/duckdb.js');
const { input } = require('../harness/input.js');
const { eddy, measureOutput } = require('../harness/measure.js');
const { atMost, beats, within } = require('../harness/targets.js');

const events = (generator, count) => input(`${__dirname}/${generator}.js`, count);
const inEddy = (stdin, words = [`${__dirname}/transform.lua`]) => measureOutput([eddy, 'run', ...words], { stdin });
const inNode = (stdin, name = 'transform') => measureOutput([process.execPath, `${__dirname}/${name}.js`], { stdin });

const besideNode = (about, generator, count, targets = [beats('Node', 'wall', 2)]) => ({
  about,
  prepare: () => events(generator, count),
  contenders: { eddy: inEddy, Node: inNode },
  targets,
});

const otherScript = (about, words, peer) => ({
  ...besideNode(about, 'sessions', 200_000),
  contenders: { eddy: (stdin) => inEddy(stdin, words), Node: (stdin) => inNode(stdin, peer) },
});

// The two sizes cannot agree with each other, so each is checked against Node's output.
const sized = (count) => {
  const stdin = events('sessions', count);
  return { stdin, expected: inNode(stdin).check };
};
const checked = ({ stdin, expected }) => {
  const { check, ...figures } = inEddy(stdin);
  if (check !== expected) throw new Error(`on ${stdin} eddy wrote ${check}, and Node ${expected}`);
  return { ...figures, check: 'as Node' };
};

const LOGINS = "SELECT *, amount > 500 AS risk FROM events WHERE type = 'login'";
const onPool = [`${__dirname}/pool.lua`];
const transform = (about, generator, count, times, words = onPool) =>
  besideDuckDB({ about, prepare: () => events(generator, count), words, query: LOGINS, times });
const filter = (about, generator, count) => transform(about, generator, count, 2, [`${__dirname}/filter.lua`]);

module.exports = {
  transform: transform('keep the logins among 1,000,000 events and add a field, on a pool', 'sessions', 1_000_000, 1.3),
  nested: transform('the same on 20,000 large nested events', 'nested', 20_000, 1.3),
  shapes: transform('the same on 600,000 events of a hundred shapes', 'shapes', 600_000, 1.3),
  whole: transform('as transform, by a script that needs whole events', 'sessions', 1_000_000, 1.3, [
    `${__dirname}/whole.lua`,
  ]),
  filter: filter('as transform, with `where`', 'sessions', 1_000_000),
  'filter-nested': filter('the same on the nested events', 'nested', 20_000),
  'filter-shapes': filter('the same on the hundred shapes', 'shapes', 600_000),
  main: besideNode('as transform, on the main cell', 'sessions', 1_000_000, [
    beats('Node', 'wall', 3),
    beats('Node', 'cpu', 2),
    atMost('memory', 40e6),
  ]),
  keys: besideNode('the same on 300,000 objects whose keys are all different', 'keys', 300_000),
  empty: { ...besideNode('start to exit on empty input', 'sessions', 0, [atMost('wall', 0.01)]), runs: 21 },
  pick: otherScript('keep two fields of 200,000 events with :pick', [':pick', '--', 'user', 'geo.city'], 'pick'),
  failures: otherScript('record the logins as failed', [`${__dirname}/failures.lua`, '--failed', '-'], 'failures'),
  tenfold: {
    about: '2,000,000 events beside 200,000',
    prepare: () => ({ large: sized(2_000_000), small: sized(200_000) }),
    contenders: { eddy: ({ large }) => checked(large), 'a tenth': ({ small }) => checked(small) },
    // The allowance is for noise.
    targets: [within('a tenth', 'wall', 11), within('a tenth', 'memory', 1.1)],
  },
};
