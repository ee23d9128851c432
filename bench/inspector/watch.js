// Opens and closes the inspector's page on a busy host by turns, and prints what an open page costs it.
// Usage: node watch.js EDDY CROWD SCREEN [TURNS]
const { execFileSync, spawn } = require('node:child_process');
const { once } = require('node:events');
const { setTimeout: sleep } = require('node:timers/promises');
const { launch } = require('../../spec/support/chromium.js');

const [eddy, crowd, screen, turns = 8] = process.argv.slice(2);
const [SETTLE_MS, TURN_MS] = [1000, 3000];
const SHOWN = { overview: '.node', actors: 'tbody a', 'rules/waiting/7': '.line.current' };

const mean = (numbers) => numbers.reduce((sum, number) => sum + number) / numbers.length;

async function main() {
  const stdio = ['ignore', 'pipe', 'inherit'];
  const host = spawn(eddy, ['run', `${__dirname}/busy.lua`, '--', crowd], { stdio });
  await once(host.stdout, 'data');
  const ui = spawn(eddy, ['ui', '--pid', host.pid], { stdio });
  const url = `${await once(ui.stdout, 'data')}`.trim();
  const page = await launch();
  const stats = () => JSON.parse(execFileSync(eddy, ['stats', '--json', '--pid', host.pid]));
  const rate = async () => {
    await sleep(SETTLE_MS);
    const before = stats();
    await sleep(TURN_MS);
    const after = stats();
    return ((after.loops.busy.events - before.loops.busy.events) * 1000) / (after.uptime_ms - before.uptime_ms);
  };
  const [closed, open, loads] = [[], [], []];
  try {
    await page.resize(1280, 900);
    for (let turn = 0; turn < turns; turn++) {
      await page.go('about:blank');
      closed.push(await rate());
      const began = performance.now();
      await page.go(`${url}#${screen}`);
      await page.shows(SHOWN[screen]);
      loads.push((performance.now() - began) / 1000);
      open.push(await rate());
    }
  } finally {
    for (const child of [host, ui]) child.kill('SIGKILL');
    await page.close();
  }
  const figures = { closed_per_s: mean(closed), open_per_s: mean(open), first_paint_s: mean(loads) };
  console.log(
    JSON.stringify({ ...figures, check: SHOWN[screen], percent_lost: 100 * (1 - mean(open) / mean(closed)) }),
  );
}

main();
