// Workflows on the embedded store: their rate, finding one by key, and starting with many versions of the code.
const fs = require('node:fs');
const { eddy, measure } = require('../harness/measure.js');
const { atLeast, atMost, beats } = require('../harness/targets.js');

const DATA = 'build/bench/workflow-data';
const [ORDERS, FEW_ORDERS, INSTANCES, DEPLOYS] = [100_000, 2_000, 1_000_000, 100];

const remove = () => fs.rmSync(DATA, { recursive: true, force: true });
process.on('exit', remove);

function empty() {
  remove();
  fs.mkdirSync(DATA, { recursive: true });
}

function orders(count, first = 1) {
  const lines = Array.from({ length: count }, (_, place) => `{"type":"placed","order":${first + place}}\n`);
  fs.writeFileSync(`${DATA}/orders`, lines.join(''));
  return { stdin: `${DATA}/orders` };
}

const push = (input) => measure([eddy, 'queue', 'push', 'orders', '--data', DATA], input);
const drain = (app) => measure([eddy, 'run', app, '--data', DATA, '--from', 'queue:orders?drain=true']);

// The result of an order is its number and 2.
function rate(count, { wall, cpu, memory, output }) {
  const results = String(output).trim().split('\n');
  const sum = results.reduce((total, result) => total + Number(result), 0);
  if (results.length !== count || sum !== (count * (count + 5)) / 2) throw new Error('the results are wrong');
  return { finished_per_s: count / wall, cpu, memory, check: 'complete' };
}

function inEddy() {
  empty();
  push(orders(ORDERS));
  return rate(ORDERS, drain(`${__dirname}/order.lua`));
}

function inNode() {
  empty();
  return rate(FEW_ORDERS, measure([process.execPath, `${__dirname}/order.js`, `${DATA}/steps.db`], orders(FEW_ORDERS)));
}

function find() {
  empty();
  push(orders(INSTANCES));
  const { output } = measure([eddy, 'run', `${__dirname}/find.lua`, '--data', DATA, '--', INSTANCES]);
  return { search_s: Number(output), check: 'complete' };
}

function startAfterDeploys() {
  empty();
  const app = `${DATA}/app.lua`;
  const source = fs.readFileSync(`${__dirname}/order.lua`, 'utf8');
  const starts = [];
  for (let deploy = 1; deploy <= DEPLOYS; deploy++) {
    fs.writeFileSync(app, source.replace('    return cep.step', `cep.wait { paid = ${deploy} }\n$&`));
    push(orders(1, deploy));
    drain(app);
    if (deploy === 1 || deploy === DEPLOYS) starts.push(drain(app).wall);
  }
  return { wall: starts[1], added_s: starts[1] - starts[0], check: 'complete' };
}

module.exports = {
  steps: {
    about: 'workflows of three steps, each stored and synced before the next; Node commits each step to SQLite',
    contenders: { eddy: inEddy, Node: inNode },
    targets: [atLeast('finished_per_s', 5000), beats('Node', 'finished_per_s', 5)],
  },
  find: {
    about: 'rule:instances(key) among 1,000,000 durable instances',
    contenders: { eddy: find },
    targets: [atMost('search_s', 0.001)],
  },
  deploys: {
    about: 'a start and a shutdown after 100 deploys that each left an instance, and what that adds to one after 1',
    contenders: { eddy: startAfterDeploys },
    targets: [atMost('added_s', 1)],
  },
};
