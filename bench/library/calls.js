// Prints the seconds that one call takes, and a sum of its results. calls.lua is the same for eddy.
const { createHmac } = require('node:crypto');

const CALLS = 500_000;
const inputs = (make) => Array.from({ length: 1000 }, (_, number) => make(number));

const lines = inputs((number) => {
  const outcome = number % 4 === 0 ? 'Accepted' : 'Failed';
  return `sshd[${number}]: ${outcome} password for user${number % 37} from 192.0.2.${number % 256} port ${1024 + number * 7} ssh2`;
});
const times = inputs((number) => new Date(1772359200001 + number * 86399002).toISOString());
const mailTimes = inputs((number) => new Date(1772359200000 + number * 86399000).toUTCString());

const failure = /Failed password for (?<user>\S+) from (?<ip>\S+) port (?<port>\d+)/;
const digits = /\d+/g;

const call = {
  hmac: (at) => createHmac('sha256', 'a shared secret').update(lines[at]).digest('hex').charCodeAt(0),
  'hmac-keys': (at) => createHmac('sha256', times[at]).update(lines[at]).digest('hex').charCodeAt(0),
  parse: (at) => Date.parse(times[at]) % 997,
  'parse-mail': (at) => Date.parse(mailTimes[at]) % 997,
  test: (at) => (failure.test(lines[at]) ? 1 : 0),
  match: (at) => {
    const found = failure.exec(lines[at])?.groups;
    return found ? found.user.length + found.ip.length + found.port.length : 0;
  },
  replace: (at) => lines[at].replace(digits, '#').length,
}[process.argv[2]];

let sum = 0;
const began = performance.now();
for (let number = 0; number < CALLS; number++) sum += call(number % lines.length);
console.log((performance.now() - began) / 1000 / CALLS, sum);
