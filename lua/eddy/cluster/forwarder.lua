-- Where a partitioned loop's events go once their key is known: to the inbox of the key's partition.
--
-- The events for one partition travel as one message, and the next leaves only once that is stored, so none overtakes.
-- The latest messages are kept until their inbox is empty, and sent again if a crash of NATS has taken them.
local Deque = require "eddy.base.deque"
local JetStream = require "eddy.connectors.nats.jetstream"
local assignment = require "eddy.cluster.assignment"
local bytes = require "eddy.base.bytes"
local errors = require "eddy.base.errors"
local format = require "eddy.cluster.inbox_format"
local settings = require "eddy.cluster.settings"
local wait = require "eddy.runtime.wait"

local STREAM, MOST_KEPT_BYTES = settings.inboxes.stream, 16 * 1024 * 1024
-- A message costs far more than an event, so under load the next round is given time to fill.
local BUSY_MESSAGES, GATHER_MS = 16, 15

---@class eddy.InboxRequest: eddy.NatsRequest
---@field number integer the partition's
---@field sequence? integer where it was stored

---@class eddy.InboxForwarder
---@field jetstream eddy.JetStream
---@field private reads eddy.JetStream
---@field private prefix string
---@field private news string
---@field sender string
---@field serials table<integer, integer> the last, by partition
---@field samples table<string, eddy.TimeSample>|false the last stored event of each input, if they are wanted
---@field private count number of the events that it has sent
---@field private unsent eddy.InboxRequest[]
---@field private kept eddy.Deque the requests that were stored last
---@field private kept_bytes integer
---@field private verified integer the link's `interruptions` when those were last known to be there
---@field private forwarding integer calls of `forward` in progress
---@field private is_busy boolean a `send` is in progress
---@field private changed eddy.Signal
local Forwarder = {}
Forwarder.__index = Forwarder

---@type table<string, eddy.InboxForwarder>
local forwarders = {}

---@param loop string its name
---@param sender? string default: a new one
---@return eddy.InboxForwarder
function Forwarder.new(loop, sender)
  local jetstream = JetStream.new(settings.url, ('an inbox of loop "%s"'):format(loop), "release")
  local prefix, news = format.subjects(loop)
  return setmetatable({
    jetstream = jetstream,
    reads = JetStream.new(settings.url, jetstream.name, "drain", { outage = jetstream.outage }),
    prefix = prefix,
    news = news,
    sender = sender or jetstream.link:unique(),
    samples = false,
    serials = {},
    count = 0,
    unsent = {},
    kept = Deque.new(),
    kept_bytes = 0,
    verified = 0,
    forwarding = 0,
    is_busy = false,
    changed = wait.signal(),
  }, Forwarder)
end

---@param loop string its name
---@return eddy.InboxForwarder # this process's
function Forwarder.of(loop)
  forwarders[loop] = forwarders[loop] or Forwarder.new(loop)
  return forwarders[loop]
end

---@return boolean # whether a `send` is due, to make sure that NATS still has the last messages
function Forwarder:is_doubtful()
  return not self.is_busy and self.kept.count > 0 and self.verified ~= self.jetstream.link.interruptions
end

---@return boolean # whether all that it has been given is known to be stored
function Forwarder:is_settled() return self.forwarding == 0 and not self.is_busy and not self:is_doubtful() end

