// Lines of a combined access log. A tenth have an error's status.
const sessions = require('../streams/sessions.js');

const STATUSES = [...Array(15).fill(200), 204, 301, 304, 404, 500];

module.exports = (random) => {
  const session = sessions(random);
  return (index) => {
    const { ts, type, user, ip, agent } = session(index);
    const [, day, month, year, clock] = new Date(ts).toUTCString().split(' ');
    const request = `${type === 'update' ? 'POST' : 'GET'} /${type}/${random.below(1e5)}?page=${random.below(9)} HTTP/1.1`;
    const answer = `${random.pick(STATUSES)} ${random.below(50_000)}`;
    return `${ip} - ${user} [${day}/${month}/${year}:${clock} +0000] "${request}" ${answer} "https://example.org/" "${agent}"`;
  };
};
