-- This cell's connection to a set of NATS servers: publishing, subscribing, and requests that may go unanswered.
local Slots = require "eddy.base.slots"
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local fiber = require "eddy.runtime.fiber"
local lifecycle = require "eddy.runtime.lifecycle"
local server = require "eddy.connectors.nats.server"
local wait = require "eddy.runtime.wait"
local watchdog = require "eddy.runtime.watchdog"
local C = require("eddy.base.host").bind "net/nats"

local ARRIVAL, ARRIVAL_BYTES = ffi.typeof "const struct nats_arrival *", ffi.sizeof "struct nats_arrival"
local PATIENCE_MS, NO_RESPONDERS, HEADER_BYTES = 2000, 503, 256
-- A forced shutdown gives up on a process that stands still for 1.5 s, so an answer is then waited for less.
local LAST_PATIENCE_MS = 500
-- A TLS handshake that is broken off so often in a row has a bad certificate, and not a server that is stopping.
local MOST_BROKEN_HANDSHAKES = 4

---Runs outside any handler. `status` is the server's, or 0 for an ordinary message.
---@alias eddy.NatsReceiver fun(body: string, subject: string, reply: string, status: integer, headers: string)

---@class eddy.NatsRequest
---@field subject string
---@field body string
---@field id? string JetStream stores only the first message with it
---@field after? string JetStream stores it only if this is the sequence of its subject's last message
---@field is_unanswered? boolean it asks for no answer
---@field answer? string set once it has one
---@field has_no_responder? boolean set if nobody listens on its subject
---@field ticket? number
---@field round? eddy.NatsRound

---@class eddy.NatsRound requests that were sent together
---@field waiter eddy.Fiber|false
---@field left integer
---@field heard_at number
---@field alarm eddy.Alarm|false
---@field cause? string why one has no answer

---@class eddy.NatsLink
---@field id string no other link has it
---@field name string its servers, for messages
---@field most_bytes integer of a body, leaving room for headers; known once it has connected
---@field interruptions integer goes up whenever a server may have restarted, and so may have lost its last writes
---@field private broken_handshakes integer in a row
---@field private listeners table<eddy.Signal, boolean> those in `await`
---@field private url string
---@field private handle ffi.cdata*
---@field package state "new"|"connecting"|"connected"|"refused"
---@field private changed eddy.Signal
---@field private subscriptions table<integer, { subject: string, receive: eddy.NatsReceiver, handle?: ffi.cdata* }>
---@field private serial integer
---@field private requests eddy.Slots
---@field package rounds table<eddy.NatsRound, boolean>
---@field private inbox string
local Link = {}
Link.__index = Link

---@type table<string, eddy.NatsLink>
local links = {}
local taken_size, in_flight = ffi.new "size_t[1]", require("eddy.runtime.keepalive").new "io"

---@param round eddy.NatsRound
---@param cause? string
local function finish(round, cause)
  local waiter = round.waiter
  round.waiter, round.cause = false, round.cause or cause
  if waiter then fiber.wake(waiter) end
  if lifecycle.reached.release then watchdog.note_progress() end
end

---@private
function Link:take_arrivals()
  local at = C.nats_link_take(self.handle, taken_size)
  local stop = at + taken_size[0]
  while at < stop do
    local arrival = ffi.cast(ARRIVAL, at) --[[@as any]]
    local subject = at + ARRIVAL_BYTES
    local reply = subject + arrival.subject_size
    local body = reply + arrival.reply_size
    local headers, subscription = body + arrival.body_size, self.subscriptions[arrival.subscription]
    at = headers + arrival.headers_size
    if subscription then
      subscription.receive(
        ffi.string(body, arrival.body_size),
        ffi.string(subject, arrival.subject_size),
        ffi.string(reply, arrival.reply_size),
        arrival.status,
        ffi.string(headers, arrival.headers_size)
      )
    end
  end
end

