-- Ends a durable instance that loops for ever, since all that it is told stays stored until it ends.
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local C = require("eddy.base.host").bind "rule/journal"

local MOST_STEPS, MOST_BYTES = 100000, 16 * 2 ^ 20
-- An instance that has begun no more waits and calls than this is not looping, however much each has brought.
local FEW_STEPS = 1000

local steps = ffi.new "int32_t[1]"

---Counts a wait or a call that the instance begins, and raises if its history is too long for another.
---@param instance eddy.Instance a live, durable one
return function(instance)
  local size = C.journal_count_step(instance.engine.handle, instance.slot, steps)
  if steps[0] <= FEW_STEPS or steps[0] <= MOST_STEPS and size <= MOST_BYTES then return end
  local replay = instance.start.replay
  if replay and replay:is_behind() then return end
  local limit = steps[0] > MOST_STEPS and "100,000 waits and calls" or "16 MB"
  local text = "the instance's stored history has passed its limit of %s. Let an instance end rather than loop for ever;"
    .. " to count or sum over a stream, use cep.window"
  error(errors.permanent(errors.new("full", text:format(limit))))
end
