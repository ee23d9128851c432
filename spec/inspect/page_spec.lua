local hosted = require "spec.support.hosted"
local run = require "spec.support.run"

local IDLE = [[eddy.main(function() eddy.sleep "1h" end)]]
local SERVE = [[
start app.lua
eddy ui >ui.out 2>ui.err &
await 'grep -q token ui.out'
page=$(cat ui.out) site=${page%%/\?*} token=${page##*=}
status() { curl -s -o body -w '%{http_code}\n' "$@"; }
]]

describe("eddy ui", function()
  it("shows each screen and does each action in Chromium, with markup and secrets kept out", function()
    local files = { ["chromium.js"] = run.read "spec/support/chromium.js" }
    for _, name in ipairs { "app.lua", "drive.js" } do
      files[name] = run.read("spec/inspect/page/" .. name)
    end
    local result = run.shell("node drive.js", { files = files, seconds = 180 })
    assert.equal("", result.stderr)
    local parts = "history diagram actors windows rules trace reload failures appearance disconnected empty isolation"
    assert.equal(parts, table.concat(result.lines, " "))
  end)

  it("lets in only those with the token, at its own host and origin", function()
    local result = hosted(IDLE, SERVE .. [[
      [ "${site%:*}" = http://127.0.0.1 ] && echo "${#token}"
      status "$page"
      status -H "Origin: $site" -d '{"op":"sample"}' "$site/$token/control"
      for path in / "/?token=${token%?}" /wrong/main.js /elsewhere; do status "$site$path"; done
      status -d '{"op":"sample"}' "$site/wrong/control"
      status -H 'Host: other.example' "$page"
      for origin in http://other.example http://127.0.0.1:1 null; do
        status -H "Origin: $origin" -d '{"op":"reload"}' "$site/$token/control"
      done
      grep -c reloaded host.err
    ]])
    assert.equal("48 200 200 401 401 401 401 401 403 403 403 403 0", table.concat(result.lines, " "))
  end)

  it("passes on only the page's requests, and serves only its files", function()
    local result = hosted(IDLE, SERVE .. [[
      for body in '{"op":"evaluate","code":"1"}' '{"op":"stop"}' '[1]' '{' '{"OP":"stop","op":"sample"}'; do
        status -d "$body" "$site/$token/control"
      done
      grep -c '"sample"' body
      for name in main.js package.json eddy.json ..%2Fweb%2Fmain.js; do status "$site/$token/$name"; done
    ]])
    assert.equal("400 400 400 400 200 1 200 404 404 404", table.concat(result.lines, " "))
  end)

  it("says why it cannot start", function()
    local result = hosted(IDLE, "eddy ui; echo $?\n" .. SERVE .. [[
      eddy ui --port 70000; echo $?
      eddy ui --port "${site##*:}"; echo $?
    ]])
    assert.same({ "1", "2", "1" }, result.lines)
    assert.matches("no host is running.*%-%-port.*already in use", result.stderr)
  end)

  it("finds the source line of an instance that is not durable, in another folder", function()
    local folder = ("long"):rep(20)
    local rule = [[
      local cep = require "eddy.cep"
      return cep.rule("r", { on = {}, key = "id", durable = false, run = function() cep.wait({ never = 1 }, "1h") end })
    ]]
    local result = hosted(("eddy.loop('l', { from = 'queue:q', script = require '%s.rule' })"):format(folder), [[
      echo '{"id":7}' | eddy queue push q 2>/dev/null
    ]] .. SERVE .. [[
      await 'is "#instances(\"r\")" 1'
      curl -s -d '{"op":"timelines","name":"r","key":"7"}' "$site/$token/control"; echo
    ]], { files = { [folder .. "/rule.lua"] = rule } })
    local instance = run.records(result.stdout)[1].instances[1]
    assert.matches("cep.wait", instance.source[instance.line].text)
  end)

  for _, scheduler in ipairs { "main", "pool" } do
    it("retries a cause's POSTs with the headers that they came with, on " .. scheduler, function()
      local source = [[
        eddy.loop("hook", { from = "http://127.0.0.1:0/", scheduler = "%s", script = function(e)
          if not eddy.fs.exists "mended" then error(("can't find '%%s'"):format(e.user)) end
          return e.user .. " " .. eddy.event().headers["x-kind"]
        end })
      ]]
      local result = hosted(source:format(scheduler), SERVE .. [[
        hook=$(url)
        for user in ann "o'hara"; do status -H "x-kind: of-$user" -d "{\"user\":\"$user\"}" "$hook/"; done
        touch mended
        cause=$(curl -s -d '{"op":"failures"}' "$site/$token/control" | grep -o '"cause":"[^"]*"')
        status -d "{\"op\":\"retry\",$cause}" "$site/$token/control"
        await '[ "$(wc -l <host.out)" = 2 ]'
        cat host.out
      ]])
      assert.same({ "500", "500", "200", '"ann of-ann"', [["o'hara of-o'hara"]] }, result.lines)
    end)
  end

  it("counts a flood of failures in bounded memory, and measures the clock's lag", function()
    local source = [[
      eddy.loop("flood", { from = "flood.jsonl", failed = "failed.jsonl", script = function(e)
        error(e.n <= 3000 and "row " .. e.n or (tostring(e.n):gsub("%d", function(d) return string.char(103 + d) end)))
      end })
      local cep = require "eddy.cep"
      local count = cep.window("count", {
        time = "ts", lateness = 0, tumbling = "1d", advance_after = "1h", compute = { n = cep.count() },
      })
      eddy.loop("behind", { from = "queue:old", script = count })
    ]]
    local result = hosted(source, [[
      seq 3500 | sed 's/.*/{"n":&}/' >flood.jsonl
      echo "{\"ts\":$(($(date +%s) - 1000))000}" | eddy queue push old 2>/dev/null
    ]] .. SERVE .. [[
      await '[ "$(wc -l <failed.jsonl)" = 3500 ] && eddy stats --json | grep -q clock_lag'
      for op in failures sample; do curl -s -d "{\"op\":\"$op\"}" "$site/$token/control"; echo; done
    ]])
    local failures, sampled = unpack(run.records(result.stdout))
    table.sort(failures.causes, function(one, other) return one.count > other.count end)
    local most, others = failures.causes[1], failures.causes[2]
    assert.same({ 101, 3000, 1000, 5 }, { #failures.causes, most.count, most.retriable, #most.examples })
    assert.same({ "other", 401 }, { others.kind, others.count })
    assert.near(1050, sampled.sample.eddy_loop_clock_lag_seconds.behind, 51)
  end)
end)
