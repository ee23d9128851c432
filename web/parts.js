// The pieces that several screens are made of.
import { h, render } from './dom.js';
import { Disconnected, repeat } from './host.js';

export const link = (screen, ...parts) =>
  `#${[screen, ...parts.filter((part) => part !== undefined)].map(encodeURIComponent).join('/')}`;

export const empty = (title, ...advice) => h('.empty', h('h3', title), h('p', advice));
export const loading = () => h('.loading', { 'aria-label': 'Loading', role: 'progressbar' }, h('i'), h('i'), h('i'));
export const badge = (text, tone = '') => h(`span.badge.${tone}`, text);
export const button = (label, onclick, style = '') => h(`button.${style}`, { type: 'button', onclick }, label);

export const card = (title, tools, ...body) =>
  h('section.card', h('.card-head', h('h2', title), h('.tools', tools)), body);

// `columns` are headings; one that begins with '#' is of numbers. A row is `{ key, cells, isCurrent }`.
export function table(columns, rows) {
  const align = (index) => (columns[index].startsWith('#') ? 'number' : '');
  const head = columns.map((name, index) => h(`th.${align(index)}`, { scope: 'col' }, name.replace(/^#/, '')));
  const body = rows.map(({ key, cells, isCurrent }) =>
    h(
      `tr.${isCurrent ? 'current' : ''}`,
      { 'data-key': key },
      cells.map((cell, index) => h(`td.${align(index)}`, {}, cell)),
    ),
  );
  return h('.scroller', h('table', h('thead', h('tr', head)), h('tbody', body)));
}

export function search(label, value, onSearch) {
  const onsubmit = (event) => {
    event.preventDefault();
    onSearch(event.currentTarget.elements[0].value.trim());
  };
  const attributes = { type: 'search', placeholder: label, 'aria-label': label, value, spellcheck: 'false' };
  return h('form', { onsubmit }, h('input', attributes));
}

export const tabs = (screen, names, current, detail) =>
  h(
    '.tabs',
    names.map((name) =>
      h('a', { href: link(screen, name), 'aria-current': name === current && 'true' }, name, h('span', detail(name))),
    ),
  );

const TOKENS = /("(?:[^"\\]|\\.)*"(?::|)|\b(?:true|false|null|nil)\b|-?\b\d[\d.e+-]*)/;

// Colours the text of a JSON or Lua value.
export function value(text) {
  const toneOf = (token) => (token.endsWith(':') ? 'name' : token.startsWith('"') ? 'string' : 'literal');
  return h(
    'code.value',
    text.split(TOKENS).map((token, index) => (index % 2 ? h(`span.${toneOf(token)}`, token) : token)),
  );
}

export const unquoted = (text) => (/^"[^"\\]+"$/.test(text) ? text.slice(1, -1) : text);

let toastTimer;

export function toast(text) {
  const element = document.getElementById('toast');
  render(element, text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => render(element), 5000);
}

// Resolves to whether the action was chosen, if there is one.
export function dialog(title, body, action) {
  const element = document.querySelector('dialog');
  const choices = [
    button(action ? 'Back' : 'Close', () => element.close('')),
    action && button(action, () => element.close('chosen'), 'primary'),
  ];
  element.replaceChildren(h('h2', { id: 'dialog-title' }, title), h('.dialog-body', body), h('.tools', choices));
  element.returnValue = '';
  if (!element.open) element.showModal();
  return new Promise((resolve) => {
    element.addEventListener('close', () => resolve(element.returnValue === 'chosen'), { once: true });
  });
}

export const showFailure = (title, error) =>
  dialog(title, h('pre.fault', [error.message, error.traceback].filter(Boolean).join('\n')));

// Keeps asking while a screen is open. `show(draw)` gives what `draw` makes of the last answer, or stands in for that.
export function watch(load, everyMs, { signal, redraw }) {
  const watched = {
    show(draw) {
      if (watched.error) return empty('This cannot be shown', watched.error.message);
      return watched.answer ? draw(watched.answer) : loading();
    },
  };
  const step = async () => {
    try {
      Object.assign(watched, { answer: await load(), error: null });
    } catch (error) {
      if (!(error instanceof Disconnected)) watched.error = error;
    }
    redraw();
  };
  watched.refresh = repeat(step, everyMs, signal);
  return watched;
}
