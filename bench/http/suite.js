const { execFile, execFileSync, spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const net = require('node:net');
const { promisify } = require('node:util');
const { eddy, measure } = require('../harness/measure.js');
const { beats } = require('../harness/targets.js');

const ORDER = JSON.stringify({
  id: 'order-48213',
  customer: { id: 90211, country: 'NZ', tier: 'gold' },
  items: [
    { sku: 'lamp-12', price: 24.5, count: 2 },
    { sku: 'desk-3', price: 310, count: 1 },
  ],
  note: null,
});

const COUNTER = [eddy, 'run', 'examples/counter.lua', '--', 0];
const [CERT, KEY] = ['build/bench/https.pem', 'build/bench/https.key'];
const app = (name, ...flags) => [eddy, 'run', `${__dirname}/${name}.lua`, ...flags];
const node = (workload) => ['node', `${__dirname}/server.js`, workload];

// Gives `use` the server's URL, and functions for the CPU seconds of all its threads and for its resident bytes.
async function withServer([command, ...words], use) {
  const output = fs.openSync('build/bench/http-output', 'w');
  const server = spawn(command, words.map(String), { stdio: ['ignore', output, 'pipe'] });
  const read = (path) => fs.readFileSync(`/proc/${server.pid}/${path}`, 'utf8');
  const threads = () => fs.readdirSync(`/proc/${server.pid}/task`);
  try {
    const [said] = await once(server.stderr, 'data');
    return await use({
      url: `${said}`.match(/listens on (\S+)/)[1],
      cpu: () => threads().reduce((sum, id) => sum + parseFloat(read(`task/${id}/schedstat`)) / 1e9, 0),
      memory: () => read('status').match(/VmRSS:\s*(\d+)/)[1] * 1024,
    });
  } finally {
    server.kill('SIGKILL');
    fs.closeSync(output);
    fs.rmSync('build/bench/http-output');
  }
}

async function wrk(url, seconds, body) {
  const words = ['-t1', '-c64', `-d${seconds}s`, ...(body ? ['-s', `${__dirname}/post.wrk`] : []), url];
  const { stdout } = await promisify(execFile)('wrk', words, { env: { ...process.env, BODY: body } });
  if (/Non-2xx|Socket errors/.test(stdout)) throw new Error(stdout);
  return Number(stdout.match(/(\d+) requests in/)[1]);
}

const underLoad = (command, body) => () =>
  withServer(command, async ({ url, cpu }) => {
    const words = [...(url.startsWith('https') ? ['--cacert', CERT] : []), ...(body ? ['-d', body] : [])];
    const check = (await promisify(execFile)('curl', ['-sSf', '--noproxy', '*', ...words, url])).stdout;
    await wrk(url, 1, body);
    const before = cpu();
    const requests = await wrk(url, 2, body);
    return { check, request_cpu_s: (cpu() - before) / requests, requests_per_s: requests / 2 };
  });

const overTls = (command) => () => {
  const words = 'req -x509 -newkey rsa:2048 -nodes -subj /CN=bench -addext subjectAltName=IP:127.0.0.1'.split(' ');
  execFileSync('openssl', [...words, '-out', CERT, '-keyout', KEY], { stdio: 'ignore' });
  return underLoad([...command, CERT, KEY])();
};

const holdingIdle = (command) => () =>
  withServer(command, async ({ url, memory }) => {
    const count = 10_000;
    const before = memory();
    function ask(socket) {
      socket.write('GET / HTTP/1.1\r\nHost: a\r\n\r\n');
      return once(socket, 'data');
    }
    const sockets = [];
    while (sockets.length < count) {
      sockets.push(net.connect(new URL(url).port, '127.0.0.1'));
      await ask(sockets.at(-1));
    }
    const connection_bytes = (memory() - before) / count;
    const answers = await Promise.all(sockets.map(ask));
    for (const socket of sockets) socket.resetAndDestroy();
    return { connection_bytes, check: answers.filter(([answer]) => answer.includes('200 OK')).length };
  });

// Each round publishes `burst` calls, and ends when all 1,000 clients have them.
const feeding = (command, rounds, burst) => () =>
  withServer(command, async ({ url, cpu }) => {
    const WebSocket = require('ws');
    const clients = Array.from({ length: 1000 }, () => new WebSocket(url.replace('http', 'ws')));
    await Promise.all(clients.map((client) => once(client, 'open')));
    let [bytes, missing, finish] = [0, 0, null];
    for (const client of clients) {
      client.on('message', (data) => {
        bytes += data.length;
        if (--missing === 0) finish();
      });
    }
    const [before, began] = [cpu(), performance.now()];
    for (let round = 0; round < rounds; round++) {
      const prices = Array.from({ length: burst }, (_, index) => ({ symbol: 'ACME', price: round + index / 4 }));
      missing = burst * clients.length;
      const delivered = new Promise((done) => {
        finish = done;
      });
      await Promise.all([delivered, fetch(url, { method: 'POST', body: JSON.stringify(prices) })]);
    }
    const frames = rounds * burst * clients.length;
    const figures = {
      frame_cpu_s: (cpu() - before) / frames,
      frames_per_s: (frames / (performance.now() - began)) * 1e3,
    };
    for (const client of clients) client.terminate();
    return { ...figures, check: bytes };
  });

const timed = (command) => JSON.parse(measure(command).output);

const localCalls = (about, ...words) => ({
  about,
  contenders: {
    eddy: () => timed(app('calls', '--', ...words)),
    Node: () => timed(['node', `${__dirname}/calls.js`, ...words]),
  },
});

const linked = (...words) =>
  withServer(app('calls', '--serve', 'Numbers=0'), ({ url }) =>
    timed(app('calls', '--connect', `Numbers=${url}`, '--', ...words)),
  );

const remoteCalls = (about, ...words) => ({
  about,
  contenders: {
    eddy: () => linked(...words),
    Node: () => withServer(node('calls'), ({ url }) => timed(['node', `${__dirname}/calls.js`, ...words, url])),
  },
  targets: [beats('Node', 'calls_per_s', 2)],
});

const feed = (about, ...shape) => ({
  about,
  contenders: { eddy: feeding(app('feed'), ...shape), Node: feeding(node('feed'), ...shape) },
  targets: [beats('Node', 'frame_cpu_s', 2)],
});

module.exports = {
  counter: {
    about: 'a counter under wrk, 64 connections',
    contenders: { eddy: underLoad(COUNTER), Node: underLoad(node('counter')) },
    targets: [beats('Node', 'request_cpu_s', 2.2)],
  },
  https: {
    about: 'the same over TLS 1.3, on connections that stay open',
    contenders: { eddy: overTls(app('https', '--')), Node: overTls(node('https')) },
    targets: [beats('Node', 'request_cpu_s', 1.5)],
  },
  post: {
    about: 'a JSON POST through a loop to a file, 64 connections',
    contenders: { eddy: underLoad(app('post', '--from', 'http://:0/'), ORDER), Node: underLoad(node('post'), ORDER) },
    targets: [beats('Node', 'request_cpu_s', 2)],
  },
  connections: {
    about: '10,000 idle connections, each of which then asks again',
    contenders: { eddy: holdingIdle(COUNTER), Node: holdingIdle(node('counter')) },
    targets: [beats('Node', 'connection_bytes', 2)],
  },
  // Here each frame is a system call for both, and most of the time is the kernel's.
  feed: feed('a feed to 1,000 WebSockets, one call at a time', 150, 1),
  'feed-burst': feed('the same, 20 calls at a time', 15, 20),
  'local-tell': localCalls('5,000,000 channel calls in one process', 5_000_000, 'tell'),
  'local-ask': {
    ...localCalls('2,000,000 answered calls in one process, one at a time', 2_000_000, 1),
    targets: [beats('Node', 'calls_per_s', 1)],
  },
  'remote-tell': {
    about: '500,000 calls to another process',
    contenders: { eddy: () => linked(500_000, 'tell') },
  },
  'remote-ask': remoteCalls('10,000 answered calls to another process, one at a time', 10_000, 1),
  'remote-many': remoteCalls('50,000 of them, 64 at a time', 50_000, 64),
};
