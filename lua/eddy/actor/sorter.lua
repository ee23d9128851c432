-- Mailboxes with an order of the user's: `{ priority = fn }` and `{ new = fn }`.
--
-- Messages arrive in the usual queue, and are sorted at the start of the actor's next turn. So the user's functions run
-- on the actor's cell, and their errors are supervised.
local dead_letters = require "eddy.actor.dead_letters"
local envelopes = require "eddy.actor.envelopes"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local options = require "eddy.base.options"
local sending = require "eddy.actor.send"
local registry = require "eddy.actor.registry"
local runner = require "eddy.actor.runner"
local turns = require "eddy.actor.turn"
local values = require "eddy.actor.values"

local C, handle = registry.C, registry.handle

-- Tables here are keyed by envelope numbers, which recur, and hold false rather than nil. A full table that lost one
-- key and gained another for each message would be rehashed every time.

---Keeps envelopes, and gives them back in its own order.
---@class eddy.Discipline
---@field offer fun(envelope: integer): any gives false to refuse it
---@field poll fun(): integer?
---@field remove fun(envelope: integer)

local RANK = options.satisfying("a number", function(rank) return type(rank) == "number" and rank == rank end)

---@param rank_of fun(envelope: integer): any
---@return eddy.Discipline
local function by_priority(rank_of)
  local priority_queue, by_ticket, tickets = ffi.gc(C.priority_queue_new(), C.priority_queue_free), {}, {}
  return {
    offer = function(envelope)
      local ticket =
        C.priority_queue_add(priority_queue, options.argument("a message's priority", RANK, rank_of(envelope)))
      by_ticket[ticket], tickets[envelope] = envelope, ticket
    end,
    poll = function() return by_ticket[C.priority_queue_take(priority_queue)] end,
    remove = function(envelope) C.priority_queue_remove(priority_queue, tickets[envelope]) end,
  }
end

---@param box any what the user's `new` gave
---@return eddy.Discipline
local function by_user(box)
  if type(box) ~= "table" or type(box.offer) ~= "function" or type(box.poll) ~= "function" then
    errors.raise("invalid", "a mailbox's new must give a table with the functions offer and poll")
  end
  local takes_self = debug.getinfo(box.offer, "u").nparams ~= 1
  local messages, envelope_of = {}, setmetatable({}, { __mode = "k" })
  return {
    offer = function(envelope)
      local message = { values.spread(envelopes.values(envelope)) }
      local outcome = box.offer(takes_self and box or message, takes_self and message or nil)
      messages[envelope], envelope_of[message] = outcome ~= false and message, envelope
      return outcome
    end,
    poll = function()
      for message in box.poll, box do
        local envelope = envelope_of[message]
        if messages[envelope] == message then
          messages[envelope] = false
          return envelope
        end
      end
    end,
    remove = function(envelope) messages[envelope] = false end,
  }
end

---@class eddy.Sorter
---@field private discipline eddy.Discipline
---@field private older table<integer, integer> a ring of its envelopes by age, through 0
---@field private newer table<integer, integer>
---@field count integer
local Sorter = {}
Sorter.__index = Sorter

---@param ref eddy.Ref
---@return eddy.Sorter
local function new_sorter(ref)
  local function order() return registry.behaviour_of(ref):order_in(ref.context) end
  local function rank_of(envelope)
    local priority = order().priority
    if not priority then return 0 end
    return priority(values.spread(envelopes.values(envelope)))
  end
  local discipline = order().new and by_user(order().new()) or by_priority(rank_of)
  return setmetatable({ discipline = discipline, older = { [0] = 0 }, newer = { [0] = 0 }, count = 0 }, Sorter)
end

---@private
---@param envelope integer
---@return integer envelope
function Sorter:release(envelope)
  local older, newer = self.older[envelope], self.newer[envelope]
  self.newer[older], self.older[newer], self.count = newer, older, self.count - 1
  return envelope
end

---@param envelope integer
---@return boolean taken
function Sorter:offer(envelope)
  if self.discipline.offer(envelope) == false then return false end
  local newest = self.older[0]
  self.older[envelope], self.newer[envelope] = newest, 0
  self.newer[newest], self.older[0], self.count = envelope, envelope, self.count + 1
  return true
end

---@return integer? envelope
function Sorter:poll()
  local envelope = self.count > 0 and self.discipline.poll()
  return envelope and self:release(envelope) or nil
end

---For the REPL's `mailbox`.
---@param limit integer
---@return integer[] envelopes oldest first
function Sorter:peek(limit)
  local held = {}
  for place = 1, math.min(limit, self.count) do
    held[place] = self.newer[held[place - 1] or 0]
  end
  return held
end

---@return integer? envelope the oldest, which keeps its space
function Sorter:evict()
  if self.count == 0 then return nil end
  self.discipline.remove(self.newer[0])
  return self:release(self.newer[0])
end

---@param ref eddy.Ref
---@param reason eddy.DeadReason
---@param envelope integer
local function drop(ref, reason, envelope)
  sending.free_space(ref, envelope)
  if reason == "full" then dead_letters.excuse(envelopes.ask(envelope)) end
  dead_letters.add_envelope(reason, ref, envelope)
end

---@param ref eddy.Ref
---@param reason eddy.DeadReason
function Sorter:drop_all(ref, reason)
  while self.count > 0 do
    drop(ref, reason, self:evict() --[[@as integer]])
  end
  C.mailbox_mark(handle, ref, 0, C.STATE_BACKLOG)
end

---@param ref eddy.Ref
---@param extras eddy.ActorExtras
---@param envelope integer
local function sort_in(ref, extras, envelope)
  extras.sorter = extras.sorter or new_sorter(ref)
  if extras.sorter:offer(envelope) then return C.mailbox_mark(handle, ref, C.STATE_BACKLOG, 0) end
  drop(ref, "full", envelope)
end

---@param turn eddy.Turn
---@param ref eddy.Ref
---@return integer? envelope
local function choose(turn, ref)
  local extras = registry.extras_of(ref)
  while true do
    local envelope = C.mailbox_take(handle, ref)
    if envelope == 0 then break end
    if C.mailbox_is_notice(handle, envelope) then return envelope end
    local ok, err = xpcall(sort_in, errors.capture, ref, extras, envelope)
    if not ok then
      sending.free_space(ref, envelope)
      turn.envelope = envelope
      error(err)
    end
  end
  local sorter = extras.sorter --[[@as eddy.Sorter]]
  local ok, envelope = xpcall(sorter.poll, errors.capture, sorter)
  -- What the user's queue does not give back, it has dropped.
  if not ok or not envelope or sorter.count == 0 then sorter:drop_all(ref, ok and "full" or "failed") end
  if not ok then error(envelope) end
  return envelope
end

runner.steps[C.STEP_PICK] = function(turn, ref)
  turns.detach()
  local envelope
  if registry.is(ref, C.STATE_SORTED) then
    envelope = choose(turn, ref)
  else
    envelope = C.mailbox_take(handle, ref)
  end
  if not envelope then return end
  sending.free_space(ref, envelope)
  return runner.deliver(turn, envelope)
end
