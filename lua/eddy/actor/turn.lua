-- Whose turn it is. A turn begins in the registry's dispatch state, where it is cheapest to read. It is *detached*,
-- that is copied into its fiber's context, before other code can run or when more than its actor and sender is needed.
local Keepalive = require "eddy.runtime.keepalive"
local envelopes = require "eddy.actor.envelopes"
local fiber = require "eddy.runtime.fiber"
local registry = require "eddy.actor.registry"

local dispatch, refs, sender_of = registry.dispatch, registry.refs, envelopes.sender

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

---The context of a fiber that runs turns. `actor` and `envelope` are valid only once the turn is detached.
---@class eddy.Turn: eddy.Context
---@field fiber eddy.Fiber
---@field number integer
---@field actor eddy.Ref
---@field envelope integer what it handles, or an `actor_step`
---@field waits_for eddy.Ask|false
---@field held_slot integer|false from when it is no longer sure to end without a wait
---@field is_inline boolean
---@field keepalive eddy.Keepalive held with `held_slot`
---@field is_turn true
---@field is_open boolean it is detached and has not ended
---@field after_turn fun(ref: eddy.Ref)|false
local Turn = {}
Turn.__index = Turn

local turns = {}

---@type eddy.Turn
local attached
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
    held_slot = false,
    is_inline = false,
    keepalive = Keepalive.new "work",
    is_turn = true,
    is_open = false,
    after_turn = false,
  }, Turn)
  turn.fiber = fiber.new(run, turn)
  fiber.set_context(turn.fiber, turn)
  fiber.set_owner(turn.fiber, turn)
  return turn
end

---@param turn eddy.Turn the one that begins turns from now on
function turns.attach(turn)
  attached, dispatch.ends_plainly = turn, turn.is_inline and 0 or 1
end

local function detach()
  local slot = dispatch.slot
  if slot > 0 then
    attached.actor, attached.envelope, attached.is_open, dispatch.slot = refs[slot], dispatch.step, true, 0
  end
end
turns.detach = detach

---@return eddy.Ref?
function Turn:sender() return self.envelope > 0 and sender_of(self.envelope) or nil end

---@return eddy.ActorContext
function Turn:share()
  detach()
  return setmetatable({ actor = self.actor, sent_by = self:sender() }, Shared)
end

---@return eddy.Turn? # nil outside an actor's own handler
function turns.current()
  detach()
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
  local slot = dispatch.slot
  if slot > 0 then return refs[slot] end
  local context = actor_context()
  return context and context.actor
end

---As `actor`, for a call that raises at the top level of an app.
---@param what string
---@return eddy.Ref?
function turns.caller(what)
  local slot = dispatch.slot
  if slot > 0 then return refs[slot] end
  local context = (fiber.current or fiber.require_handler(what)).context --[[@as eddy.ActorContext]]
  return context and context.actor or nil
end

---Nil if no actor sent the message.
---@return eddy.Ref?
function turns.sender()
  if dispatch.slot > 0 then return sender_of(dispatch.step) end
  local context = actor_context()
  return context and context:sender()
end

return turns
