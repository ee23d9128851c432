// The app as a graph. The browser lays the boxes out in ranks, and the edges are then drawn between where they stand.
import { h, render } from './dom.js';
import * as format from './format.js';
import { declared, level, rateOf } from './live.js';
import { badge, link } from './parts.js';

let edges = [];

function graphOf(loops) {
  const nodes = new Map(loops.map((loop) => [`loop:${loop.name}`, { loop, feeders: [] }]));
  const found = [];
  const join = (from, to, details) => {
    for (const id of [from, to]) if (!nodes.has(id)) nodes.set(id, { feeders: [] });
    nodes.get(to).feeders.push(from);
    found.push({ from, to, ...details });
  };
  for (const { name, from, to } of loops) {
    const [events, results, failures] = ['events', 'results', 'failures'].map((what) =>
      rateOf(`eddy_loop_${what}_total`, name),
    );
    // A loop counts its events and its results in all, so only an edge that carries them all has a rate.
    for (const address of from) {
      join(address === '-' ? 'standard input' : address, `loop:${name}`, {
        isBusy: events > 0,
        label: from.length === 1 && format.rate(events),
      });
    }
    const isRouted = to.some(({ route }) => route);
    for (const { address, route, is_failed: isFailed } of to) {
      const rate = isFailed ? failures : results;
      const label = isFailed || !isRouted ? format.rate(rate) : route;
      join(`loop:${name}`, address === '-' ? 'standard output' : address, { isBusy: rate > 0, isFailed, label });
    }
  }
  return { nodes, edges: found };
}

// A node stands one rank after the last of those that feed it. An edge that closes a circle does not count.
function ranksOf(nodes) {
  const ranks = new Map();
  const rankOf = (id) => {
    if (ranks.has(id)) return ranks.get(id);
    ranks.set(id, -1);
    ranks.set(id, 1 + Math.max(-1, ...nodes.get(id).feeders.map(rankOf)));
    return ranks.get(id);
  };
  return [...Map.groupBy(nodes.keys(), rankOf)].sort(([one], [other]) => one - other).map(([, ids]) => ids);
}

function operatorLine(name) {
  const isRule = declared('rule').some((rule) => rule.name === name);
  const held = isRule
    ? `${format.short(level('eddy_rule_instances', name))} live`
    : `${format.short(level('eddy_window_open', name))} open`;
  return h('a.operator', { href: link(isRule ? 'rules' : 'windows', name) }, h('span', name), h('span', held));
}

function loopBox({ name, where, operators, is_started: isStarted }) {
  const failures = level('eddy_loop_failures_total', name);
  return [
    h(
      '.node-head',
      h('a', { href: link('trace', name), title: `Trace it (${where})` }, name),
      !isStarted && badge('stopped', 'warn'),
      failures > 0 && h('a.badge.bad', { href: link('failures') }, `${format.short(failures)} failed`),
    ),
    h(
      '.figures',
      `${format.rate(rateOf('eddy_loop_events_total', name))} in · ${format.rate(rateOf('eddy_loop_results_total', name))} out`,
    ),
    operators.map(operatorLine),
  ];
}

function endBox(id, isSource) {
  const ready = id.startsWith('queue:') ? level('eddy_queue_ready', id.slice('queue:'.length)) : 0;
  return [
    h('span.kind', isSource ? 'source' : 'destination', ready > 0 && ` · ${format.short(ready)} ready`),
    h('code', { title: id }, id.replace(/^\/.*(\/[^/]+\/[^/]+)$/, '…$1')),
  ];
}

export function diagram(loops) {
  const graph = graphOf(loops);
  edges = graph.edges;
  const box = (id) => {
    const { loop } = graph.nodes.get(id);
    const body = loop
      ? loopBox(loop)
      : endBox(
          id,
          edges.some(({ from }) => from === id),
        );
    return h(`.node.${loop ? 'loop' : 'end'}`, { 'data-key': id }, body);
  };
  const ranks = ranksOf(graph.nodes).map((ids) => h('.rank', ids.map(box)));
  return h('.scroller', h('.diagram', h('svg', { 'data-drawn': '', 'aria-hidden': 'true' }), ranks));
}

export function drawEdges() {
  const area = document.querySelector('.diagram');
  if (!area) return;
  const origin = area.getBoundingClientRect();
  const isDownward = getComputedStyle(area).flexDirection === 'column';
  const boxes = new Map(
    [...area.querySelectorAll('.node')].map((node) => [node.dataset.key, node.getBoundingClientRect()]),
  );
  const side = (id, share) => {
    const { left, top, width, height } = boxes.get(id);
    return [
      left - origin.left + width * (isDownward ? 0.5 : share),
      top - origin.top + height * (isDownward ? share : 0.5),
    ];
  };
  const curves = edges.map((edge) => {
    const [[x1, y1], [x2, y2]] = [side(edge.from, 1), side(edge.to, 0)];
    const [x, y] = [(x1 + x2) / 2, (y1 + y2) / 2];
    const bend = isDownward ? `${x1} ${y} ${x2} ${y}` : `${x} ${y1} ${x} ${y2}`;
    const head = isDownward ? 'm-4 -6l4 6l4 -6' : 'm-6 -4l6 4l-6 4';
    return { ...edge, x, y, line: `M${x1} ${y1}C${bend} ${x2} ${y2}`, head: `M${x2} ${y2}${head}` };
  });
  render(
    area.querySelector('svg'),
    curves.map(({ line, head, isBusy, isFailed }) => {
      const tone = `${isBusy ? 'busy' : ''}.${isFailed ? 'failed' : ''}`;
      return [h(`path.edge.${tone}`, { d: line }), h(`path.${tone}`, { d: head })];
    }),
    curves.map(({ label, x, y }) => label && h('text', { x, y: y + 4 }, label)),
  );
}
