// sum.lua and copy.lua on an MQTT topic, for Node with `mqtt`, at QoS 1.
// Usage: node mqtt.js TOPIC CLIENT COUNT to subscribe, or node mqtt.js TOPIC <LINES to publish
const readline = require('node:readline');
const mqtt = require('mqtt');

const [topic, clientId, count] = process.argv.slice(2);
const MOST_UNACKNOWLEDGED = 1000;

function subscribe() {
  const client = mqtt.connect(process.env.MQTT_URL, {
    protocolVersion: 5,
    clientId,
    clean: false,
    properties: { receiveMaximum: 2048 },
  });
  let [left, sum] = [Number(count), 0];
  client.on('message', (_, payload) => {
    sum += JSON.parse(payload).ts % 1000;
    if (--left > 0) return;
    console.log(String(sum));
    client.end();
  });
}

async function publish() {
  const client = await mqtt.connectAsync(process.env.MQTT_URL);
  let sent = [];
  for await (const line of readline.createInterface({ input: process.stdin })) {
    sent.push(client.publishAsync(topic, JSON.stringify(JSON.parse(line)), { qos: 1 }));
    if (sent.length < MOST_UNACKNOWLEDGED) continue;
    await Promise.all(sent);
    sent = [];
  }
  await Promise.all(sent);
  client.end();
}

(clientId ? subscribe : publish)();
