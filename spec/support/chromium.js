// Drives headless Chromium through its DevTools pipe. No name resolves in it, so it can reach only 127.0.0.1.
const { spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const os = require('node:os');
const { setTimeout: sleep } = require('node:timers/promises');

const WAIT_LIMIT_MS = 30_000;
const FLAGS = [
  '--headless',
  '--disable-gpu',
  '--disable-quic',
  '--no-first-run',
  '--disable-background-networking',
  '--disable-component-update',
  '--disable-sync',
  '--no-proxy-server',
  '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
  ...(process.getuid() === 0 ? ['--no-sandbox'] : []),
];

// Runs in the page, and gives the element's middle. Until `endAim`, which tells of a hit, other clicks are held back.
function aim(selector, text) {
  const element = [...document.querySelectorAll(selector)].find((each) => each.textContent.includes(text));
  element?.scrollIntoView({ block: 'center' });
  const box = element?.getBoundingClientRect();
  if (!box?.width) return false;
  let isHit = false;
  const judge = (event) => {
    isHit ||= element.contains(event.target) && element.textContent.includes(text);
    if (isHit) return;
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener('click', judge, true);
  globalThis.endAim = () => {
    removeEventListener('click', judge, true);
    return isHit;
  };
  return { x: box.x + box.width / 2, y: box.y + box.height / 2 };
}

// Gives a page. Its `faults` are the exceptions and the refusals of its security policy, and `requests` every URL asked for.
async function launch() {
  const profile = fs.mkdtempSync(`${os.tmpdir()}/eddy-chromium-`);
  const browser = spawn(
    'chromium',
    [...FLAGS, '--remote-debugging-pipe', `--user-data-dir=${profile}`, 'about:blank'],
    {
      stdio: ['ignore', 'ignore', 'pipe', 'pipe', 'pipe'],
    },
  );
  // Its other processes, which also write to the profile, have ended once they have all closed this.
  browser.stderr.resume();
  const [pending, faults, requests] = [new Map(), [], []];
  let [partial, lastId, sessionId] = ['', 0];
  browser.stdio[4].setEncoding('utf8').on('data', (text) => {
    const messages = (partial + text).split('\0');
    partial = messages.pop();
    for (const { id, method, params, result, error } of messages.map((message) => JSON.parse(message))) {
      if (id) pending.get(id)(error ? Promise.reject(new Error(error.message)) : result);
      if (method === 'Runtime.exceptionThrown') faults.push(params.exceptionDetails.exception?.description);
      if (method === 'Log.entryAdded' && params.entry.source === 'security') faults.push(params.entry.text);
      if (method === 'Network.requestWillBeSent') requests.push(params.request.url);
    }
  });
  const send = (method, params = {}) =>
    new Promise((resolve) => {
      pending.set(++lastId, resolve);
      browser.stdio[3].write(`${JSON.stringify({ id: lastId, method, params, sessionId })}\0`);
    });
  const { targetId } = await send('Target.createTarget', { url: 'about:blank' });
  ({ sessionId } = await send('Target.attachToTarget', { targetId, flatten: true }));
  await Promise.all(['Runtime', 'Log', 'Network'].map((domain) => send(`${domain}.enable`)));

  const page = {
    faults,
    requests,
    send,
    go: (url) => send('Page.navigate', { url }),
    resize: (width, height) =>
      send('Emulation.setDeviceMetricsOverride', { width, height, deviceScaleFactor: 1, mobile: false }),
    async evaluate(fn, ...values) {
      const expression = `(${fn})(...${JSON.stringify(values)})`;
      const { result, exceptionDetails } = await send('Runtime.evaluate', {
        expression,
        returnByValue: true,
        awaitPromise: true,
      });
      if (exceptionDetails) throw new Error(exceptionDetails.exception.description);
      return result.value;
    },
    async until(fn, ...values) {
      for (const end = Date.now() + WAIT_LIMIT_MS; Date.now() < end; await sleep(50)) {
        const found = await page.evaluate(fn, ...values).catch(() => false);
        if (found) return found;
      }
      throw new Error(
        `never: ${values.join(' ') || fn}\n${faults.join('\n')}\n${await page.evaluate(() => document.body.textContent)}`,
      );
    },
    // Waits for an element with that text in it.
    shows: (selector, text = '') =>
      page.until(
        (selector, text) => [...document.querySelectorAll(selector)].some((each) => each.textContent.includes(text)),
        selector,
        text,
      ),
    texts: (selector) =>
      page.evaluate((selector) => [...document.querySelectorAll(selector)].map((each) => each.textContent), selector),
    // A redraw may move the element after it was measured. The page then gets no click, and the mouse follows it.
    async click(selector, text = '') {
      for (const end = Date.now() + WAIT_LIMIT_MS; Date.now() < end; ) {
        const middle = await page.until(aim, selector, text);
        for (const type of ['mousePressed', 'mouseReleased']) {
          await send('Input.dispatchMouseEvent', { type, button: 'left', clickCount: 1, ...middle });
        }
        if (await page.evaluate(() => globalThis.endAim())) return;
      }
      throw new Error(`never: a click on ${selector} ${text}`);
    },
    async press(key) {
      const windowsVirtualKeyCode = { Enter: 13, Tab: 9, Escape: 27, ArrowDown: 40 }[key];
      const text = key === 'Enter' ? '\r' : key.length === 1 ? key : undefined;
      await send('Input.dispatchKeyEvent', { type: 'keyDown', key, text, windowsVirtualKeyCode });
      await send('Input.dispatchKeyEvent', { type: 'keyUp', key, windowsVirtualKeyCode });
    },
    type: (text) => send('Input.insertText', { text }),
    async close() {
      sessionId = undefined;
      send('Browser.close');
      await once(browser, 'close');
      fs.rmSync(profile, { recursive: true, force: true, maxRetries: 5 });
    },
  };
  return page;
}

module.exports = { FLAGS, launch };
