// Uses each screen and action of the inspector in Chromium, on app.lua, and prints the name of each part that passes.
const assert = require('node:assert/strict');
const { execFileSync, spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const { setTimeout: sleep } = require('node:timers/promises');
const { launch } = require('./chromium.js');

const MARKUP = '<img src=x onerror=document.title=1><b id=injected>';
const SECRET = 'open "sesame" 42';
const NOTE = `${MARKUP} ${SECRET}`;
const SCREENS = ['overview', 'actors', 'rules', 'windows', 'failures', 'trace'];

const lines = (events) => events.map((event) => `${JSON.stringify(event)}\n`).join('');
const push = (queue, ...events) => execFileSync('eddy', ['queue', 'push', queue, '--json'], { input: lines(events) });
const read = (path) => (fs.existsSync(path) ? fs.readFileSync(path, 'utf8') : '');
const edit = (from, to) => fs.writeFileSync('app.lua', read('app.lua').replace(from, to));

async function until(condition) {
  for (const end = Date.now() + 30_000; !condition(); await sleep(20))
    assert.ok(Date.now() < end, `never: ${condition}`);
}

const children = [];
let [page, host, ui, url] = [];

async function start(app) {
  const stdio = ['pipe', 'ignore', fs.openSync('host.err', 'a')];
  host = spawn('eddy', ['run', app], { stdio, env: { ...process.env, SHOP_TOKEN: SECRET } });
  children.push(host);
  await until(() => fs.existsSync(`.hosts/${host.pid}.sock`));
}

async function assertHarmless() {
  const [text, isInjected] = await page.evaluate(() => [
    document.documentElement.outerHTML,
    !!document.querySelector('#injected, main img'),
  ]);
  assert.ok(!isInjected);
  assert.doesNotMatch(text, /sesame/);
}

const PARTS = {
  async history() {
    const control = new URL(`${new URL(url).searchParams.get('token')}/control`, url);
    let samples = [];
    for (; samples.length < 2; await sleep(200)) {
      ({ samples } = await (await fetch(control, { method: 'POST', body: '{"op":"history"}' })).json());
    }
    assert.deepEqual(Object.keys(samples[0]), ['time'], 'the first rates are measured from the start');
    await page.go(url);
    assert.ok((await page.until(() => Number(document.querySelector('.plot')?.dataset.points))) > samples.length);
    assert.deepEqual(await page.texts('.plot:has(canvas) h3'), [
      'Throughput',
      'Latency',
      'Backlog',
      'Clock lag',
      'Failures',
      'Memory',
    ]);
    await page.shows('.legend b', 'MB');
  },

  async diagram() {
    await page.shows('.node.loop', '3 failed');
    for (const name of ['queue:jobs', 'standard input', 'jobs.jsonl']) await page.shows('.node.end', name);
    assert.equal((await page.texts('path.edge')).length, 8);
    host.stdin.write(lines([{ id: 0 }]));
    // Both last only until the next sample.
    const labels = await page.until(
      () =>
        document.querySelector('path.edge.busy') &&
        [...document.querySelectorAll('.diagram text')].map((each) => each.textContent),
    );
    assert.ok(labels.some((text) => /[1-9].*\/s/.test(text)));
  },

  async actors() {
    await page.press('2');
    await page.click('tbody button', '21 more');
    await page.until(() => document.querySelectorAll('tbody a').length === 31);
    await page.press('j');
    await page.press('Enter');
    await page.shows('.pane pre', `note = "${MARKUP}"`);
    await page.shows('.pane pre', 'secret = "***"');
    await page.shows('.pane li', MARKUP);
    await assertHarmless();
    await page.press('/');
    await page.type('nobody');
    await page.press('Enter');
    await page.shows('.empty', 'no actor is at "/nobody"');
    await page.press('Tab');
    await page.press('ArrowDown');
    await page.shows('th', 'Messages');
    await page.shows('tbody a', '/ann');
  },

  async windows() {
    await page.click('nav a', 'Windows');
    await page.shows('td', `"${MARKUP} ***"`);
    await page.shows('td', '9007199254740993');
    await assertHarmless();
    await page.click('input');
    await page.type('7');
    await page.press('Enter');
    await page.until(() => document.querySelectorAll('tbody tr').length === 1);
    assert.deepEqual(await page.texts('td:first-child'), ['7']);
  },

  async rules() {
    await page.click('nav a', 'Rules');
    await page.click('tbody a', MARKUP);
    await page.shows('.line.current', 'cep.wait({ type = "paid" }');
    for (const text of ['Started', 'Step reserve', 'Waiting after reserve', 'Deadline', '***'])
      await page.shows('.timeline li', text);
    await assertHarmless();
    await page.click('main button', 'Cancel');
    await page.click('dialog button', 'Cancel them');
    await page.shows('#toast', 'Cancelled 1 instance.');
    await until(() => read('undone.jsonl').includes('injected'));

    await page.evaluate(() => document.querySelector('select').focus());
    await page.press('ArrowDown');
    await page.until(() => document.querySelectorAll('tbody .badge.bad').length === 2);
    await page.click('input');
    await page.type('7');
    await page.press('Enter');
    await page.shows('.timeline .fault', `no carrier for ${MARKUP} ***`);
    await assertHarmless();
    fs.writeFileSync('carrier.txt', 'up');
    await page.click('.split > :last-child button', 'Resume');
    await until(() => read('orders.jsonl') === '{"shipped":7}\n');
    await page.shows('.empty', 'This key has no live instance');
    await page.click('button', 'Resume 1 parked');
    await page.click('dialog button', 'Resume all');
    await until(() => read('orders.jsonl').endsWith('{"shipped":8}\n'));
  },

  async trace() {
    await page.click('nav a', 'Overview');
    await page.click('.node a', 'piped');
    await page.shows('.empty', 'Waiting for events');
    const feeding = setInterval(
      () =>
        host.stdin.write(
          lines([
            { id: 1, note: NOTE },
            { id: 2, note: 'plain' },
          ]),
        ),
      100,
    );
    await page.shows('td', MARKUP).finally(() => clearInterval(feeding));
    await assertHarmless();
    await page.click('input');
    await page.type('plain -done');
    await page.until(() =>
      [...document.querySelectorAll('tbody tr')].every((row) => /event.*plain/.test(row.textContent)),
    );
    await page.shows('td', 'plain');
    await page.click('button', 'Pause');
    await page.shows('button', 'Go on');
  },

  async reload() {
    edit('local MENDED = false', `local MENDED = error "${MARKUP}"`);
    await page.click('header button', 'Reload');
    await page.shows('dialog .fault', `app.lua:5: ${MARKUP}`);
    await assertHarmless();
    await page.press('Escape');
    edit(/MENDED = error.*/, 'MENDED = true');
    await page.click('header button', 'Reload');
    await page.shows('dialog li', 'changedloop "piped"');
    await page.press('Enter');
  },

  async failures() {
    const cause = (loop, word) =>
      page.until(
        (loop, word) =>
          [...document.querySelectorAll('.cause')].find(
            ({ textContent: text }) => text.includes(`loop ${loop}`) && text.includes(word),
          )?.dataset.key,
        loop,
        word,
      );
    const retry = async (loop, word, label) => {
      const group = `[data-key="${await cause(loop, word)}"]`;
      await page.click(`${group} button`, label);
      await page.shows('dialog[open]', word);
      await page.click('dialog button', label);
      // The others move up when it leaves.
      await page.until((group) => !document.querySelector(group), group);
    };
    await page.click('nav a', 'Failures');
    await page.click('summary', `card 1 has ${MARKUP} ***`);
    await page.shows('details[open] li', '"id":2');
    await assertHarmless();
    for (const [loop, file] of [
      ['queued', 'jobs.jsonl'],
      ['piped', 'piped.jsonl'],
    ]) {
      const retried = () =>
        read(file)
          .split('\n')
          .filter((line) => line.includes('"bad"'))
          .map((line) => JSON.parse(line));
      await retry(loop, 'card', 'Retry 2');
      await until(() => retried().length === 2);
      assert.deepEqual(retried(), FAILING.slice(0, 2));
      await retry(loop, 'stock', 'Retry 1');
      await until(() => retried().length === 3);
    }
    assert.equal(`${execFileSync('eddy', ['queue', 'peek', 'jobs-poison'])}`, '');
  },

  async appearance() {
    const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    await page.send('Emulation.setEmulatedMedia', { features: [{ name: 'prefers-color-scheme', value: 'dark' }] });
    const dark = await background();
    await page.press('t');
    assert.notEqual(await background(), dark);
    await page.resize(360, 700);
    for (const [index, name] of SCREENS.entries()) {
      await page.press(`${index + 1}`);
      await page.until(
        (name) => document.title.toLowerCase().startsWith(name) && !document.querySelector('.loading'),
        name,
      );
      assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), name);
    }
  },

  async disconnected() {
    host.kill('SIGKILL');
    await page.shows('.notice', 'The host has ended');
    fs.writeFileSync('app.lua', 'eddy.main(function() eddy.sleep "1h" end)');
    await start('app.lua');
    await page.shows('header', `pid ${host.pid}`);
  },

  async empty() {
    const texts = [
      'no loops',
      'No actor is alive',
      'no rules',
      'no windows',
      'No failed events',
      'Choose what to trace',
    ];
    for (const [index, text] of texts.entries()) {
      await page.press(`${index + 1}`);
      await page.shows('.empty', text);
    }
    ui.kill('SIGINT');
    assert.deepEqual(await once(ui, 'exit'), [0, null]);
    await page.shows('.notice', 'eddy ui has stopped');
  },

  async isolation() {
    assert.deepEqual(page.faults, []);
    assert.deepEqual(
      page.requests.filter((each) => new URL(each).origin !== new URL(url).origin),
      [],
    );
  },
};

const FAILING = ['card', 'card', 'stock'].map((bad, index) => ({ bad, id: index + 1, note: NOTE }));

async function main() {
  fs.writeFileSync('carrier.txt', 'down');
  push('jobs', ...FAILING);
  push(
    'orders',
    { type: 'placed', order: MARKUP, note: NOTE },
    { type: 'placed', order: 7, note: NOTE },
    { type: 'paid', order: 7 },
    { type: 'placed', order: 8, note: NOTE },
    { type: 'paid', order: 8 },
  );
  execFileSync('eddy', ['queue', 'push', 'sales', '--json'], {
    input: `${lines([{ order: 7, note: NOTE }])}{"order":9007199254740993}\n`,
  });
  await start('app.lua');
  host.stdin.write(lines(FAILING));
  ui = spawn('eddy', ['ui'], { stdio: ['ignore', 'pipe', 'ignore'] });
  children.push(ui);
  url = `${await once(ui.stdout, 'data')}`.trim();
  page = await launch();
  await page.resize(1280, 900);
  for (const [name, part] of Object.entries(PARTS)) {
    await part();
    console.log(name);
  }
}

main().finally(async () => {
  for (const child of children) child.kill('SIGKILL');
  await page?.close();
});
