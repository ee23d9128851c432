local run = require "spec.support.run"
local SHELL = require("spec.support.queues").SHELL

local DRAIN = "eddy run app.lua --from 'queue:jobs?drain=true'"
local IDENTITY = "return function(event) return event end"

local function shell(app, script, files) return run.app(app, { shell = SHELL .. script, files = files }) end

local function words(result) return table.concat(result.lines, " ") end

describe("the store's file", function()
  local SAMPLE = 'mkdir eddy-data; sed "s|FOLDER|$PWD|" sample.sql | sqlite3 eddy-data/eddy.db >/dev/null; '
  local function sample(format) return { ["sample.sql"] = run.read(("spec/queues/format-%d.sql"):format(format)) } end
  local APP = [[return function(event)
    if event.n == 8 then eddy.shutdown() end
    return event.n .. ":" .. eddy.event().attempt
  end]]

  it("is read in format 1", function()
    local script = "eddy queue retry jobs; "
      .. DRAIN
      .. "; numbers 7 8 >in.jsonl.1; eddy run app.lua --from 'in.jsonl?follow=true'"
    assert.equal('"2:3" "3:1" "4:1" "5:1" "6:1" "8:1"', words(shell(APP, SAMPLE .. script, sample(1))))
  end)

  it("is read in format 2", function()
    local script = "eddy queue retry jobs; " .. DRAIN
    assert.equal('"2:3" "3:1" "4:1" "5:1" "6:1"', words(shell(APP, SAMPLE .. script, sample(2))))
  end)

  for format = 1, 2 do
    it("is the same when it is new as when it began in format " .. format, function()
      local script = [[for data in eddy-data new; do numbers 1 | push jobs --data $data
        sqlite3 $data/eddy.db .schema 'PRAGMA '{user_version,application_id,page_size,auto_vacuum,journal_mode} \
        >$data.txt; done; cmp eddy-data.txt new.txt; tail -5 new.txt]]
      assert.equal("2 1701078137 8192 1 wal", words(shell("", SAMPLE .. script, sample(format))))
    end)
  end

  for message, damage in pairs {
    ["has format 3, and this eddy reads format 2"] = "sqlite3 eddy-data/eddy.db 'PRAGMA user_version = 3'",
    ["is a database of some other program"] = "rm eddy-data/*; sqlite3 eddy-data/eddy.db 'CREATE TABLE t (a)'",
    ["file is not a database"] = "seq 1000 >eddy-data/eddy.db",
    ["is damaged: it has been cut short"] = ": >eddy-data/eddy.db",
    ["is damaged: database disk image"] = "truncate -s 16384 eddy-data/eddy.db",
  } do
    it("is refused and left alone: " .. message, function()
      local script = [[numbers 1 | push jobs; %s; cp eddy-data/eddy.db before; %s; echo $?
        numbers 2 | push jobs; echo $?; eddy queue stats >/dev/null; echo $?; cmp before eddy-data/eddy.db]]
      local result = shell(IDENTITY, script:format(damage, DRAIN))
      assert.equal("1 1 1", words(result))
      assert.equal(3, select(2, result.stderr:gsub(message, "")))
    end)
  end

  it("gives the messages before a damaged block, names it, and goes on once it is removed", function()
    local script = [[for n in 1 2 3; do numbers $n | push jobs; done
      sqlite3 eddy-data/eddy.db "UPDATE blocks SET lines = CAST('{\"n\":7}' || char(10) AS BLOB) WHERE id = 2"
      %s; echo $?; sqlite3 eddy-data/eddy.db 'DELETE FROM spans WHERE id BETWEEN 2 AND 2'; %s]]
    local result = shell("return function(event) return event.n end", script:format(DRAIN, DRAIN))
    assert.matches("^1 1 ?1? 3$", words(result))
    assert.matches("damaged: messages 2 to 2 of queue:jobs do not match their checksum", result.stderr)
  end)

  it("does not pass over a span whose count has become negative", function()
    local script = [[for n in 1 2; do numbers $n | push jobs; done
      sqlite3 eddy-data/eddy.db 'UPDATE spans SET count = -127 WHERE id = 1'; %s; echo $?]]
    local result = shell(IDENTITY, script:format(DRAIN))
    assert.equal("1", words(result))
    assert.matches("damaged: messages 1 to 1 of queue:jobs do not match their checksum", result.stderr)
  end)

  it("never gives another result in silence, whichever byte is flipped", function()
    local app = [[local Sum = eddy.actor("Sum", { durable = true,
        on = { add = function(self, n) self.total = (self.total or 0) + n; return self.total end } })
      return function(event) return Sum:get(event.n % 20):ask("add", event.n) end]]
    local fill =
      "numbers $(seq 40) | push jobs; %s >/dev/null; for n in 1 2 3 4; do numbers $(seq $n 4 40) | push jobs; done"
    local made = run.app(app, { shell = SHELL .. fill:format(DRAIN), keep = { "eddy-data/eddy.db" } })
    local intact, files = made.files["eddy-data/eddy.db"], {}
    math.randomseed(tonumber(os.getenv "SEED") or 1)
    local flips = tonumber(os.getenv "FLIPS") or 60
    for try = 1, flips do
      local at
      repeat
        at = math.random(#intact)
      until intact:byte(at) ~= 0
      local flipped = string.char(bit.bxor(intact:byte(at), 2 ^ math.random(0, 7)))
      files[try .. "/eddy.db"] = intact:sub(1, at - 1) .. flipped .. intact:sub(at + 1)
    end
    files["0/eddy.db"] = intact
    local script = [[for try in $(seq 0 %d); do %s --clock virtual --data $try >$try.out 2>$try.log
      if (($?)); then grep -q 'eddy.db' $try.log && ! grep -qvxFf 0.out $try.out && echo named || cat $try.log
      else cmp 0.out $try.out && echo same; fi; done | sort -u]]
    assert.equal("named same", words(shell(app, script:format(flips, DRAIN), files)))
  end)

  it("shrinks without writing a drained backlog again, and keeps the rest for a consumer that has it open", function()
    local script = [[written() { sed -n 's/^wchar: //p' /proc/$$/io; }
      yes "\"$(printf %%0100d 0)\"" 2>/dev/null | head -400000 | push jobs; numbers 1 2 | push kept
      start --from queue:live --to out; numbers 3 | push live; await '[ -s out ] && [ $(total live) = 0 ]'
      before=$(written); %s --to /dev/null
      echo $(($(written) - before < 32000000)) $(($(stat -c %%s eddy-data/eddy.db) < 8000000))
      numbers 4 | push live; await 'grep -q 4 out'; stop
      total kept; sqlite3 eddy-data/eddy.db 'PRAGMA integrity_check']]
    local result = shell("return function(event) return event.n end", script:format(DRAIN))
    assert.equal("1 1 status 0 2 ok", words(result))
  end)

  it("is not written to while another process checkpoints it", function()
    local script =
      [[numbers 1 | push jobs; start --from queue:jobs --to out; await '[ -s out ] && [ $(total jobs) = 0 ]'
      exec 9<eddy-data; flock 9; numbers 2 | push jobs 2>/dev/null & await 'grep -q locked log'
      total jobs; flock -u 9; await 'grep -q 2 out'; stop]]
    assert.equal("0 status 0", words(shell(IDENTITY, script)))
  end)

  it("stops the clock of an ask while it is locked, so that the ask takes effect once", function()
    local app = [[local Count = eddy.actor("Count", { durable = true,
        on = { add = function(self) self.n = (self.n or 0) + 1; return self.n end } })
      eddy.loop("l", { script = function()
        print "begun"
        while not eddy.fs.exists "locked" do eddy.sleep(5) end
        return { Count:get("a"):with({ timeout = "600ms" }):ask "add", eddy.event().attempt }
      end })]]
    local script = [[numbers 1 | push jobs; start --from 'queue:jobs?drain=true' >out; await '[ -s out ]'
      flock eddy-data sh -c 'touch locked; sleep 1.2'; wait $consumer; echo $?; cat out]]
    assert.equal("0 begun [1,1]", words(shell(app, script)))
  end)

  for lock, take in pairs {
    folder = "flock eddy-data sh -c 'touch locked; cat release'",
    file = [[sqlite3 eddy-data/eddy.db 'BEGIN IMMEDIATE' '.system touch locked; cat release']],
  } do
    it("stops timeouts as soon as it finds its " .. lock .. " locked, though no cell has had a turn since", function()
      local app = [[local clock, store = require "eddy.runtime.clock", require "eddy.store"
        eddy.main(function()
          store.put("spec", "key", "value")
          eddy.sleep(1)
          local deadline, stands_still = clock.real() + 10000, false
          while not stands_still and clock.real() < deadline do
            local before, later = clock.uptime(), clock.real() + 1
            repeat until clock.real() > later
            stands_still = clock.uptime() - before < 0.5
          end
          os.execute ": >release"
          store.commit()
          print(stands_still)
        end)]]
      local script = [[numbers 1 | push jobs; mkfifo release; %s & await '[ -e locked ]'
        eddy run app.lua --time-limit off]]
      assert.equal("true", words(shell(app, script:format(take))))
    end)
  end
end)
