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
---@field position number|string|false the event's in that stream, or a call's id
---@field id string|false tells the message from the event's others, and is the same in every attempt
---@field release? fun(err?: eddy.Error) on the sender's cell: ends the hold that a `tell` has on its event
---@field receipt? eddy.Receipt on the actor's cell, while the actor handles the message

---The context of a workflow, whose messages belong to one of its calls in place of an event.
---@class eddy.CallSender
---@field prepare_send fun(self: any): string?, table<string, integer>? may wait. Gives the call's id, which a repeat of
---it has too, and the counts of its messages; nothing if the call is not durable

local events = { CALLS_STREAM = "calls" }

---@param loop string
---@param input string
---@param series any
---@return string
function events.stream_name(loop, input, series) return loop .. "\0" .. input .. "\0" .. tostring(series) end

---@return eddy.Attempt|eddy.CallSender|false # the running handler's, if it is handling an event or is a workflow's
function events.context()
  local context = fiber.current.context --[[@as any]]
  return context and (context.identity or context.prepare_send) and context or false
end

---@type table<string, boolean>
local IS_NAME = { string = true, number = true, boolean = true }

---@param ref eddy.Ref
---@return boolean
local function is_durable(ref)
  local behaviour = activation.behaviour_and_key(ref)
  return behaviour and behaviour.declared.durable or false
end

---@param counts table<string, any> by label; it counts this message too
---@param ref eddy.Ref
---@param name any
---@return string label
---@return integer occurrence
local function count_message(counts, ref, name)
  local label = addresses[ref] .. "\0" .. (IS_NAME[type(name)] and tostring(name) or "")
  counts[label] = (counts[label] or 0) + 1
  return label, counts[label]
end

---@param context eddy.CallSender
---@param ref eddy.Ref
---@param name any
---@param is_tell boolean
---@return eddy.EventTag|false
local function tag_for_call(context, ref, name, is_tell)
  if not is_durable(ref) then return false end
  local call_id, counts = context:prepare_send()
  if not (call_id and counts) then return false end
  local id = table.concat({ count_message(counts, ref, name) }, "\0")
  return { is_tell = is_tell, stream = events.CALLS_STREAM, position = call_id, id = id, release = false }
end

---@param context any as `context` gives it
---@param ref eddy.Ref
---@param name any the message's first value
---@param is_tell boolean
---@return eddy.EventTag|false # false if the message needs none
function events.tag(context, ref, name, is_tell)
  if context.prepare_send then return tag_for_call(context, ref, name, is_tell) end
  local input, series, position = context:identity()
  if not input then return false end
  if not is_durable(ref) then
    return is_tell and { is_tell = true, stream = false, position = false, id = false, release = false }
  end
  local attempt = context:attempt_table()
  local label, occurrence = count_message(attempt, ref, name)
  return {
    is_tell = is_tell,
    stream = events.stream_name(attempt.loop, input, series),
    position = position,
    id = label .. "\0" .. attempt.script .. " " .. occurrence,
    release = false,
  }
end

return events
