// Prints what an open page costs a busy host. A machine's speed drifts by more than that from one second to the next,
// so the page runs and stands still by turns of 40 ms, and each turn is compared with its neighbour.
// Usage: node watch.js EDDY CROWD SCREEN [SECONDS]
const { spawn } = require('node:child_process');
const { once } = require('node:events');
const { setTimeout: sleep } = require('node:timers/promises');
const { launch } = require('../../spec/support/chromium.js');
const { startHost } = require('./host.js');

const [eddy, crowd, screen, seconds = 40] = process.argv.slice(2);
const [SETTLE_MS, TURN_MS] = [1000, 40];
const SHOWN = { overview: '.node', actors: 'tbody a', 'rules/waiting/7': '.line.current' };

// Runs in the page. Its timers then count only the time in `runFor`, so it asks as often as one that is always open.
function makeTimersPausable() {
  const [realTimeout, realFetch, timers, requests] = [setTimeout, fetch, new Set(), new Set()];
  const pause = (ms) => new Promise((resolve) => realTimeout(resolve, ms));
  window.setTimeout = (call, ms) => (ms ? timers.add({ call, leftMs: ms }) : realTimeout(call));
  window.fetch = (...given) => {
    const request = realFetch(...given);
    const ended = request.then((response) => response.clone().text()).catch(() => {});
    requests.add(ended);
    return request;
  };
  let countedUntil = 0;
  const count = () => {
    const passedMs = performance.now() - countedUntil;
    countedUntil += passedMs;
    for (const timer of timers) timer.leftMs -= passedMs;
  };
  // A turn lasts until its requests are answered and drawn, so that none of their cost falls into the next.
  window.runFor = async (ms) => {
    countedUntil = performance.now();
    for (const timer of [...timers].filter(({ leftMs }) => leftMs <= 0)) timers.delete(timer) && timer.call();
    const rest = pause(ms);
    await pause(0);
    for (const ended of requests) await ended.then(() => requests.delete(ended)).then(() => pause(20));
    await rest;
    count();
  };
}

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

// Gives a function of two times, which gives the wall time, CPU time and events between the host's next marks after them.
function readMarks(lines) {
  const marks = lines.slice(1).map((line) => {
    const [at, wall, cpu, events] = line.split(' ').map(Number);
    return { at, wall, cpu, events };
  });
  return (...times) => {
    const [first, last] = times.map((time) => marks.find(({ at }) => at >= time));
    return { wall: last.wall - first.wall, cpu: last.cpu - first.cpu, events: last.events - first.events };
  };
}

// The share of its events that the host loses for the same amount of that time, and the margin of that at 95% confidence.
function percentLost(pairs, time) {
  const rate = (turns) => sum(turns.map(({ events }) => events)) / sum(turns.map((turn) => turn[time]));
  const [open, closed] = ['open', 'closed'].map((state) => pairs.map((pair) => pair[state]));
  const surplus = (turns) => {
    const [usual, meanEvents] = [rate(turns), sum(turns.map(({ events }) => events)) / turns.length];
    return turns.map((turn) => (turn.events - usual * turn[time]) / meanEvents);
  };
  const closedSurplus = surplus(closed);
  const squares = surplus(open).map((each, place) => (each - closedSurplus[place]) ** 2);
  return [100 * (1 - rate(open) / rate(closed)), (100 * 1.96 * Math.sqrt(sum(squares))) / pairs.length];
}

async function main() {
  const host = await startHost(eddy, crowd);
  const ui = spawn(eddy, ['ui', '--pid', host.pid], { stdio: ['ignore', 'pipe', 'inherit'] });
  const url = `${await once(ui.stdout, 'data')}`.trim();
  const page = await launch();
  try {
    await page.resize(1280, 900);
    await page.send('Page.enable');
    await page.send('Page.addScriptToEvaluateOnNewDocument', { source: `(${makeTimersPausable})()` });
    const began = performance.now();
    await page.go(`${url}#${screen}`);
    await page.shows(SHOWN[screen]);
    const firstPaint = (performance.now() - began) / 1000;
    await page.evaluate((ms) => window.runFor(ms), SETTLE_MS);

    // Both kinds of turn wake the browser alike, so only the page's own work differs.
    const TURNS = {
      open: (ms) => window.runFor(ms),
      closed: (ms) => new Promise((resolve) => AbortSignal.timeout(ms).addEventListener('abort', () => resolve())),
    };
    const [spans, requestsBefore] = [[], page.requests.length];
    for (const end = Date.now() + 1000 * seconds; Date.now() < end; ) {
      const span = {};
      // In random order, so that nothing that the host does at intervals falls to one side.
      for (const state of Math.random() < 0.5 ? ['open', 'closed'] : ['closed', 'open']) {
        const from = Date.now();
        await page.evaluate(TURNS[state], TURN_MS);
        span[state] = [from, Date.now()];
      }
      spans.push(span);
    }
    await sleep(SETTLE_MS);

    const between = readMarks(host.lines());
    const pairs = spans.map(({ open, closed }) => ({ open: between(...open), closed: between(...closed) }));
    const [[lost, margin], [lostByWall, wallMargin]] = ['cpu', 'wall'].map((time) => percentLost(pairs, time));
    const openSeconds = sum(spans.map(({ open: [from, to] }) => to - from)) / 1000;
    const figures = {
      percent_lost: lost,
      percent_lost_at_most: lost + margin,
      percent_lost_by_wall: lostByWall,
      percent_lost_by_wall_at_most: lostByWall + wallMargin,
      requests_per_s: (page.requests.length - requestsBefore) / openSeconds,
      first_paint_s: firstPaint,
    };
    console.log(JSON.stringify({ check: SHOWN[screen], ...figures }));
  } finally {
    ui.kill('SIGKILL');
    host.stop();
    await page.close();
  }
}

main();
