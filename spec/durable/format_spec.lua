local SHELL = require("spec.support.queues").SHELL
local run = require "spec.support.run"

-- The app that made format-1.sql, in which `slow` then never returned.
local APP = [[
  local cep = require "eddy.cep"
  local Account = eddy.actor("Account", { durable = true,
    on = {
      open = function(self, event) self.event, self.timer = event, eddy.self():tell_after("1m", "show"); return 7 end,
      slow = function() if eddy.args[1] then eddy.defer() end end,
      show = function(self) print(eddy.json.encode(self.event), self.timer:cancel()) end,
    } })
  return cep.rule("r", { key = "k", time = "t", lateness = 10, on = { is = "a" }, run = function(a)
    local opened = a.k == 1 and Account:get(a.k):ask("open", a)
    cep.wait({ is = "z" }, 1)
    local first = cep.wait { is = "b" }.event
    if a.k == 1 then Account:get "other":ask "slow" end
    return { a.t, opened, first.t, #cep.collect({ is = "b" }, 100) }
  end })
]]

describe("stored rules and actors", function()
  local function shell(script)
    local files =
      { ["queues.sql"] = run.read "spec/queues/format-1.sql", ["state.sql"] = run.read "spec/durable/format-1.sql" }
    local load = "mkdir eddy-data; cat queues.sql state.sql | sqlite3 eddy-data/eddy.db >/dev/null; "
    return run.app(APP, { files = files, shell = SHELL .. load .. script })
  end

  it("know a task's call by the label that format 1 gave it", function()
    local stored = "*eddy.process.run tee 11831099666827716045ULL"
    local replay, traits =
      { has = function(_, label) return label == stored end }, { target = function() return "tee" end }
    local aside = require("eddy.rule.durable.labels").aside
    assert.equal(
      stored,
      aside({}, replay, "/1", "eddy.process.run", traits, { "tee", "-a", "calls" }, { input = "a\n" })
    )
  end)

  it("are read in format 1", function()
    -- This is message 7, which the rule has marked as taken.
    local result =
      shell [[echo '{"is":"b","k":1,"t":26}' | push in; eddy run app.lua --from 'queue:in?drain=true' | sort]]
    assert.same({ "[1,7,5,2]", "[2,false,24,0]", '{"is":"a","k":1,"t":1,"none":null,"list":[]}\tfalse' }, result.lines)
    assert.not_matches("another path", result.stderr)
  end)

  it("are refused, and left as they are, if they are damaged", function()
    local result =
      shell [[sum() { sqlite3 eddy-data/eddy.db "SELECT sum(length(value)) FROM state WHERE space LIKE 'rule%'"; }
      sqlite3 eddy-data/eddy.db "UPDATE state SET value = substr(value, 1, 30) WHERE CAST(key AS TEXT) LIKE 'l%'"
      before=$(sum); eddy run app.lua --from 'queue:in?drain=true' >/dev/null; echo $? $(($(sum) - before))]]
    assert.equal("1 0\n", result.stdout)
    assert.matches('rule "r" of loop "app": its state cannot be recovered: .* corrupt or cut short', result.stderr)
  end)
end)
