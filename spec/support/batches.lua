-- For specs that leave batches unsettled, as a crash would. The leak checker would report those.
local Batch = require "eddy.stream.batch"

local batches, made = {}, {}

for _, name in ipairs { "of_values", "of_texts" } do
  batches[name] = function(...)
    made[#made + 1] = Batch[name](...)
    return made[#made]
  end
end

function batches.release_all()
  while #made > 0 do
    table.remove(made):forget(math.huge)
  end
end

return batches
