// The session events as rows of CSV, with the place in two columns and no tags.
const sessions = require('../streams/sessions.js');

module.exports = (random) => {
  const session = sessions(random);
  return (index) => {
    const { ts, type, user, ip, amount, agent, geo } = session(index);
    return [ts, type, user, ip, amount, agent, geo.country, geo.city].join();
  };
};
