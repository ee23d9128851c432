// Actors beside Erlang's processes. Each program times its own work, and prints "OPERATIONS FIGURE CHECK".
const { execFileSync } = require('node:child_process');
const { eddy, measure } = require('../harness/measure.js');
const { atMost, beats } = require('../harness/targets.js');

function figures(workload, command) {
  const { output, cpu, memory } = measure(command);
  const [operations, figure, check] = output.toString().trim().split(' ');
  if (workload === 'idle') return { actor_bytes: Number(figure), check };
  return { rate_per_s: operations / figure, cpu, memory, check };
}

function inEddy(workload, count, { scheduler = [], flags = [] } = {}) {
  const app = `${__dirname}/${workload === 'market' ? 'market' : 'workloads'}.lua`;
  return () => figures(workload, [eddy, 'run', app, ...flags, '--', workload, count, ...scheduler]);
}

const ERLANG = 'erl -noshell +P 2000000 -pa build/bench -run workloads main'.split(' ');

const besideErlang = (about, workload, count, target, placement) => ({
  about,
  prepare: () => execFileSync('erlc', ['-o', 'build/bench', `${__dirname}/workloads.erl`]),
  contenders: {
    eddy: inEddy(workload, count, placement),
    Erlang: () => figures(workload, [...ERLANG, workload, count]),
  },
  targets: [target],
});

const faster = (times) => beats('Erlang', 'rate_per_s', times);
const onPool = (...flags) => ({ scheduler: ['pool'], flags });

module.exports = {
  pingpong: besideErlang('two actors pass a counter', 'pingpong', 4_000_000, faster(7)),
  ask: besideErlang('requests in a row, each with a timeout', 'ask', 2_000_000, faster(4)),
  hub: besideErlang('100 spokes make round trips to one hub', 'hub', 40_000, faster(7)),
  ring: besideErlang('100 tokens circle 1,000 actors', 'ring', 100_000, faster(2.6)),
  record: besideErlang('a table of four fields with a nested list', 'record', 2_000_000, faster(1.2)),
  tree: besideErlang('spawn a tree of 1,111,111 and sum it', 'tree', 1_000_000, faster(9)),
  chain: besideErlang("500,000 actors, each the last one's child", 'chain', 500_000, faster(16)),
  idle: besideErlang(
    'resident memory for each of 1,000,000 idle actors',
    'idle',
    1_000_000,
    atMost('actor_bytes', 260),
  ),
  market: besideErlang('random messages among 36 behaviours with 144 handlers', 'market', 100_000, faster(1)),
  'pool-hub': besideErlang('the hub and its spokes across threads', 'hub', 20_000, faster(1), onPool()),
  'pool-compute': {
    about: '16 actors that only compute, with uneven loads, on two threads and on one',
    contenders: {
      eddy: inEddy('compute', 2_000_000, onPool('--threads', 2)),
      'one thread': inEddy('compute', 2_000_000, onPool('--threads', 1)),
    },
    targets: [beats('one thread', 'rate_per_s', 1.7)],
  },
};
