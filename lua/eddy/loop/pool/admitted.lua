-- The events of one slice as the main cell has left them, for a loop whose `map`, `key` function or rules must see each
-- event before another cell runs its script. They are packed into a batch of their own, in the slice's order.
local message = require "eddy.value.message"
local C = require("eddy.base.host").bind "stream/batch"

-- Tables are built for several events at once, so even one that is passed over needs a packed value.
local NOTHING = message.to_string(nil)

---@class eddy.AdmittedEvents
---@field handle any `struct batch *`
---@field keys any[]|false by number + 1, if the key is a function
---@field lane_keys any[]|false
---@field events any[]|false by index in the slice's batch, for `on_failure`
local Admitted = {}
Admitted.__index = Admitted

---@param plan eddy.Plan
---@return eddy.AdmittedEvents
function Admitted.new(plan)
  local keys, events = plan.read_key and {}, plan.options.on_failure and {} or false
  return setmetatable({ handle = C.batch_new(), keys = keys, lane_keys = keys and {}, events = events }, Admitted)
end

---The events that were not added, such as those that `map` has dropped, are passed over.
---@param count integer
function Admitted:fill_up_to(count)
  while self.handle.count < count do
    C.batch_append(self.handle, "", 0, NOTHING, #NOTHING).is_skipped = true
    if self.keys then
      self.keys[self.handle.count], self.lane_keys[self.handle.count] = false, ""
    end
  end
end

---@param job eddy.Job
---@param packed string its event
function Admitted:add(job, packed)
  local batch, handle = job.batch, self.handle
  local from = batch.events[job.index]
  self:fill_up_to(job.index - job.slice.first)
  local added = C.batch_append(handle, batch.handle.text + from.text_start, from.text_size, packed, #packed)
  added.line, added.position = from.line, from.position
  if self.keys then
    self.keys[handle.count], self.lane_keys[handle.count] = job.key, job.lane_key
  end
  if self.events then self.events[job.index] = job.event end
end

---Raises if the job's event is no message.
---@param job eddy.Job
function Admitted.take(job)
  local packed, slice = message.to_string(job.event), job.slice
  slice.admitted = slice.admitted or Admitted.new(job.plan)
  slice.admitted:add(job, packed)
end

return Admitted
