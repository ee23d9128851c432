// As queries.lua. The statement has a name, so that `pg` prepares it too.
const { Pool } = require('pg');

const [count, atOnce, rowsEach] = process.argv.slice(2).map(Number);
const pool = new Pool({ connectionString: process.env.DATABASE_URL, max: 8 });
const text = 'select * from users where id >= $1 and id < $2';
let [next, sum] = [0, 0];

async function work() {
  while (next < count) {
    const first = (next++ * 7919) % 90000;
    const { rows } = await pool.query({ name: 'users', text, values: [first, first + rowsEach] });
    for (const row of rows) sum += row.id + row.name.length + row.profile.level;
  }
}

Promise.all(Array.from({ length: atOnce }, work)).then(() => {
  console.log(sum);
  return pool.end();
});
