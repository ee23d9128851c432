local run = require "spec.support.run"

describe("a spec's shell script", function()
  it("has what its programs say as its standard error, without bash's notice of a job that it has killed", function()
    local result = run.shell [[sleep 100 & job=$!; echo before >&2; kill -9 $job
      await "! kill -0 $job"
      sleep 100 & job=$!; kill -9 $job; wait $job
      echo "Killed after" >&2]]
    assert.equal("before\nKilled after\n", result.stderr)
  end)
end)
