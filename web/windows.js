// A window's open rows, or a join's waiting events.
import { h } from './dom.js';
import * as format from './format.js';
import { ask } from './host.js';
import { declared, level, live } from './live.js';
import { card, empty, link, loading, search, table, tabs, unquoted, value, watch } from './parts.js';

const LEADING = ['key', 'from', 'to'];

function rowsTable(rows) {
  const names = [...new Set(rows.flatMap(Object.keys))].sort();
  const columns = [
    ...LEADING.filter((name) => names.includes(name)),
    ...names.filter((name) => !LEADING.includes(name)),
  ];
  const isNumeric = (name) => !LEADING.includes(name) && rows.every((row) => /^(-?\d|$)/.test(row[name] ?? ''));
  const cell = (name, text) => {
    if (text === undefined) return '';
    if (name === 'key') return unquoted(text);
    return LEADING.includes(name) ? format.moment(Number(text)) : isNumeric(name) ? text : value(text);
  };
  const headings = columns.map((name) => (isNumeric(name) ? `#${name}` : name));
  return table(
    headings,
    rows.map((row) => ({ cells: columns.map((name) => cell(name, row[name])) })),
  );
}

export function windows(context, asked) {
  let key;
  let open;
  const find = (text) => {
    key = text || undefined;
    open.refresh();
  };
  return () => {
    const names = declared('window', 'join').map((window) => window.name);
    const name = asked ?? names[0];
    if (!live.outline) return loading();
    if (!name)
      return h(
        '.card',
        empty(
          'This app has no windows',
          'The open rows of a ',
          h('code', 'cep.window'),
          ' and the waiting events of a ',
          h('code', 'cep.join'),
          ' appear here.',
        ),
      );
    open ??= watch(() => ask('rows', { name, key }, context.signal), 1000, context);
    const total = level('eddy_window_open', name);
    const draw = ({ rows }) => {
      if (!rows.length)
        return key
          ? empty('Nothing is open for this key', 'Keys must match exactly.')
          : empty('Nothing is open', 'A row appears with its first event, and leaves when its window closes.');
      return [
        rowsTable(rows),
        !key &&
          total > rows.length &&
          h('p.foot', `${rows.length} of ${format.count(total)} are shown. Find the others by their key.`),
      ];
    };
    return [
      tabs('windows', names, name, (each) => format.short(level('eddy_window_open', each))),
      card(
        'Open rows',
        [search('Find a key', '', find), h('a.button', { href: link('trace', name) }, 'Trace')],
        open.show(draw),
      ),
    ];
  };
}
