// Starts busy.lua, with its output in a file, so that reading it wakes nobody during a measurement.
const { spawn } = require('node:child_process');
const fs = require('node:fs');
const os = require('node:os');
const { setTimeout: sleep } = require('node:timers/promises');

async function startHost(eddy, ...appArguments) {
  const folder = fs.mkdtempSync(`${os.tmpdir()}/eddy-inspector-`);
  const stdio = ['ignore', fs.openSync(`${folder}/out`, 'w'), 'inherit'];
  const child = spawn(eddy, ['run', `${__dirname}/busy.lua`, '--', ...appArguments], { stdio });
  const lines = () => fs.readFileSync(`${folder}/out`, 'utf8').split('\n').slice(0, -1);
  while (lines().length === 0) {
    if (child.exitCode !== null) throw new Error('the host has ended');
    await sleep(100);
  }
  const stop = () => {
    child.kill('SIGKILL');
    fs.rmSync(folder, { recursive: true });
  };
  return { pid: child.pid, lines, stop };
}

module.exports = { startHost };
