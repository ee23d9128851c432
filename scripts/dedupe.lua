-- Drops each event whose FIELD has been seen before, or with no FIELD, each that has. With a WINDOW, a value is
-- forgotten once that has passed. Events without the field all pass.
-- eddy run :dedupe -- id 10m
local eddy = require "eddy"

local path, window = eddy.args[1], eddy.args[2] and eddy.duration(eddy.args[2])
if #eddy.args > 2 then error("usage: eddy run :dedupe -- [FIELD [WINDOW]]", 0) end
local read = path and eddy.field(path, { digits = true })

-- When each was seen, in two tables, so that those which have expired can go all at once.
local state = eddy.state("seen", { recent = {}, older = {}, since = eddy.now() })

return function(event)
  local value = event
  if read then value = read(event) end
  if value == nil then return event end
  local key, now = eddy.json.encode(value), window and eddy.now() or 0
  if window and now - state.since >= window then
    state.recent, state.older, state.since = {}, state.recent, now
  end
  local seen_at = state.recent[key] or state.older[key]
  if seen_at and now - seen_at < (window or math.huge) then return nil end
  state.recent[key] = now
  return event
end
