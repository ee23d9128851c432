// The first screen: the diagram, and the plots.
import { diagram, drawEdges } from './diagram.js';
import { h } from './dom.js';
import * as format from './format.js';
import { declared, level, live, rateOf } from './live.js';
import { card, empty, link, loading } from './parts.js';
import { Plots } from './plots.js';

// What is declared apart from the loops.
function others() {
  const details = {
    behaviour: (name) =>
      `${format.plural(level('eddy_actors', name), 'actor')} · ${format.rate(rateOf('eddy_actor_messages_total', name))}`,
    channel: (name) => format.rate(rateOf('eddy_channel_published_total', name)),
  };
  const chips = declared('server', 'behaviour', 'channel', 'lookup').map(({ kind, name }) =>
    h(
      details[kind] ? 'a.chip' : 'span.chip',
      { href: details[kind] && link('trace', name) },
      h('span.kind', kind),
      h('b', name),
      details[kind]?.(name),
    ),
  );
  return chips.length > 0 && h('.chips', chips);
}

export function overview(context) {
  const plots = new Plots(context.signal);
  let loop;
  const choose = (event) => {
    loop = event.target.value || undefined;
    context.redraw();
  };
  context.afterDraw = () => {
    drawEdges();
    plots.draw();
  };
  return () => {
    const loops = declared('loop');
    if (!loops.some(({ name }) => name === loop)) loop = undefined;
    const none = empty(
      'This app has no loops',
      'A loop that ',
      h('code', 'eddy.loop'),
      ' declares appears here, between its sources and destinations.',
    );
    const choice = h(
      'select',
      { onchange: choose, 'aria-label': 'What to plot' },
      h('option', { value: '' }, 'Whole host'),
      loops.map(({ name }) => h('option', { value: name, 'data-key': name }, name)),
    );
    return [
      card('Flow', null, !live.outline ? loading() : [loops.length ? diagram(loops) : none, others()]),
      h('.section-head', h('h2', 'Last 15 minutes'), loops.length > 1 && choice),
      plots.cards(loop),
    ];
  };
}
