-- Gives a function that runs a script after `shell`, and gives the app's results, its log and what the script printed.
local run = require "spec.support.run"

return function(assert, shell)
  return function(script, app)
    local result =
      run.app(app or "return function(event) return event.n end", { shell = shell .. script, keep = { "out", "log" } })
    assert.same({ 0, "" }, { result.status, result.stderr }, result.files.log)
    return table.concat(run.lines(result.files.out), " "), result.files.log, result.lines
  end
end
