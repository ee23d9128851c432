// A live trace. It slows what it follows, so it runs only while it can be seen.
import { h } from './dom.js';
import * as format from './format.js';
import { follow } from './host.js';
import { declared } from './live.js';
import { badge, button, card, empty, link, table, value } from './parts.js';

const MOST_KEPT = 5000;
const MOST_SHOWN = 100;
const DRAW_EVERY_MS = 250;
const TONES = { failed: 'bad', deferred: 'warn', done: 'good', result: 'good', returns: 'good' };

// Every word must occur, and none that begins with a minus.
function matcher(filter) {
  const words = filter.toLowerCase().split(/\s+/).filter(Boolean);
  return ({ searched }) =>
    words.every((word) => (/^-./.test(word) ? !searched.includes(word.slice(1)) : searched.includes(word)));
}

export function trace(context, name) {
  let [records, matched, filter, serial, skipped, isPaused] = [[], [], '', 0, 0, false];
  let ending;
  let fault;
  let isDrawDue = false;
  const take = (replies) => {
    const fresh = replies
      .filter(({ verb }) => verb)
      .map((record) => ({
        ...record,
        key: ++serial,
        searched: `${record.subject} ${record.verb} ${record.text}`.toLowerCase(),
      }));
    for (const reply of replies) skipped += reply.skipped ?? 0;
    records = [...records, ...fresh].slice(-MOST_KEPT);
    // Kept apart, so that a rare match is not pushed out by the records around it.
    matched = [...matched, ...fresh.filter(matcher(filter))].slice(-MOST_SHOWN);
    if (isDrawDue) return;
    isDrawDue = true;
    setTimeout(() => {
      isDrawDue = false;
      context.redraw();
    }, DRAW_EVERY_MS);
  };
  const restart = async () => {
    ending?.abort();
    if (!name || isPaused || document.hidden) return;
    ending = new AbortController();
    const signal = AbortSignal.any([ending.signal, context.signal]);
    fault = null;
    try {
      for await (const replies of follow({ op: 'trace', name }, signal)) take(replies);
      fault = 'The trace has ended.';
    } catch (error) {
      if (signal.aborted) return;
      fault = error.message;
    }
    isPaused = true;
    ending.abort();
    context.redraw();
  };
  const toggle = () => {
    isPaused = !isPaused;
    restart();
    context.redraw();
  };
  const refilter = (event) => {
    filter = event.target.value;
    matched = records.filter(matcher(filter)).slice(-MOST_SHOWN);
    context.redraw();
  };
  const choose = (event) => {
    location.hash = link('trace', event.target.value || undefined);
  };
  document.addEventListener('visibilitychange', restart, { signal: context.signal });
  restart();

  const body = () => {
    if (!name)
      return empty(
        'Choose what to trace',
        'Follow the events of a loop, rule, window, behaviour or channel as they happen. A busy one runs slower while it is traced.',
      );
    if (!matched.length && fault) return empty('This cannot be traced', fault);
    if (!matched.length)
      return records.length
        ? empty('Nothing matches the filter', 'New records that match will appear here.')
        : empty(isPaused ? 'Paused' : 'Waiting for events', `Nothing has reached ${name} since the trace began.`);
    const rows = matched.toReversed().map(({ key, time, subject, verb, text }) => ({
      key,
      cells: [format.preciseClock(time), subject, badge(verb, TONES[verb]), value(text)],
    }));
    const notes = [
      fault,
      `${format.plural(serial, 'record')}, the newest first.`,
      skipped > 0 && `The host was too busy to show ${format.count(skipped)} more.`,
    ];
    return [
      h('p.foot', notes.filter(Boolean).join(' ')),
      h('.trace', table(['Time', 'Subject', 'Step', 'Value'], rows)),
    ];
  };
  return () => {
    const kinds = new Map(
      declared('loop', 'rule', 'window', 'join', 'behaviour', 'channel').map((each) => [each.name, each.kind]),
    );
    if (name && !kinds.has(name)) kinds.set(name, name.startsWith('/') ? 'actor' : 'unknown');
    const choices = [...kinds].map(([each, kind]) =>
      h('option', { value: each, selected: each === name, 'data-key': each }, `${each} (${kind})`),
    );
    const tools = [
      h('select', { onchange: choose, 'aria-label': 'What to trace' }, h('option', { value: '' }, 'Choose…'), choices),
      h('input', { type: 'search', placeholder: 'Filter: word -other', 'aria-label': 'Filter', oninput: refilter }),
      name && button(isPaused ? 'Go on' : 'Pause', toggle),
    ];
    return card('Trace', tools, body());
  };
}
