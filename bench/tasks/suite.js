// Tasks that do next to nothing, one at a time, beside Node's promises.
const { eddy, measure } = require('../harness/measure.js');
const { beats } = require('../harness/targets.js');

const timed = (command) => () => JSON.parse(measure(command).output);

const workload = (name, count, about) => ({
  [name]: {
    about,
    contenders: {
      eddy: timed([eddy, 'run', `${__dirname}/tasks.lua`, '--', name, count]),
      Node: timed([process.execPath, `${__dirname}/tasks.js`, name, count]),
    },
    targets: [beats('Node', 'steps_per_s', 1)],
  },
});

module.exports = {
  ...workload('await', 2_000_000, 'start a task and await it'),
  ...workload('timeout', 1_000_000, 'the same with a timeout'),
  ...workload('race', 200_000, 'race a function against a sleep, which is cancelled'),
  ...workload('failure', 200_000, "catch a task's error"),
};
