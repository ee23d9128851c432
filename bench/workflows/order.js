// The same three steps, each committed to SQLite before the next begins. Usage: node order.js DATABASE <ORDERS
const { Database } = require('node-sqlite3-wasm');

const db = new Database(process.argv[2]);
db.exec(`PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
  CREATE TABLE steps (instance INTEGER, name TEXT, result TEXT, PRIMARY KEY (instance, name)) WITHOUT ROWID`);
const find = db.prepare('SELECT result FROM steps WHERE instance = ? AND name = ?');
const store = db.prepare('INSERT INTO steps VALUES (?, ?, ?)');

function step(instance, name, work) {
  const [known] = find.all([instance, name]);
  if (known) return JSON.parse(known.result);
  const result = work();
  store.run([instance, name, JSON.stringify(result)]);
  return result;
}

const results = [];
for (const line of require('node:fs').readFileSync(0, 'utf8').trim().split('\n')) {
  const { order } = JSON.parse(line);
  const reserved = step(order, 'reserve', () => order + 1);
  const charged = step(order, 'charge', () => reserved * 2);
  results.push(step(order, 'ship', () => charged - order));
}
console.log(results.join('\n'));
