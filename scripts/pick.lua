-- Keeps only the fields that are named, each where it was.
-- eddy run :pick -- id user.name
local eddy = require "eddy"

if #eddy.args == 0 then error("usage: eddy run :pick -- FIELD...", 0) end
for _, path in ipairs(eddy.args) do
  eddy.field(path) -- raises if it is no path
end

eddy.loop(":pick", {
  fields = { unpack(eddy.args) },
  script = function(event)
    if type(event) ~= "table" then error("the event is not an object", 0) end
    return event
  end,
})
