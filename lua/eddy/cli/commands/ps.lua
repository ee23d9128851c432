-- `eddy ps`
local Link = require "eddy.cli.console.link"
local console = require "eddy.cli.console"
local invocation = require "eddy.runtime.invocation"
local options = require "eddy.base.options"
local sections = require "eddy.cli.console.sections"
local summary = require "eddy.cli.console.summary"

local USUAL_LIMIT, LARGEST_LIMIT = 10, 100000

return console.command(function()
  local limit = invocation.checked("limit", options.count_up_to(LARGEST_LIMIT), USUAL_LIMIT)
  local link = Link.open()
  local stats, actors = summary.fetch(link), link:ask({ op = "actors", limit = limit }).actors
  if invocation.value "json" then
    return console.write(require("eddy.json").encode {
      loops = stats.loops,
      awaited = stats.awaited,
      rules = stats.rules,
      windows = stats.windows,
      actors = actors,
    } .. "\n")
  end
  local all = {
    sections.group("loops", stats),
    sections.awaited(stats),
    sections.group("rules", stats),
    sections.group("windows", stats),
    sections.actors(actors),
  }
  console.write(table.concat(sections.page(all, stats), "\n") .. "\n")
end)
