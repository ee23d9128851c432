-- Dead letters are messages that were not handled. The asker fails at once, and the main cell gives the letter to the
-- user's handler.
local Deque = require "eddy.base.deque"
local Keepalive = require "eddy.runtime.keepalive"
local asks = require "eddy.actor.asks"
local cell = require "eddy.runtime.cell"
local declarations = require "eddy.runtime.declarations"
local envelopes = require "eddy.actor.envelopes"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local guard = require "eddy.runtime.guard"
local mail = require "eddy.runtime.mail"
local options = require "eddy.base.options"
local refs = require "eddy.actor.ref"
local registry = require "eddy.actor.registry"
local values = require "eddy.actor.values"

-- When this many letters wait for a slow handler, further ones are logged instead.
local MOST_WAITING = 1000000

---@alias eddy.DeadReason "stopped"|"full"|"unmatched"|"failed"|"expired"
---@alias eddy.DeadLetter { to: eddy.Ref, sender: eddy.Ref?, message: any[], reason: eddy.DeadReason }

local WHY = {
  stopped = "the actor has stopped",
  full = "the mailbox is full",
  unmatched = "no handler takes it",
  failed = "its handler failed",
  expired = "it timed out in the mailbox",
}

local dead_letters = {}

local waiting, keepalive = Deque.new(), Keepalive.new "work"
---@type eddy.Fiber|false
local reader = false

---Takes every dead letter outside a context that has a handler of its own. It runs on the main cell, one at a time.
---@param handler fun(letter: eddy.DeadLetter)
function dead_letters.handle(handler)
  options.argument("eddy.dead_letters: the argument", options.callable, handler)
  declarations.add("handler", "eddy.dead_letters", { handler = handler })
end

---@param letter eddy.DeadLetter
---@return function?
local function handler_for(letter)
  local context, general = registry.behaviours[letter.to.context], declarations.find("handler", "eddy.dead_letters")
  return context and context.inherited.dead_letters or general and general.handler
end

---@param reason eddy.DeadReason
---@param to eddy.Ref
---@param first any the message's first value
---@return eddy.Error
function dead_letters.error(reason, to, first)
  local text = ("%s to %s: %s"):format(errors.show(first), refs.describe(to), WHY[reason])
  return errors.bare(reason == "expired" and "timeout" or reason --[[@as eddy.ErrorKind]], text)
end

---@param letter eddy.DeadLetter
local function log(letter)
  -- The log groups these by reason, so a flood of them ends in a count.
  local subject = ("dead letter (%s): %s to %s"):format(
    letter.reason,
    errors.show(letter.message[1]),
    refs.describe(letter.to)
  )
  require("eddy.runtime.report").error(subject, errors.bare("failed", WHY[letter.reason]), "warn")
end

local function read_all()
  while waiting.count > 0 do
    local letter = waiting:pop()
    guard.call("the dead letter handler failed", handler_for(letter) or log, letter)
    if cell.turn_is_over() then break end
  end
  reader = waiting.count > 0 and fiber.spawn(read_all)
  keepalive:set(reader ~= false)
end

---@param letter eddy.DeadLetter
local function receive(letter)
  require("eddy.metrics.registry").count("dead_letters_total", letter.reason)
  -- A dead letter that the handler itself causes is logged, or it could come back for ever.
  local is_echo = reader and fiber.current == reader
  if is_echo or not handler_for(letter) or waiting.count >= MOST_WAITING then return log(letter) end
  waiting:push(letter)
  if reader then return end
  reader = fiber.spawn(read_all)
  keepalive:set(true)
end

local forward = mail.route("eddy.actor.dead_letters", function(_, letter) receive(letter) end)

---@param reason eddy.DeadReason
---@param to eddy.Ref
---@param sender? eddy.Ref
---@param ask? eddy.Ask
---@param count integer
function dead_letters.add(reason, to, sender, ask, count, a, b, c, d)
  local letter = { to = to, sender = sender, message = { values.spread(count, a, b, c, d) }, reason = reason }
  if cell.is_main then
    receive(letter)
  elseif not pcall(forward, 0, letter) then
    -- The actor's handler has put something into the message that cannot be sent.
    letter.message = { type(a) ~= "table" and a or nil }
    forward(0, letter)
  end
  if ask and not ask.done then asks.fail(ask, dead_letters.error(reason, to, a)) end
end

---Call it before a message is dropped by its mailbox's own choice, which does not fail the event that told it.
---@param ask? eddy.Ask
function dead_letters.excuse(ask)
  if ask and asks.is_tell(ask) then asks.answer(ask, 0) end
end

---Makes a dead letter of an envelope that has left its mailbox, and discards the envelope.
---@param reason eddy.DeadReason
---@param to eddy.Ref
---@param envelope integer
function dead_letters.add_envelope(reason, to, envelope)
  dead_letters.add(reason, to, envelopes.message(envelope))
  envelopes.discard(envelope)
end

return dead_letters
