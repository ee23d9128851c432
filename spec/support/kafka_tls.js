// Puts TLS and a SASL PLAIN login in front of each broker of the mock cluster, which has neither, and prints the new
// addresses. Usage: node kafka_tls.js CERTIFICATE KEY PASSWORD
const { once } = require('node:events');
const fs = require('node:fs');
const net = require('node:net');
const tls = require('node:tls');

const [METADATA, FIND_COORDINATOR, SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE] = [3, 10, 17, 18, 36];
const AUTHENTICATION_FAILED = 58;
const [certificate, key, password] = process.argv.slice(2);
const ports = new Map();

const int16 = (value) => Buffer.from([value >> 8, value]);
const int32 = (value) => Buffer.concat([int16(value >> 16), int16(value)]);
const string = (text) => Buffer.concat([int16(text.length), Buffer.from(text)]);
const send = (socket, ...parts) => socket.write(Buffer.concat([int32(Buffer.concat(parts).length), ...parts]));

function eachFrame(socket, take) {
  let rest = Buffer.alloc(0);
  socket.on('data', (data) => {
    for (rest = Buffer.concat([rest, data]); rest.length >= 4 && rest.length >= 4 + rest.readInt32BE(); ) {
      take(rest.subarray(4, 4 + rest.readInt32BE()));
      rest = rest.subarray(4 + rest.readInt32BE());
    }
  });
}

function rewrite(response, request) {
  if (request === API_VERSIONS && response.readInt16BE(4) === 0) {
    const added = [SASL_HANDSHAKE, 0, 1, SASL_AUTHENTICATE, 0, 0].map(int16);
    return Buffer.concat([
      response.subarray(0, 6),
      int32(response.readInt32BE(6) + 2),
      ...added,
      response.subarray(10),
    ]);
  }
  for (const [plain, secure] of [METADATA, FIND_COORDINATOR].includes(request) ? ports : []) {
    // The host's length is left out of the search, since versions of the protocol write it differently.
    const at = response.indexOf(Buffer.concat([Buffer.from('127.0.0.1'), int32(plain)]));
    if (at >= 0) response.writeInt32BE(secure, at + '127.0.0.1'.length);
  }
  return response;
}

function serve(client, port) {
  const broker = net.connect(port, '127.0.0.1');
  const requests = new Map();
  let isLoggedIn = false;
  for (const socket of [client, broker]) {
    socket.on('error', () => {}).on('close', () => [client, broker].map((each) => each.destroy()));
  }
  eachFrame(broker, (response) => send(client, rewrite(response, requests.get(response.readInt32BE()))));
  eachFrame(client, (frame) => {
    const [request, id] = [frame.readInt16BE(), frame.readInt32BE(4)];
    if (request === SASL_HANDSHAKE) return send(client, int32(id), int16(0), int32(1), string('PLAIN'));
    if (request === SASL_AUTHENTICATE) {
      const given = frame.toString('latin1').split('\0').pop();
      isLoggedIn = given === password;
      // It quotes the password, as a careless server might.
      return send(client, int32(id), int16(isLoggedIn ? 0 : AUTHENTICATION_FAILED), string(`no ${given}`), int32(0));
    }
    if (!isLoggedIn && request !== API_VERSIONS) return client.destroy();
    requests.set(id, request);
    send(broker, frame);
  });
}

async function main() {
  const identity = { cert: fs.readFileSync(certificate), key: fs.readFileSync(key) };
  for (const address of process.env.KAFKA_BROKERS.split(',')) {
    const port = Number(address.split(':')[1]);
    const server = tls.createServer(identity, (client) => serve(client, port)).listen(0, '127.0.0.1');
    await once(server, 'listening');
    ports.set(port, server.address().port);
  }
  console.log([...ports.values()].map((port) => `127.0.0.1:${port}`).join());
}

main();
