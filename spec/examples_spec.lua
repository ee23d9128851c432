local lfs = require "lfs"
local run = require "spec.support.run"

-- An example with NAME.expected.* beside it runs on NAME.jsonl or NAME.log, if there is one.
-- One that needs more than that has NAME.sh, which runs it.
-- The virtual clock fixes the order in which different keys finish their calls.
describe("the example", function()
  for file in lfs.dir "examples" do
    local name = file:match "^(.*)%.expected%.%a+$"
    if name then
      it(name .. " gives its expected output", function()
        local stem = lfs.currentdir() .. "/examples/" .. name
        local input = run.read(stem .. ".jsonl") or run.read(stem .. ".log")
        local command = run.read(stem .. ".sh") and "bash " .. run.quote(stem .. ".sh")
          or "eddy run --clock virtual " .. run.quote(stem .. ".lua")
        local result = run.shell(command, { input = input })
        assert.same({ 0, run.read("examples/" .. file) }, { result.status, result.stdout })
      end)
    end
  end
end)
