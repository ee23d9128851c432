// The clients of app.lua. Each function here is one round of one client.
const assert = require('node:assert/strict');
const { once } = require('node:events');
const net = require('node:net');
const WebSocket = require('ws');

const BATCH = 25;
// The rules' time moves on this much a round, so an unpaid order times out 20 rounds later.
const ROUND_MS = 100;

async function post(url, events) {
  const reply = await fetch(url, { method: 'POST', body: JSON.stringify(events) });
  const text = await reply.text();
  assert(reply.ok, `${url} answered ${reply.status} ${text}`);
}

const batchOf = (round) => Array.from({ length: BATCH }, (_, at) => round * BATCH + at + 1);

async function order({ web, ledger }, round) {
  const orders = batchOf(round).map((id) => {
    const fate = id % 97 === 0 ? 'poison' : id % 13 === 0 ? 'flaky' : 'fine';
    ledger.expect(id, fate === 'poison' ? 'failed' : 'priced');
    ledger.expect(id, 'audited');
    ledger.expect(id, 'windowed');
    // A field name that never recurs tries the caches of shapes and keys.
    return { id, fate, desk: id % 5 ? id % 4 : id, [`note${id}`]: 'x'.repeat(id % 300) };
  });
  await post(`${web}/orders`, orders);
}

// Places this round's orders, and pays two in three of the last round's.
async function pay({ intake, ledger }, round, isLast) {
  const isPaid = (id) => id % 3 !== 0;
  const [placed, paid] = [isLast ? [] : batchOf(round), round ? batchOf(round - 1).filter(isPaid) : []];
  for (const id of placed)
    for (const rule of ['live', 'durable']) ledger.expect(id, `${rule} ${isPaid(id) ? 'matched' : 'timeout'}`);
  const ts = round * ROUND_MS;
  await post(intake, [
    ...paid.map((id) => ({ type: 'paid', id, ts })),
    ...placed.map((id) => ({ type: 'placed', id, ts })),
    ...(isLast ? [{ type: 'closing', ts: ts + 60_000 }] : []),
  ]);
}

// Clients that come and go, some of them rudely, and requests that fail.
async function visit({ web }, round) {
  const socket = new WebSocket(`${web}/echo`);
  await once(socket, 'open');
  socket.send(`${round}`);
  assert.equal(`${(await once(socket, 'message'))[0]}`, `${round}`);
  if (round % 2) socket.close();
  else socket.terminate();

  const { hostname, port } = new URL(web);
  const quitter = net.connect(port, hostname);
  await once(quitter, 'connect');
  quitter.write('POST /orders HTTP/1.1\r\nHost: localhost\r\nContent-Length: 50000\r\n\r\n[');

  const broken = await fetch(`${web}/broken`);
  await broken.text();
  assert.equal(broken.status, 500);
  quitter.resetAndDestroy();
}

module.exports = { BATCH, order, pay, visit };
