// One call of eddy.crypto, eddy.time and eddy.regex beside Node's own, each program timing itself.
const { eddy, measure } = require('../harness/measure.js');
const { beats } = require('../harness/targets.js');

function timed(command) {
  const [seconds, check] = String(measure(command).output).trim().split(/\s+/);
  return { call_s: Number(seconds), check };
}

const workload = (name, about) => ({
  [name]: {
    about,
    contenders: {
      eddy: () => timed([eddy, 'run', `${__dirname}/calls.lua`, '--', name]),
      Node: () => timed([process.execPath, `${__dirname}/calls.js`, name]),
    },
    targets: [beats('Node', 'call_s', 1)],
  },
});

module.exports = {
  ...workload('hmac', 'HMAC-SHA256 of a log line, as hex, with one key'),
  ...workload('hmac-keys', 'the same with another key at each call'),
  ...workload('parse', 'read an RFC 3339 time'),
  ...workload('parse-mail', 'read an RFC 2822 time'),
  ...workload('test', 'test a log line against a regular expression'),
  ...workload('match', 'take three named groups from it'),
  ...workload('replace', 'replace its numbers'),
};
