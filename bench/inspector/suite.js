// What an open inspector costs a busy host, with the browser on the same machine.
const { eddy, measure } = require('../harness/measure.js');
const { atMost } = require('../harness/targets.js');

const watched = (about, crowd, screen) => ({
  about,
  runs: 1,
  contenders: {
    eddy: () => JSON.parse(measure([process.execPath, `${__dirname}/watch.js`, eddy, crowd, screen]).output),
  },
  targets: [atMost('percent_lost', 3), atMost('first_paint_s', 1)],
});

module.exports = {
  overview: watched('a busy loop, with the diagram and the plots open', 100, 'overview'),
  actors: watched('the same among a million actors and a million instances, with the tree open', 1e6, 'actors'),
  instances: watched("the same with an instance's timeline open", 1e6, 'rules/waiting/7'),
};
