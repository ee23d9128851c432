// Opens the app's page in headless Chromium, through a proxy that the page can tell to block transports or to break.
const { spawn } = require('node:child_process');
const http = require('node:http');
const net = require('node:net');
const { FLAGS } = require('./chromium.js');

const { port, url } = process.env;
const following = new Set();
let blocked = '';
let mended;
let browser;

const ORDERS = {
  block: (transports) => {
    blocked = transports;
  },
  break(body) {
    for (const socket of following) socket.destroy();
    mended = fetch(`${url}/chat`, { method: 'POST', body });
  },
  port: () => port,
  report: console.log,
  end: () => void browser.kill(),
};

function follow(socket) {
  following.add(socket);
  socket.on('close', () => following.delete(socket));
}

const proxy = http.createServer(async (request, response) => {
  const order = ORDERS[request.url.match(/^\/test\/(.*)/)?.[1]];
  if (order) return response.end(order(Buffer.concat(await request.toArray()).toString()));
  if (request.url.includes('after=')) {
    if (blocked.includes(request.headers.accept === 'text/event-stream' ? 'sse' : 'poll'))
      return response.writeHead(502).end();
    await mended;
    follow(response);
  }
  const { method, headers, url: path } = request;
  const forwarded = http.request({ host: '127.0.0.1', port, path, method, headers }, (reply) => {
    reply.pipe(response.writeHead(reply.statusCode, reply.headers));
  });
  response.on('close', () => forwarded.destroy());
  request.pipe(forwarded.on('error', () => response.destroy()));
});

proxy.on('upgrade', async (request, socket) => {
  if (blocked.includes('websocket')) return socket.destroy();
  await mended;
  follow(socket);
  const forwarded = net.connect(port, '127.0.0.1');
  const lines = Object.entries(request.headers).map(([name, value]) => `${name}: ${value}\r\n`);
  forwarded.write(`GET ${request.url} HTTP/1.1\r\n${lines.join('')}\r\n`);
  require('node:stream').pipeline(socket, forwarded, socket, () => {});
});

proxy.listen(0, '127.0.0.1', () => {
  const flags = [...FLAGS, `--user-data-dir=${process.cwd()}/profile`];
  browser = spawn('chromium', [...flags, `http://127.0.0.1:${proxy.address().port}/`], { stdio: 'ignore' });
  browser.on('exit', () => process.exit());
});
