-- Whose turn it is. A turn begins on the mailroom's desk, where reading it costs least. It is *taken off* the desk,
-- into its fiber's context, before anything else could run or anyone needs more than its actor and sender.
local envelopes = require "eddy.actor.envelopes"
local fiber = require "eddy.runtime.fiber"
local room = require "eddy.actor.registry"

local desk, refs, sender_of = room.desk, room.refs, envelopes.sender

---The context of a task or timer that an actor has started.
---@class eddy.ActorContext: eddy.Context
---@field actor eddy.Ref
---@field private sent_by eddy.Ref?
local Shared = { outlives_work = true }
Shared.__index = Shared

---@return eddy.Ref?
function Shared:sender() return self.sent_by end

---@return eddy.ActorContext
function Shared:share() return self end

---The context of a fiber that takes turns. `actor` and `envelope` hold only once its turn is off the desk.
---@class eddy.Turn: eddy.Context
---@field fiber eddy.Fiber
---@field number integer
---@field actor eddy.Ref
---@field envelope integer what it handles, or an `actor_step`
---@field waits_for eddy.Ask|false
---@field held_seat integer|false from when it is no longer sure to end without a wait
---@field borrowed boolean
---@field is_turn true
---@field is_open boolean it is off the desk and has not ended
---@field after_turn fun(ref: eddy.Ref)|false
local Turn = {}
Turn.__index = Turn

local turns = {}

---@type eddy.Turn
local at_desk
local count = 0

---@param run fun(turn: eddy.Turn)
---@return eddy.Turn
function turns.new(run)
  count = count % 2 ^ 30 + 1
  local turn = setmetatable({
    fiber = false,
    number = count,
    actor = false,
    envelope = 0,
    waits_for = false,
    held_seat = false,
    borrowed = false,
    is_turn = true,
    is_open = false,
    after_turn = false,
  }, Turn)
  turn.fiber = fiber.new(run, turn)
  turn.fiber.context, turn.fiber.owner = turn, turn
  return turn
end

---@param turn eddy.Turn the one that begins turns from now on
function turns.sit(turn)
  at_desk, desk.ends_plainly = turn, turn.borrowed and 0 or 1
end

local function take_off_desk()
  local seat = desk.seat
  if seat > 0 then
    at_desk.actor, at_desk.envelope, at_desk.is_open, desk.seat = refs[seat], desk.step, true, 0
  end
end
turns.take_off_desk = take_off_desk

---@return eddy.Ref?
function Turn:sender() return self.envelope > 0 and sender_of(self.envelope) or nil end

---@return eddy.ActorContext
function Turn:share()
  take_off_desk()
  return setmetatable({ actor = self.actor, sent_by = self:sender() }, Shared)
end

---@return eddy.Turn? # nil outside an actor's own handler
function turns.current()
  take_off_desk()
  local context = fiber.current and fiber.current.context --[[@as eddy.Turn]]
  return context and context.is_turn and context or nil
end

---@return eddy.ActorContext?
local function actor_context()
  local context = fiber.current and fiber.current.context --[[@as eddy.ActorContext]]
  return context and context.actor and context or nil
end

---The actor whose handler is running, or that started the running task or timer.
---@return eddy.Ref?
function turns.actor()
  local seat = desk.seat
  if seat > 0 then return refs[seat] end
  local context = actor_context()
  return context and context.actor
end

---As `actor`, for a call that raises at the top level of an app.
---@param what string
---@return eddy.Ref?
function turns.caller(what)
  local seat = desk.seat
  if seat > 0 then return refs[seat] end
  local context = (fiber.current or fiber.require_handler(what)).context --[[@as eddy.ActorContext]]
  return context and context.actor or nil
end

---Nil if no actor sent the message.
---@return eddy.Ref?
function turns.sender()
  if desk.seat > 0 then return sender_of(desk.step) end
  local context = actor_context()
  return context and context:sender()
end

return turns
