-- For specs that need PostgreSQL. Each test has a server of its own, on a copy of files that are made once.
local run = require "spec.support.run"

local SHELL = require("spec.support.queues").SHELL
  .. (". %s\n"):format(run.quote(require("lfs").currentdir() .. "/spec/support/postgres.sh"))

-- Takes busted's `setup` and `teardown`. Gives a function that runs shell code beside a server, as `run.app` does.
-- The code has the functions of postgres.sh and of queues.lua, and the app has `json`.
return function(setup, teardown)
  local folder = os.tmpname()
  os.remove(folder)
  setup(function()
    local made = run.shell(SHELL .. ("mkdir %s && cd %s && make_cluster"):format(folder, folder))
    assert(made.status == 0, made.stderr)
  end)
  teardown(function() os.execute("rm -rf " .. run.quote(folder)) end)
  return function(app, steps, given)
    given = given or {}
    given.shell = SHELL .. ("copy_cluster %s; echo fsync=off >>pg/postgresql.conf; serve\n"):format(folder) .. steps
    return run.app('local json = require "eddy.json"; ' .. app, given)
  end
end
