local eddy = require "eddy"
local run = require "spec.support.run"
local testing = require "eddy.testing"

describe("source.cron", function()
  it("gives each time once, when it is due, across a change of the clocks", function()
    local seen = {}
    eddy.loop("nightly", {
      from = eddy.source.cron("30 2 25-27 4 *", { zone = "America/New_York" }),
      script = function(due)
        assert.equal(due.time, eddy.now())
        seen[#seen + 1] = eddy.time.format(due.time, "%d %R %Z", "America/New_York")
      end,
    })
    testing.advance "200d"
    assert.same({ "25 02:30 EST", "26 03:30 EDT", "27 02:30 EDT" }, seen)
  end)

  it("keeps the times that pass while the loop is busy", function()
    local seen = {}
    eddy.loop("slow", {
      from = eddy.source.cron "* * * * *",
      script = function(due)
        seen[#seen + 1] = due.time / 60000
        if #seen == 1 then eddy.sleep "190s" end
      end,
    })
    testing.advance "330s"
    assert.same({ 1, 2, 3, 4, 5 }, seen)
  end)

  it("stops the app from loading for a wrong zone or schedule", function()
    for arguments, fault in pairs { ['"@daily", { zone = "Mars/Base" }'] = "Mars/Base", ['"0 25 * * *"'] = 'hour "25"' } do
      local result = run.app(('eddy.loop("job", { from = eddy.source.cron(%s), script = print })'):format(arguments))
      assert.equal(2, result.status)
      assert.matches(fault, result.stderr, 1, true)
    end
  end)

  -- What is stored is tied to the real clock. The schedule is due at two given seconds of each minute.
  local APP = [[
    eddy.loop("job", { from = eddy.source.cron(eddy.args[1] .. " * * * * *"), script = function(due)
      print(due.time / 1000)
      if eddy.args[2] == "hang" then eddy.sleep "1h" end
      if eddy.args[2] == "once" then eddy.after(300, eddy.shutdown) end
    end })
    eddy.main(function() if not eddy.args[2] then eddy.sleep(300) eddy.shutdown() end end)
  ]]

  it("runs the latest time that was missed while down, until it has finished once", function()
    local result = run.app(APP, {
      shell = [[
        # The times are missed only if the first run has ended before them.
        for lead in 2 4 8 16; do
          rm -rf eddy-data; first=$(($(date +%s) + lead)); seconds=$((first % 60)),$(((first + 1) % 60))
          eddy run app.lua -- $seconds wait >early 2>log &
          await '[ "$(sqlite3 -readonly eddy-data/eddy.db "SELECT count(*) FROM state")" = 1 ]'; kill $!; wait
          (($(date +%s) < first)) && break
        done
        cat early; echo down
        await "(( \$(date +%s) > first ))"
        eddy run app.lua -- $seconds hang >cut & await '[ -s cut ]'; kill -9 $!; wait
        echo cut $(($(cat cut) - first))
        echo again $(($(eddy run app.lua -- $seconds once) - first))
        eddy run app.lua -- $seconds; echo done]],
    })
    assert.same({ "down", "cut 1", "again 1", "done" }, result.lines)
  end)
end)
