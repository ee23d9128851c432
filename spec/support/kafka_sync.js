// Kafka gives a member its assignment whether it asks before or after the group's leader has sent them all. The mock
// cluster refuses one that asks after, which starts another rebalance. This stands in front of each broker, answers
// such a member as Kafka would, and prints the new addresses.
const net = require('node:net');
const { eachFrame, front, int16, int32, relay } = require('./kafka_proxy');

const SYNC_GROUP = 14;
const INVALID_REQUEST = 42;
const assignments = new Map();

// Keeps the assignments of a request of version 3, and gives the name under which its sender's is kept.
function noteSync(request) {
  let rest = request.subarray(8);
  const take = (size) => {
    const taken = rest.subarray(0, Math.max(size, 0));
    rest = rest.subarray(taken.length);
    return taken;
  };
  const number = () => take(4).readInt32BE();
  const text = () => take(take(2).readInt16BE()).toString();
  const [_client, group, generation, sender, _instance] = [text(), text(), number(), text(), text()];
  const nameOf = (member) => [group, generation, member].join();
  for (let left = number(); left > 0; left--) assignments.set(nameOf(text()), take(number()));
  return nameOf(sender);
}

function serve(client, port) {
  let name;
  const pass = relay(client, port, (response, request) => {
    const isRefused = request.readInt16BE() === SYNC_GROUP && response.readInt16BE(8) === INVALID_REQUEST;
    const assignment = isRefused && assignments.get(name);
    if (!assignment) return response;
    return Buffer.concat([response.subarray(0, 8), int16(0), int32(assignment.length), assignment]);
  });
  eachFrame(client, (request) => {
    if (request.readInt16BE() === SYNC_GROUP) name = noteSync(request);
    pass(request);
  });
}

front((port) => net.createServer((client) => serve(client, port)));
