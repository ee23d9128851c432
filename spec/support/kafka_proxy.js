// For programs that stand between the mock cluster and its clients. A frame is given without its size.
const { once } = require('node:events');
const net = require('node:net');

const [METADATA, FIND_COORDINATOR] = [3, 10];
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

function readdress(response, request) {
  for (const [own, proxy] of [METADATA, FIND_COORDINATOR].includes(request.readInt16BE()) ? ports : []) {
    // The host's length is left out of the search, since versions of the protocol write it differently.
    const at = response.indexOf(Buffer.concat([Buffer.from('127.0.0.1'), int32(own)]));
    if (at >= 0) response.writeInt32BE(proxy, at + '127.0.0.1'.length);
  }
  return response;
}

// Gives a function that passes a request on to the broker. The client gets `rewrite(response, request)`.
function relay(client, port, rewrite) {
  const broker = net.connect(port, '127.0.0.1');
  const requests = new Map();
  for (const socket of [client, broker]) {
    socket.setNoDelay();
    socket.on('error', () => {}).on('close', () => [client, broker].map((each) => each.destroy()));
  }
  eachFrame(broker, (response) => {
    const request = requests.get(response.readInt32BE());
    requests.delete(response.readInt32BE());
    send(client, rewrite(readdress(response, request), request));
  });
  return (request) => {
    requests.set(request.readInt32BE(4), request);
    send(broker, request);
  };
}

// Listens with `createServer(port)` for the port of each broker, and prints the new addresses.
async function front(createServer) {
  for (const address of process.env.KAFKA_BROKERS.split(',')) {
    const port = Number(address.split(':')[1]);
    const server = createServer(port).listen(0, '127.0.0.1');
    await once(server, 'listening');
    ports.set(port, server.address().port);
  }
  console.log([...ports.values()].map((port) => `127.0.0.1:${port}`).join());
}

module.exports = { eachFrame, front, int16, int32, relay, send, string };
