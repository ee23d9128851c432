local formats = require "spec.support.formats"
local run = require "spec.support.run"

describe("an integer beyond 64 bits", function()
  local ONE, OTHER = '{"sim":89014103211118510720}', '{"sim":89014103211118510721}'

  it("is told from its neighbour by :where", function()
    local script = "eddy run :where -- sim=89014103211118510721 <in; eddy run :where -- 'sim!=89014103211118510721' <in"
    assert.same({ OTHER, ONE }, formats.shell(script, { ["in"] = ONE .. "\n" .. OTHER .. "\n" }).lines)
  end)

  it("finds only its own row of a lookup", function()
    local app = [[local sims = eddy.lookup("sims", { from = "sims.csv", key = "sim" })
      local digits = eddy.field("sim", { digits = true })
      return function(event) return { sims:get(digits(event)).owner, (pcall(sims.get, sims, event.sim)) } end]]
    local files = { ["sims.csv"] = "sim,owner\n89014103211118510720,Ada\n89014103211118510721,Bo\n" }
    assert.same({ '["Ada",false]', '["Bo",false]' }, run.output(app, { files = files, input = { ONE, OTHER } }))
  end)
end)
