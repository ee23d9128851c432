-- Most scripts name a few fields of their event. Then only those are built, as a partial event (host/value/build.h). If
-- the script returns the event, the other fields go from their packed form straight to JSON.
local encoder = require "eddy.json.encoder"
local field = require "eddy.value.field"
local field_use = require "eddy.base.field_use"

-- Each key of an event is searched for among the names, so beyond this it is quicker to build all.
local MOST_NAMES = 16

---@param plan eddy.Plan
---@return eddy.UsedFields|false names false if events are to be built whole
return function(plan)
  -- Later scripts, and later attempts, get an event of their own.
  local script = plan.scripts[1]
  if not script or plan.map or plan.has_callbacks or plan.gather or plan.selects_in_lua then return false end
  local use = field_use.find(script.call, 0)
  if not use or use.is_returned and (plan.accept or plan.put_result ~= encoder.put_line) then return false end
  local names = not plan.read_key and {} or field.names_read(plan.options.key)
  if not names then return false end
  local used = {}
  for _, set in ipairs { names, use.names } do
    for name in pairs(set) do
      used[name] = use.assigned[name] and encoder.ASSIGNS or encoder.READS
    end
  end
  return require "table.nkeys"(used) <= MOST_NAMES and used
end
