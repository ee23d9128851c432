local run = require "spec.support.run"

-- `follow` starts the app on logs/in.log. `upto N` waits for N results.
local SHELL = require("spec.support.queues").SHELL
  .. [[
    mkdir logs; touch out log; F=logs/in.log
    follow() { start --from "$F?follow=true${1-}" --to out; }
    upto() { await "((\$(wc -l <out) >= $1))"; }
    finish() { upto $1; kill $consumer; wait $consumer; }
    stored() { await '[ "$(sqlite3 -readonly eddy-data/eddy.db "SELECT count(*) FROM state" 2>&1)" = 1 ]'; }
  ]]

local results = require "spec.support.followed"(assert, SHELL)

describe("a followed file", function()
  it("is waited for, and so is the rest of a line", function()
    local script = [[follow; await 'grep -q waiting log'; printf '{"n":1}\n{"n":2' >$F; upto 1
      kill $consumer; wait $consumer; follow; printf '3}\r\n' >>$F; finish 2]]
    assert.equal("1 23", (results(script)))
  end)

  it("is read though it is made and rotated away while eddy is down", function()
    local script = "follow; stored; finish 0; sleep 0.02; numbers 1 >$F; mv $F $F.1; numbers 2 >$F; follow; finish 2"
    assert.equal("1 2", (results(script)))
  end)

  it("goes on after its folder has moved, also if it was rotated meanwhile", function()
    local script = [[numbers 1 >$F; follow; finish 1; numbers 2 >>$F; mv $F $F.1; numbers 3 >$F
      mv logs moved; F=moved/in.log; follow; finish 3]]
    assert.equal("1 2 3", (results(script)))
  end)

  it("is not mistaken for another in its folder that the loop has followed", function()
    local script = "numbers 1 2 >$F; follow; finish 2; F=logs/other.log; numbers 1 2 3 >$F; follow; finish 5"
    assert.equal("1 2 1 2 3", (results(script)))
  end)

  it("resumes with the right line numbers", function()
    local script = "(numbers 1; echo; numbers 2) >$F; follow; finish 2; numbers 3 >>$F; follow; finish 3"
    assert.equal("1 3 4", (results(script, "return function() return eddy.event().id end")))
  end)

  it("starts at its end only the first time", function()
    local script = [[printf '{"n":1}\n{"n":' >$F; follow '&start=end'; stored; finish 0
      printf '2}\n' >>$F; numbers 3 >>$F; follow '&start=end'; finish 2]]
    assert.equal("2 3", (results(script)))
  end)

  it("keeps its place through a restart, though other sources left it no turn", function()
    local app = [[
      local file = eddy.source.file("logs/in.log", { follow = true, start = "end" })
      local from = os.getenv "BUSY" and eddy.source.priority { eddy.source.list { {} }, file } or file
      eddy.loop("l", { from = from, script = function(event)
        if not event.n then eddy.sleep "1h" end
        return event.n
      end })]]
    local script = [[numbers 1 >$F; BUSY=1 follow; stored; kill -9 $consumer; wait $consumer 2>/dev/null
      numbers 2 >>$F; mv $F $F.1; numbers 3 >$F; follow; finish 2]]
    assert.equal("2 3", (results(script, app)))
  end)

  it("starts at the end of pretty JSON, also within a value", function()
    local script = [[printf '{\n  "n": 1\n}\n{\n' >$F; follow '&start=end'; stored
      printf '  "n": 2\n}\n{\n  "n": 3\n}\n' >>$F; finish 2]]
    assert.equal("2 3", (results(script)))
  end)

  for name, case in pairs {
    ["an archive"] = { "gzip", "" },
    ["UTF-16"] = { "iconv -t UTF-16LE", "&encoding=UTF-16LE" },
  } do
    it("resumes within " .. name .. ", and starts at its end", function()
      local script = [[add() { numbers "$@" | %s >>$F; }; O='%s'; add $(seq 1001 1200); follow "$O&start=end"; stored
        add $(seq 200); finish 200; add 201; follow "$O"; finish 201]]
      local out, log = results(script:format(case[1], case[2]))
      assert.same({ 201, "200 201", "" }, { select(2, out:gsub("%d+", "")), out:sub(-7), log })
    end)
  end

  it("is read as text", function()
    local script = "echo 'a {' >$F; follow '&format=text'; finish 1"
    assert.equal('"a {"', (results(script, "return function(event) return event.line end")))
  end)

  for name, text in pairs { ["an array"] = '[{"n":1},{"n":2}]', ["pretty JSON"] = '{\n  "n": 1\n}\n{\n  "n": 2\n}' } do
    it("resumes within " .. name, function()
      local script = "echo '" .. text .. "' >$F; follow; wait $consumer; follow; wait $consumer"
      assert.equal("1 2", (results(script, "return function(event) eddy.shutdown(); return event.n end")))
    end)
  end

  it("is read to its end after a rename, until the writer moves to the new file", function()
    local script = [[numbers 1 >$F; follow; upto 1; mv $F $F.1; : >$F; numbers 2 >>$F.1; upto 2
      printf '{"n":3}' >>$F.1; numbers 4 >>$F; finish 4; numbers 5 >>$F; follow; finish 5]]
    assert.equal("1 2 3 4 5", (results(script)))
  end)

  it("gives the late writes to a rotated file once, also across a restart", function()
    local script = [[numbers 1 >$F; follow; upto 1; mv $F $F.1; numbers 2 >$F; upto 2; numbers 3 >>$F.1; finish 3
      numbers 4 >>$F.1; mv $F.1 $F.2; mv $F $F.1; numbers 5 >$F; follow; upto 5; numbers 6 >>$F.2; upto 6
      numbers 7 >>$F.1; finish 7; numbers 8 >>$F; follow; finish 8]]
    assert.equal("1 2 3 4 5 6 7 8", (results(script)))
  end)

  for size, first in pairs { small = "numbers 1", large = "(printf '%5000s\\n'; numbers 1)" } do
    it("goes on in a longer copy that replaces a " .. size .. " file, as rsync makes", function()
      local script = [[grow() { cp $F logs/.new; numbers $1 >>logs/.new; mv logs/.new $F; }
        %s >$F; follow; upto 1; grow 2; upto 2; grow 3; finish 3; grow 4; follow; finish 4]]
      assert.same({ "1 2 3 4", "", {} }, { results(script:format(first)) })
    end)
  end

  it("starts again in a file that is made anew with the same text", function()
    local script = "numbers 1 >$F; follow; upto 1; rm $F; sleep 0.02; numbers 1 2 >$F; finish 3"
    assert.equal("1 1 2", (results(script)))
  end)

  for _, form in ipairs { "in%d.log", "in-web1.2026-03-01.%d.log", "old-%d" } do
    it("is followed through two rotations named like " .. form .. ", and into no other file", function()
      local script = [[numbers 1 >$F; follow; finish 1; numbers 2 >>$F; mv $F logs/%s; sleep 0.02; numbers 3 >$F
        mv $F logs/%s; numbers 9 >logs/other1.log; sleep 0.02; numbers 4 >$F; sleep 0.02; numbers 9 >logs/%s
        follow; finish 4]]
      assert.equal("1 2 3 4", (results(script:format(form:format(0), form:format(1), form:format(2)))))
    end)
  end

  it("names a file that may be a rotation, though it cannot tell", function()
    local script = [[numbers 1 >$F; follow; finish 1; mv $F logs/in-Jan.log; sleep 0.02; numbers 2 >logs/in-Feb.log
      sleep 0.02; numbers 3 >$F; follow; finish 2]]
    local out, log = results(script)
    assert.equal("1 3", out)
    assert.matches("in-Feb.log may be a rotation of", log, 1, true)
  end)

  for name, names in pairs {
    counts = { "$F.2", "$F.1" },
    dates = { "logs/in-2024-01-09.log", "logs/in-2024-01-10.log" },
  } do
    it("is followed through two rotations, by " .. name .. ", while eddy was down", function()
      local script = ([[numbers 1 >$F; follow; finish 1; numbers 2 >>$F; mv $F %s; numbers 3 >%s; touch -r %s %s
        numbers 9 | tee $F.bak $F.1.gz >logs/in-2.log; numbers 4 >$F; follow; finish 4]]):format(
        names[1],
        names[2],
        names[1],
        names[2]
      )
      assert.equal("1 2 3 4", (results(script)))
    end)
  end

  it("is found under any name in its folder", function()
    local script = "numbers 1 >$F; follow; finish 1; numbers 2 >>$F; mv $F logs/old; numbers 1 3 >$F; follow; finish 4"
    assert.equal("1 2 1 3", (results(script)))
  end)

  it("is found where a link to it leads", function()
    local script = [[ln -s ../real.log $F; numbers 1 >$F; follow; finish 1
      numbers 2 >>$F; mv real.log real.log.1; numbers 3 >real.log; follow; finish 3]]
    assert.equal("1 2 3", (results(script)))
  end)

  it("starts again after a truncation, even if it has grown past the old offset", function()
    local script = [[numbers 1 2 >$F; follow; upto 2; numbers 3 >$F; upto 3
      kill -STOP $consumer; numbers 4 5 >$F; kill -CONT $consumer; finish 5; numbers 6 7 8 >$F; follow; finish 8]]
    local out, log = results(script)
    assert.equal("1 2 3 4 5 6 7 8", out)
    assert.matches("truncated or replaced since it was last read", log)
  end)

  it("takes what it had not read from the copy that was made before a truncation", function()
    local script = [[numbers 1 >$F; follow; upto 1
      kill -STOP $consumer; numbers 2 >>$F; cp $F $F.1; numbers 3 >$F; kill -CONT $consumer; finish 3
      numbers 4 >>$F; mv $F.1 $F.2; cp $F $F.1; numbers 5 >$F; follow; finish 5]]
    assert.equal("1 2 3 4 5", (results(script)))
  end)

  for name, pause in pairs {
    ["eddy was down"] = { "finish 1", "follow" },
    ["it was open"] = { "upto 1; kill -STOP $consumer", "kill -CONT $consumer" },
  } do
    it("reads the rotations after one that was compressed while " .. name, function()
      local script = [[numbers 8 >$F.3; numbers 1 >$F; follow; %s; mv $F $F.2; gzip $F.2
        numbers 9 >logs/in-2.log; numbers 2 >$F.1; numbers 3 >$F; %s; finish 3]]
      assert.equal("1 2 3", (results(script:format(pause[1], pause[2]))))
    end)

    it("reads the copies after one that was compressed while " .. name, function()
      local script = [[numbers 8 >$F.4; numbers 1 >$F; follow; %s; sleep 0.02; cp $F $F.3; gzip $F.3
        numbers 2 >$F.2; numbers 3 >$F.1; numbers 4 >$F; %s; finish 4]]
      assert.equal("1 2 3 4", (results(script:format(pause[1], pause[2]))))
    end)
  end

  it("reads the copies that were made since it was last seen empty", function()
    local script = [[numbers 8 >$F.2; : >$F; follow; stored; finish 0; sleep 0.02
      numbers 1 >$F.1; numbers 2 >$F; follow; finish 2]]
    assert.equal("1 2", (results(script)))
  end)

  it("does not read again a copy that lacks the last lines read", function()
    local script = [[seq 2000 | sed 's/.*/{}/' >$F; numbers 1 >>$F; follow; upto 1; sleep 0.02; cp $F $F.2
      numbers 2 >>$F; finish 2; numbers 3 >$F.1; numbers 4 >$F; follow; finish 4]]
    assert.equal("1 2 3 4", (results(script)))
  end)

  it("skips no rotation when an older one was written to last", function()
    local script = [[numbers 1 >$F; follow; finish 1; mv $F $F.2; numbers 3 >$F.1; numbers 2 >>$F.2
      touch -d tomorrow $F.2; numbers 4 >$F; follow; finish 4]]
    assert.equal("1 2 3 4", (results(script)))
  end)

  it("passes over the zeros that a writer which does not append leaves after a truncation", function()
    local script = [[exec 3>$F; printf '%200000s\n' '' >&3; numbers 1 >&3; follow; upto 1
      : >$F; numbers 2 >&3; finish 2; numbers 3 >&3; cp $F $F.1; : >$F; numbers 4 >&3; follow; finish 4]]
    local out, log = results(script)
    assert.equal("1 2 3 4", out)
    assert.is_nil(log:match "failed")
  end)

  it("is not taken for CSV when a rotation or a truncation falls before lines of prose", function()
    local script = [[prose() { printf 'well, well\nso, so\nno, no\n%.0s' {1..9}; }
      numbers 1 >$F; follow; upto 1; mv $F $F.1; (prose; numbers 2) >$F; upto 2; : >$F
      await '[[ $(sqlite3 -readonly eddy-data/eddy.db "SELECT value FROM state" 2>&1) = *offset?:0* ]] .. "]]" .. [['
      finish 2; (prose; numbers 3) >>$F; follow; finish 3; total app-poison]]
    local out, _, lines = results(script)
    assert.same({ "1 2 3", { "54" } }, { out, lines })
  end)

  it("is refused to a second process that would share its offset", function()
    local script = [[numbers 1 >$F; follow; upto 1; eddy run app.lua --from "$F?follow=true" 2>>log; echo $?
      numbers 2 >>$F; finish 2]]
    local out, log, lines = results(script)
    assert.same({ "1 2", { "1" } }, { out, lines })
    assert.matches("another process does", log)
  end)

  it("stores no offset past an event that is still running", function()
    local app = [[eddy.loop("any order", { concurrency = 4, ordered = false, script = function(event)
      if event.n == 2 and not eddy.fs.exists "again" then eddy.sleep "1h" end
      return event.n
    end })]]
    local script = [[numbers 1 2 3 >$F; follow; upto 2
      await '[[ $(sqlite3 -readonly eddy-data/eddy.db "SELECT value FROM state" 2>&1) = *line?:2* ]] .. "]]" .. [['
      { kill -9 $consumer; wait $consumer; } 2>/dev/null; touch again; follow; finish 4; sort -o out out]]
    assert.equal("1 2 3 3", (results(script, app)))
  end)

  it("keeps a failed line in a queue if the loop has no place for it", function()
    local script = [[(echo nope; numbers 1) >$F; follow; finish 1; echo $?; numbers 2 >>$F; follow; finish 2; echo $?
      eddy queue peek app-poison | grep -c '"raw":"nope"']]
    local out, log, lines = results(script)
    assert.same({ "1 2", { "1", "0", "1" } }, { out, lines })
    assert.matches("line 1 of logs/in.log", log)
  end)

  for address, message in pairs {
    ["/dev/null?follow=true"] = "not a regular file",
    ["wide?follow=true"] = "UTF-16",
    ["-?follow=true"] = "standard input cannot be followed",
    ["wide?start=end"] = "start needs follow",
  } do
    it("refuses " .. address, function()
      local files = { wide = "\255\254{\0}\0\n\0" }
      local result = run.app("return print", { flags = "--from='" .. address .. "'", files = files })
      assert.is_not.equal(0, result.status)
      assert.matches(message, result.stderr, 1, true)
    end)
  end
end)
