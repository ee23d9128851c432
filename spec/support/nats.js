// Another client for the specs, which shares no code with eddy's. `node nats.js COMMAND`, with NATS_URL set:
//   put SUBJECT         publishes each line of the input, to a stream that covers the subject
//   store SUBJECTS TEXT publishes the text to each of the subjects, which have spaces between them
//   read SUBJECT        prints what is stored on the subject
//   api OPERATION JSON  prints JetStream's answer
//   dump STREAM         prints its name and subjects, and then each of its messages, as lines of JSON
//   load                makes the streams that its input has dumps of, with the same sequences
const net = require('node:net');

const [command, subject, body = ''] = process.argv.slice(2);
const url = new URL(process.env.NATS_URL.split(',')[0]);
const socket = net.connect(Number(url.port), url.hostname).setEncoding('latin1').setNoDelay();
const waiting = [];
let input = '';

socket.write('CONNECT {"verbose":false}\r\nSUB answers.* 1\r\n'.replace('answers', `in${process.pid}`));
socket.on('data', (data) => {
  input += data;
  for (let end = input.indexOf('\r\n'); end >= 0; end = input.indexOf('\r\n')) {
    const words = input.slice(0, end).split(' ');
    const size = words[0] === 'MSG' ? Number(words.at(-1)) + 2 : 0;
    if (input.length < end + 2 + size) return;
    if (size) waiting[words[1].split('.')[1]](JSON.parse(input.slice(end + 2, end + size)));
    input = input.slice(end + 2 + size);
  }
});

function request(to, text) {
  const head = `PUB ${to} in${process.pid}.${waiting.length} ${Buffer.byteLength(text)}\r\n`;
  socket.write(Buffer.concat([head, text, '\r\n'].map((part) => Buffer.from(part))));
  return new Promise((resolve) => waiting.push(resolve));
}

const api = (operation, given) => request(`$JS.API.${operation}`, JSON.stringify(given));

const inputLines = async () => (await require('node:stream/consumers').text(process.stdin)).split('\n').slice(0, -1);

async function* messagesOf(stream, filter) {
  for (let seq = 1; stream; ) {
    const { message } = await api(`STREAM.MSG.GET.${stream}`, { seq, next_by_subj: filter });
    if (!message) return;
    yield { ...message, data: Buffer.from(message.data, 'base64') };
    seq = message.seq + 1;
  }
}

const commands = {
  async put() {
    const lines = await inputLines();
    const name = subject.replaceAll('.', '_');
    await api(`STREAM.CREATE.${name}`, { name, subjects: [subject] });
    await Promise.all(lines.map((line) => request(subject, line)));
  },
  async read() {
    const [stream] = (await api('STREAM.NAMES', { subject })).streams ?? [];
    for await (const message of messagesOf(stream, subject)) console.log(message.data.toString());
  },
  async dump() {
    const { name, subjects } = (await api(`STREAM.INFO.${subject}`, {})).config;
    console.log(JSON.stringify({ name, subjects }));
    for await (const message of messagesOf(name, '>')) {
      console.log(JSON.stringify([message.seq, message.subject, message.data.toString('latin1')]));
    }
  },
  async load() {
    let name;
    for (const line of (await inputLines()).map((text) => JSON.parse(text))) {
      if (line.name) {
        ({ name } = (await api(`STREAM.CREATE.${line.name}`, line)).config);
        continue;
      }
      const [wanted, to, data] = line;
      for (;;) {
        const { seq } = await request(to, Buffer.from(data, 'latin1'));
        if (seq >= wanted) break;
        await api(`STREAM.MSG.DELETE.${name}`, { seq, no_erase: true });
      }
    }
  },
  async store() {
    await Promise.all(subject.split(' ').map((each) => request(each, body)));
  },
  async api() {
    // Servers that are still finding each other drop a request.
    socket.setTimeout(5000, () => process.exit(1));
    console.log(JSON.stringify(await request(`$JS.API.${subject}`, body)));
  },
};

commands[command]().then(() => socket.destroy());
