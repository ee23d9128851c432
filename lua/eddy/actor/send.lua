-- Gets a letter (see eddy.actor.envelopes) into a mailbox, on this cell or another, and deals with one that is full.
--
-- A letter whose sender waits for room travels to the actor's cell all the same, and stands in a crowd there. That
-- cell decides whether it gets in or has waited too long, so the two cannot both happen. Only if its thread is
-- blocked does the sender give up by itself, a little later.
local Deque = require "eddy.base.deque"
local asks = require "eddy.actor.asks"
local birth = require "eddy.actor.birth"
local clock = require "eddy.runtime.clock"
local dead_letters = require "eddy.actor.dead_letters"
local envelopes = require "eddy.actor.envelopes"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local fiber = require "eddy.runtime.fiber"
local mail = require "eddy.runtime.mail"
local memory = require "eddy.runtime.memory"
local refs = require "eddy.actor.ref"
local room = require "eddy.actor.registry"
local router = require "eddy.actor.router"
local runner = require "eddy.actor.runner"
local turns = require "eddy.actor.turn"
local values = require "eddy.actor.values"
local wire = require "eddy.actor.wire"

local C, handle, copy, bury = room.C, room.handle, values.copy, dead_letters.bury
local all_extras, copy_rest = room.extras, values.copy_rest
local mailbox_post, content_of, fill = C.mailbox_post, envelopes.content, envelopes.fill
local write, read, write_values, read_values = wire.write, wire.read, wire.write_values, wire.read_values
local cast, id_of, HERE = ffi.cast, refs.id, require("eddy.runtime.cell").id
local ROUTE, LONGEST_WAIT_MS, WAIT_FOR_ROOM = "eddy.actor.send", 30000, "a send to a full mailbox"
local VERDICT_GRACE_MS = 1000
local BYTES_A_REVIEW, LEAST_BACKLOG = 256 * 1024, 16

---@class eddy.Bystander a letter in a crowd, in its array part
---@field to eddy.Ref
---@field wish eddy.Ask|false for room; false once it has left the crowd
---@field alarm eddy.Alarm|false

local post = {}

---@param ref eddy.Ref
---@param entry integer an `enum mailbox_entry`
---@param sender? eddy.Ref
---@param ask? eddy.Ask
---@return integer # an envelope, or a refusal
local function enter(ref, entry, sender, ask, count, a, b, c, d)
  local envelope = C.mailbox_admit(handle, ref, entry, content_of(ask, count))
  if envelope < 0 then return envelope end
  envelopes.make_room(envelope)
  fill(envelope, sender, ask, count, a, b, c, d)
  runner.wake()
  return envelope
end

---@param ask? eddy.Ask
---@return number # until when a letter that begins to wait for room now may do so
local function end_of_patience(ask) return math.min(clock.steady() + LONGEST_WAIT_MS, ask and ask.deadline or math.huge) end

---@param bystander eddy.Bystander
---@param reason? eddy.DeadReason why it does not get in
local function leave_crowd(bystander, reason)
  local ref, wish, ask = bystander.to, bystander.wish, bystander[2] --[[@as eddy.Ask?]]
  ---@cast wish eddy.Ask
  if bystander.alarm then clock.clear(bystander.alarm) end
  bystander.wish = false
  local extras = room.extras_of(ref)
  local from = wish.asker_cell or HERE
  extras.crowd_by_cell[from] = extras.crowd_by_cell[from] - 1
  while extras.crowd.count > 0 and not extras.crowd:peek().wish do
    extras.crowd:pop()
  end
  if extras.crowd.count == 0 then
    extras.crowd, extras.crowd_by_cell = nil, nil
    C.mailbox_mark(handle, ref, 0, C.STATE_CROWDED)
  end
  if reason then
    bury(reason, ref, unpack(bystander, 1, 7))
  else
    enter(ref, C.ENTRY_FORCED, unpack(bystander, 1, 7))
  end
  if reason == "full" and not ask then return asks.fail(wish, dead_letters.error(reason, ref, bystander[4])) end
  asks.answer(wish, 0)
