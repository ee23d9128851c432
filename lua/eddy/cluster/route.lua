-- Carries this cell's messages for one partition's actors to whichever process owns the partition by then.
--
--   a batch = the sender's link, a session or false, and for each message its serial and its packed fields
--   a reply = "+" if the batch is queued, or else the receiver's session: its tenure, a space, its link's interruptions
--
-- One batch is in flight at a time, and is sent again until an owner has queued it; serials show the owner a repeat.
--
-- An event waits for the answers to its messages. One of those may never come if the session has changed since, so the
-- messages are then *renewed*: sent again ahead of all later ones. A durable actor knows a copy by its receipts, and
-- only the answer to the last copy counts, so no copy outlives those receipts. A message that may be renewed in flight
-- has its serial in a second, negative series.
local Deque = require "eddy.base.deque"
local Link = require "eddy.connectors.nats.link"
local OwnerWait = require "eddy.cluster.owner_wait"
local asks = require "eddy.actor.asks"
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local lifecycle = require "eddy.runtime.lifecycle"
local message = require "eddy.value.message"
local new_buffer = require("string.buffer").new
local packing = require "eddy.cluster.packing"
local routing = require "eddy.actor.routing"
local settings = require "eddy.cluster.settings"
local wait = require "eddy.runtime.wait"
local work = require("eddy.runtime.service").work

local FIRST_PAUSE_MS, LONGEST_PAUSE_MS, PROBE_MS = 10, 200, 250
-- How long a process that is ending still tries, since the owner may be ending too.
local FINAL_TRIES_MS = 2000

---@class eddy.OutgoingMessage
---@field serial integer which is also its ask's ticket
---@field packed string { to, sender, ticket, terms, count, values... }; a signal has its name in place of the count
---@field ask? eddy.Ask

---@class eddy.ClusterRoute
---@field is_busy boolean a message is in flight or awaited, so later ones must follow it
---@field bytes integer in the queue
---@field room eddy.Signal
---@field private subject string
---@field private queue eddy.Deque of those that no batch has had
---@field private batch eddy.OutgoingMessage[]
---@field private unanswered eddy.Deque of those that an owner has queued, and that an event waits for
---@field private session string that owner's
---@field private interruptions integer of this cell's link, in that session
---@field private owner_wait eddy.OwnerWait
---@field package changed eddy.Signal
local Route = {}
Route.__index = Route

local last_serial, is_listening = 0, false
---@type table<integer, eddy.Ask>
local awaited = setmetatable({}, { __mode = "v" })

---@param number integer the partition's
---@return eddy.ClusterRoute
function Route.new(number)
  local self = { subject = settings.actors_prefix .. number, queue = Deque.new(), batch = {}, unanswered = Deque.new() }
  self.is_busy, self.bytes, self.room, self.session, self.interruptions = false, 0, wait.signal(), "", 0
  self.changed, self.owner_wait = wait.signal(), OwnerWait.new()
  return setmetatable(self, Route)
end

---@param ask? eddy.Ask
---@return boolean # whether it is an event's message to a durable actor, which a repeat does not change
function Route.is_repeatable(ask) return ask and ask.event and ask.event.stream and true or false end

---The route of each ask that an event waits for.
---@type table<eddy.Ask, eddy.ClusterRoute>
local routes_of = setmetatable({}, { __mode = "k" })

---@param body string { ticket, count or false, values... }
local function take_answer(body)
  local answer = message.from_string(body)
  local ask = awaited[answer[1]]
  awaited[answer[1]] = nil
  if not ask then return end
  if routes_of[ask] then routes_of[ask].changed:notify() end
  if not answer[2] then return asks.fail(ask, answer[3]) end
  asks.answer(ask, unpack(answer, 2, 6))
end

---@param fields any[] gains the ticket
---@param ask? eddy.Ask
---@param is_renewed? boolean
---@return eddy.OutgoingMessage
local function number_message(fields, ask, is_renewed)
  last_serial = last_serial + 1
  local serial = (is_renewed or Route.is_repeatable(ask)) and -last_serial or last_serial
  fields[3] = ask and serial
  local packed = packing.pack(fields)
  awaited[serial] = ask
  return { serial = serial, packed = packed, ask = ask }
end

---@param outgoing eddy.OutgoingMessage
---@param reason "expired"|"stopped"
local function give_up(outgoing, reason)
  local to, sender, _, _, count, a, b, c, d = unpack(message.from_string(outgoing.packed), 1, 9)
  -- Its script has been cancelled, or has had its timeout, and the event comes again.
  if
    Route.is_repeatable(outgoing.ask) and asks.has_lapsed(outgoing.ask --[[@as eddy.Ask]])
  then
    return
  end
  if type(count) ~= "string" then routing.dead_letter(reason, to, sender, outgoing.ask, count, a, b, c, d) end
end

---@private
---@param outgoing eddy.OutgoingMessage
function Route:push(outgoing)
  self.queue:push(outgoing)
  self.bytes = self.bytes + #outgoing.packed
end

