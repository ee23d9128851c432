// Failed events by cause, with retry.
import { h } from './dom.js';
import * as format from './format.js';
import { ask } from './host.js';
import { badge, button, dialog, empty, showFailure, toast, value, watch } from './parts.js';

const titleOf = ({ kind, examples }) => (kind === 'other' ? 'Other causes' : examples[0]?.message);
const retryLabel = ({ retriable, is_partial: isPartial }) =>
  isPartial ? 'Retry all' : `Retry ${format.count(retriable)}`;

async function retry(group, list) {
  const how = group.queue
    ? `The events with this cause move from queue:${group.queue} back to their queue.`
    : `${format.plural(group.retriable, 'event')} will be pushed to the loop ${group.loop} again. Their records stay where they were written.`;
  const body = [h('p.fault', titleOf(group)), h('p', `${how} If the code is at fault, mend it and reload first.`)];
  if (!(await dialog('Retry these events?', body, retryLabel(group)))) return;
  try {
    toast(`Retried ${format.plural((await ask('retry', { cause: group.cause })).count, 'event')}.`);
  } catch (error) {
    showFailure('The retry failed', error);
  }
  list.refresh();
}

function note({ queue, count, retriable, is_partial: isPartial }) {
  if (queue) return `They are stored in queue:${queue}.${isPartial ? ' Only its oldest records are counted.' : ''}`;
  if (retriable === count) return false;
  return `${format.count(count - retriable)} cannot be retried here: the host keeps a limited number, and none that is unreadable or that a rule or a window has seen.`;
}

function cause(group, list) {
  const examples = group.examples.map(({ place, time, message, event }) =>
    h(
      'li',
      h('.muted', `${format.moment(time)} · ${place}`),
      message !== group.examples[0].message && h('.fault', message),
      event && value(event),
    ),
  );
  return h(
    'details.card.cause',
    { 'data-key': group.cause },
    h(
      'summary',
      badge(format.count(group.count) + (group.is_partial ? '+' : ''), 'bad'),
      h('.what', h('code', titleOf(group)), h('.muted', `loop ${group.loop} · last at ${format.moment(group.last)}`)),
      group.retriable > 0 &&
        button(retryLabel(group), (event) => {
          event.preventDefault();
          retry(group, list);
        }),
    ),
    h('ol.messages', examples),
    note(group) && h('p.foot', note(group)),
  );
}

export function failures(context) {
  const list = watch(() => ask('failures', {}, context.signal), 2000, context);
  const draw = ({ causes }) =>
    causes.length
      ? causes
          .sort((one, other) => other.count - one.count || one.cause.localeCompare(other.cause))
          .map((group) => cause(group, list))
      : h('.card', empty('No failed events', 'Events that fail appear here, grouped by their cause.'));
  return () => [h('.section-head', h('h2', 'Failed events by cause')), list.show(draw)];
}