end

---@param bystander eddy.Bystander
local function give_up(bystander)
  local ask = bystander[2]
  bystander.alarm = false
  leave_crowd(bystander, ask and asks.has_expired(ask) and "expired" or "full")
end

---@param ref eddy.Ref
---@param wish eddy.Ask
---@param sender? eddy.Ref
---@param ask? eddy.Ask
local function join_crowd(ref, wish, sender, ask, count, a, b, c, d)
  local bystander = { sender, ask, count, a, b, c, d, to = ref, wish = wish, alarm = false }
  bystander.alarm = clock.alarm_at(wish.deadline or end_of_patience(ask), give_up, bystander)
  local extras, from = room.extras_of(ref), wish.asker_cell or HERE
  extras.crowd, extras.crowd_by_cell = extras.crowd or Deque.new(), extras.crowd_by_cell or {}
  extras.crowd:push(bystander)
  extras.crowd_by_cell[from] = (extras.crowd_by_cell[from] or 0) + 1
  C.mailbox_mark(handle, ref, C.STATE_CROWDED, 0)
  runner.wake()
end

---Lets in all who wait from one cell. Room may have come free while they travelled, and the later letter that was
---promised it must not overtake them.
---@param extras eddy.ActorExtras with a crowd
---@param from integer
local function let_in_all(extras, from)
  if (extras.crowd_by_cell[from] or 0) == 0 then return end
  local crowd = extras.crowd --[[@as eddy.Deque]]
  local theirs = {}
  for _ = 1, crowd.count do
    local bystander = crowd:pop()
    crowd:push(bystander)
    if bystander.wish and bystander.wish.asker_cell == from then theirs[#theirs + 1] = bystander end
  end
  for _, bystander in ipairs(theirs) do
    leave_crowd(bystander)
  end
end

---Gives an envelope's room back, to the first in the crowd if there is one.
---@param ref eddy.Ref
---@param envelope integer
function post.vacate(ref, envelope)
  local extras = all_extras[ref.seat]
  local gives_room = extras and extras.crowd and not C.mailbox_is_notice(handle, envelope)
  while gives_room and extras.crowd do
    local first = extras.crowd:peek()
    -- After a block its alarm may not have rung yet, and its sender may have given up.
    gives_room = asks.has_expired(first.wish)
    leave_crowd(first, gives_room and "full" or nil)
  end
  C.mailbox_vacate(handle, ref, envelope)
end

---Makes dead letters of what waits for room in a mailbox that takes no more.
---@param ref eddy.Ref
function post.disperse(ref)
  local extras = all_extras[ref.seat]
  while extras and extras.crowd do
    leave_crowd(extras.crowd:peek(), "stopped")
  end
end

---@param ref eddy.Ref
local function drop_oldest(ref)
  local extras = all_extras[ref.seat]
  local envelope = extras and extras.sorter and extras.sorter:evict() or C.mailbox_evict(handle, ref, false)
  if envelope == 0 then return end
  C.mailbox_vacate(handle, ref, envelope)
  dead_letters.bury_envelope("full", ref, envelope)
end

---Puts the letter in the mailbox or among the dead letters, unless the mailbox is full and its sender is to know.
---@param ref eddy.Ref
---@param entry integer
---@param ... any a letter of copies
---@return boolean is_full
local function admit(ref, entry, ...)
  local outcome = ref.seat > 0 and enter(ref, entry, ...) or C.MAILBOX_CLOSED
  if outcome == C.MAILBOX_CLOSED then bury("stopped", ref, ...) end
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
---@return eddy.Ask? wish nil if the sender is not to wait
local function overflow(ref, sender, ask, count, a, b, c, d)
  local policy, turn = C.mailbox_overflow(handle, ref), turns.current()
  -- One that drops its oldest is full only for other cells, while its thread takes nothing in.
  local waits = policy == C.OVERFLOW_WAIT or policy == C.OVERFLOW_DROP_OLDEST
  -- An actor cannot make room in its own mailbox while it waits.
  if waits and not (turn and rawequal(turn.actor, ref)) then
    fiber.prepare(WAIT_FOR_ROOM)
    if ask then asks.arm(ask) end
    return asks.new(WAIT_FOR_ROOM, ref, false)
  end
  bury("full", ref, sender, ask, count, copy(a), copy(b), copy(c), copy(d))
  if not ask and policy ~= C.OVERFLOW_DROP_NEWEST then
    error(errors.place(dead_letters.error("full", ref, a), (coroutine.running())))
  end
end

---@param ref eddy.Ref
---@param sender? eddy.Ref
---@param ask? eddy.Ask
local function send_here(ref, sender, ask, count, a, b, c, d)
  if admit(ref, C.ENTRY_IF_ROOM, sender, ask, count, a, b, c, d) then
    local wish = overflow(ref, sender, ask, count, a, b, c, d)
    if not wish then return end
    join_crowd(ref, wish, sender, ask, count, a, b, c, d)
    asks.await(wish)
  elseif ref.seat > 0 and room.is(ref, C.STATE_IMMEDIATE) then
    birth.run_immediately(ref)
  end
end

-- A letter to another cell begins with this, and goes on with its values, its addressee and its sender. A ticket of 0
-- means no ask, and `reserved_in` is the id of the life that has room for it, or 0. `deadline` is the ask's, or else
-- the wish's.
ffi.cdef "struct __attribute__((packed)) postmark { double reserved_in, ticket, deadline, wish; int32_t count; };"
local POSTMARK, POSTMARK_SIZE = ffi.typeof "struct postmark *", ffi.sizeof "struct postmark" --[[@as integer]]

---@param wish eddy.Ask
local function stop_wishing(wish)
  wish.alarm = false
  asks.answer(wish, 0)
end

---@param unanswered { wish: eddy.Ask, first: any }
local function presume_full(unanswered)
  local wish = unanswered.wish
  wish.alarm = false
  asks.fail(wish, dead_letters.error("full", wish.target --[[@as eddy.Ref]], unanswered.first))
end

---Waits for another cell's word on a letter that found no room. An ask tells of its own failure.
---@param wish eddy.Ask
---@param ask? eddy.Ask
---@param deadline number
---@param first any the message's first value
local function await_verdict(wish, ask, deadline, first)
  if not ask then
    wish.alarm = clock.alarm_at(deadline + VERDICT_GRACE_MS, presume_full, { wish = wish, first = first })
  elseif ask.deadline then
    wish.alarm = clock.alarm_at(deadline, stop_wishing, wish)
  end
  asks.await(wish)
end

local unreviewed_bytes = 0

---What waits in the mailbox of another cell counts against that cell, which has no handler to fail for it.
---@param ref eddy.Ref
local function review_memory(ref)
  if memory.is_far_passed() and C.mailbox_size(handle, ref) > LEAST_BACKLOG then error(memory.excess_error()) end
  unreviewed_bytes = 0
end

---@param ref eddy.Ref of an actor on another cell
---@param sender? eddy.Ref
---@param ask? eddy.Ask
---@return boolean taken false if the actor has ended
local function send_away(ref, sender, ask, count, a, b, c, d)
  local letter = mail.letter()
  letter:reserve(POSTMARK_SIZE)
  write_values(letter:commit(POSTMARK_SIZE), count, a, b, c, d)
  unreviewed_bytes = unreviewed_bytes + #letter
  if unreviewed_bytes > BYTES_A_REVIEW then review_memory(ref) end
  local outcome, wish = C.mailbox_reserve(handle, ref), nil
  if outcome == C.MAILBOX_CLOSED then return false end
  if outcome == C.MAILBOX_FULL then
    wish = overflow(ref, sender, ask, count, a, b, c, d)
    if not wish then return true end
  end
  write(letter, ref)
  write(letter, sender)
  local mark = cast(POSTMARK, (letter:ref())) --[[@as any]]
  mark.count, mark.reserved_in = count, outcome == C.MAILBOX_RESERVED and id_of(ref) or 0
  mark.ticket, mark.wish = ask and asks.export(ask) or 0, wish and asks.export(wish) or 0
  local deadline = ask and ask.deadline or wish and not ask and end_of_patience() or math.huge
  mark.deadline = deadline
  mail.post(ref.cell, ROUTE, letter)
  if wish then await_verdict(wish, ask, deadline, a) end
  return true
end

---@param ref eddy.Ref
---@param reserved_in number
---@return integer # an `enum mailbox_entry`
local function entry_for(ref, reserved_in)
  if reserved_in == id_of(ref) then return C.ENTRY_RESERVED end
  if reserved_in == 0 or C.mailbox_overflow(handle, ref) == C.OVERFLOW_DROP_OLDEST then return C.ENTRY_IF_ROOM end
  -- An actor by key has begun another life since the room was reserved.
  return C.ENTRY_FORCED
end

mail.read(ROUTE, function(letter, from)
  local mark = cast(POSTMARK, (letter:ref())) --[[@as any]]
  local count, reserved_in = mark.count, mark.reserved_in
  local ask = mark.ticket > 0 and asks.import(from, mark.ticket, mark.deadline) or nil
  local wish = mark.wish > 0 and asks.import(from, mark.wish, not ask and mark.deadline) or nil
  local a, b, c, d = read_values(letter:skip(POSTMARK_SIZE), count)
  local ref = read(letter)
  local sender = read(letter)
  if wish and asks.has_expired(wish) then
    bury("full", ref, sender, nil, count, a, b, c, d)
    return asks.fail(wish, dead_letters.error("full", ref, a))
  end
  if ref.seat == 0 then birth.summon(ref) end
  local extras = all_extras[ref.seat]
  if extras and extras.crowd and not wish then let_in_all(extras, from) end
  if admit(ref, entry_for(ref, reserved_in), sender, ask, count, a, b, c, d) then
    join_crowd(ref, wish --[[@as eddy.Ask]], sender, ask, count, a, b, c, d)
  elseif wish then
    asks.answer(wish, 0)
  end
end)

---Sends copies of the values, from a handler. It may wait for room.
---@param ref eddy.Ref
---@param sender? eddy.Ref
---@param ask? eddy.Ask
---@param count integer
---@return boolean is_unannounced whether the caller still has to see to the actor's turn
local function send_locally(ref, sender, ask, count, a, b, c, d)
  if ref.seat == 0 then
    if ref.cell ~= HERE and ref.index > 0 and send_away(ref, sender, ask, count, a, b, c, d) then return false end
    if birth.summon(ref) and ref.seat == 0 then return send_locally(ref, sender, ask, count, a, b, c, d) end
  end
  a, b = copy(a), copy(b)
  if count > 2 then
    c, d = copy(c), copy_rest(count, d)
  end
  if ask then ask.is_sent = true end
  local envelope = mailbox_post(handle, ref, content_of(ask, count))
  if envelope > 0 then
    fill(envelope, sender, ask, count, a, b, c, d)
    return true
  end
  send_here(ref, sender, ask, count, a, b, c, d)
  return false
end
post.send_locally = send_locally

---As `send_locally`, unless the router takes the message.
---@param ref eddy.Ref
---@param sender? eddy.Ref
---@param ask? eddy.Ask
---@param count integer
---@return boolean
function post.send(ref, sender, ask, count, a, b, c, d)
  if router.current and router.current.send(ref, sender, ask, count, a, b, c, d) then return false end
  return send_locally(ref, sender, ask, count, a, b, c, d)
end

---Tells a watcher on this cell, past any bound. One that has stopped has no use for it.
---@param watcher eddy.Ref one with a seat
---@param ended eddy.Ref
---@param reason string
function post.notify(watcher, ended, reason) enter(watcher, C.ENTRY_NOTICE, ended, nil, 3, "terminated", ended, reason) end

if require("eddy.runtime.invocation").value "cluster" then
  post.send = require("eddy.cluster.courier").wrap(post.send)
end

return post
