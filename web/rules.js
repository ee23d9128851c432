// A rule's instances, and one key's as timelines beside the line of code at which each stands.
import { h } from './dom.js';
import * as format from './format.js';
import { ask } from './host.js';
import { declared, level, live } from './live.js';
import {
  badge,
  button,
  card,
  dialog,
  empty,
  link,
  loading,
  search,
  showFailure,
  table,
  tabs,
  toast,
  unquoted,
  value,
  watch,
} from './parts.js';

const TONES = { waiting: '', calling: 'good', parked: 'bad' };
const LABELS = {
  event: 'Event',
  deadline: 'Deadline reached',
  call: 'Call',
  step: 'Step',
  cancelled: 'Cancelled',
};
// Stands in the address for the one key of a rule that has none.
const NO_KEY = '';

const entry = (kind, title, time, ...body) =>
  h(`li.${kind}`, h('.entry-head', h('b', title), time != null && h('time', format.moment(time))), body);

function timeline({ history, left_out: leftOut, state, step, since, deadline, error }) {
  const past = history.map(({ kind, name, time, event }, index) => [
    index === 1 && leftOut > 0 && entry('future', `${format.count(leftOut)} more`),
    kind === 'failed'
      ? entry(kind, 'Failed', time, name !== error && h('.fault', name))
      : entry(kind, index === 0 ? 'Started' : [LABELS[kind] ?? kind, name && ` ${name}`], time, event && value(event)),
  ]);
  const present = { waiting: 'Waiting', calling: 'Calling', parked: 'Parked' }[state];
  return h(
    'ol.timeline',
    past,
    entry(
      state === 'parked' ? 'failed' : 'present',
      [present, step && ` ${state === 'waiting' ? 'after' : 'in'} ${step}`],
      since,
      error && h('.fault', error),
    ),
    deadline != null && entry('future', 'Deadline', deadline),
  );
}

const source = ({ at, line, source: lines, may_be_older: mayBeOlder }) =>
  h(
    '.source',
    h('.source-head', at ?? 'It has not begun to run.', lines && mayBeOlder && ' (the file as last reloaded)'),
    lines &&
      h(
        '.scroller',
        lines.map(({ number, text }) =>
          h(`.line.${number === line ? 'current' : ''}`, h('span', number), h('code', text)),
        ),
      ),
  );

export function rules(context, asked, firstKey) {
  let [key, name] = [firstKey];
  let state;
  let list;
  let chosen;
  context.navigate = (nextName, nextKey) => {
    if (!name || nextName !== name) return false;
    key = nextKey;
    chosen.answer = chosen.error = null;
    chosen.refresh();
    return true;
  };
  const act = async (op, fields, done) => {
    try {
      toast(`${done} ${format.plural((await ask(op, { name, ...fields })).count, 'instance')}.`);
    } catch (error) {
      showFailure('That did not work', error);
    }
    list.refresh();
    chosen.refresh();
  };
  const cancel = async (target) => {
    const text = `Every instance of ${name}${target ? ` with the key ${unquoted(target)}` : ''} ends, and its undo steps run. This cannot be taken back.`;
    if (await dialog('Cancel these instances?', text, 'Cancel them')) act('cancel_key', { key: target }, 'Cancelled');
  };
  const resumeAll = async () => {
    if (
      await dialog(
        'Resume every parked instance?',
        `Each parked instance of ${name} goes on at the call that failed.`,
        'Resume all',
      )
    )
      act('resume_key', {}, 'Resumed');
  };
  const choose = (event) => {
    state = event.target.value || undefined;
    list.refresh();
  };
  const find = (text) => {
    location.hash = link('rules', name, text || undefined);
  };
  const drawList = ({ instances }) => {
    if (!instances.length && state)
      return empty('No instance is parked', 'A durable instance that raises waits here to be resumed.');
    if (!instances.length)
      return empty('No instance is live', 'One starts with each event that matches the rule’s ', h('code', 'on'), '.');
    const rows = instances.map((instance) => ({
      key: instance.key,
      isCurrent: key !== undefined && unquoted(instance.key ?? NO_KEY) === unquoted(key),
      cells: [
        h('a', { href: link('rules', name, instance.key ?? NO_KEY) }, unquoted(instance.key ?? '(no key)')),
        badge(instance.state, TONES[instance.state]),
        format.moment(instance.deadline),
      ],
    }));
    const total = level(state ? 'eddy_rule_parked' : 'eddy_rule_instances', name);
    return [
      table(['Key', 'State', 'Deadline'], rows),
      total > rows.length &&
        h('p.foot', `${rows.length} of ${format.count(total)} are shown. Find the others by their key.`),
    ];
  };
  const drawChosen = () => {
    if (key === undefined)
      return h(
        '.card.wide-only',
        empty('Choose a key', 'Its instances are shown here, each with its events, steps and deadline.'),
      );
    const instances = (chosen.answer?.key === key && chosen.answer.instances) || [];
    const tools = [
      instances.some((each) => each.state === 'parked') &&
        button('Resume', () => act('resume_key', { key: instances[0].key }, 'Resumed'), 'primary'),
      instances.length > 0 && button('Cancel', () => cancel(instances[0].key), 'danger'),
    ];
    const draw = () =>
      instances.length
        ? instances.map((instance) => h('.instance', timeline(instance), source(instance)))
        : empty('This key has no live instance', 'It may have ended. Keys must match exactly.');
    return card(
      unquoted(key) || 'Instances',
      tools,
      chosen.show((answer) => (answer.key === key ? draw() : loading())),
    );
  };
  return () => {
    const names = declared('rule').map((rule) => rule.name);
    name ??= asked ?? names[0];
    if (!live.outline) return loading();
    if (!name)
      return h(
        '.card',
        empty('This app has no rules', 'The live instances of a ', h('code', 'cep.rule'), ' appear here, by key.'),
      );
    list ??= watch(() => ask('instances', { name, state }, context.signal), 2000, context);
    chosen ??= watch(
      async () => ({
        key,
        ...(key !== undefined && (await ask('timelines', { name, key: key || undefined }, context.signal))),
      }),
      1000,
      context,
    );
    const parked = level('eddy_rule_parked', name);
    const tools = [
      search('Find a key', '', find),
      h(
        'select',
        { onchange: choose, 'aria-label': 'State' },
        h('option', { value: '' }, 'All'),
        h('option', { value: 'parked' }, 'Parked'),
      ),
    ];
    return [
      h(
        '.section-head',
        tabs('rules', names, name, (each) => format.short(level('eddy_rule_instances', each))),
        parked > 0 && button(`Resume ${format.count(parked)} parked`, resumeAll),
      ),
      h('.split.narrow-list', card('Instances', tools, list.show(drawList)), drawChosen()),
    ];
  };
}
