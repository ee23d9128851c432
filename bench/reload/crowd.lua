-- Reloads itself among idle actors, and prints "SECONDS UPGRADES": the time until the last actor has the new code.
-- Arguments: the number of actors, and "upgrade" if they are to declare one.
local eddy = require "eddy"

local count, upgrades = tonumber(eddy.args[1]), eddy.args[2] == "upgrade"
local tally = eddy.state("tally", { upgraded = 0 })

local function upgrade(self)
  self.version, tally.upgraded = self.version + 1, tally.upgraded + 1
end

local Member = eddy.actor("Member", {
  init = function(self) self.version = 1 end,
  upgrade = upgrades and upgrade or nil,
  otherwise = function() end,
})

eddy.main(function()
  local last
  for _ = 1, count do
    last = Member:spawn()
  end
  last:ask()
  local began = eddy.clock()
  require("eddy.app.reload").run()
  last:ask()
  print((eddy.clock() - began) / 1000, tally.upgraded)
end)
