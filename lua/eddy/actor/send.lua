-- Puts a message (see eddy.actor.envelopes) into a mailbox, on this cell or another, and deals with full mailboxes.
--
-- A message whose sender must wait for space still travels to the actor's cell, and is queued there as a blocked send.
-- That cell alone decides whether it is admitted or has timed out, so both cannot happen. The sender gives up by
-- itself, a little later, only if that cell's thread is blocked.
local Deque = require "eddy.base.deque"
local asks = require "eddy.actor.asks"
local activation = require "eddy.actor.activation"
local clock = require "eddy.runtime.clock"
local dead_letters = require "eddy.actor.dead_letters"
local envelopes = require "eddy.actor.envelopes"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local fiber = require "eddy.runtime.fiber"
local mail = require "eddy.runtime.mail"
local memory = require "eddy.runtime.memory"
local refs = require "eddy.actor.ref"
local registry = require "eddy.actor.registry"
local router = require "eddy.actor.router"
local runner = require "eddy.actor.runner"
local turns = require "eddy.actor.turn"
local values = require "eddy.actor.values"
local mail_codec = require "eddy.actor.mail_codec"

local C, handle, copy, add_dead_letter = registry.C, registry.handle, values.copy, dead_letters.add
local all_extras, copy_rest = registry.extras, values.copy_rest
local mailbox_send, content_of, fill = C.mailbox_send, envelopes.content, envelopes.fill
local write, read, write_values, read_values =
  mail_codec.write, mail_codec.read, mail_codec.write_values, mail_codec.read_values
local cast, id_of, HERE = ffi.cast, refs.id, require("eddy.runtime.cell").id
local ROUTE, LONGEST_WAIT_MS, WAIT_FOR_SPACE = "eddy.actor.send", 30000, "a send to a full mailbox"
local REPLY_GRACE_MS = 1000
local BYTES_A_REVIEW, LEAST_BACKLOG = 256 * 1024, 16

---@class eddy.BlockedSend a message that waits for space, in its array part
---@field to eddy.Ref
---@field space_request eddy.Ask|false false once the message was admitted or refused
---@field alarm eddy.Alarm|false

local sending = {}

---@param ask? eddy.Ask
---@return boolean # whether the sender learns of a failure by its ask, rather than by an error from the send
local function expects_answer(ask) return ask ~= nil and not asks.is_tell(ask) end

---@param ref eddy.Ref
---@param entry integer an `enum mailbox_entry`
---@param sender? eddy.Ref
---@param ask? eddy.Ask
---@return integer # an envelope, or a refusal
local function enter(ref, entry, sender, ask, count, a, b, c, d)
  local envelope = C.mailbox_admit(handle, ref, entry, content_of(ask, count))
  if envelope < 0 then return envelope end
  envelopes.ensure_capacity(envelope)
  fill(envelope, sender, ask, count, a, b, c, d)
  runner.wake()
  return envelope
end

---@param deadline number as `clock.uptime`
---@param callback function
---@param argument any
---@return eddy.Alarm
local function timeout_at(deadline, callback, argument)
  return clock.timeout(deadline - clock.uptime(), callback, argument)
end

---@param ask? eddy.Ask
---@return number # until when a message that begins to wait for space now may do so
local function space_deadline(ask) return math.min(clock.uptime() + LONGEST_WAIT_MS, ask and ask.deadline or math.huge) end

---@param blocked eddy.BlockedSend
---@param reason? eddy.DeadReason why it does not get in
local function unblock(blocked, reason)
  local ref, space_request, ask = blocked.to, blocked.space_request, blocked[2] --[[@as eddy.Ask?]]
  ---@cast space_request eddy.Ask
  if blocked.alarm then clock.clear(blocked.alarm) end
  blocked.space_request = false
  local extras = registry.extras_of(ref)
  local from = space_request.asker_cell or HERE
  extras.blocked_by_cell[from] = extras.blocked_by_cell[from] - 1
  while extras.blocked_senders.count > 0 and not extras.blocked_senders:peek().space_request do
    extras.blocked_senders:pop()
  end
  if extras.blocked_senders.count == 0 then
    extras.blocked_senders, extras.blocked_by_cell = nil, nil
    C.mailbox_mark(handle, ref, 0, C.STATE_SENDERS_BLOCKED)
  end
  if reason then
    add_dead_letter(reason, ref, unpack(blocked, 1, 7))
  else
    enter(ref, C.ENTRY_FORCED, unpack(blocked, 1, 7))
  end
  if reason == "full" and not expects_answer(ask) then
    return asks.fail(space_request, dead_letters.error(reason, ref, blocked[4]))
  end
  asks.answer(space_request, 0)
