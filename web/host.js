// Requests to the host, by way of `eddy ui`. They are those of the control socket.

const CONTROL = new URL('control', import.meta.url);
const HOST_ENDED = 502;
const WRONG_TOKEN = 401;
// A busy host spends at most about one part in this many on the page.
const REST_FACTOR = 50;
const LONGEST_REST_MS = 10_000;

export class Disconnected extends Error {}

async function post(request, signal) {
  const response = await fetch(CONTROL, { method: 'POST', body: JSON.stringify(request), signal }).catch((error) => {
    if (error.name === 'TimeoutError') throw new Disconnected('The host does not answer. Is it suspended?');
    throw new Disconnected('eddy ui has stopped. Start it again, and open the address that it prints.');
  });
  if (response.status === WRONG_TOKEN)
    throw new Disconnected('eddy ui has restarted. Open the address that it printed.');
  if (response.status === HOST_ENDED)
    throw new Disconnected('The host has ended. The page goes on when the app runs again.');
  if (!response.ok) throw new Error(await response.text());
  return response;
}

function checked(reply) {
  if (!reply.error) return reply;
  throw Object.assign(new Error(reply.error.replace(/^invalid: /, '')), { traceback: reply.traceback });
}

// A browser opens only six connections, so a screen that closes must abort what it asked of a cell that may be stuck.
export const ask = async (op, fields, signal) => checked(await (await post({ op, ...fields }, signal)).json());

// Gives a list of replies whenever some have come.
export async function* follow(request, signal) {
  const reader = (await post(request, signal)).body.pipeThrough(new TextDecoderStream()).getReader();
  let partial = '';
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = (partial + piece.value).split('\n');
    partial = lines.pop();
    yield lines.map((line) => checked(JSON.parse(line)));
  }
}

// Runs `step` until the signal aborts, but not while the page is hidden. Gives a function that runs it without delay.
export function repeat(step, everyMs, signal) {
  let wake = () => {};
  let isDue = false;
  // The least of the latest durations is the cost, since a single long one is more likely a wait for a core.
  let durations = [0];
  const hurry = () => {
    isDue = true;
    wake();
  };
  document.addEventListener('visibilitychange', hurry, { signal });
  (async () => {
    while (!signal?.aborted) {
      const began = performance.now();
      isDue = false;
      if (!document.hidden) await step();
      durations = [performance.now() - began, ...durations.slice(0, 2)];
      const rest = Math.min(Math.max(everyMs, Math.min(...durations) * REST_FACTOR), LONGEST_REST_MS);
      if (isDue) continue;
      await new Promise((resolve) => {
        wake = resolve;
        setTimeout(resolve, rest);
      });
    }
  })();
  return hurry;
}
