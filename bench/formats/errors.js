// errors.lua, for Node. Its argument is the regular expression, whose groups are quicker to reach by number.
const { eachBatch } = require('../harness/lines.js');

const pattern = new RegExp(process.argv[2].replaceAll(/\?<\w+>/g, ''));

eachBatch((lines) => {
  let results = '';
  for (const line of lines) {
    const found = pattern.exec(line);
    const status = Number(found[6]);
    if (status >= 400) results += `${JSON.stringify({ ip: found[1], time: found[3], path: found[5], status })}\n`;
  }
  process.stdout.write(results);
});
