// A mock payment service for spec/durable/orders_spec.lua. It prints its port, and logs each request in `requests`.
//
// It answers 503 while the file `outage` exists, 401 unless the secret is the one in the file `secret`, and 402 to the
// charge of every tenth order. An answer names its request's idempotency key and how many came with that key before.
const fs = require('node:fs');

const counts = new Map();

function statusOf(step, order, secret) {
  if (fs.existsSync('outage')) return 503;
  if (secret !== fs.readFileSync('secret', 'utf8').trim()) return 401;
  return step === 'charge' && order % 10 === 0 ? 402 : 200;
}

const server = require('node:http').createServer((request, response) => {
  const [, step, order] = request.url.split('/');
  const id = request.headers['idempotency-key'];
  const status = statusOf(step, Number(order), request.headers.authorization);
  const serial = (counts.get(id) ?? 0) + 1;
  counts.set(id, serial);
  fs.appendFileSync('requests', `${JSON.stringify({ step, order: Number(order), id, status, serial })}\n`);
  request.resume();
  setTimeout(() => response.writeHead(status).end(`${id} ${serial}`), order % 7);
});
server.listen(0, '127.0.0.1', () => console.log(String(server.address().port)));