---@private
---@param session string the receiver's now
function Route:renew(session)
  local is_same_owner = session:match "^%S*" == self.session:match "^%S*"
  local function add_copy(outgoing)
    awaited[outgoing.serial] = nil
    self:push(number_message(message.from_string(outgoing.packed), outgoing.ask, true))
  end
  local later = self.batch
  for _, outgoing in self.queue:each() do
    later[#later + 1] = outgoing
  end
  self.session, self.queue, self.batch, self.bytes = session, Deque.new(), {}, 0
  while self.unanswered.count > 0 do
    local outgoing = self.unanswered:pop()
    -- An actor that is not durable would take a copy for a new message, and it has the first.
    if is_same_owner and not Route.is_repeatable(outgoing.ask) then asks.answer(outgoing.ask, 0) end
    if not outgoing.ask.done then add_copy(outgoing) end
  end
  for _, outgoing in ipairs(later) do
    if outgoing.serial < 0 then add_copy(outgoing) end
    if outgoing.serial > 0 then self:push(outgoing) end
  end
end

---Takes the next batch, unless one is in flight, and drops from it the asks that nobody waits for any more.
---@private
---@return string messages
---@return boolean has_events an event waits for one of them
function Route:pack_batch()
  local batch, body, has_events = self.batch, new_buffer(), false
  if not batch[1] then
    batch = packing.take_batch(self.queue)
    for _, outgoing in ipairs(batch) do
      self.bytes = self.bytes - #outgoing.packed
    end
    self.room:notify()
  end
  self.batch = {}
  for _, outgoing in ipairs(batch) do
    if outgoing.ask and asks.has_lapsed(outgoing.ask) then
      give_up(outgoing, "expired")
    else
      self.batch[#self.batch + 1], has_events = outgoing, has_events or routes_of[outgoing.ask] ~= nil
      body:encode(outgoing.serial):put(outgoing.packed)
    end
  end
  return body:tostring(), has_events
end

---One try at the next batch. With no message in it, it only checks the session.
---@private
---@return string? cause
function Route:try()
  local link = Link.to(settings.url)
  local cause = link:connect()
  if self.interruptions ~= link.interruptions then self:renew(self.session) end
  self.interruptions = link.interruptions
  local messages, has_events = self:pack_batch()
  local session = (has_events or self.unanswered.count > 0) and self.session
  if session then self.owner_wait:begin() end
  if messages == "" and not session then return nil end
  if cause then return cause end
  is_listening = is_listening or link:subscribe(settings.answers_prefix .. link.id, take_answer) ~= nil
  local request = { subject = self.subject, body = new_buffer():encode(link.id):encode(session):put(messages):get() }
  cause = link:exchange { request }
  if cause then return cause end
  self.owner_wait:finish(true)
  if request.answer ~= "+" then return self:renew(request.answer) end
  for _, outgoing in ipairs(self.batch) do
    if routes_of[outgoing.ask] then self.unanswered:push(outgoing) end
  end
  self.batch = {}
end

---@private
---@return boolean # whether a message is still to be sent or answered
function Route:has_work()
  while self.unanswered.count > 0 and self.unanswered:peek().ask.done do
    self.unanswered:pop()
  end
  return self.batch[1] ~= nil or self.queue.count + self.unanswered.count > 0
end

---@private
function Route:abandon()
  for _, outgoing in self.unanswered:each() do
    asks.fail(outgoing.ask, lifecycle.cancellation())
  end
  for _, outgoing in ipairs(self.batch) do
    give_up(outgoing, "stopped")
  end
  self.batch, self.unanswered = {}, Deque.new()
end

---@private
function Route:deliver_all()
  local failures, deadline, probe_at = 0, math.huge, 0
  while self:has_work() do
    if self.batch[1] or self.queue.count > 0 or clock.real() >= probe_at then
      failures, probe_at = self:try() and failures + 1 or 0, clock.real() + PROBE_MS
    else
      pcall(self.changed.wait, self.changed, "an answer", probe_at - clock.real())
    end
    if failures > 0 and lifecycle.reached.stop then deadline = math.min(deadline, clock.real() + FINAL_TRIES_MS) end
    local is_stuck = failures > 0 or self.queue.count == 0
    if is_stuck and (lifecycle.reached.release or clock.real() > deadline) then
      self:abandon()
    elseif failures > 0 and self.batch[1] then
      wait.sleep(clock.backoff(FIRST_PAUSE_MS, failures, LONGEST_PAUSE_MS), "a retry")
    end
  end
  self.owner_wait:finish(false)
  self.is_busy = false
end

local function abort(_, err) lifecycle.abort("the cluster cannot be used", errors.capture(err)) end

---Queues a message or a signal. It never waits.
---@param fields any[] as in an `eddy.OutgoingMessage`, but for the ticket
---@param ask? eddy.Ask
---@return integer ticket
function Route:add(fields, ask)
  local outgoing = number_message(fields, ask)
  if ask and ask.event then routes_of[ask] = self end
  self:push(outgoing)
  self.changed:notify()
  if not self.is_busy then work(self.deliver_all, self, abort) end
  self.is_busy = true
  return outgoing.serial
end

return Route
