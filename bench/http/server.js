// The Node peer of each workload. Usage: node server.js WORKLOAD [CERT KEY]; it says where it listens on standard error.
const http = require('node:http');

function send(response, type, body) {
  response.writeHead(200, { 'content-type': type, 'content-length': Buffer.byteLength(body) });
  response.end(body);
}

const withJson = (handle) => (request, response) => {
  const chunks = [];
  request.on('data', (chunk) => chunks.push(chunk));
  request.on('end', () => handle(JSON.parse(Buffer.concat(chunks)), response));
};

const WORKLOADS = {
  counter() {
    let count = 0;
    return http.createServer((_, response) => send(response, 'text/plain', `${++count}\n`));
  },

  https() {
    let count = 0;
    const [cert, key] = process.argv.slice(3).map((path) => require('node:fs').readFileSync(path));
    const server = require('node:https').createServer({ cert, key }, (_, response) =>
      send(response, 'text/plain', `${++count}\n`),
    );
    return Object.assign(server, { scheme: 'https' });
  },

  // Like a loop, it answers once the result is written, and writes what has gathered in one call.
  post() {
    let waiting = [];
    function write() {
      require('node:fs').writeSync(1, waiting.map(([line]) => line).join(''));
      for (const [line, response] of waiting) send(response, 'application/json', line);
      waiting = [];
    }
    return http.createServer(
      withJson((order, response) => {
        order.total = order.items.reduce((sum, item) => sum + item.price * item.count, 0);
        if (waiting.push([`${JSON.stringify(order)}\n`, response]) === 1) setImmediate(write);
      }),
    );
  },

  feed() {
    const server = http.createServer(
      withJson((prices, response) => {
        for (const price of prices) {
          const frame = Buffer.from(JSON.stringify({ channel: 'Prices', method: 'on_price', args: [price] }));
          for (const client of sockets.clients) client.send(frame, { binary: false });
        }
        response.writeHead(204).end();
      }),
    );
    const sockets = new (require('ws').WebSocketServer)({ server });
    return server;
  },

  calls: () => http.createServer(withJson(([n], response) => send(response, 'application/json', `${2 * n}`))),
};

const server = WORKLOADS[process.argv[2]]();
server.keepAliveTimeout = 120_000;
server.listen(0, '127.0.0.1', 65535, () =>
  console.error(`listens on ${server.scheme ?? 'http'}://127.0.0.1:${server.address().port}`),
);