end

---@param blocked eddy.BlockedSend
local function give_up(blocked)
  local ask = blocked[2]
  blocked.alarm = false
  unblock(blocked, ask and asks.has_expired(ask) and "expired" or "full")
end

---@param ref eddy.Ref
---@param space_request eddy.Ask
---@param sender? eddy.Ref
---@param ask? eddy.Ask
local function block_sender(ref, space_request, sender, ask, count, a, b, c, d)
  local blocked = { sender, ask, count, a, b, c, d, to = ref, space_request = space_request, alarm = false }
  blocked.alarm = timeout_at(space_request.deadline or space_deadline(ask), give_up, blocked)
  local extras, from = registry.extras_of(ref), space_request.asker_cell or HERE
  extras.blocked_senders, extras.blocked_by_cell = extras.blocked_senders or Deque.new(), extras.blocked_by_cell or {}
  extras.blocked_senders:push(blocked)
  extras.blocked_by_cell[from] = (extras.blocked_by_cell[from] or 0) + 1
  C.mailbox_mark(handle, ref, C.STATE_SENDERS_BLOCKED, 0)
  runner.wake()
end

---Admits all blocked sends from one cell. Space may have come free while they travelled, and a later message that
---reserved that space must not overtake them.
---@param extras eddy.ActorExtras with blocked senders
---@param from integer
local function admit_all_from(extras, from)
  if (extras.blocked_by_cell[from] or 0) == 0 then return end
  local queue = extras.blocked_senders --[[@as eddy.Deque]]
  local theirs = {}
  for _ = 1, queue.count do
    local blocked = queue:pop()
    queue:push(blocked)
    if blocked.space_request and blocked.space_request.asker_cell == from then theirs[#theirs + 1] = blocked end
  end
  for _, blocked in ipairs(theirs) do
    unblock(blocked)
  end
end

---Frees an envelope's space, and gives it to the first blocked send if there is one.
---@param ref eddy.Ref
---@param envelope integer
function sending.free_space(ref, envelope)
  local extras = all_extras[ref.slot]
  local frees_space = extras and extras.blocked_senders and not C.mailbox_is_notice(handle, envelope)
  while frees_space and extras.blocked_senders do
    local first = extras.blocked_senders:peek()
    -- After the thread was blocked, the alarm may not have rung yet though the sender has given up.
    frees_space = asks.has_expired(first.space_request)
    unblock(first, frees_space and "full" or nil)
  end
  C.mailbox_free_space(handle, ref, envelope)
end

---Makes dead letters of the blocked sends of a mailbox that has closed.
---@param ref eddy.Ref
function sending.reject_blocked(ref)
  local extras = all_extras[ref.slot]
  while extras and extras.blocked_senders do
    unblock(extras.blocked_senders:peek(), "stopped")
  end
end

---@param ref eddy.Ref
local function drop_oldest(ref)
  local extras = all_extras[ref.slot]
  local envelope = extras and extras.sorter and extras.sorter:evict() or C.mailbox_evict(handle, ref, false)
  if envelope == 0 then return end
  C.mailbox_free_space(handle, ref, envelope)
  dead_letters.excuse(envelopes.ask(envelope))
  dead_letters.add_envelope("full", ref, envelope)
end

---Puts the message in the mailbox or makes it a dead letter, unless the mailbox is full and the sender must be told.
---@param ref eddy.Ref
---@param entry integer
---@param ... any a message whose values are copies
---@return boolean is_full
local function admit(ref, entry, ...)
  local outcome = ref.slot > 0 and enter(ref, entry, ...) or C.MAILBOX_CLOSED
  if outcome == C.MAILBOX_CLOSED then add_dead_letter("stopped", ref, ...) end
  if outcome ~= C.MAILBOX_FULL then return false end
  if C.mailbox_overflow(handle, ref) ~= C.OVERFLOW_DROP_OLDEST then return true end
  drop_oldest(ref)
  enter(ref, C.ENTRY_FORCED, ...)
  return false
end

---On the sender's cell, for a mailbox that is full.
---@param ref eddy.Ref
---@param sender? eddy.Ref
---@param ask? eddy.Ask
---@return eddy.Ask? space_request nil if the sender is not to wait
local function overflow(ref, sender, ask, count, a, b, c, d)
  local policy, turn = C.mailbox_overflow(handle, ref), turns.current()
  -- A mailbox that drops its oldest is full only for other cells, and only while its own thread is blocked.
  local waits = policy == C.OVERFLOW_WAIT or policy == C.OVERFLOW_DROP_OLDEST
  -- An actor cannot make space in its own mailbox while it waits.
  if waits and not (turn and rawequal(turn.actor, ref)) then
    fiber.prepare(WAIT_FOR_SPACE)
    if ask then asks.arm(ask) end
    return asks.new(WAIT_FOR_SPACE, ref, false)
  end
  local raises = not expects_answer(ask) and policy ~= C.OVERFLOW_DROP_NEWEST
  if not raises then dead_letters.excuse(ask) end
  add_dead_letter("full", ref, sender, not raises and ask or nil, count, copy(a), copy(b), copy(c), copy(d))
  if raises then error(errors.place(dead_letters.error("full", ref, a))) end
end

---@param ref eddy.Ref
---@param sender? eddy.Ref
---@param ask? eddy.Ask
local function send_here(ref, sender, ask, count, a, b, c, d)
  if admit(ref, C.ENTRY_IF_SPACE, sender, ask, count, a, b, c, d) then
    local space_request = overflow(ref, sender, ask, count, a, b, c, d)
    if not space_request then return end
    block_sender(ref, space_request, sender, ask, count, a, b, c, d)
    asks.await(space_request)
  elseif ref.slot > 0 and registry.is(ref, C.STATE_IMMEDIATE) then
    activation.run_immediately(ref)
  end
end

-- Mail to another cell holds this header, the values, the target and the sender. A ticket of 0 means no ask.
-- `reserved_in` is the id of the life that has space reserved, or 0. `deadline` is the ask's, or else the space
-- request's.
ffi.cdef [[
struct __attribute__((packed)) message_header {
  double reserved_in, ticket, deadline, space_request; int32_t count;
  bool has_tag;
};]]
local HEADER, HEADER_SIZE = ffi.typeof "struct message_header *", ffi.sizeof "struct message_header" --[[@as integer]]

---@param space_request eddy.Ask
local function withdraw_request(space_request)
  space_request.alarm = false
  asks.answer(space_request, 0)
end

---@param unanswered { space_request: eddy.Ask, first: any }
local function presume_full(unanswered)
  local space_request = unanswered.space_request
  space_request.alarm = false
  asks.fail(space_request, dead_letters.error("full", space_request.target --[[@as eddy.Ref]], unanswered.first))
end

---Waits for the actor's cell to admit or refuse a message that found no space. An ask reports its own failure.
---@param space_request eddy.Ask
---@param ask? eddy.Ask
---@param deadline number
---@param first any the message's first value
local function await_space(space_request, ask, deadline, first)
  if not expects_answer(ask) then
    space_request.alarm =
      timeout_at(deadline + REPLY_GRACE_MS, presume_full, { space_request = space_request, first = first })
  elseif ask and ask.deadline then
    space_request.alarm = timeout_at(deadline, withdraw_request, space_request)
  end
  asks.await(space_request)
end

local unreviewed_bytes = 0

---Messages in another cell's mailbox count against that cell's memory, where no handler can be failed for them. So the
---sender fails.
---@param ref eddy.Ref
local function review_memory(ref)
  if memory.is_far_passed() and C.mailbox_size(handle, ref) > LEAST_BACKLOG then error(memory.excess_error()) end
  unreviewed_bytes = 0
end

---@param ref eddy.Ref of an actor on another cell
---@param sender? eddy.Ref
---@param ask? eddy.Ask
---@return boolean taken false if the actor has ended
local function send_to_cell(ref, sender, ask, count, a, b, c, d)
  local letter = mail.draft()
  letter:reserve(HEADER_SIZE)
  write_values(letter:commit(HEADER_SIZE), count, a, b, c, d)
  unreviewed_bytes = unreviewed_bytes + #letter
  if unreviewed_bytes > BYTES_A_REVIEW then review_memory(ref) end
  local outcome, space_request = C.mailbox_reserve(handle, ref), nil
  if outcome == C.MAILBOX_CLOSED then return false end
  if outcome == C.MAILBOX_FULL then
    space_request = overflow(ref, sender, ask, count, a, b, c, d)
    if not space_request then return true end
  end
  write(letter, ref)
  write(letter, sender)
  local tag = ask and ask.event
  if tag then write_values(letter, 4, tag.is_tell, tag.stream, tag.position, tag.id) end
  local mark = cast(HEADER, (letter:ref())) --[[@as any]]
  mark.count, mark.reserved_in = count, outcome == C.MAILBOX_RESERVED and id_of(ref) or 0
  mark.ticket, mark.space_request = ask and asks.export(ask) or 0, space_request and asks.export(space_request) or 0
  local deadline = ask and ask.deadline or space_request and not expects_answer(ask) and space_deadline() or math.huge
  mark.deadline, mark.has_tag = deadline, tag and true or false
  mail.post(ref.cell, ROUTE, letter)
  if space_request then await_space(space_request, ask, deadline, a) end
  return true
end

---@param ref eddy.Ref
---@param reserved_in number
---@return integer # an `enum mailbox_entry`
local function entry_for(ref, reserved_in)
  if reserved_in == id_of(ref) then return C.ENTRY_RESERVED end
  if reserved_in == 0 or C.mailbox_overflow(handle, ref) == C.OVERFLOW_DROP_OLDEST then return C.ENTRY_IF_SPACE end
  -- An actor by key has begun another life since the space was reserved.
  return C.ENTRY_FORCED
end

mail.read(ROUTE, function(letter, from)
  local mark = cast(HEADER, (letter:ref())) --[[@as any]]
  local count, reserved_in = mark.count, mark.reserved_in
  local ticket, request_ticket, deadline, has_tag = mark.ticket, mark.space_request, mark.deadline, mark.has_tag
  local a, b, c, d = read_values(letter:skip(HEADER_SIZE), count)
  local ref = read(letter)
  local sender = read(letter)
  local ask = ticket > 0 and asks.import(from, ticket, deadline) or nil
  if ask and has_tag then
    local is_tell, stream, position, id = read_values(letter, 4)
    ask.event, ask.deadline =
      { is_tell = is_tell, stream = stream, position = position, id = id }, not is_tell and deadline
  end
  local space_request = request_ticket > 0 and asks.import(from, request_ticket, not expects_answer(ask) and deadline)
  if space_request and asks.has_expired(space_request) then
    add_dead_letter("full", ref, sender, ask, count, a, b, c, d)
    return asks.fail(space_request, dead_letters.error("full", ref, a))
  end
  if ref.slot == 0 then activation.activate(ref) end
  local extras = all_extras[ref.slot]
  if extras and extras.blocked_senders and not space_request then admit_all_from(extras, from) end
  if admit(ref, entry_for(ref, reserved_in), sender, ask, count, a, b, c, d) then
    block_sender(ref, space_request --[[@as eddy.Ask]], sender, ask, count, a, b, c, d)
  elseif space_request then
    asks.answer(space_request, 0)
  end
end)

---Sends copies of the values, from a handler. It may wait for registry.
---@param ref eddy.Ref
---@param sender? eddy.Ref
---@param ask? eddy.Ask
---@param count integer
---@return boolean needs_turn whether the caller must still wake the dispatcher, or run the turn inline
local function send_locally(ref, sender, ask, count, a, b, c, d)
  if ref.slot == 0 then
    if ref.cell ~= HERE and ref.index > 0 and send_to_cell(ref, sender, ask, count, a, b, c, d) then return false end
    if activation.activate(ref) and ref.slot == 0 then return send_locally(ref, sender, ask, count, a, b, c, d) end
  end
  a, b = copy(a), copy(b)
  if count > 2 then
    c, d = copy(c), copy_rest(count, d)
  end
  if ask then ask.is_sent = true end
  local envelope = mailbox_send(handle, ref, content_of(ask, count))
  if envelope > 0 then
    fill(envelope, sender, ask, count, a, b, c, d)
    return true
  end
  send_here(ref, sender, ask, count, a, b, c, d)
  return false
end
sending.send_locally = send_locally

---As `send_locally`, unless the router takes the message.
---@param ref eddy.Ref
---@param sender? eddy.Ref
---@param ask? eddy.Ask
---@param count integer
---@return boolean
function sending.send(ref, sender, ask, count, a, b, c, d)
  if router.current and router.current.send(ref, sender, ask, count, a, b, c, d) then return false end
  return send_locally(ref, sender, ask, count, a, b, c, d)
end

---Tells a watcher on this cell, even if its mailbox is full. A watcher that has stopped is not told.
---@param watcher eddy.Ref one with a slot
---@param ended eddy.Ref
---@param reason string
function sending.notify(watcher, ended, reason)
  enter(watcher, C.ENTRY_NOTICE, ended, nil, 3, "terminated", ended, reason)
end

return sending