---A stream loses only its end, so if the last message is there, all are. Otherwise the inboxes drop what they have had.
---@private
---@return string? cause
function Forwarder:try_verify()
  local interruptions, requests, last = self.jetstream.link.interruptions, {}, nil
  for index, request in (self.verified ~= interruptions and self.kept or Deque.new()):each() do
    requests[index], last = request, last and last.sequence > request.sequence and last or request
  end
  if last then
    local cause, found = self.jetstream:try_read(STREAM, last.subject, last.sequence - 1, 1)
    if cause then return cause end
    if not found[1] or found[1].body ~= last.body then
      self.unsent = table.move(self.unsent, 1, #self.unsent, #requests + 1, requests)
      self.kept, self.kept_bytes = Deque.new(), 0
    end
  end
  self.verified = interruptions
end

---@private
---@param request eddy.InboxRequest
function Forwarder:keep(request)
  self.kept:push(request)
  self.kept_bytes = self.kept_bytes + #request.body
  while self.kept_bytes > MOST_KEPT_BYTES do
    self.kept_bytes = self.kept_bytes - #self.kept:pop().body
  end
end

---Sends the first unsent message of each partition.
---@private
---@return string? cause
function Forwarder:try_round()
  local round, is_in_round, numbers, left = {}, {}, {}, {}
  for _, request in ipairs(self.unsent) do
    round[#round + 1] = not is_in_round[request.number] and request or nil
    is_in_round[request.number], request.answer = true, nil
  end
  local cause = self.jetstream:exchange(round)
  for _, request in ipairs(self.unsent) do
    local answer = request.answer and JetStream.read_answer(request.answer) or {}
    if answer.error or not answer.seq then
      left[#left + 1], cause = request, cause or answer.error and answer.error.description
    else
      request.sequence, numbers[#numbers + 1] = answer.seq, ("%d:%d"):format(request.number, answer.seq)
      self:keep(request)
    end
  end
  self.unsent = left
  if #numbers > 0 then self.jetstream.link:publish(self.news, table.concat(numbers, " ")) end
  return cause
end

---@private
function Forwarder:send_all()
  local jetstream = self.jetstream
  while #self.unsent > 0 or self.verified ~= jetstream.link.interruptions do
    jetstream:persist(function()
      local cause = self:try_verify()
      return cause or #self.unsent > 0 and self.verified == jetstream.link.interruptions and self:try_round() or nil
    end)
  end
end

---Returns once the requests, and all that were given before, are stored.
---@param requests eddy.InboxRequest[]
function Forwarder:send(requests)
  while self.is_busy do
    self.changed:wait "an inbox"
  end
  self.is_busy = true
  table.move(requests, 1, #requests, #self.unsent + 1, self.unsent)
  local ok, err = xpcall(self.send_all, errors.capture, self)
  self.is_busy = false
  self.changed:notify()
  if not ok then error(err) end
end

---Forgets the messages that their inboxes are through with.
---@param state table of the stream, with its `subjects`
---@param interruptions integer the link's, before that was asked for
function Forwarder:trim(state, interruptions)
  if self.verified ~= interruptions or interruptions ~= self.jetstream.link.interruptions then return end
  local kept = self.kept
  self.kept, self.kept_bytes = Deque.new(), 0
  for _, request in kept:each() do
    if request.sequence > state.last_seq or state.subjects and state.subjects[request.subject] then
      self:keep(request)
    end
  end
end

---Raises unless the line fits in a message.
---@param line table from `format.line`
---@param most_bytes number it is not larger than this as text
function Forwarder:check_size(line, most_bytes)
  local link = self.jetstream.link
  if not link.most_bytes then self.reads:connect() end
  local limit = link.most_bytes - format.HEAD_BYTES
  if most_bytes <= limit or #require("eddy.json").encode(line) <= limit then return end
  error(errors.permanent(errors.bare("full", ("the cluster takes events of up to %d bytes"):format(limit))))
end

---Returns once the lines are stored.
---@param lines string[] from `format.line`
---@return integer # how many messages they took
function Forwarder:send_lines(lines)
  local batches, open, requests = {}, {}, {}
  self.jetstream:connect()
  local most_bytes = self.jetstream.link.most_bytes - format.HEAD_BYTES
  for _, line in ipairs(lines) do
    local number = format.partition_of(line) --[[@as integer]]
    local batch = open[number]
    if not batch or batch.size + #line > most_bytes or #batch == format.MOST_LINES then
      batch = { number = number, size = 0 }
      open[number], batches[#batches + 1] = batch, batch
    end
    batch[#batch + 1], batch.size = line, batch.size + #line + 1
  end
  for index, batch in ipairs(batches) do
    local number = batch.number
    self.serials[number], self.count = (self.serials[number] or 0) + 1, self.count + #batch
    local body = format.write(self.sender, self.serials[number], self.count, batch)
    requests[index] = { number = number, subject = self.prefix .. number, body = body }
  end
  self:send(requests)
  return #requests
end

---Returns once what the intake has written is stored.
---@param text string
---@param pass_on fun(lines: string[]) takes the lines that are no events for an inbox
function Forwarder:forward(text, pass_on)
  if text == "" then return end
  self.forwarding = self.forwarding + 1
  assignment.await_joined()
  local lines, others = {}, {}
  for _, line in ipairs(bytes.split_lines(text)) do
    table.insert(format.partition_of(line) and lines or others, line)
  end
  if others[1] then pass_on(others) end
  local count = self:send_lines(lines)
  for input, sample in pairs(self.samples and format.last_events(lines) or {}) do
    self.samples[input] = sample
  end
  self.forwarding = self.forwarding - 1
  if count >= BUSY_MESSAGES then wait.sleep(GATHER_MS, "an inbox") end
end

return Forwarder
