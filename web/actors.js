// The actor tree, and one actor's state and mailbox. The host lists only a few siblings of a kind, and counts the rest.
import { h } from './dom.js';
import * as format from './format.js';
import { ask } from './host.js';
import { badge, button, card, empty, link, search, table, value, watch } from './parts.js';

const USUAL_LIMIT = 10;
const LARGEST_LIMIT = 100;

const indent = (path) => Array.from({ length: path.split('/').length - 2 }, () => h('i.indent'));

function details({ state, mailbox }) {
  const hidden = mailbox.size - mailbox.messages.length;
  return h(
    '.pane',
    h('h3', 'State', mailbox.busy ? badge('handling a message', 'warn') : badge('idle')),
    state ? h('pre', value(state)) : h('p.muted', 'It has no state yet.'),
    h('h3', 'Mailbox', badge(format.count(mailbox.size))),
    mailbox.size
      ? h(
          'ol.messages',
          mailbox.messages.map((message) => h('li', value(message))),
        )
      : h('p.muted', 'No message is waiting.'),
    hidden > 0 && h('p.muted', `and ${format.count(hidden)} more`),
  );
}

export function actors(context, firstPath) {
  let [path, limit, order] = [firstPath, USUAL_LIMIT, 'actors'];
  const list = watch(async () => ({ order, ...(await ask(order, { limit })) }), 2000, context);
  const chosen = watch(
    async () => ({ path, ...(path && (await ask('actor', { path }, context.signal))) }),
    1000,
    context,
  );
  context.navigate = (next) => {
    path = next;
    chosen.answer = chosen.error = null;
    chosen.refresh();
    return true;
  };
  const showMore = () => {
    limit = LARGEST_LIMIT;
    list.refresh();
  };
  const rowOf = (actor, isTree) => {
    if (actor.more) {
      const more = `${format.count(actor.more)} more`;
      const cell = [
        indent(`${actor.path}/`),
        limit < LARGEST_LIMIT ? button(more, showMore, 'link') : h('span.muted', more),
      ];
      return { key: `${actor.path} ${actor.behaviour}`, cells: [cell, actor.behaviour, '', ''] };
    }
    const name = h(
      'a',
      { href: link('actors', actor.path), title: actor.path },
      isTree ? actor.path.replace(/.*\//, '') : actor.path,
    );
    const cells = [
      [isTree && indent(actor.path), name],
      actor.behaviour,
      isTree ? actor.cell : format.rate(actor.rate),
      format.count(actor.queued),
    ];
    return { key: actor.path, cells, isCurrent: actor.path === path };
  };
  const drawList = (answer) => {
    const isTree = answer.order === 'actors';
    if (answer.actors.length)
      return table(
        ['Actor', 'Behaviour', isTree ? '#Cell' : '#Messages', '#Queued'],
        answer.actors.map((actor) => rowOf(actor, isTree)),
      );
    if (!isTree)
      return empty('No actor is busy', 'Those with the highest rates and the fullest mailboxes appear here.');
    return empty('No actor is alive', 'Actors appear here under their parents, as soon as the app spawns them.');
  };
  const choose = (event) => {
    order = event.target.value;
    list.refresh();
  };
  const goTo = (text) => {
    location.hash = link('actors', text ? text.replace(/^\/?/, '/') : undefined);
  };
  return () => {
    const orders = h(
      'select',
      { onchange: choose, 'aria-label': 'Order' },
      h('option', { value: 'actors' }, 'Tree'),
      h('option', { value: 'busiest' }, 'Busiest'),
    );
    const detail = path
      ? card(
          path,
          h('a.button', { href: link('trace', path) }, 'Trace'),
          chosen.show((answer) => answer.path === path && details(answer)),
        )
      : h('.card.wide-only', empty('Choose an actor', 'Its state and the messages that wait for it are shown here.'));
    return h('.split', card('Actors', [search('Go to a path', '', goTo), orders], list.show(drawList)), detail);
  };
}
