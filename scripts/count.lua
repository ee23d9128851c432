-- Counts the events, or those of each value of FIELD, to the end of input or in each PERIOD.
-- eddy run :count -- type 1m
local cep = require "eddy.cep"
local eddy = require "eddy"

local path, period = eddy.args[1], eddy.args[2] and eddy.duration(eddy.args[2])
if #eddy.args > 2 then error("usage: eddy run :count -- [FIELD [PERIOD]]", 0) end

if path then
  return cep.window("count", {
    key = path,
    any_key = true,
    tumbling = period,
    compute = { count = cep.count() },
    run = function(row) return { value = row.key == nil and eddy.json.null or row.key, count = row.count } end,
  })
end

-- A total is due even for no events, so one that is not counted is pushed to open the window.
local OPENING = { ["eddy: the count begins"] = true }
local total = cep.window("count", {
  compute = { all = cep.count(), openings = cep.count(OPENING) },
  run = function(row) return { count = row.all - row.openings } end,
})
local loop = eddy.loop(":count", { script = total, autostart = false })
eddy.main(function()
  loop:push(OPENING)
  loop:start()
end)
