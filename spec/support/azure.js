// Starts Azurite on loopback, with an account of its own, behind a gate that can be shut. Runs until its input ends.
// Usage: node azure.js FILE. FILE gets "CONNECTION_STRING\nCONTROL_URL\n" once all is ready.
//
// POST CONTROL_URL/ACTION/QUEUE?OPTIONS does one of `actions` through Microsoft's client, and answers with lines.
const { spawn } = require('node:child_process');
const { randomBytes, webcrypto } = require('node:crypto');
const { once } = require('node:events');
const fs = require('node:fs');
const http = require('node:http');
const { text } = require('node:stream/consumers');
const storage = require('@azure/storage-queue');

// Microsoft's client expects this global, which Debian 12's Node 18 lacks.
globalThis.crypto ??= webcrypto;

const HOST = '127.0.0.1';
const ACCOUNT = 'eddytests';
const key = randomBytes(32).toString('base64');
const credential = new storage.StorageSharedKeyCredential(ACCOUNT, key);

async function startAzurite() {
  const flags = ['--queueHost', HOST, '--queuePort', '0', '--disableTelemetry', '--inMemoryPersistence', '--silent'];
  // Microsoft's client asks for a version of the API that is newer than Azurite.
  flags.push('--skipApiVersionCheck');
  const azurite = spawn(process.execPath, [require.resolve('azurite/dist/src/queue/main.js'), ...flags], {
    env: { PATH: process.env.PATH, AZURITE_ACCOUNTS: `${ACCOUNT}:${key}` },
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  process.on('exit', () => azurite.kill('SIGKILL'));
  azurite.on('exit', () => process.exit(1));
  return new Promise((resolve) => {
    azurite.stdout.on('data', (said) => {
      const port = String(said).match(/successfully listens on http:\/\/[\d.]+:(\d+)/)?.[1];
      if (port) resolve(Number(port));
    });
  });
}

async function serve(handler) {
  const server = http.createServer(handler).listen(0, HOST);
  await once(server, 'listening');
  return `http://${HOST}:${server.address().port}`;
}

const SKEW =
  '<Error><Code>AuthenticationFailed</Code><Message>Server failed to authenticate the request.</Message>' +
  "<AuthenticationErrorDetail>Request date header too old: 'Mon, 01 Jan 2024 00:00:00 GMT'</AuthenticationErrorDetail></Error>";

// By queue: how its gate answers in place of the service, and the methods of the requests that have come.
const gates = {};
const requests = {};

const gateTo = (port) => (request, response) => {
  const queue = request.url.split(/[/?]/)[2];
  requests[queue] = [...(requests[queue] ?? []), request.method];
  if (gates[queue] === 'silent') return;
  if (gates[queue] === 'dropped') return request.socket.destroy();
  if (gates[queue] === 'busy') return response.writeHead(503, { 'x-ms-error-code': 'ServerBusy' }).end();
  if (gates[queue] === 'https') return response.writeHead(400, { 'x-ms-error-code': 'AccountRequiresHttps' }).end();
  if (gates[queue] === 'skewed') return response.writeHead(403).end(SKEW);
  const { url: path, method, headers } = request;
  if (path.includes('sig=') && !path.includes('api-version=')) return response.writeHead(400).end();
  const onward = http.request({ host: HOST, port, path, method, headers }, (answer) => {
    // The request has taken effect all the same.
    if (gates[queue] === 'timeout') return response.writeHead(500, { 'x-ms-error-code': 'OperationTimedOut' }).end();
    answer.pipe(response.writeHead(answer.statusCode, answer.headers));
  });
  request.pipe(onward.on('error', () => request.socket.destroy()));
};

const actions = {
  async send(queue, { encoding = 'base64' }, lines) {
    await queue.createIfNotExists();
    for (const line of lines)
      await queue.sendMessage(encoding === 'text' ? line : Buffer.from(line).toString('base64'));
  },
  async take(queue, { encoding = 'base64' }) {
    const lines = [];
    for (let before = -1; lines.length > before && (await queue.exists()); ) {
      before = lines.length;
      for (const message of (await queue.receiveMessages({ numberOfMessages: 32 })).receivedMessageItems) {
        lines.push(encoding === 'text' ? message.messageText : Buffer.from(message.messageText, 'base64').toString());
        await queue.deleteMessage(message.messageId, message.popReceipt);
      }
    }
    return lines;
  },
  // As a consumer would that fetched what is visible, `times` over, and died.
  async abandon(queue, { times }) {
    for (let round = 0; round < Number(times); round++) {
      for (const message of (await queue.receiveMessages({ numberOfMessages: 32 })).receivedMessageItems) {
        await queue.updateMessage(message.messageId, message.popReceipt, undefined, 0);
      }
    }
  },
  count: async (queue) => [(await queue.exists()) ? (await queue.getProperties()).approximateMessagesCount : 0],
  visible: async (queue) => [(await queue.peekMessages({ numberOfMessages: 32 })).peekedMessageItems.length],
  requests: (queue) => requests[queue.name],
  gate(queue, { state }) {
    gates[queue.name] = state;
  },
  sas(queue, { permissions }) {
    const grant = { queueName: queue.name, expiresOn: new Date(Date.now() + 3600_000) };
    grant.permissions = storage.QueueSASPermissions.parse(permissions);
    return [storage.generateQueueSASQueryParameters(grant, credential)];
  },
};

const controlOf = (service) => async (request, response) => {
  const { pathname, searchParams } = new URL(request.url, `http://${HOST}`);
  const [, action, queue] = pathname.split('/');
  try {
    const lines = (await text(request)).split('\n').slice(0, -1);
    const answer = await actions[action](service.getQueueClient(queue), Object.fromEntries(searchParams), lines);
    response.end((answer ?? []).map((line) => `${line}\n`).join(''));
  } catch (error) {
    response.writeHead(500).end(`${error}\n`);
  }
};

async function main(file) {
  process.stdin.on('end', () => process.exit(0)).resume();
  const port = await startAzurite();
  const endpoint = `${await serve(gateTo(port))}/${ACCOUNT}`;
  const control = await serve(
    controlOf(new storage.QueueServiceClient(`http://${HOST}:${port}/${ACCOUNT}`, credential)),
  );
  fs.writeFileSync(file, `AccountName=${ACCOUNT};AccountKey=${key};QueueEndpoint=${endpoint};\n${control}\n`);
}

main(process.argv[2]);
