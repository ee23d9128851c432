// Numbers and times, for people to read.

const whole = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const compact = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });
const MISSING = '–';
// Smaller times are not dates: they count from some start of the app's own.
const EARLIEST_DATE_MS = 1e11;

const scaled = (units) => (value) => {
  if (value == null) return MISSING;
  const [size, unit] = units.findLast(([size]) => Math.abs(value) >= size) ?? units[0];
  return value === 0 ? '0' : `${Number((value / size).toPrecision(3))} ${unit}`;
};

export const count = (value) => (value == null ? MISSING : whole.format(value));
export const short = (value) => (value == null ? MISSING : compact.format(Math.round(value * 100) / 100));
export const rate = (value) => (value == null ? MISSING : `${short(value)}/s`);
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? '' : 's'}`;
export const bytes = scaled([
  [1, 'B'],
  [1e3, 'kB'],
  [1e6, 'MB'],
  [1e9, 'GB'],
]);
export const seconds = scaled([
  [1e-6, 'µs'],
  [1e-3, 'ms'],
  [1, 's'],
  [60, 'min'],
  [3600, 'h'],
  [86400, 'd'],
]);
export const clock = (ms) => new Date(ms).toLocaleTimeString('en-GB');
export const preciseClock = (ms) => `${clock(ms)}.${String(Math.floor(ms % 1000)).padStart(3, '0')}`;

export function moment(ms) {
  if (ms == null) return MISSING;
  const date = new Date(ms);
  if (ms < EARLIEST_DATE_MS || Number.isNaN(date.getTime())) return `${count(ms)} ms`;
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? clock(ms) : `${date.toLocaleDateString('sv')} ${clock(ms)}`;
}
