// What sorting by event time costs.
const { input } = require('../harness/input.js');
const { eddy, measureOutput } = require('../harness/measure.js');
const { atMost, within } = require('../harness/targets.js');

const SHUFFLED = 10_000_000;

const withLateness =
  (...lateness) =>
  (stdin) =>
    measureOutput([eddy, 'run', `${__dirname}/session-hop.lua`, '--', ...lateness], { stdin });

module.exports = {
  'in-order': {
    about: 'a rule on 1,000,000 events that are in order, by default and with lateness = 0',
    prepare: () => input(require.resolve('../streams/sessions.js'), 1_000_000),
    contenders: { eddy: withLateness(), 'lateness 0': withLateness('0') },
    targets: [within('lateness 0', 'wall', 1.1), atMost('memory', 100e6)],
  },
  shuffled: {
    about: 'the same rule on 10,000,000 shuffled events, with lateness = "all"',
    runs: 1,
    prepare: () => input(`${__dirname}/shuffled.js`, SHUFFLED, { count: SHUFFLED }),
    contenders: { eddy: withLateness('all') },
    targets: [atMost('memory', 300e6)],
  },
};
