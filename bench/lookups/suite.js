// A lookup of a million rows: its load, and its memory when several cells use it.
const { input } = require('../harness/input.js');
const { eddy, measureOutput } = require('../harness/measure.js');
const { atMost, within } = require('../harness/targets.js');

const rows = () => input(require.resolve('../streams/sessions.js'), 1_000_000);
const enrich = (path, scheduler, stdin) =>
  measureOutput([eddy, 'run', `${__dirname}/enrich.lua`, '--', path, scheduler], { stdin });

module.exports = {
  load: {
    about: 'load 1,000,000 rows',
    prepare: rows,
    contenders: { eddy: (path) => enrich(path, 'main') },
    targets: [atMost('wall', 2)],
  },
  enrich: {
    about: 'load them, and get one for each of 1,000,000 events on a pool',
    prepare: rows,
    contenders: { eddy: (path) => enrich(path, 'pool', path), 'on main': (path) => enrich(path, 'main', path) },
    targets: [within('on main', 'memory', 1.2)],
  },
};
