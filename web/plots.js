// The plots of the last 15 minutes. Each line is a function of a sample's index and of the chosen loop, if any.
import { h } from './dom.js';
import * as format from './format.js';
import { declared, earlier, level, live, rateOf, SPAN_MS, sum } from './live.js';

const HEIGHT = 128;
const SHORTEST_SPAN_MS = 60_000;

const rate = (metric) => (index, loop) => rateOf(metric, loop, index);
const gauge = (metric) => (index, loop) => level(metric, loop, index);
// For what belongs to no loop.
const ofHost = (line) => (index, loop) => (loop === undefined ? line(index) : null);
const seriesOf = (sample, metric, loop) =>
  Object.entries(sample?.[metric] ?? {})
    .filter(([name]) => loop === undefined || name === loop)
    .map(([, numbers]) => numbers);

// Estimated as if a bucket's values were spread evenly.
const latency = (share) => (index, loop) => {
  const bounds = live.outline?.latency_bounds;
  if (!bounds || !earlier(index)) return null;
  const [now, before] = [live.samples[index], earlier(index)].map((sample) =>
    seriesOf(sample, 'eddy_loop_latency_seconds', loop),
  );
  const total = (series, bucket) => sum(series.map((numbers) => numbers[bucket]));
  const counts = [...bounds, Infinity].map((_, bucket) => total(now, bucket) - total(before, bucket));
  let wanted = sum(counts) * share;
  for (const [bucket, count] of counts.entries()) {
    const low = bounds[bucket - 1] ?? 0;
    if (count > 0 && wanted <= count) return low + (((bounds[bucket] ?? low) - low) * wanted) / count;
    wanted -= count;
  }
  return null;
};

function waiting(index, loop) {
  const sample = live.samples[index];
  const from = declared('loop').find(({ name }) => name === loop)?.from;
  const unread = (metric, scheme) =>
    Object.entries(sample[metric] ?? {})
      .filter(([labels]) => !from || from.includes(`${scheme}:${labels.split('\n').at(-1)}`))
      .map(([, count]) => count);
  return sum([...unread('eddy_queue_ready', 'queue'), ...unread('eddy_kafka_lag', 'kafka')]);
}

function lag(index, loop) {
  const lags = seriesOf(live.samples[index], 'eddy_loop_clock_lag_seconds', loop);
  return lags.length ? Math.max(...lags) : null;
}

const PLOTS = [
  {
    title: 'Throughput',
    unit: format.rate,
    lines: {
      events: rate('eddy_loop_events_total'),
      results: rate('eddy_loop_results_total'),
      messages: ofHost(rate('eddy_actor_messages_total')),
    },
  },
  {
    title: 'Latency',
    unit: format.seconds,
    lines: { p99: latency(0.99), p50: latency(0.5) },
    none: 'No loop has finished an event in this time.',
  },
  {
    title: 'Backlog',
    unit: format.short,
    lines: {
      unread: waiting,
      'in progress': gauge('eddy_loop_in_progress'),
      mailboxes: ofHost(gauge('eddy_actor_queued_messages')),
    },
  },
  {
    title: 'Clock lag',
    unit: format.seconds,
    lines: { 'behind real time': lag },
    none: 'No rule or window is going by event time.',
  },
  {
    title: 'Failures',
    unit: format.rate,
    colours: ['bad', 'third'],
    lines: { events: rate('eddy_loop_failures_total'), actors: ofHost(rate('eddy_actor_failures_total')) },
  },
  {
    title: 'Memory',
    unit: format.bytes,
    lines: {
      process: (index) => level('process_resident_memory_bytes', undefined, index),
      Lua: (index) => level('eddy_cell_memory_bytes', undefined, index),
    },
  },
].map((plot) => ({ colours: ['first', 'second', 'third'], none: 'Waiting for the first samples.', ...plot }));

// A canvas cannot use the style sheet's variables, so it asks an element that does.
function colour(name, opacity = 1) {
  const probe = document.body.appendChild(h(`i.ink-${name}`));
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color.replace(')', `, ${opacity})`);
}

function create(plot, element) {
  const axis = { stroke: () => colour('muted'), font: '11px system-ui, sans-serif', ticks: { show: false } };
  const timeRange = (_, first, last) => [Math.max(Math.min(first, last - SHORTEST_SPAN_MS), last - SPAN_MS), last];
  const series = Object.keys(plot.lines).map((_, index) => ({
    stroke: () => colour(plot.colours[index]),
    fill: index === 0 ? () => colour(plot.colours[0], 0.1) : undefined,
    width: 1.5,
  }));
  const showValues = ({ cursor, data }) => {
    const figures = element.parentNode.querySelectorAll('.legend b');
    for (const [line, figure] of figures.entries()) figure.textContent = plot.unit(data[line + 1].at(cursor.idx ?? -1));
  };
  const options = {
    width: element.clientWidth,
    height: HEIGHT,
    ms: 1,
    padding: [8, 8, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, sync: { key: 'plots' } },
    scales: { x: { range: timeRange }, y: { range: (_, __, most) => [0, most > 0 ? most * 1.15 : 1] } },
    axes: [
      { ...axis, size: 24, space: 80, grid: { show: false }, values: (_, times) => times.map(format.clock) },
      {
        ...axis,
        size: 56,
        space: 28,
        grid: { stroke: () => colour('line'), width: 1 },
        values: (_, ticks) => ticks.map(plot.unit),
      },
    ],
    series: [{}, ...series.map((line) => ({ ...line, points: { show: false } }))],
    hooks: { setCursor: [showValues], draw: [showValues] },
  };
  return new globalThis.uPlot(options, plot.data, element);
}

export class Plots {
  #charts = [];

  constructor(signal) {
    signal.addEventListener('abort', () => this.#charts.map((chart) => chart.destroy()));
  }

  cards(loop) {
    const cards = PLOTS.map((plot) => {
      const lines = Object.values(plot.lines).map((line) => live.samples.map((_, index) => line(index, loop)));
      plot.data = [live.samples.map(({ time }) => time), ...lines];
      const isBlank = lines.flat().every((value) => value === null);
      const legend = Object.keys(plot.lines).map((name, index) =>
        h('span', h(`i.ink-${plot.colours[index]}`), name, h('b', { 'data-drawn': '' })),
      );
      return h(
        `section.card.plot.${isBlank ? 'blank' : ''}`,
        { 'data-points': live.samples.length },
        h('h3', plot.title),
        h('.legend', legend),
        h('.canvas', { 'data-drawn': '', role: 'img', 'aria-label': `${plot.title} over time` }),
        isBlank && h('p', plot.none),
      );
    });
    return h('.plots', cards);
  }

  draw() {
    for (const [index, element] of document.querySelectorAll('.plot .canvas').entries()) {
      this.#charts[index] ??= create(PLOTS[index], element);
      const chart = this.#charts[index];
      if (chart.width !== element.clientWidth) chart.setSize({ width: element.clientWidth, height: HEIGHT });
      chart.setData(PLOTS[index].data);
    }
  }
}
