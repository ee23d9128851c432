-- `eddy stats`
local Link = require "eddy.cli.console.link"
local console = require "eddy.cli.console"
local invocation = require "eddy.runtime.invocation"
local sections = require "eddy.cli.console.sections"
local summary = require "eddy.cli.console.summary"

return console.command(function()
  local stats = summary.fetch(Link.open())
  if invocation.value "json" then return console.write(require("eddy.json").encode(stats) .. "\n") end
  local all = sections.all_groups(stats)
  all[#all + 1] = sections.metrics(stats)
  console.write(table.concat(sections.page(all, stats), "\n") .. "\n")
end)
