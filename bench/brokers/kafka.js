// ../streams/transform.lua on a Kafka topic, for Node with KafkaJS. Usage: node kafka.js TOPIC GROUP COUNT
const { Kafka, logLevel } = require('kafkajs');

const [topic, groupId, count] = process.argv.slice(2);

async function main() {
  const kafka = new Kafka({ brokers: process.env.KAFKA_BROKERS.split(','), logLevel: logLevel.NOTHING });
  const consumer = kafka.consumer({ groupId, sessionTimeout: 30000, maxWaitTimeInMs: 100 });
  let left = Number(count);
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  consumer.on(consumer.events.END_BATCH_PROCESS, () => left === 0 && consumer.disconnect());
  await consumer.run({
    async eachBatch({ batch }) {
      let results = '';
      for (const { value } of batch.messages) {
        const event = JSON.parse(value);
        if (event.type !== 'login') continue;
        event.risk = event.amount > 500;
        results += JSON.stringify(event) + '\n';
      }
      process.stdout.write(results);
      left -= batch.messages.length;
    },
  });
}

main();
