// Prints what the history of metrics costs with no page open. That is at most all the CPU time of an idle host.
// Usage: node history.js EDDY CROWD
const fs = require('node:fs');
const { setTimeout: sleep } = require('node:timers/promises');
const { startHost } = require('./host.js');

const [eddy, crowd] = process.argv.slice(2);
// The host takes three samples in the second of these.
const [SETTLE_MS, MEASURED_MS] = [4000, 15_000];

const cpuMs = (pid) =>
  fs
    .readdirSync(`/proc/${pid}/task`)
    .map((thread) => Number.parseInt(fs.readFileSync(`/proc/${pid}/task/${thread}/schedstat`, 'utf8'), 10) / 1e6)
    .reduce((sum, each) => sum + each);

async function main() {
  const host = await startHost(eddy, crowd, 'idle');
  try {
    await sleep(SETTLE_MS);
    const before = cpuMs(host.pid);
    await sleep(MEASURED_MS);
    console.log(JSON.stringify({ check: crowd, percent_of_a_core: (100 * (cpuMs(host.pid) - before)) / MEASURED_MS }));
  } finally {
    host.stop();
  }
}

main();
