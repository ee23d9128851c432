local cluster = require "spec.support.cluster"

describe("a schedule in a cluster", function()
  it("gives no old time in a process that wakes after another has taken it over", function()
    local result = cluster.run(
      [[eddy.loop("tick", { from = eddy.source.cron "* * * * * *", script = function(e)
        local file = assert(io.open("ran-" .. eddy.args[1], "a"))
        file:write(e.time / 1000, "\n")
        file:close()
      end })]],
      [[lease=2s; serve; join a; await '[ -s ran-a ]'; join b; members 2 b
      size=$(count ran-?); await '(($(count ran-?) > size + 1))'
      owner=$(ls -t ran-? | head -1); owner=${owner#ran-}; other=$(tr ab ba <<<$owner)
      kill -STOP ${!owner}; size=$(count ran-$other); await "((\$(count ran-$other) > size + 2))"
      taken=$(tail -n +$((size + 2)) ran-$other); kill -CONT ${!owner}
      size=$(count ran-?); await '(($(count ran-?) > size + 1))'; grep -cxF "$taken" ran-$owner]]
    )
    assert.same({ "0" }, result.lines, result.logs)
  end)
end)
