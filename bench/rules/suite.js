// Rules beside hand-written Node, and beside themselves with more that is waiting.
const { input } = require('../harness/input.js');
const { eddy, measure } = require('../harness/measure.js');
const { atMost, beats, within } = require('../harness/targets.js');

const PINGS = 500_000;

const sessions = (options) => input(require.resolve('../streams/sessions.js'), 1_000_000, options);

function inEddy(stdin, ...args) {
  const { output, ...figures } = measure([eddy, 'run', `${__dirname}/session-hop.lua`, '--threads', 2, '--', ...args], {
    stdin,
  });
  const count = (outcome) => output.toString().split(`"${outcome}"\n`).length - 1;
  return { ...figures, check: `matched ${count('matched')} timeout ${count('timeout')}` };
}

function inNode(stdin) {
  const { output, ...figures } = measure([process.execPath, `${__dirname}/session-hop.js`], { stdin });
  return { ...figures, check: output.toString().trim() };
}

const besideNode = (about, options, targets, ...args) => ({
  about,
  prepare: () => sessions(options),
  contenders: { eddy: (stdin) => inEddy(stdin, ...args), Node: inNode },
  targets,
});

const onPool = (about, kind) => ({
  about,
  prepare: () => sessions({}),
  contenders: { eddy: (stdin) => inEddy(stdin, 1, kind, 'pool'), main: (stdin) => inEddy(stdin, 1, kind) },
  targets: [beats('main', 'wall', 1.3)],
});

const falling = (count) => input(`${__dirname}/falling.js`, count);

function overBounds(stdin) {
  const { output, ...figures } = measure([eddy, 'run', `${__dirname}/bounds.lua`], { stdin });
  return { ...figures, check: `${output.length} bytes` };
}

const crowd = (waiting, keys) =>
  input(`${__dirname}/crowd.js`, waiting + 2 * PINGS + 3, { waiting, keys, pings: PINGS });

function inCrowd(stdin) {
  const { output, memory } = measure([eddy, 'run', `${__dirname}/crowd.lua`], { stdin });
  const [before, after, last] = output.toString().trim().split('\n').map(JSON.parse);
  return { event_s: (after.ms - before.ms) / 1000 / (2 * PINGS), memory, left_bytes: last.heap, check: after.answered };
}

// The allowance is for the processor's caches, which a large heap outgrows.
const crowded = (about, waiting, keys) => ({
  about,
  prepare: () => ({ many: crowd(waiting, keys), few: crowd(waiting / 1000, Math.ceil(keys / 1000)) }),
  contenders: { eddy: ({ many }) => inCrowd(many), thousandth: ({ few }) => inCrowd(few) },
  targets: [within('thousandth', 'event_s', 2), atMost('left_bytes', 4e6)],
});

module.exports = {
  sessions: besideNode('session hopping in 1,000,000 events of 50,000 users', {}, [
    beats('Node', 'wall', 3),
    atMost('memory', 130e6),
  ]),
  busy: besideNode('the same with 300 users, each with several live instances', { users: 300 }, [
    beats('Node', 'wall', 2),
  ]),
  counting: besideNode('the first with a statement before the wait', {}, [beats('Node', 'wall', 1.6)], 1, 'counting'),
  pooled: onPool('the first on a pool of two threads', 'dormant'),
  'pooled-counting': onPool('the same with a statement before the wait', 'counting'),
  bounds: {
    about: '200,000 instances on one key that each wait for a greater value, beside a tenth as many',
    prepare: () => ({ many: falling(200_000), few: falling(20_000) }),
    contenders: { eddy: ({ many }) => overBounds(many), tenth: ({ few }) => overBounds(few) },
    targets: [within('tenth', 'wall', 15)],
  },
  million: crowded('an event among 1,000,000 live instances, and the heap once they have ended', 1_000_000, 1_000_000),
  'one-key': crowded('the same among 100,000 on its own key', 100_000, 1),
  'many-rules': {
    about: 'session hopping beside 199 rules for other kinds of event',
    prepare: () => sessions({}),
    contenders: { eddy: (stdin) => inEddy(stdin, 200), 'one rule': (stdin) => inEddy(stdin) },
    targets: [within('one rule', 'wall', 1.3)],
  },
};
