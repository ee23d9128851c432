// The frame around the screens: the header, the navigation, notices and keys.
import { actors } from './actors.js';
import { h, render } from './dom.js';
import { failures } from './failures.js';
import * as format from './format.js';
import { ask, Disconnected } from './host.js';
import { level, live, rateOf, refreshOutline } from './live.js';
import { overview } from './overview.js';
import { badge, button, dialog, empty, link, loading, showFailure } from './parts.js';
import { rules } from './rules.js';
import { trace } from './trace.js';
import { windows } from './windows.js';

// `open(context, ...parts of the address)` starts a screen, and gives a function that draws it.
const SCREENS = {
  overview: { title: 'Overview', open: overview },
  actors: { title: 'Actors', open: actors, metric: 'eddy_actors' },
  rules: { title: 'Rules', open: rules, metric: 'eddy_rule_instances' },
  windows: { title: 'Windows', open: windows, metric: 'eddy_window_open' },
  failures: { title: 'Failures', open: failures, metric: 'eddy_loop_failures_total', tone: 'bad' },
  trace: { title: 'Trace', open: trace },
};
const KEYS = [
  ['1 to 6', 'Go to a screen'],
  ['/', 'Search or filter'],
  ['j, k', 'Next or previous row; Enter opens it'],
  ['t', 'Light or dark theme'],
  ['?', 'This list'],
];

const main = document.querySelector('main');
let current = {};
let isReloading = false;

async function reload() {
  if (isReloading) return;
  isReloading = true;
  redraw();
  try {
    const report = await ask('reload');
    const tones = { added: 'good', changed: 'warn', removed: 'bad' };
    const lines = Object.keys(tones).flatMap((change) =>
      report[change].map((what) => h('li', badge(change, tones[change]), h('code', what))),
    );
    dialog('Reloaded', lines.length ? h('ul.changes', lines) : 'No declaration changed.');
    refreshOutline();
  } catch (error) {
    showFailure('The reload failed', error);
  }
  isReloading = false;
  redraw();
}

function switchTheme() {
  const root = document.documentElement;
  const shown = root.dataset.theme ?? (matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light');
  root.dataset.theme = localStorage.theme = shown === 'dark' ? 'light' : 'dark';
  redraw();
}

const showKeys = () =>
  dialog(
    'Keys',
    h(
      'dl.keys',
      KEYS.map(([key, what]) => [h('dt', h('kbd', key)), h('dd', what)]),
    ),
  );

function header() {
  const { host, fault } = live;
  const [state, tone] = fault
    ? ['Disconnected', 'bad']
    : !host
      ? ['Connecting']
      : host.stuck.length
        ? ['Stuck', 'warn']
        : ['Live', 'good'];
  const cpu = rateOf('process_cpu_seconds_total');
  const facts = host && [
    `pid ${host.pid}`,
    `up ${format.seconds(Math.round(host.uptime_ms / 1000))}`,
    cpu !== null && `CPU ${Math.round(cpu * 100)}%`,
  ];
  return [
    h('img', { src: new URL('icon.svg', import.meta.url), alt: 'eddy', width: 26, height: 26 }),
    h('h1', { title: host?.folder }, host?.app ?? 'eddy'),
    badge(state, tone),
    h('span.facts', facts?.filter(Boolean).join(' · ')),
    h(
      '.tools',
      h('button.quiet.wide-only', { type: 'button', onclick: showKeys }, 'Keys'),
      button('Theme', switchTheme, 'quiet'),
      h(
        'button.primary',
        { type: 'button', onclick: reload, disabled: !host || Boolean(fault), 'aria-busy': isReloading },
        isReloading ? 'Reloading…' : 'Reload',
      ),
    ),
  ];
}

const navigation = () =>
  Object.entries(SCREENS).map(([name, { title, metric, tone }]) =>
    h(
      'a',
      { href: link(name), 'aria-current': name === current.name && 'page' },
      title,
      level(metric) > 0 && badge(format.short(level(metric)), tone),
    ),
  );

function notices() {
  if (live.fault)
    return (
      live.host &&
      h('p.notice.bad', live.fault.message, ` This is how it stood at ${format.clock(live.samples.at(-1).time)}.`)
    );
  return live.host?.stuck.map(({ cell, handler, ms }) =>
    h('p.notice.warn', `Cell ${cell} has been stuck in ${handler} for ${format.seconds(ms / 1000)}.`),
  );
}

let isDrawDue = false;

// Drawing apart from the requests keeps it out of their measured cost.
function redraw() {
  if (!isDrawDue) setTimeout(draw);
  isDrawDue = true;
}

function draw() {
  isDrawDue = false;
  document.title = `${SCREENS[current.name].title} · ${live.host?.app ?? 'eddy'}`;
  render(document.querySelector('header'), header());
  render(document.querySelector('nav'), navigation());
  render(document.getElementById('notices'), notices());
  main.classList.toggle('stale', live.fault instanceof Disconnected);
  if (!live.host) return render(main, live.fault ? empty('No host answers', live.fault.message) : loading());
  current.draw ??= SCREENS[current.name].open(current.context, ...current.parts);
  render(main, current.draw());
  current.context.afterDraw?.();
}

function route() {
  const [asked, ...parts] = location.hash
    .slice(1)
    .split('/')
    .map((part) => new URLSearchParams(`=${part}`).get(''));
  const name = Object.hasOwn(SCREENS, asked) ? asked : 'overview';
  // A screen may take a new address itself, and so keep its lists and the focus in them.
  if (name === current.name && current.context.navigate?.(...parts)) return redraw();
  current.ending?.abort();
  const ending = new AbortController();
  current = { name, parts, ending, context: { signal: ending.signal, redraw } };
  main.replaceChildren();
  draw();
}

function moveFocus(step) {
  const rows = [...main.querySelectorAll('tbody a, summary')];
  rows[Math.max(rows.indexOf(document.activeElement) + step, 0)]?.focus();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest('input, select, dialog')) return;
  const screen = Object.keys(SCREENS)[Number(event.key) - 1];
  const actions = {
    '/': () => main.querySelector('input')?.focus(),
    j: () => moveFocus(1),
    k: () => moveFocus(-1),
    t: switchTheme,
    '?': showKeys,
  };
  if (!screen && !actions[event.key]) return;
  event.preventDefault();
  if (screen) location.hash = link(screen);
  else actions[event.key]();
}

if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
addEventListener('hashchange', route);
addEventListener('keydown', onKey);
addEventListener('resize', redraw);
live.changes.addEventListener('change', redraw);
route();
