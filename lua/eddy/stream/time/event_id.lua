-- An event's id, as it travels through the time stage, an operator and the store. Where the loop's `fields` or `map`
-- has changed the event, the original travels with the id, since a failure that comes much later must record it.
local message = require "eddy.value.message"

local event_id = {}

---@param id any
---@param packed string the event as it arrived
---@return table
function event_id.with_original(id, packed) return { id = id, packed_original = packed } end

---@param carried any what an operator has been given as an id
---@return any id as the source gave it
---@return string? packed the event as it arrived, if the operator has been given something else
function event_id.split(carried)
  if type(carried) == "table" and carried.packed_original then return carried.id, carried.packed_original end
  return carried
end

---@param carried any
---@param event any as the operator has it
---@return any # as it arrived
function event_id.original(carried, event)
  local _, packed = event_id.split(carried)
  if not packed then return event end
  return message.from_string(packed)
end

return event_id
