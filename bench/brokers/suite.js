// Kafka is librdkafka's mock cluster, with kcat and KafkaJS as peers. MQTT is mosquitto, with Node's `mqtt`. Both run on
// loopback and share the cores with their client. CPU is that of the client alone.
const { execFileSync, spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const os = require('node:os');
const { createInterface } = require('node:readline');
const { setTimeout: sleep } = require('node:timers/promises');
const { crc32 } = require('node:zlib');
const { input } = require('../harness/input.js');
const { eddy, measure } = require('../harness/measure.js');
const { beats } = require('../harness/targets.js');

const KAFKA_COUNT = Number(process.env.MESSAGES) || 1_000_000;
const MQTT_COUNT = KAFKA_COUNT / 5;
// The mock keeps 5 MB of each.
const PARTITIONS = 64;
const [OUTPUT, DATA] = ['build/bench/brokers-output', 'build/bench/brokers-data'];
const [COPY, TRANSFORM] = [`${__dirname}/copy.lua`, require.resolve('../streams/transform.lua')];
process.on('exit', () => [OUTPUT, DATA].map((path) => fs.rmSync(path, { recursive: true, force: true })));

const events = (count) => input(require.resolve('../streams/sessions.js'), count);

// The same for the same lines in any order.
function digest(text) {
  let [count, sum] = [0, 0];
  for (let start = 0, end = text.indexOf(10); end >= 0; start = end + 1, end = text.indexOf(10, start)) {
    [count, sum] = [count + 1, sum + crc32(text.subarray(start, end))];
  }
  return `${count} lines, ${sum}`;
}

// Runs `use` with the first line that the shell code prints, which starts a server. That ends with the shell's input.
async function withServer(script, code, use) {
  const folder = fs.mkdtempSync(`${os.tmpdir()}/eddy-brokers-`);
  const shell = spawn('bash', ['-c', `. "$0"; ${code}; read -r; kill $(jobs -p)`, require.resolve(script)], {
    cwd: folder,
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  try {
    return await use((await once(createInterface(shell.stdout), 'line'))[0]);
  } finally {
    shell.stdin.end();
    await once(shell, 'exit');
    fs.rmSync(folder, { recursive: true, force: true });
  }
}

const withKafka = (use) => () =>
  withServer('../../spec/support/kafka.sh', `mock topic t ${PARTITIONS}; echo $KAFKA_BROKERS`, use);

// Without these, kcat stops fetching for a second whenever 100,000 messages are queued, and waits at the topic's end.
const QUICK = ['queued.min.messages=10000000', 'queued.max.messages.kbytes=1048576', 'fetch.wait.max.ms=10'];
const kcatOut = (brokers) => ['kcat', '-b', brokers, '-t', 't', '-C', '-e', '-q', ...QUICK.flatMap((x) => ['-X', x])];
const kcatIn = (brokers) => ['kcat', '-b', brokers, '-t', 't', '-P', '-X', 'enable.idempotence=true'];

// Evenly, as the mock would drop the start of a partition that got more than its share.
function fill(brokers) {
  const number = `awk '{ print NR "|" $0 }' "$0" | "$@" -K'|' -X linger.ms=500`;
  execFileSync('bash', ['-c', number, events(KAFKA_COUNT), ...kcatIn(brokers)]);
}

// The rate is from the first output to the last, since joining a group takes the mock three seconds.
const consuming = (command, check = digest) =>
  withKafka(async (brokers) => {
    fill(brokers);
    const output = fs.openSync(OUTPUT, 'w');
    const child = spawn('build/bench/stopwatch', command(brokers).map(String), {
      stdio: ['ignore', output, 'inherit', 'pipe'],
      env: { ...process.env, KAFKA_BROKERS: brokers },
    });
    const [report, exit] = [once(child.stdio[3], 'data'), once(child, 'exit')];
    while (fs.fstatSync(output).size === 0 && child.exitCode === null) await sleep(2);
    const began = Date.now();
    if ((await exit)[0] !== 0) throw new Error(`${command(brokers).join(' ')} failed`);
    const seconds = (fs.fstatSync(output).mtimeMs - began) / 1000;
    fs.closeSync(output);
    const { cpu, memory } = JSON.parse((await report)[0]);
    return { messages_per_s: KAFKA_COUNT / seconds, cpu, memory, check: check(fs.readFileSync(OUTPUT)) };
  });

// What the mock still has cannot be compared, so the check is how many messages it has taken.
const producing = (command) =>
  withKafka((brokers) => {
    const { wall, cpu, memory } = measure(command(brokers), {
      stdin: events(KAFKA_COUNT),
      env: { KAFKA_BROKERS: brokers },
    });
    const ends = Array.from({ length: PARTITIONS }, (_, number) => ['-t', `t:${number}:-1`]).flat();
    const offsets = String(execFileSync('kcat', ['-b', brokers, '-Q', ...ends])).match(/\d+$/gm);
    return { messages_per_s: KAFKA_COUNT / wall, cpu, memory, check: offsets.reduce((sum, end) => sum + +end, 0) };
  });

const fromKafka = (script) => () => [eddy, 'run', script, '--from', 'kafka:t?group=g&drain=true'];

// The session of client "c" keeps all that is published.
const withMqtt = (use) => () =>
  withServer('../../spec/support/mqtt.sh', 'serve; subscribe t -c -i c -E; echo $MQTT_URL', (url) =>
    use({ MQTT_URL: url }),
  );
const publishInEddy = [eddy, 'run', COPY, '--to', 'mqtt:t'];
const sumInEddy = [eddy, 'run', `${__dirname}/sum.lua`, '--from', 'mqtt:t?client=c', '--data', DATA, '--', MQTT_COUNT];

const onMqtt = (measured, publish, subscribe) =>
  withMqtt((env) => {
    fs.rmSync(DATA, { recursive: true, force: true });
    const runs = { publish: measure(publish, { stdin: events(MQTT_COUNT), env }) };
    runs.subscribe = measure(subscribe, { env });
    const { wall, cpu, memory } = runs[measured];
    return { messages_per_s: MQTT_COUNT / wall, cpu, memory, check: String(runs.subscribe.output) };
  });

module.exports = {
  consume: {
    about: 'count the events of a Kafka topic, 200 bytes each; eddy also parses each, runs a script and commits',
    contenders: {
      eddy: consuming(fromKafka(`${__dirname}/count.lua`), (text) => Number(String(text).trim().split('\n').pop())),
      kcat: consuming(
        (brokers) => [...kcatOut(brokers), '-f', '\n'],
        (text) => text.length,
      ),
    },
    targets: [beats('kcat', 'messages_per_s', 0.7)],
  },
  print: {
    about: 'print them; eddy also encodes each and syncs its output',
    contenders: { eddy: consuming(fromKafka(COPY)), kcat: consuming(kcatOut) },
    targets: [beats('kcat', 'messages_per_s', 0.7)],
  },
  transform: {
    about: 'keep their logins and add a field, in a consumer group',
    contenders: {
      eddy: consuming(fromKafka(TRANSFORM)),
      Node: consuming(() => [process.execPath, `${__dirname}/kafka.js`, 't', 'g', KAFKA_COUNT]),
    },
    targets: [beats('Node', 'cpu', 3)],
  },
  produce: {
    about: 'write them to a topic, idempotently',
    contenders: { eddy: producing(() => [eddy, 'run', COPY, '--to', 'kafka:t']), kcat: producing(kcatIn) },
    targets: [beats('kcat', 'messages_per_s', 0.7)],
  },
  subscribe: {
    about: 'read and sum a backlog of such events from an MQTT session; eddy stores each before it acknowledges it',
    contenders: {
      eddy: onMqtt('subscribe', publishInEddy, sumInEddy),
      Node: onMqtt('subscribe', publishInEddy, [process.execPath, `${__dirname}/mqtt.js`, 't', 'c', MQTT_COUNT]),
    },
    targets: [beats('Node', 'cpu', 2)],
  },
  publish: {
    about: 'publish them at QoS 1',
    contenders: {
      eddy: onMqtt('publish', publishInEddy, sumInEddy),
      Node: onMqtt('publish', [process.execPath, `${__dirname}/mqtt.js`, 't'], sumInEddy),
    },
    targets: [beats('Node', 'cpu', 2)],
  },
};
