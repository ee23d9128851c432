// The events of the streams suite, with their times scattered over the whole input.
const sessions = require('../streams/sessions.js');

// A prime that does not divide the count, so that each time comes once.
const STRIDE = 7_368_787;

module.exports = (random, { count }) => {
  const event = sessions(random);
  return (index) => event((index * STRIDE) % count);
};
