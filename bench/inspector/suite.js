// What an open inspector costs a busy host, with the browser on the same machine, and what its history costs any host.
const { eddy, measure } = require('../harness/measure.js');
const { atMost } = require('../harness/targets.js');

const scripted = (about, [script, ...words], targets) => ({
  about,
  runs: 1,
  contenders: {
    eddy: () => JSON.parse(measure([process.execPath, `${__dirname}/${script}`, eddy, ...words]).output),
  },
  targets,
});

const watched = (about, crowd, screen) =>
  scripted(about, ['watch.js', crowd, screen], [atMost('percent_lost_at_most', 3), atMost('first_paint_s', 1)]);

module.exports = {
  overview: watched('a busy loop, with the diagram and the plots open', 100, 'overview'),
  actors: watched('the same among a million actors and a million instances, with the tree open', 1e6, 'actors'),
  instances: watched("the same with an instance's timeline open", 1e6, 'rules/waiting/7'),
  history: scripted(
    'an idle host with a million actors and a million instances, and no page',
    ['history.js', 1e6],
    [atMost('percent_of_a_core', 0.3)],
  ),
};