---@package
---@param body string
---@param subject string
---@param status integer
function Link:take_answer(body, subject, status)
  local request = self.requests:remove(tonumber(subject:sub(#self.inbox + 1)) or 0)
  if not request then return end
  local round = request.round
  request.has_no_responder = status == NO_RESPONDERS
  if status ~= 0 then
    round.cause = "JetStream does not answer; it may be off, or choosing a leader"
  else
    request.answer = body
  end
  round.left, round.heard_at = round.left - 1, clock.real()
  if round.left == 0 then finish(round) end
end

---@package
function Link:wake_listeners()
  for signal in pairs(self.listeners) do
    signal:notify()
  end
end

function Link:note_interruption() self.interruptions = self.interruptions + 1 end

---@package
---@param news integer an `enum nats_news`
function Link:hear(news)
  if news == C.NATS_LINK_ARRIVALS then return self:take_arrivals() end
  if news == C.NATS_LINK_INTERRUPTED then
    self:note_interruption()
    for round in pairs(self.rounds) do
      finish(round, "the connection to " .. self.name .. " was lost")
    end
    return self:wake_listeners()
  end
  in_flight:add(-1)
  self.broken_handshakes = news == C.NATS_LINK_BROKEN_OFF and self.broken_handshakes + 1 or 0
  local is_refused = news == C.NATS_LINK_REFUSED or self.broken_handshakes == MOST_BROKEN_HANDSHAKES
  self.state = news == C.NATS_LINK_CONNECTED and "connected" or is_refused and "refused" or "new"
  self.changed:notify()
  if self.state ~= "connected" then return end
  self.most_bytes = C.nats_link_most_bytes(self.handle) - HEADER_BYTES
  for number, subscription in pairs(self.subscriptions) do
    subscription.handle = C.nats_link_subscribe(self.handle, subscription.subject, number)
  end
end

---@param url string
---@return eddy.NatsLink
function Link.to(url)
  if links[url] then return links[url] end
  local id = require("eddy.base.crypto").random_id()
  local self = setmetatable({
    id = id,
    url = url,
    name = server.show(url),
    inbox = "_INBOX." .. id .. ".",
    state = "new",
    changed = wait.signal(),
    interruptions = 0,
    broken_handshakes = 0,
    subscriptions = {},
    serial = 0,
    requests = Slots.new(),
    rounds = {},
    listeners = {},
  }, Link)
  self.handle = C.nats_link_new(cell.handle, cell.listen(function(news) self:hear(news) end))
  self:subscribe(self.inbox .. "*", function(body, subject, _, status) self:take_answer(body, subject, status) end)
  links[url] = self
  return self
end

---@return string # a word that no link gives again
function Link:unique()
  self.serial = self.serial + 1
  return self.id .. "-" .. self.serial
end

---@private
---@param summary string
---@return string
function Link:explain(summary)
  local fault = ffi.string(C.nats_link_fault(self.handle)):gsub("^%(.-%): ", "")
  return summary:format(self.name) .. (fault ~= "" and ": " .. fault or "")
end

---Raises if it never can.
---@return string? cause why it could not, this time
function Link:connect()
  if self.state == "connected" then return nil end
  if self.handle == nil then errors.raise("io", "NATS needs the library libnats, which is not installed") end
  if self.state == "new" then
    local settings, anchors = server.settings(self.url)
    self.state, self.anchors = "connecting", anchors
    in_flight:add(1)
    C.nats_link_connect(self.handle, settings)
  end
  if self.state == "connecting" then self.changed:wait "connecting to NATS" end
  if self.state == "refused" then error(errors.bare("io", self:explain "cannot connect to %s")) end
  return self.state ~= "connected" and self:explain "cannot reach %s" or nil
end

---@param subscription table
local function unsubscribe(subscription)
  if subscription.handle ~= nil then C.nats_link_unsubscribe(subscription.handle) end
  subscription.handle = nil
end

---The subscription begins once the link has connected, and outlasts reconnections.
---@param subject string
---@param receive eddy.NatsReceiver
---@return fun() unsubscribe
function Link:subscribe(subject, receive)
  self.serial = self.serial + 1
  local number, subscription = self.serial, { subject = subject, receive = receive }
  self.subscriptions[number] = subscription
  if self.state == "connected" then subscription.handle = C.nats_link_subscribe(self.handle, subject, number) end
  return function()
    self.subscriptions[number] = nil
    unsubscribe(subscription)
  end
end

---Sends a message that may be lost.
---@param subject string
---@param body string
---@param reply? string
---@return boolean was_sent
function Link:publish(subject, body, reply)
  return self.state == "connected"
    and C.nats_link_publish(self.handle, subject, reply, body, #body, nil, nil) == C.NATS_LINK_SENT
end

---Waits for the signal as for a reply, and so no longer than the connection or the patience lasts.
---@param signal eddy.Signal
function Link:await(signal)
  self.listeners[signal] = true
  in_flight:add(1)
  pcall(signal.wait, signal, "a reply from NATS", lifecycle.reached.release and LAST_PATIENCE_MS or PATIENCE_MS)
  self.listeners[signal] = nil
  in_flight:add(-1)
end

---@param round eddy.NatsRound
local function check_patience(round)
  local left_ms = round.heard_at + (lifecycle.reached.release and LAST_PATIENCE_MS or PATIENCE_MS) - clock.real()
  round.alarm = left_ms > 0 and clock.alarm(left_ms, check_patience, round, true)
  if not round.alarm then finish(round) end
end

---@private
---@param requests eddy.NatsRequest[]
---@param round eddy.NatsRound
---@return integer outcome an `enum nats_outcome`
function Link:send(requests, round)
  for _, request in ipairs(requests) do
    local body, reply = request.body, nil
    if not request.is_unanswered then
      request.ticket, request.round, request.answer, round.left = self.requests:add(request), round, nil, round.left + 1
      reply = ("%s%d"):format(self.inbox, request.ticket)
    end
    local outcome = C.nats_link_publish(self.handle, request.subject, reply, body, #body, request.id, request.after)
    if outcome ~= C.NATS_LINK_SENT then return outcome end
  end
  return C.NATS_LINK_SENT
end

---nats.c does not reconnect after an error from the server, such as "maximum connections exceeded".
---@private
---@return string cause
function Link:start_again()
  local cause = self:explain "%s has closed the connection"
  self:close()
  self.state = "new"
  return cause
end

---Sends the requests in order, and waits for their answers. Raises if no try could ever succeed.
---@param requests eddy.NatsRequest[] at least one asks for an answer
---@param is_routine? boolean the process may end meanwhile
---@return string? cause set unless each has its answer
function Link:exchange(requests, is_routine)
  local unreachable = self:connect()
  if unreachable then return unreachable end
  local waiter = fiber.prepare "a request to NATS"
  local round = { waiter = waiter, left = 0, heard_at = clock.real(), alarm = false }
  local outcome, ok, err = self:send(requests, round), true, nil
  if outcome == C.NATS_LINK_SENT then
    local weight = is_routine and 0 or 1
    self.rounds[round] = true
    in_flight:add(weight)
    -- Not at once: the process may have been frozen while it sent, and only a fiber that waits can be woken.
    round.alarm = clock.alarm(LAST_PATIENCE_MS, check_patience, round, true)
    ok, err = pcall(fiber.suspend, waiter, function() round.waiter = false end)
    self.rounds[round] = nil
    in_flight:add(-weight)
    if round.alarm then clock.clear(round.alarm) end
  end
  for index = 1, round.left > 0 and #requests or 0 do
    self.requests:remove(requests[index].ticket or 0)
  end
  if not ok then error(err) end
  if outcome == C.NATS_LINK_CLOSED then return self:start_again() end
  if outcome == C.NATS_LINK_TOO_LARGE then errors.raise("full", "%s takes no message so large", self.name) end
  if outcome == C.NATS_LINK_DOWN then return "the connection to " .. self.name .. " was lost" end
  return round.cause or round.left > 0 and self:explain "%s does not answer" or nil
end

---@package
function Link:close()
  for _, subscription in pairs(self.subscriptions) do
    unsubscribe(subscription)
  end
  if self.state == "connected" then C.nats_link_close(self.handle) end
end

---An attempt to connect cannot be cut short, and ends by itself.
local function count_connecting_as_progress()
  for _, link in pairs(links) do
    if link.state == "connecting" then watchdog.note_progress() end
  end
  clock.alarm(LAST_PATIENCE_MS, count_connecting_as_progress, nil, true)
end

lifecycle.on("release", function()
  count_connecting_as_progress()
  for _, link in pairs(links) do
    for round in pairs(link.rounds) do
      if round.alarm then clock.clear(round.alarm) end
      check_patience(round)
    end
    clock.alarm(LAST_PATIENCE_MS, link.wake_listeners, link, true)
  end
end)

lifecycle.on("exit", function()
  for _, link in pairs(links) do
    link:close()
    watchdog.note_progress()
  end
end)

return Link
