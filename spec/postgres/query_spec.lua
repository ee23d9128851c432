local run = require "spec.support.run"

describe("eddy.postgres", function()
  local beside_server = require "spec.support.postgres"(setup, teardown)

  local HEAD = [[
    local db = eddy.postgres("main", { pool = 2 })
    local function show(value) print(json.encode(value)) end
    local function failure(...) local ok, err = pcall(...); assert(not ok, "it did not raise"); return err end
  ]]

  local function main(body, top, steps)
    local app = HEAD .. (top or "") .. "\neddy.main(function() " .. body .. "\nend)"
    local result = beside_server(app, steps or "eddy run app.lua")
    assert.equal(0, result.status, result.stderr)
    return result.lines, result.stderr
  end

  it("gives each type as JSON would have it, whatever the server's formats are", function()
    local lines, log = main(
      [==[
      db:query "create type mood as enum ('ok', 'a \"b\"'); create domain ids as bigint[]"
      show(db:query [[select 9223372036854775807 as big, -5::int2 as small, 1234567890.123456789012 as exact,
        25000000000000000000 as huge, 0.1::float8 as real, 'NaN'::numeric as nan, true as yes, null as none]])
      show(db:query [[select E'{"a":\n[1,null]}'::json as json, '"x"'::jsonb as text, '{{1,NULL},{3,4}}'::int[] as grid,
        array['a,b', 'NULL', null, E'"\\', '', '東京'] as texts, '[0:1]={t,f}'::bool[] as bounds, '{}'::text[] as empty]])
      show(db:query [[select array['a "b"']::mood[] as moods, '{9007199254740993}'::ids as ids,
        array['{"a":1}'::jsonb] as docs]])
      show(db:query [[select '2026-03-01 00:10:00.25+01'::timestamptz as at, '2026-03-01 10:00'::timestamp as plain,
        '0900-01-01 00:00Z'::timestamptz as old, 'infinity'::timestamptz as never, '2026-03-01'::date as day]])
      show(db:query "select 1 where false")
      show(db:query "select 1 as a; select array[2] as b, 'hi'::bytea as c, 3 / 2.0 as d")
      print(db:query("select $1::bytea as b", "\0\255\\x")[1].b == "\0\255\\x")
    ]==],
      "",
      [[sql "alter role eddy set datestyle = 'German'; alter role eddy set timezone = 'Asia/Kolkata'"
      eddy run app.lua]]
    )
    assert.same({
      '[{"big":9223372036854775807,"small":-5,"exact":1234567890.123456789012,'
        .. '"huge":25000000000000000000,"real":0.1,"nan":"NaN","yes":true,"none":null}]',
      '[{"json":{"a":[1,null]},"text":"x","grid":[[1,null],[3,4]],"texts":["a,b","NULL",null,"\\"\\\\",'
        .. '"","東京"],"bounds":[true,false],"empty":[]}]',
      '[{"moods":["a \\"b\\""],"ids":[9007199254740993],"docs":[{"a":1}]}]',
      '[{"at":"2026-02-28T23:10:00.25Z","plain":"2026-03-01T10:00:00Z","old":"0900-01-01T00:00:00Z",'
        .. '"never":"infinity","day":"2026-03-01"}]',
      "[]",
      '[{"b":[2],"c":"hi","d":1.5}]',
      "true",
    }, lines)
    assert.equal("", log)
  end)

  it("refuses a parameter that would round a long decimal of the event, and no other", function()
    local app = HEAD
      .. [[
      local digits = eddy.field("amount", { digits = true })
      local function sent(type, value)
        local ok, rows = pcall(db.query, db, ("select $1::%s::text as text"):format(type), value)
        return ok and rows[1].text or rows.message:match "(%$1 would round the event's %S+)%. " or rows.message
      end
      local function script(event)
        return { sent("numeric", event.amount), sent("numeric[]", { event.amount }), sent("numeric", digits(event)),
          sent("float8", event.amount), sent("jsonb", event), sent("numeric", event.round), sent("numeric", 1 / 3) }
      end
      local function by_name(event) return sent("numeric", event.amount) end
      local loop = eddy.loop("l", { from = eddy.args[1] or eddy.source.list {}, to = "-",
        script = eddy.args[1] and by_name or script })
      eddy.main(function(file) if not file then loop:push(json.decode(require("eddy.fs").read "in")) end end)]]
    local result = beside_server(
      app,
      [[echo '{"round":25000000000000000000,"amount":-1234567890.123456789012}' >in
      eddy run app.lua -- in; eddy run app.lua]]
    )
    local refusal = "$1 would round the event's 1234567890.123456789012"
    local expected = {
      refusal,
      refusal,
      "-1234567890.123456789012",
      "-1234567890.1234567",
      '{"round": 25000000000000000000, "amount": -1234567890.123456789012}',
      "25000000000000000000",
      "0.3333333333333333",
    }
    assert.same({ refusal, expected }, run.records(result.stdout), result.stderr)
  end)

  it("sends values as parameters, and raises errors with their SQLSTATE", function()
    local lines = main [==[
      db:query "create table t (id bigint primary key, note text, tags text[], doc jsonb, at timestamptz, ok bool)"
      local insert = "insert into t values ($1, $2, $3, $4, $5, $6)"
      print(db:execute(insert, json.integer "9223372036854775807", "'); drop table t; --",
        { 'a"}', json.null }, { n = { 1 } }, 1772359200123, false))
      print(db:execute(insert, 1, nil, {}, '{"as":"text"}', "2026-03-01T10:00:00+01:00", json.null))
      for _, row in ipairs(db:query "select * from t order by id") do show(row) end
      local err = failure(db.query, db, "insert into t (id) values ($1)", 1)
      print(err.kind, err.sqlstate, err.constraint, err.where, err.message)
      print(failure(db.query, db, "selec").sqlstate)
      print(failure(db.query, db, "select $1::text", "a\0b").message)
      print(failure(db.query, db, "select $1::text").message)
      print(failure(db.query, db, "begin").kind, failure(db.query, db, "copy t to stdout").sqlstate,
        failure(db.query, db, "copy t from stdin").sqlstate)
      show(db:query "select count(*) from t")
    ]==]
    assert.matches(
      '^failed\t23505\tt_pkey\tapp.lua:%d+\tpostgres "main": duplicate key .* %(SQLSTATE 23505%): Key %(id%)=%(1%)',
      table.remove(lines, 5)
    )
    assert.same({
      "1",
      "1",
      '{"id":1,"note":null,"tags":[],"doc":{"as":"text"},"at":"2026-03-01T09:00:00Z","ok":null}',
      '{"id":9223372036854775807,"note":"\'); drop table t; --","tags":["a\\"}",null],"doc":{"n":[1]},'
        .. '"at":"2026-03-01T10:00:00.123Z","ok":false}',
      "42601",
      'postgres "main": $1 holds a zero byte, which only bytea can',
      'postgres "main": the query takes 1 parameter; got 0',
      "invalid\t0A000\t57014",
      '[{"count":2}]',
    }, lines)
  end)

  it("does not round a parameter to the former type of a column that it has altered", function()
    local lines = main [[
      db:query "create table t (a real)"
      db:execute("insert into t values ($1)", 1)
      db:query "truncate t; alter table t alter a type float8"
      db:execute("insert into t values ($1)", 1234567.891)
      show(db:query "select a from t")]]
    assert.same({ '[{"a":1234567.891}]' }, lines)
  end)

  it(
    "prepares a statement anew when its table changes, and keeps their number bounded",
    function()
      assert.same({ '[{"a":1,"b":null}]', '[{"a":1,"b":null,"c":[2]}]', "true" }, (main [[
        db:query "create table t as select 1 as a"
        db:query "select * from t"
        db:query "alter table t add b text"
        show(db:query "select * from t")
        db:query "alter table t add c jsonb default '[2]'"
        show(db:transaction(function(tx) return tx:query "select * from t" end))
        db:query "deallocate all"
        db:query "select * from t"
        for n = 1, 600 do assert(db:query("select " .. n .. " as n")[1].n == n) end
        print(db:query("select count(*) from pg_prepared_statements")[1].count <= 256)
      ]]))
    end
  )

  it(
    "commits a transaction that returns, and no other",
    function()
      assert.same(
        { "1\tnil\ttwo", "mine", "23505", "tx:query: the transaction has ended", '[{"n":1},{"n":4},{"n":5},{"n":6}]' },
        (
          main [[
        db:query "create table t (n int primary key)"
        local insert, kept = "insert into t values ($1)", nil
        print(db:transaction(function(tx) kept = tx; return tx:execute(insert, 1), nil, "two" end))
        print(failure(db.transaction, db, function(tx) tx:query(insert, 2); error("mine", 0) end).message)
        local function hide_error(tx) tx:query(insert, 3); pcall(tx.query, tx, insert, 1) end
        print(failure(db.transaction, db, hide_error).sqlstate)
        print(failure(kept.query, kept, "select 1").message)
        db:transaction(function(tx)
          tx:query "savepoint s"; pcall(tx.query, tx, insert, 1); tx:query "rollback to s"
          eddy.flow.map({ 4, 5, 6 }, function(n) return tx:query(insert, n) end, 3)
        end)
        show(db:query "select * from t order by n")
      ]]
        )
      )
    end
  )

  it(
    "repeats a transaction after a conflict or a lost connection",
    function()
      assert.same({ "2", "2", '[{"n":111}]' }, (main [[
        db:query "create table t as select 0 as n"
        local function count_runs(disturb)
          local runs = 0
          db:transaction(function(tx)
            runs = runs + 1
            tx:query "set transaction isolation level repeatable read"
            local pid = tx:query("select pg_backend_pid() as pid from t")[1].pid
            if runs == 1 then disturb(pid) end
            tx:query "update t set n = n * 10 + 1"
          end)
          return runs
        end
        print(count_runs(function() db:query "update t set n = 1" end))
        print(count_runs(function(pid) db:query("select pg_terminate_backend($1, 20000)", pid) end))
        show(db:query "select * from t")
      ]]))
    end
  )

  it("cancels a query on the server at its timeout, or with its task, and keeps to the pool's size", function()
    local lines = main(
      [[
      local function await_sleepers(count)
        local sleepers = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'"
        while db:query(sleepers)[1].count ~= count do eddy.sleep(5) end
      end
      -- Connecting could use up the timeout, and the server ignores a cancellation that overtakes its query.
      repeat until pcall(brief.query, brief, "select 1")
      local err = failure(brief.query, brief, "select pg_sleep(600)")
      print(err.kind, err.message:match "^[^,]*")
      await_sleepers(0)
      local task = eddy.task(function() db:transaction(function(tx) tx:query "select pg_sleep(600)" end) end)
      await_sleepers(1)
      task:cancel()
      await_sleepers(0)
      local pids, count = {}, 0
      for _, pid in ipairs(eddy.flow.map({ 1, 2, 3, 4, 5, 6, 7, 8 }, function()
        return db:query("select pg_backend_pid() as pid, pg_sleep(0.02)")[1].pid
      end, 8)) do
        count, pids[pid] = count + (pids[pid] and 0 or 1), true
      end
      print(count <= 2)
    ]],
      'local brief = eddy.postgres("brief", { timeout = 300 })'
    )
    assert.same({ "timeout\tdb:query timed out after 300ms", "true" }, lines)
  end)

  it("waits out a restart of the server, on any cell", function()
    local result = beside_server(
      HEAD
        .. [[eddy.loop("l", { from = "queue:jobs", attempts = 1, scheduler = "pool", to = "out.jsonl",
        script = function(e) return db:query("select $1::int * 2 as n", e.n)[1] end })]],
      [[start; numbers 1 | push jobs; await 'grep -qs 2 out.jsonl'; unserve; numbers 2 | push jobs
      await 'grep -q unavailable log'; serve; await 'grep -qs 4 out.jsonl'; stop; cat out.jsonl; grep -c $password log]]
    )
    assert.same({ "status 0", '{"n":2}', '{"n":4}', "0" }, result.lines)
  end)

  it("spends no attempt on an outage that outlasts a timeout, nor on ten faults that may pass", function()
    local result = beside_server(
      [[local brief, patient = eddy.postgres("brief", { timeout = 1500 }), eddy.postgres "patient"
      local function loop(name, db, options)
        options.from, options.to, options.attempts, options.backoff = "queue:" .. name, "out.jsonl", 1, 1
        function options.script(event)
          db:query("select fault() where nextval($1) <= $2", name, event.n)
          return { name, eddy.event().attempt }
        end
        eddy.loop(name, options)
      end
      loop("a", brief, { scheduler = "pool" })
      loop("b", patient, { timeout = 1500 })]],
      [[sql 'create sequence a; create sequence b'
      sql 'create function fault() returns int language plpgsql as $$ begin raise connection_failure; end $$'
      unserve; numbers 10 | push a; numbers 10 | push b; start
      await 'grep -q "queue:a.*timed out" log && grep -q "queue:b.*timed out" log'; serve
      await '[ $(wc -l <out.jsonl) = 2 ]'; numbers 100000 | push b; await 'grep -q "failed: .*08006" log'
      stop; sort out.jsonl; cat log >&2]]
    )
    assert.same({ "status 0", '["a",1]', '["b",1]' }, result.lines, result.stderr)
  end)

  it("has a durable rule wait out an outage, unless the database has a timeout of the user's", function()
    local result = beside_server(
      HEAD
        .. [[local brief = eddy.postgres("brief", { timeout = "30s" })
      eddy.loop("l", { from = "queue:jobs?drain=true", to = "out", script = require("eddy.cep").rule("r", {
        on = {}, run = function(event)
          eddy.write("out", failure(brief.query, brief, "select 1").kind)
          return db:query("select $1::int as n", event.n)[1]
        end }) })
      eddy.main(function() eddy.sleep "2m"; os.execute "touch waited; until [ -e served ]; do sleep 0.05; done" end)]],
      [[unserve; numbers 7 | push jobs; start --clock virtual; await '[ -e waited ]'; serve; touch served
      wait $consumer; cat out; cat log >&2]]
    )
    assert.same({ '"timeout"', '{"n":7}' }, result.lines, result.stderr)
  end)

  it("fails at once for settings that cannot work, and never shows the password", function()
    local result = beside_server(
      [[local db = eddy.postgres "main"; eddy.main(function() db:query "select 1" end)]],
      [[at=127.0.0.1:$port
      for url in postgres://eddy:wrong-sesame@$at/postgres postgres://eddy:$password@$at/none \
        postgres://eddy@$at/postgres \
        "$DATABASE_URL?sslmode=require" "$DATABASE_URL?sslmode=odd" postgres://eddy:a%zzsesame@$at/postgres \
        postgres://eddy:a/sesame@$at/postgres "host=127.0.0.1 password=a sesame"
      do HOME=$PWD DATABASE_URL=$url eddy run app.lua 2>&1 | head -1; done
      eddy run :pick --to $DATABASE_URL -- n </dev/null 2>&1 | head -1]]
    )
    local expected = {
      "28P01",
      "3D000",
      "no password",
      "not support SSL",
      "sslmode",
      "must be like",
      "must be like",
      "must be like",
      "goes in DATABASE_URL",
    }
    for index, words in ipairs(expected) do
      assert.matches(words, result.lines[index])
    end
    assert.not_matches("sesame", result.stdout)
  end)

  it("reads rows as a source, in pieces, while its script uses the whole pool", function()
    local result = beside_server(
      [[local db = eddy.postgres("main", { pool = 1 })
      local rows = db:rows(
        "select n, repeat('x', 100) as pad, '{\n}'::json as doc from generate_series(1, $1) n", 20000)
      for _, name in ipairs { "a", "b" } do
        local last = 0
        eddy.loop(name, { from = rows, to = "-", script = function(row)
          assert(row.n == last + 1 and eddy.event().id == row.n); last = row.n
          if row.n == 20000 then return db:query("select $1::int as n", row.n)[1] end
        end })
      end
      eddy.loop("none", { from = db:rows "select 1 where false", script = error })
      eddy.loop("broken", { from = db:rows "select * from missing", script = error })]],
      "eddy run app.lua"
    )
    assert.same({ '{"n":20000}', '{"n":20000}' }, result.lines, result.stderr)
    assert.matches('^[^\n]*loop "broken"[^\n]*42P01[^\n]*\n$', result.stderr)
    assert.equal(1, result.status)
  end)

  it("feeds a lookup, which reads the rows again at each refresh and outlasts a restart", function()
    local result = beside_server(
      HEAD
        .. [[local users = eddy.lookup("users", { from = db:rows "select * from users", key = "id", refresh = 20 })
      eddy.main(function()
        eddy.write("out.jsonl", users:get(1))
        while not users:get(2) do eddy.sleep(5) end
        eddy.write("out.jsonl", { users:get(2), users:get(1) == nil })
      end)]],
      [[sql 'create table users as select 1 as id'; start; await '[ -s out.jsonl ]'; unserve
      await 'grep -q unavailable log'; serve; sql 'update users set id = 2'; wait $consumer; cat out.jsonl]]
    )
    assert.same({ '{"id":1}', '[{"id":2},true]' }, result.lines)
  end)

  it("records a durable rule's queries and transactions, so that a recovery repeats none", function()
    local result = beside_server(
      HEAD
        .. [[local cep = require "eddy.cep"
      eddy.loop("l", { from = "queue:jobs", to = "out.jsonl", script = cep.rule("r", { on = { n = 1 },
        durable = true, run = function()
        local first = db:query("insert into t default values returning id, 9007199254740993 as big")[1]
        local second = db:transaction(function(tx)
          return tx:query("insert into t default values returning id")[1].id
        end)
        local err = failure(db.query, db, "select 1 / 0")
        eddy.write("waiting.jsonl", 1)
        cep.wait { n = 2 }
        return { first, second, err.sqlstate }
      end }) })]],
      [[sql 'create table t (id serial)'; numbers 1 | push jobs; start; await '[ -s waiting.jsonl ]'
      await '[ $(total jobs) = 0 ]'; stop; start; numbers 2 | push jobs; await '[ -s out.jsonl ]'; stop
      cat out.jsonl; sql 'select count(*) from t']]
    )
    assert.same({ "status 0", "status 0", '[{"id":1,"big":9007199254740993},2,"22012"]', "2" }, result.lines)
  end)

  it("takes new settings at a reload", function()
    local result = beside_server(
      [[local db = eddy.postgres("main", { url = eddy.env "DATABASE_URL" .. "?application_name=first" })
      eddy.loop("l", { from = "queue:jobs", to = "out.jsonl",
        script = function() return db:query("show application_name")[1].application_name end })]],
      [[start; numbers 1 | push jobs; await 'grep -qs first out.jsonl'; sed -i s/=first/=second/ app.lua
      eddy reload >/dev/null
      numbers 2 | push jobs; await 'grep -qs second out.jsonl'
      await '[ "$(sql "select count(*) from pg_stat_activity where application_name = '"'first'"'")" = 0 ]'; stop]]
    )
    assert.same({ "status 0" }, result.lines)
  end)

  it("names the package if libpq cannot be loaded", function()
    local result = run.app(
      'eddy.postgres "main"',
      { files = { ["libpq.so.5"] = "" }, shell = "LD_LIBRARY_PATH=$PWD eddy run app.lua" }
    )
    assert.matches("install Debian's package libpq5", result.stderr)
  end)
end)
