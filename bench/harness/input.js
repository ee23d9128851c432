// Seeded inputs, kept under build/ until the text of their generator changes.
const { execFileSync } = require('node:child_process');
const { createHash } = require('node:crypto');
const fs = require('node:fs');

const LINES_A_WRITE = 1000;

function seeded(seed) {
  let state = seed;
  // A counter through MurmurHash3's finalizer, which is ample for test data.
  function below(limit) {
    state = (state + 0x9e3779b9) | 0;
    let bits = Math.imul(state ^ (state >>> 16), 0x85ebca6b);
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    return Math.floor((((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32) * limit);
  }
  return {
    below,
    pick: (items) => items[below(items.length)],
    list: (length, make) => Array.from({ length }, (_, index) => make(index)),
  };
}

// The path of a file of `count` JSON lines. The module at `generatorPath` exports a function that takes
// (random, options) and returns one that gives the event with a given index. With another `extension`, it gives the line.
function input(generatorPath, count, options = {}, { extension = 'jsonl', header } = {}) {
  const generator = require(generatorPath);
  const sources = [module, require.cache[generatorPath], ...require.cache[generatorPath].children];
  const recipe = sources.map(({ filename }) => fs.readFileSync(filename)).join() + JSON.stringify(options);
  const digest = createHash('sha1').update(recipe).digest('hex').slice(0, 8);
  const path = `build/bench/${generatorPath.match(/([^/]*)\.js$/)[1]}-${count}-${digest}.${extension}`;
  if (fs.existsSync(path)) return path;

  const random = seeded(1);
  const event = generator(random, options);
  const file = fs.openSync(`${path}.part`, 'w');
  const lineOf = extension === 'jsonl' ? JSON.stringify : String;
  if (header) fs.writeFileSync(file, `${header}\n`);
  for (let first = 0; first < count; first += LINES_A_WRITE) {
    const lines = random.list(Math.min(LINES_A_WRITE, count - first), (at) => lineOf(event(first + at)));
    fs.writeFileSync(file, lines.join('\n') + '\n');
  }
  // Otherwise the kernel writes it out during the first timed runs.
  fs.fsyncSync(file);
  fs.closeSync(file);
  fs.renameSync(`${path}.part`, path);
  return path;
}

// The path of a copy of that file in gzip.
function compressed(path) {
  if (fs.existsSync(`${path}.gz`)) return `${path}.gz`;
  execFileSync('sh', ['-c', 'gzip -c "$1" >"$1.part" && sync "$1.part" && mv "$1.part" "$1.gz"', 'sh', path]);
  return `${path}.gz`;
}

module.exports = { input, compressed };
