local run = require "spec.support.run"

describe("postgres:TABLE", function()
  local beside_server = require "spec.support.postgres"(setup, teardown)

  local APP = [[eddy.loop("l", { from = "in.jsonl", to = eddy.args[1], failed = "failed.jsonl",
      script = function(e) return e end })]]

  -- Gives what the query prints after the lines have been written, and each failure as its line and its message.
  local function store(schema, address, lines, query)
    local result =
      beside_server(APP, [[sql "$(<schema)"; eddy run app.lua -- "$(<address)" 2>log || cat log; sql "$(<query)"]], {
        files = { schema = schema, address = address, query = query, ["in.jsonl"] = table.concat(lines, "\n") },
        keep = { "failed.jsonl" },
      })
    assert.equal("", result.stderr)
    local failures = {}
    for _, record in ipairs(run.records(result.files["failed.jsonl"])) do
      failures[record.id] = record.error.message
    end
    return result.lines, failures
  end

  for _, address in ipairs { 'postgres:My Shop.Or"ders', 'postgres:My Shop.Or"ders?upsert=id' } do
    it("stores text as text and numbers whole, at " .. address, function()
      local rows, failures = store(
        [[create schema "My Shop"; create table "My Shop"."Or""ders" (id bigint primary key, "select); %1" text,
          exact numeric, doc jsonb, tags text[], grid int[], at timestamptz, ok bool, userid int)]],
        address,
        {
          [[{"id":9.223372036854775807e18,"select); %1":"'); drop table x; --",]]
            .. [["exact":1234567890.123456789012,"userId":1e3}]],
          [[{"id":1,"select); %1":"a\tb\n\\.\n\\N\r東京","exact":25000000000000000000,]]
            .. [["doc":{"n":[0.1234567890123456789012,"\n"]}}]],
          [[{"ok":true,"id":2,"doc":"text","tags":["a\"\\,}",null,"NULL"],"grid":[ [1,2],[3,4] ],"at":1772359200123}]],
          [[{"id":3,"select); %1":{"a":1},"doc":null,"tags":[],"at":"2026-03-01T10:00:00+01:00"}]],
        },
        [[set timezone = 'UTC'; select json_strip_nulls(to_json(o)) from "My Shop"."Or""ders" o order by id]]
      )
      assert.same({}, failures)
      assert.same({
        [[{"id":1,"select); %1":"a\tb\n\\.\n\\N\r東京","exact":25000000000000000000,]]
          .. [["doc":{"n":[0.1234567890123456789012,"\n"]}}]],
        [==[{"id":2,"doc":"text","tags":["a\"\\,}",null,"NULL"],"grid":[[1,2],[3,4]],]==]
          .. [==["at":"2026-03-01T10:00:00.123+00:00","ok":true}]==],
        [[{"id":3,"select); %1":"{\"a\":1}","tags":[],"at":"2026-03-01T09:00:00+00:00"}]],
        [[{"id":9223372036854775807,"select); %1":"'); drop table x; --",]]
          .. [["exact":1234567890.123456789012,"userid":1000}]],
      }, rows)
    end)
  end

  it("gives a missing field the column's default, and a null field null", function()
    local rows = store(
      "create table t (id int generated always as identity, state text default 'new', n int)",
      "postgres:T?extra=ignore",
      { '{"n":1}', '{"n":2,"state":null}', '{"state":"paid","other":1}', "{}" },
      "select * from t order by id"
    )
    assert.same({ "1|new|1", "2||2", "3|paid|", "4|new|" }, rows)
  end)

  it("upserts in order, and keeps the columns that a row has no field for", function()
    local rows = store("create table t (a int, b int, x int, y int, primary key (a, b))", "postgres:t?upsert=a,b", {
      '{"a":1,"b":1,"x":1,"y":1}',
      '{"a":1,"b":1,"x":2}',
      '{"a":1,"b":2,"y":5}',
      '{"a":1,"b":1}',
      '{"a":1,"b":1,"x":3}',
    }, "select * from t order by a, b")
    assert.same({ "1|1|3|1", "1|2||5" }, rows)
  end)

  for _, address in ipairs { "postgres:t", "postgres:seen" } do
    it("fails each refused row alone, at " .. address, function()
      local bad = {
        [1] = { '{"id":"x"}', "22P02" },
        [700] = { '{"id":699}', "23505" },
        [701] = { '{"id":701,"n":-1}', "23514" },
        [702] = { '{"id":702,"parent":99999}', "23503" },
        [1500] = { '{"id":1500,"parrent":1}', 'no column takes the field "parrent"; did you mean "parent"' },
        [1501] = { "[1]", "a row must be an object" },
        [1502] = { '{"id":1502,"note":"a\\u0000b"}', "zero byte" },
        [2000] = { '{"id":2000,"words":"a & &"}', "42601" },
        [3000] = { '{"n":1}', "23502" },
      }
      local lines = {}
      for id = 1, 3000 do
        lines[id] = bad[id] and bad[id][1] or ('{"id":%d,"n":1}'):format(id)
      end
      local rows, failures = store(
        [[create table t (id int primary key, n int check (n > 0), note text, words tsquery,
          parent int references t deferrable initially deferred); create view seen as select * from t]],
        address,
        lines,
        "select count(*), sum(n) from t"
      )
      assert.same({ "2991|2991" }, rows)
      for id, case in pairs(bad) do
        assert.matches(case[2], failures[id])
        failures[id] = nil
      end
      assert.same({}, failures)
    end)
  end

  for _, settings in ipairs { "", 'scheduler = "pool",', 'scheduler = "pool", key = "k",', 'key = "k", concurrency = 4,' } do
    it("finds the event of a refused row among events with none or several, with {" .. settings .. "}", function()
      local result = beside_server(
        ([[eddy.loop("l", { from = "in.jsonl", to = "postgres:t", failed = "failed.jsonl", %s script = {
          function(e)
            for _ = 1, e.n %% 3 do eddy.emit { n = e.n } end
            if e.n %% 101 == 0 then return { n = -e.n } end
          end,
          function(e)
            if e.n %% 202 == 0 or e.n %% 50 == 0 then eddy.sleep(1) end
            if e.n %% 997 == 0 then return { n = -e.n } end
          end,
        } })]]):format(settings),
        [[sql 'create table t (n int check (n > 0))'
        seq 3000 | awk '{ printf "{\"n\":%d,\"k\":%d}\n", $1, $1 % 7 }' >in.jsonl
        eddy run app.lua 2>log; sql 'select count(*) from t']],
        { keep = { "failed.jsonl" } }
      )
      local expected, failed = {}, {}
      for n = 1, 3000 do
        expected[n] = (n % 101 == 0 or n % 997 == 0) and n or nil
      end
      for _, record in ipairs(run.records(result.files["failed.jsonl"])) do
        failed[record.id] = (failed[record.id] or 0) + record.event.n
      end
      assert.same(expected, failed)
      assert.same({ "3000" }, result.lines)
    end)
  end

  it("fails a row that a policy or a trigger refuses, and waits for a lock that times out", function()
    local result = beside_server(
      APP,
      [[sql "create table t (n int); create role guest login password 'guest-sesame'; grant insert on t to guest;
        alter role guest set lock_timeout = 20; alter table t enable row level security;
        create policy p on t with check (n <> 2); create trigger c before insert on t for each row when (new.n = 4)
        execute function suppress_redundant_updates_trigger()"
      mkfifo session; psql $DATABASE_URL -Xq <session & exec 3>session; echo 'begin; lock t; \! touch locked' >&3
      await '[ -e locked ]'; numbers 1 2 3 4 5 >in.jsonl
      DATABASE_URL=postgres://guest:guest-sesame@127.0.0.1:$port/postgres start -- postgres:t
      await 'grep -q 55P03 log'; echo 'commit;' >&3; wait $consumer; echo $?
      sql 'select n from t'; grep -o 'SQLSTATE [0-9A-Z]*' failed.jsonl]]
    )
    assert.same({ "0", "1", "3", "5", "SQLSTATE 42501", "SQLSTATE 39P01" }, result.lines)
  end)

  it("fails only the row for which a trigger raises, whatever code it gives", function()
    local result = beside_server(
      APP,
      [[sql "create table t (n int); create function judge() returns trigger language plpgsql as 'begin
          if new.n % 2 = 1 then return new; end if;
          raise using errcode = (array[''42501'', ''0A000'', ''55000''])[new.n / 2]; end';
        create trigger c before insert on t for each row execute function judge()"
      numbers 1 2 3 4 5 6 7 >in.jsonl; start -- postgres:t; wait $consumer; echo $?
      sql 'select sum(n) from t'; grep -o 'SQLSTATE [0-9A-Z]*' failed.jsonl]]
    )
    assert.same({ "0", "16", "SQLSTATE 42501", "SQLSTATE 0A000", "SQLSTATE 55000" }, result.lines)
  end)

  it("ends the run, and fails no event, if no row could ever be stored", function()
    local result = beside_server(
      APP,
      [[sql "create table t (n int); create role guest login password 'guest-sesame'"; numbers 1 >in.jsonl
      for to in postgres:none 'postgres:t?upsert=m' 'postgres:t?upsert=n'; do eddy run app.lua -- $to; echo $?; done
      DATABASE_URL=postgres://guest:guest-sesame@127.0.0.1:$port/postgres eddy run app.lua -- postgres:t; echo $?
      cat failed.jsonl 2>/dev/null]]
    )
    assert.same({ "1", "1", "1", "1" }, result.lines)
    assert.matches('no such table.*no column "m".*42P10.*42501', result.stderr)
  end)

  it("waits out a restart without spending an attempt, and follows a change of the table", function()
    local result = beside_server(
      [[eddy.loop("l", { from = "queue:jobs", attempts = 1, to = "postgres:t", script = function(e) return e end })]],
      [[sql 'create table t (n int)'; start; numbers 1 | push jobs; await '[ $(total jobs) = 0 ]'
      unserve; numbers 2 | push jobs; await 'grep -q unavailable log'; serve; await '[ $(total jobs) = 0 ]'
      sql 'alter table t add m int'; echo '{"n":3,"m":4}' | push jobs; await '[ $(total jobs) = 0 ]'; stop
      sql 'select * from t order by n'; grep -c "$password\|failed attempt" log]]
    )
    assert.same({ "status 0", "1|", "2|", "3|4", "0" }, result.lines)
  end)

  it("stores many rounds in order, though the table changes and rows are refused among them", function()
    local result = beside_server(
      [[local db = eddy.postgres "main"
      eddy.loop("l", { from = "in.jsonl", to = "postgres:t", failed = "failed.jsonl", script = function(n)
        if n == 20000 then db:query "alter table t add late int" end
        return { n = n, pad = ("x"):rep(100), late = n >= 20000 and 1 or nil }
      end })]],
      [[sql 'create table t (place serial, n int check (n % 7001 > 0), pad text)'; seq 40000 >in.jsonl
      eddy run app.lua 2>log; grep -o '"id":[0-9]*' failed.jsonl | xargs
      sql 'select count(*), count(distinct n), sum(late), bool_and(n > before)
        from (select *, lag(n) over (order by place) as before from t) s']]
    )
    assert.same({ "id:7001 id:14002 id:21003 id:28004 id:35005", "39995|39995|19998|t" }, result.lines)
  end)

  it("upserts a value as it is straight after its column's type has changed", function()
    local result = beside_server(
      [[eddy.main(function()
        eddy.write("postgres:t?upsert=id", { id = 1, zip = 1 })
        os.execute "psql $DATABASE_URL -Xqc 'alter table t alter zip type text'"
        eddy.write("postgres:t?upsert=id", { id = 1, zip = "00742" }) end)]],
      "sql 'create table t (id int primary key, zip int)'; eddy run app.lua; sql 'select zip from t'"
    )
    assert.same({ "00742" }, result.lines)
  end)

  it("raises a refusal from eddy.write", function()
    local result = beside_server(
      [[eddy.main(function() eddy.write("postgres:t", { n = 1 })
      print(select(2, pcall(eddy.write, "postgres:t", { n = 1 })).sqlstate) end)]],
      "sql 'create table t (n int unique)'; eddy run app.lua"
    )
    assert.same({ "23505" }, result.lines)
  end)
end)
