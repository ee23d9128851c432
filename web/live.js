// What every screen knows of the host: its outline, and its metrics over the last 15 minutes.
import { ask, repeat } from './host.js';

export const SPAN_MS = 15 * 60_000;
const EVERY_MS = 1000;
const ANSWER_LIMIT_MS = 10_000;
// After a longer gap, such as while the page was hidden, the host's own history fills in.
const LONGEST_GAP_MS = 15_000;

export const live = { host: null, outline: null, samples: [], fault: null, changes: new EventTarget() };

const announce = () => live.changes.dispatchEvent(new Event('change'));

async function takeSample() {
  try {
    const { sample, ...host } = await ask('sample', {}, AbortSignal.timeout(ANSWER_LIMIT_MS));
    const isNewHost = host.pid !== live.host?.pid;
    if (isNewHost || sample.time - live.samples.at(-1).time > LONGEST_GAP_MS) {
      live.samples = (await ask('history')).samples.filter(({ time }) => time < sample.time);
    }
    live.samples = [...live.samples.filter(({ time }) => time >= sample.time - SPAN_MS), sample];
    Object.assign(live, { host, fault: null });
    if (isNewHost) refreshOutline();
  } catch (error) {
    live.fault = error;
  }
  announce();
}

// The main cell gives the outline, so it is asked apart from the samples, which go on while that cell is stuck.
async function takeOutline() {
  live.outline = await ask('outline').catch(() => live.outline);
  announce();
}

export const refreshOutline = repeat(takeOutline, 3 * EVERY_MS);
repeat(takeSample, EVERY_MS);

export const declared = (...kinds) => live.outline?.declared.filter(({ kind }) => kinds.includes(kind)) ?? [];

export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

// Of one series, or with no name the sum of them all.
const read = (sample, metric, name) =>
  name === undefined ? sum(Object.values(sample?.[metric] ?? {})) : (sample?.[metric]?.[name] ?? 0);

export const level = (metric, name, index = live.samples.length - 1) => read(live.samples[index], metric, name);

// The sample that a rate is measured from. One that is only a moment older would make the rate jump.
export function earlier(index) {
  let before = index - 1;
  while (before >= 0 && live.samples[index].time - live.samples[before].time < 0.9 * EVERY_MS) before--;
  return live.samples[before];
}

export function rateOf(metric, name, index = live.samples.length - 1) {
  const [before, now] = [earlier(index), live.samples[index]];
  return before ? ((read(now, metric, name) - read(before, metric, name)) * 1000) / (now.time - before.time) : null;
}
