-- Ties the messages that a script sends to the event that it is handling, if the event's source acknowledges.
--
-- Such a message always travels with an ask, even a `tell`, whose answer lets the event be settled. A message to a
-- durable actor also says which event it is for, so that the actor can tell a repeat (eddy.actor.durable.receipts).
local activation = require "eddy.actor.activation"
local addresses = require("eddy.actor.ref").addresses
local fiber = require "eddy.runtime.fiber"

---@class eddy.EventTag
---@field is_tell boolean the sender wants no values back, only to know that the message was handled
---@field stream string|false names the loop, the input and its series; false unless the actor is durable
---@field position number|false the event's in that stream
---@field id string|false tells the message from the event's others, and is the same in every attempt
---@field release? fun(err?: eddy.Error) on the sender's cell: ends the hold that a `tell` has on its event
---@field receipt? eddy.Receipt on the actor's cell, while the actor handles the message

local events = {}

---@param loop string
---@param input string
---@param series any
---@return string
function events.stream_name(loop, input, series) return loop .. "\0" .. input .. "\0" .. tostring(series) end

---@return eddy.Attempt|false # the running handler's, if it is handling an event
function events.context()
  local context = fiber.current.context --[[@as eddy.Attempt]]
  return context and context.identity and context or false
end

---@type table<string, boolean>
local IS_NAME = { string = true, number = true, boolean = true }

---@param context eddy.Attempt
---@param ref eddy.Ref
---@param name any the message's first value
---@param is_tell boolean
---@return eddy.EventTag|false # false if the message needs none
function events.tag(context, ref, name, is_tell)
  local input, series, position = context:identity()
  if not input then return false end
  local behaviour = activation.behaviour_and_key(ref)
  if not (behaviour and behaviour.declared.durable) then
    return is_tell and { is_tell = true, stream = false, position = false, id = false, release = false }
  end
  local attempt, label =
    context:attempt_table(), addresses[ref] .. "\0" .. (IS_NAME[type(name)] and tostring(name) or "")
  local occurrence = (attempt[label] or 0) + 1
  attempt[label] = occurrence
  return {
    is_tell = is_tell,
    stream = events.stream_name(attempt.loop, input, series),
    position = position,
    id = label .. "\0" .. attempt.script .. " " .. occurrence,
    release = false,
  }
end

return events
