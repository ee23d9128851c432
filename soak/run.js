// Runs app.lua under load while editing and reloading it. `run` starts its servers, and then this.
const assert = require('node:assert/strict');
const { spawn } = require('node:child_process');
const { on, once } = require('node:events');
const fs = require('node:fs');
const http = require('node:http');
const os = require('node:os');
const readline = require('node:readline');
const { json } = require('node:stream/consumers');
const { setTimeout: sleep } = require('node:timers/promises');
const { judge, sample } = require('./gauges.js');
const { Ledger } = require('./ledger.js');
const { BATCH, order, pay, visit } = require('./load.js');

const [eddy, minutes] = [process.argv[2], Number(process.argv[3])];
const SOURCE = fs.readFileSync(`${__dirname}/app.lua`, 'utf8');
const folder = fs.mkdtempSync(`${os.tmpdir()}/eddy-soak-`);
const ledger = new Ledger();

// Calls `act` every `periodMs` for the length of the run, and gives how often. A slow round puts off the later ones.
async function repeat(periodMs, act) {
  const end = performance.now() + minutes * 60_000;
  let round = 0;
  while (performance.now() < end) await Promise.all([act(round++), sleep(periodMs)]);
  return round;
}

async function listenForFailures() {
  const server = http.createServer(async (request, response) => {
    const { event, error, attempts } = await json(request);
    assert(/planned failure/.test(error.message) && attempts === 2, `order ${event.id} failed: ${error.message}`);
    ledger.settle(event.id, 'failed');
    response.end();
  });
  await once(server.listen(0, '127.0.0.1').unref(), 'listening');
  return `http://127.0.0.1:${server.address().port}/`;
}

function startHost(failuresUrl) {
  const [app, data] = [`${folder}/app.lua`, `${folder}/data`];
  const install = (version) => fs.writeFileSync(app, SOURCE.replace('VERSION = 0', `VERSION = ${version}`));
  install(0);
  const flags = ['--data', data, '--threads', '2', '--metrics', '0', '--log', 'json'];
  const child = spawn(eddy, ['run', app, ...flags, '--', failuresUrl]);
  process.on('exit', () => child.kill('SIGKILL'));
  readline.createInterface(child.stdout).on('line', (line) => {
    const { id, outcome } = JSON.parse(line);
    ledger.settle(id, outcome);
  });
  const log = readline.createInterface(child.stderr).on('line', (line) => {
    assert(/planned failure|"level":"info"|more errors/.test(line), `the host logged ${line}`);
  });
  // Gives the match in the next line of the log that has one.
  async function logged(pattern) {
    for await (const [line] of on(log, 'line', { signal: AbortSignal.timeout(30_000) }))
      if (pattern.test(line)) return line.match(pattern);
  }
  return { child, pid: child.pid, data, install, logged, ended: once(child, 'close') };
}

// Every fifth edit is broken, and must be refused.
async function reload(host, round) {
  const isBroken = round % 5 === 4;
  host.install(isBroken ? 'error "planned failure"' : round + 1);
  host.child.kill('SIGHUP');
  await host.logged(isBroken ? /reload.*planned failure/ : /reloaded: changed/);
  if (!isBroken) host.version = round + 1;
}

async function soak() {
  assert(minutes > 0, 'MINUTES must be a positive number');
  const host = startHost(await listenForFailures());
  const urlOf = async (name) => (await host.logged(new RegExp(`${name}.*(http://[\\d.:]+)`)))[1];
  const [web, intake, metrics] = await Promise.all(['web', 'intake', 'metrics'].map(urlOf));
  host.metrics = `${metrics}/metrics`;
  const world = { web, intake: `${intake}/payments`, ledger };
  const samples = [];
  const [orderRounds, payRounds, visits, reloads] = await Promise.all([
    repeat(100, (round) => order(world, round)),
    repeat(100, (round) => pay(world, round, false)),
    repeat(100, (round) => visit(world, round)),
    repeat(1000, (round) => reload(host, round)),
    repeat(1000, async (round) => {
      ledger.audit();
      samples.push(await sample(host));
      if (round % 60 === 0) console.log(`minute ${round / 60}: ${JSON.stringify(samples.at(-1))}`);
    }),
  ]);
  await pay(world, payRounds, true);
  while (ledger.audit() > 0) await sleep(100);
  // The last rows are still on their way to PostgreSQL.
  await sleep(2000);
  const total = await (await fetch(`${world.web}/total`)).json();
  assert.deepEqual(total, { orders: orderRounds * BATCH, stored: orderRounds * BATCH, version: host.version });
  host.child.kill('SIGTERM');
  assert.deepEqual(await host.ended, [0, null], 'the host did not drain and end with status 0');

  console.log(`${total.orders} orders, ${payRounds * BATCH * 2} rule instances, ${visits} visits, ${reloads} reloads`);
  console.log(`${ledger.settled} outcomes came, each exactly once. Medians by quarter:`);
  for (const { name, medians, isFlat } of judge(samples)) {
    console.log(`${name.padEnd(12)} ${medians.join('\t')}\t${isFlat ? 'flat' : 'GREW'}`);
    if (!isFlat) process.exitCode = 1;
  }
}

process.on('SIGINT', () => process.exit(130));
process.on('exit', () => fs.rmSync(folder, { recursive: true, maxRetries: 3 }));
soak();
