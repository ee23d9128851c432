// Figures and the targets set on them. A target turns the medians, by contender and then by figure, into a verdict.

const round = (value) => (value >= 1000 ? Math.round(value).toLocaleString('en') : value.toPrecision(3));

// A figure's unit follows from its name: wall, cpu, memory, or a name that ends in _s, _bytes or _per_s.
function show(figure, value) {
  if (figure.endsWith('_per_s')) return value >= 1e6 ? `${round(value / 1e6)} M/s` : `${round(value)} /s`;
  if (/^memory$|_bytes$/.test(figure)) return value >= 1e6 ? `${round(value / 1e6)} MB` : `${round(value)} B`;
  if (!/^(wall|cpu)$|_s$/.test(figure)) return round(value);
  if (value < 1e-3) return `${round(value * 1e6)} µs`;
  return value < 1 ? `${round(value * 1e3)} ms` : `${round(value)} s`;
}

const label = (figure) => figure.replace(/_(per_s|bytes|s)$/, '').replaceAll('_', ' ');

// eddy's figure is at least `times` better than the peer's: higher if it is a rate, and otherwise lower.
const beats = (peer, figure, times) => (medians) => {
  const ratio = (medians.eddy[figure] / medians[peer][figure]) ** (figure.endsWith('_per_s') ? 1 : -1);
  return { met: ratio >= times, what: label(figure), got: `${ratio.toFixed(2)} × ${peer}`, wanted: `${times} ×` };
};

// eddy's figure is at most `times` that of another contender, such as eddy itself on a smaller job.
const within = (other, figure, times) => (medians) => {
  const ratio = medians.eddy[figure] / medians[other][figure];
  return { met: ratio <= times, what: label(figure), got: `${ratio.toFixed(2)} × ${other}`, wanted: `≤ ${times} ×` };
};

const atMost = (figure, limit) => (medians) => {
  const value = medians.eddy[figure];
  return { met: value <= limit, what: label(figure), got: show(figure, value), wanted: `≤ ${show(figure, limit)}` };
};

const atLeast = (figure, limit) => (medians) => {
  const value = medians.eddy[figure];
  return { met: value >= limit, what: label(figure), got: show(figure, value), wanted: `≥ ${show(figure, limit)}` };
};

module.exports = { show, label, beats, within, atMost, atLeast };
