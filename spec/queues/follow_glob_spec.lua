-- `follow` starts the app on the glob $G. `upto N` waits for N results, and `files N` until so many offsets are stored.
-- `last N` adds a file whose event comes after any repeat, and ends the run.
local SHELL = require("spec.support.queues").SHELL
  .. [[
    mkdir logs; touch out log; G=logs; F=logs/app.log
    follow() { start --from "$G?follow=true${1-}" --to out; }
    upto() { await "((\$(wc -l <out) >= $1))"; }
    finish() { upto $1; kill $consumer; wait $consumer; }
    rows() { sqlite3 -readonly eddy-data/eddy.db "SELECT count(*) - 1 FROM state WHERE space = 'follow files'"; }
    files() { await "[ \$(rows) = $1 ]"; }
    last() { numbers $1 >logs/zz$1.log; await "grep -qx $1 out"; finish 0; }
  ]]

local results = require "spec.support.followed"(assert, SHELL)

describe("a followed folder", function()
  it("gives its files in the order of their names, then new ones and new lines, once across a restart", function()
    local script = [[mkdir logs/b; numbers 3 | gzip >logs/b/x.gz; numbers 1 2 >logs/a; printf 'n\n4\n' >logs/c.csv
      follow; upto 4; numbers 5 >logs/0; upto 5; echo 6 >>logs/c.csv; finish 6
      numbers 7 >>logs/a; echo 8 >>logs/c.csv; follow; upto 8; last 9]]
    assert.same({ "1 2 3 4 5 6 7 8 9", "", {} }, { results(script) })
  end)

  it("gives a file's rotations before it, the oldest first", function()
    local script =
      [[numbers 1 | gzip >$F.10.gz; numbers 2 >$F.2; numbers 3 >$F.1; numbers 4 >$F; numbers 5 >logs/b-20240131
      numbers 6 >logs/b-20240201; numbers 7 >logs/b; numbers 8 >logs/part.1; numbers 9 >logs/part.2
      touch -d '1 hour ago' logs/*; follow; finish 9]]
    assert.equal("1 2 3 4 5 6 7 8 9", (results(script)))
  end)

  it("goes on in its files under another glob, a single path or another name for the folder", function()
    local script = [[numbers 1 >$F; G=$F; follow; finish 1; numbers 2 >>$F; G='logs/*.log'; follow; finish 2
      numbers 3 >>$F; mv logs moved; G=moved; follow; finish 3; mv moved/app.log moved/b; numbers 4 >>moved/b
      G=moved/b; follow; finish 4]]
    assert.equal("1 2 3 4", (results(script)))
  end)

  it("goes on from its latest offset when an earlier address comes back", function()
    local script = [[n=0; for G in $F logs $F logs $F; do numbers $((++n)) >>$F; follow; finish $n; done]]
    assert.equal("1 2 3 4 5", (results(script)))
  end)

  it("skips no file with start=end that was made before its folder moved", function()
    local script = [[numbers 0 >$F; G='logs/*.log'; follow '&start=end'; files 1; finish 0
      numbers 1 >logs/b.log; mv logs moved; G='moved/*.log'; follow '&start=end'; finish 1]]
    assert.equal("1", (results(script)))
  end)

  it("does not read a copy after its original has been rotated away", function()
    local script = [[numbers 1 >$F; follow; upto 1; cp $F $F.20240131
      await 'sqlite3 -readonly eddy-data/eddy.db "SELECT value FROM state" | grep -q "read_copies.:{.[0-9a-f]"'
      numbers 2 >>$F; mv $F $F.1; numbers 3 >$F; finish 3; follow; last 4]]
    assert.equal("1 2 3 4", (results(script)))
  end)

  it("names each event's file and line, and reads two files with the same text", function()
    local app = "return function() return eddy.event().source .. ':' .. eddy.event().id end"
    local script = "numbers 1 2 >logs/a; cp logs/a logs/b; ln logs/a logs/c; follow; finish 4"
    assert.equal('"logs/a:1" "logs/a:2" "logs/b:1" "logs/b:2"', (results(script, app)))
  end)

  it("gives the last event of an archive, and a last JSON value, that have no newline", function()
    local script = [[printf 'n\n1' | gzip >logs/a.csv.gz; printf '{"n":2}' >logs/b; touch -d '1 hour ago' logs/*
      follow; finish 2; echo >>logs/b; follow; last 3]]
    assert.equal("1 2 3", (results(script)))
  end)

  it("is waited for, and starts at the end only of the files that are there the first time", function()
    local script = [[G=logs/sub/; follow '&start=end'; await '[ $(rows) = 0 ]'; mkdir $G; numbers 1 >${G}a; finish 1
      G='logs/**'; follow '&start=end'; await '[ $(rows) = 2 ]'; sleep 0.1; numbers 2 >>logs/sub/a; finish 2
      numbers 3 >logs/b; follow '&start=end'; finish 3]]
    assert.equal("1 2 3", (results(script)))
  end)

  local ROTATIONS = {
    ["renamed"] = "mv $F $F.1",
    ["renamed and compressed"] = "mv $F $F.1; gzip $F.1",
    ["copied and truncated"] = "cp $F $F.1; : >$F",
    ["copied, truncated and compressed"] = "cp $F logs/app-20260301.log; : >$F; gzip logs/app-*",
  }
  for how, rotate in pairs(ROTATIONS) do
    for _, pattern in ipairs { "logs", "logs/???.log" } do
      it(("gives each line once if a file of %s is %s, while eddy runs or is down"):format(pattern, how), function()
        local script = [[G='%s'; rotate() { rm -f $F.1* logs/app-*; %s; }
          numbers 1 >$F; follow; upto 1; numbers 2 >>$F; rotate; numbers 3 >>$F; finish 3
          numbers 4 >>$F; rotate; numbers 5 >>$F; follow; upto 5; last 6; sort -o out out]]
        assert.equal("1 2 3 4 5 6", (results(script:format(pattern, rotate))))
      end)
    end
  end

  for _, pattern in ipairs { "logs", "logs/???.log" } do
    for how, pack in pairs { plain = ":", compressed = "gzip" } do
      it(("tells apart the %s copies of a file of %s whose writer does not append"):format(how, pattern), function()
        local script = [[G='%s'; exec 3>$F; rotate() { cp $F logs/app.log-$1; : >$F; %s logs/app.log-$1; }
          numbers $(seq 500) >&3; follow; upto 500; rotate 20260301; numbers $(seq 501 1000) >&3; finish 1000
          numbers 1001 >&3; rotate 20260302; numbers $(seq 1002 1500) >&3; follow; upto 1500
          rotate 20260303; numbers 1501 >&3; upto 1501; last 0; wc -l <out; sort -u out | wc -l]]
        assert.same({ "1502", "1502" }, select(3, results(script:format(pattern, pack))))
      end)
    end
  end

  for how, rotate in pairs { renamed = "mv $F $F.$1", ["copied and compressed"] = "cp $F $F.$1; : >$F; gzip $F.$1" } do
    it("reads the files that were " .. how .. " out of the glob while eddy was down, and no older one", function()
      local script = [[G='logs/???.log'; rotate() { touch -d @$((1700000000 + 100 * (9 - $1))) logs/app.log.$1*; }
        step() { numbers $2 >>$F; %s; rotate $1; }
        step 4 0; numbers 1 >$F; follow; finish 1; step 3 2; step 2 3; step 1 4; numbers 5 >$F; follow; upto 5; last 6]]
      assert.equal("1 2 3 4 5 6", (results(script:format(rotate))))
    end)
  end

  it("takes neither another program's log nor an older rotation that was packed anew for a later rotation", function()
    local script = [[G='logs/???.log'; numbers 0 >$F.1; numbers 1 >$F; follow; finish 1; numbers 2 >>$F
      touch -d '1 hour ago' $F; gzip <$F.1 >$F.2.gz; mv $F $F.1; numbers 3 >$F; numbers 9 >logs/app-0.log
      follow; upto 3; last 4]]
    assert.equal("1 2 3 4", (results(script)))
  end)

  it("reads rotations out of the glob in the order written, whichever way their numbers run", function()
    local script = [[G='logs/???.log'; numbers 1 >$F; follow; finish 1; mv $F logs/app.8.log
      numbers 2 >logs/app.9.log; numbers 3 >logs/app.10.log; numbers 4 >$F
      for n in 8 9 10; do touch -d @$((1700000000 + n)) logs/app.$n.log; done; follow; upto 4; last 5]]
    assert.equal("1 2 3 4 5", (results(script)))
  end)

  it("reads rotations from old to new though their file has yet to be made again", function()
    local script = [[G='logs/???.log'; numbers 1 >$F; follow; finish 1; touch -d '1 hour ago' $F; mv $F $F.3
      numbers 2 >$F.2; numbers 3 >$F.1; follow; upto 3; last 4]]
    assert.equal("1 2 3 4", (results(script)))
  end)

  it("gives each line once if a file is copied and truncated between its listing and its first read", function()
    local app = [[local Glob = require "eddy.connectors.file.followed_glob"
      local list = Glob.list
      function Glob:list()
        local files, by_identity = list(self)
        if os.remove "armed" then os.execute "cp logs/app.log logs/app.log.1; cat later >logs/app.log" end
        return files, by_identity
      end
      return function(event) return event.n end]]
    local script = [[numbers 1 2 >$F; numbers 3 >later; touch armed; follow; await 'grep -qx 2 out'
      last 4; sort -o out out]]
    assert.equal("1 2 3 4", (results(script, app)))
  end)

  it("does not read an archive again once it is unpacked", function()
    local script = [[numbers 1 2 | gzip >$F.2.gz; numbers 3 | gzip >$F.1.gz; follow; finish 3
      gunzip $F.2.gz; gunzip -k $F.1.gz; follow; last 4; sort -o out out]]
    assert.equal("1 2 3 4", (results(script)))
  end)

  it("does not read a copy however long its original stays, though it lacks the last lines", function()
    -- b.1 only begins as b does. It is read once it is too old to be a copy in the making, and so is the copy by then.
    local script = [[numbers 1 >$F; numbers 2 >logs/b; follow; upto 2; cp $F $F.1; numbers 2 3 >logs/b.1; upto 4
      numbers 4 >>$F; finish 5; numbers 5 >$F; follow; upto 6; last 6]]
    assert.equal("1 2 2 3 4 5 6", (results(script)))
  end)

  it("does not read both a file and the archive that is being made of it when they are found", function()
    local script = [[numbers 1 2 >$F.1; gzip -k $F.1; while [ -e $F.1 ]; do touch $F.1.gz; sleep 0.1; done & packer=$!
      follow; upto 2; rm $F.1; wait $packer; last 3]]
    assert.equal("1 2 3", (results(script)))
  end)

  it("goes on in a longer copy that replaces a file, and starts again in other text", function()
    local script =
      [[numbers 1 >$F; follow; upto 1; numbers 1 2 >new; mv new $F; upto 2; numbers 3 4 5 >$F; upto 5; last 6]]
    assert.equal("1 2 3 4 5 6", (results(script)))
  end)

  it("forgets the files that are gone, but not those of a folder that is away", function()
    local script = [[mkdir logs/sub; numbers 1 >logs/a; numbers 2 >logs/b; numbers 3 >logs/sub/c; follow; upto 3
      rm logs/a; files 2; finish 3; rm logs/b; mv logs/sub away; follow; files 1; mv away logs/sub; last 4]]
    assert.equal("1 2 3 4", (results(script)))
  end)

  it("goes on past a file that it cannot read, and names it once", function()
    local out, log, lines = results [[printf '\37\213 no archive at all' >logs/a; numbers 1 >logs/b; follow; upto 1
      last 2; echo $?]]
    assert.same({ "1 2", { "1" }, 1 }, { out, lines, select(2, log:gsub("cannot follow logs/a", "")) })
  end)

  it("needs few descriptors for many files", function()
    local script = [[for n in {1000..1299}; do echo "{\"n\":$n}" >logs/$n; done; ulimit -n 64; follow; upto 300
      numbers 1300 >>logs/1000; finish 301; seq 1000 1300 | cmp - out]]
    assert.equal("", (select(2, results(script))))
  end)

  it("merges more files by event time than it keeps open", function()
    local app = [[return require("eddy.cep").rule("r", { time = "n", on = {}, run = function(e) return e.n end })]]
    local script =
      [[for f in {1..20}; do seq $f 20 20000 | sed "s/.*/{\"n\":&,\"pad\":\"$(printf %0500d)\"}/" >logs/$f; done
      follow; upto 19000; finish 0; seq 19000 | cmp - <(head -19000 out)]]
    assert.is_nil(select(2, results(script, app)):find "late")
  end)

  it("leaves out the store, and may not get the loop's own results", function()
    local script = [[numbers 1 >logs/a; start --from 'logs?follow=true' --to out --data logs/data; upto 1; last 2
      start --from 'logs?follow=true' --to logs/new; wait $consumer || :]]
    local out, log = results(script)
    assert.equal("1 2", out)
    assert.matches("^[^\n]*would read its own output[^\n]*\n", log)
  end)

  it("is read under the virtual clock", function()
    local app = [[eddy.loop("l", { script = function(e) eddy.sleep "1s"; return e.n end })
      eddy.main(function() eddy.sleep "1m"; eddy.shutdown() end)]]
    local script =
      "numbers 1 >logs/a; numbers 2 >logs/b; eddy run app.lua --clock virtual --from 'logs?follow=true' >out"
    assert.equal("1 2", (results(script, app)))
  end)
end)
