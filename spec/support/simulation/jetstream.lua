-- A model of a NATS server with JetStream, with the faults that real ones have. A crash may lose what each stream and
-- consumer has had since the last `sync`, undo removals, and give the sequences of removed messages out again.
local bytes = require "eddy.base.bytes"
local json = require "eddy.json"

local EPOCH_MS = 1800000000000

local Server = { EPOCH_MS = EPOCH_MS }
Server.__index = Server

function Server.new(world)
  return setmetatable({ world = world, streams = {}, listed = {}, subscriptions = {}, is_up = true, runs = 1 }, Server)
end

-- Only a last token may be a wildcard.
local function matches(filter, subject)
  local last = filter:byte(-1)
  return filter == subject or (last == 42 or last == 62) and subject:sub(1, #filter - 1) == filter:sub(1, -2)
end

local function fault(code, err_code, description)
  return json.encode { error = { code = code, err_code = err_code, description = description } }
end

local NO_STREAM, NO_CONSUMER = fault(404, 10059, "stream not found"), fault(404, 10014, "consumer not found")
local NO_MESSAGE, WRONG_SEQUENCE = fault(404, 10037, "no message found"), fault(400, 10071, "wrong last sequence")

function Server:timestamp(ms)
  ms = EPOCH_MS + math.floor(ms or self.world.now)
  return ("2027-01-15T08:%02d:%02d.%03dZ"):format(
    math.floor((ms - EPOCH_MS) / 60000),
    math.floor(ms / 1000) % 60,
    ms % 1000
  )
end

local function next_message(stream, filter, from)
  for sequence = math.max(from, 1), stream.last do
    local message = stream.messages[sequence]
    if not message.is_removed and matches(filter, message.subject) then return message end
  end
end

local function last_message(stream, subject)
  for sequence = stream.last, 1, -1 do
    local message = stream.messages[sequence]
    if not message.is_removed and message.subject == subject then return message end
  end
end

function Server:stream_for(subject)
  for _, stream in ipairs(self.listed) do
    if matches(stream.config.subjects[1], subject) then return stream end
  end
end

-- Gives whether anyone listens.
function Server:send(subject, body, reply, status)
  local is_heard = false
  for _, subscription in ipairs(self.subscriptions) do
    if matches(subscription.subject, subject) then
      is_heard = true
      subscription.link:arrive(subscription, body, subject, reply, status)
    end
  end
  return is_heard
end

function Server:store(stream, subject, body, id, after)
  if id and stream.ids[id] then return json.encode { seq = stream.ids[id], duplicate = true } end
  local is_bucket = stream.config.max_msgs_per_subject == 1
  local last = (after or is_bucket) and last_message(stream, subject)
  -- As 2.10 does, it remembers the id of a message that it then does not store.
  if id then stream.ids[id] = 0 end
  if after and tonumber(after) ~= (last and last.sequence or 0) then return WRONG_SEQUENCE end
  if id and self.is_faulty and self.world:chance(0.01) then return nil end
  if last and is_bucket then last.is_removed = self.world.now end
  stream.last = stream.last + 1
  stream.messages[stream.last] =
    { sequence = stream.last, subject = subject, body = body, time = self.world.now, id = id }
  if id then stream.ids[id] = stream.last end
  -- A partition has been given up, so no process holds its state.
  if is_bucket and body == "{}" then self:sync() end
  if stream.consumer then self:serve(stream) end
  return ('{"stream":"s","seq":%d}'):format(stream.last)
end

function Server:deliver(stream, consumer, message)
  local pull, count = consumer.pull, (consumer.pending[message.sequence] or { count = 0 }).count + 1
  consumer.number, consumer.delivered = consumer.number + 1, math.max(consumer.delivered, message.sequence)
  consumer.pending[message.sequence] = { count = count, due = self.world.now + consumer.config.ack_wait / 1e6 }
  local left = next_message(stream, consumer.config.filter_subject, consumer.delivered + 1) and 1 or 0
  local time = ("%d000000"):format(EPOCH_MS + math.floor(message.time))
  local reply = ("$JS.ACK.%s.c.%d.%d.%d.%s.%d"):format(
    stream.config.name,
    count,
    message.sequence,
    consumer.number,
    time,
    left
  )
  pull.left, pull.has_had = pull.left - 1, true
  for _, subscription in ipairs(self.subscriptions) do
    if matches(subscription.subject, pull.reply) then
      subscription.link:arrive(subscription, message.body, message.subject, reply)
    end
  end
end

function Server:serve(stream)
  local consumer = stream.consumer
  local pull = consumer.pull
  if not pull then return end
  for sequence = 1, math.min(consumer.delivered, stream.last) do
    local pending = consumer.pending[sequence]
    if pending and pending.due <= self.world.now and pull.left > 0 then
      self:deliver(stream, consumer, stream.messages[sequence])
    end
  end
  while pull.left > 0 do
    local message = next_message(stream, consumer.config.filter_subject, consumer.delivered + 1)
    if not message then break end
    self:deliver(stream, consumer, message)
  end
  if not pull.has_had and self.world.now < pull.until_ms then return end
  consumer.pull = nil
  self:send(pull.reply, "", nil, 408)
end

local function info_of(consumer)
  local floor, pending = consumer.delivered, 0
  for sequence in next, consumer.pending do
    floor, pending = math.min(floor, sequence - 1), pending + 1
  end
  return json.encode {
    config = consumer.config,
    created = consumer.created,
    delivered = { stream_seq = consumer.delivered, consumer_seq = consumer.number },
    ack_floor = { stream_seq = floor },
    num_ack_pending = pending,
  }
end

local API = {}

API["STREAM.CREATE"] = function(self, stream, given)
  if stream then return "{}" end
  self.streams[given.name] = { config = given, messages = {}, last = 0, synced = 0, ids = {} }
  self.listed[#self.listed + 1] = self.streams[given.name]
  return "{}"
end

API["STREAM.INFO"] = function(self, stream, given)
  local subjects, last = nil, stream.messages[stream.last]
  for sequence = 1, given.subjects_filter and stream.last or 0 do
    local message = stream.messages[sequence]
    if not message.is_removed then
      subjects = subjects or {}
      subjects[message.subject] = 1
    end
  end
  local state = { last_seq = stream.last, last_ts = last and self:timestamp(last.time), subjects = subjects }
  return json.encode { config = stream.config, state = state }
end

API["STREAM.MSG.GET"] = function(self, stream, given)
  local found = given.last_by_subj and last_message(stream, given.last_by_subj)
    or given.next_by_subj and next_message(stream, given.next_by_subj, given.seq)
  if not found then return NO_MESSAGE end
  local text = '{"message":{"seq":%d,"subject":"%s","time":"%s","data":"%s"}}'
  found.answer = found.answer
    or text:format(found.sequence, found.subject, self:timestamp(found.time), bytes.base64(found.body))
  return found.answer
end

API["STREAM.PURGE"] = function(self, stream, given)
  for sequence = 1, math.min(given.seq - 1, stream.last) do
    local message = stream.messages[sequence]
    if message.subject == given.filter then message.is_removed = message.is_removed or self.world.now end
  end
end

API["CONSUMER.INFO"] = function(_, stream) return stream.consumer and info_of(stream.consumer) or NO_CONSUMER end

API["CONSUMER.DELETE"] = function(_, stream)
  stream.consumer = nil
  return "{}"
end

API["CONSUMER.DURABLE.CREATE"] = function(self, stream, given)
  local delivered = (given.config.opt_start_seq or 1) - 1
  given.config.deliver_policy = given.config.deliver_policy or "all"
  stream.consumer = stream.consumer or { created = self:timestamp(), delivered = delivered, number = 0, pending = {} }
  stream.consumer.config = given.config
  return info_of(stream.consumer)
end

API["CONSUMER.MSG.NEXT"] = function(self, stream, given, reply)
  local consumer, wait_ms = stream.consumer, given.expires / 1e6
  if not consumer then return end
  if consumer.pull then self:send(consumer.pull.reply, "", nil, 408) end
  consumer.pull = { reply = reply, left = self.world:between(1, 12), until_ms = self.world.now + wait_ms }
  self:serve(stream)
  self.world:after(wait_ms, function() return self.is_up and stream.consumer and self:serve(stream) end)
end

function Server:call(subject, body, reply)
  local given = body ~= "" and json.decode(body) or {}
  if subject == "$JS.API.STREAM.NAMES" then
    local stream = self:stream_for(given.subject)
    return json.encode { streams = stream and { stream.config.name } }
  end
  local operation, name = subject:match "^%$JS%.API%.([%u.]+)%.([^.]+)"
  local stream = self.streams[name]
  if not stream and operation ~= "STREAM.CREATE" then return NO_STREAM end
  return API[operation](self, stream, given, reply)
end

-- Gives the answer, if there is one now, and whether nobody listens on the subject.
function Server:handle(subject, body, reply, id, after)
  if subject:sub(1, 8) == "$JS.API." then return self:call(subject, body, reply) end
  local name, sequence = subject:match "^%$JS%.ACK%.([^.]+)%.[^.]+%.%d+%.(%d+)"
  local consumer = name and self.streams[name].consumer
  local pending = consumer and consumer.pending[sequence + 0]
  if pending and body == "+ACK" then consumer.pending[sequence + 0] = nil end
  if pending and body == "+WPI" then pending.due = self.world.now + consumer.config.ack_wait / 1e6 end
  if name then return consumer and "", not consumer end
  local stream = self:stream_for(subject)
  if stream then return self:store(stream, subject, body, id, after) end
  return nil, not self:send(subject, body, reply)
end

-- All that it has is on the disk from now on.
function Server:sync()
  self.synced_at = self.world.now
  for _, stream in ipairs(self.listed) do
    stream.synced = stream.last
    local consumer = stream.consumer
    if consumer then
      consumer.saved = { delivered = consumer.delivered, number = consumer.number, pending = {} }
      for sequence, pending in next, consumer.pending do
        consumer.saved.pending[sequence] = { count = pending.count, due = pending.due }
      end
    end
  end
end

function Server:crash(loses_tails)
  local world = self.world
  self.is_up, self.runs, self.subscriptions = false, self.runs + 1, {}
  for _, stream in ipairs(self.listed) do
    local undoes_removals, messages = world:chance(0.3), stream.messages
    if loses_tails and world:chance(0.7) then stream.last = world:between(stream.synced, stream.last) end
    for sequence = 1, stream.last do
      local removed_at = messages[sequence].is_removed
      if
        undoes_removals
        and removed_at
        and removed_at > (self.synced_at or 0)
        and stream.config.max_msgs_per_subject ~= 1
      then
        messages[sequence].is_removed = nil
      end
    end
    while stream.last > 0 and messages[stream.last].is_removed do
      stream.last = stream.last - 1
    end
    stream.ids = {}
    for sequence = 1, stream.last do
      if messages[sequence].id then stream.ids[messages[sequence].id] = sequence end
    end
    local consumer = stream.consumer
    if consumer and consumer.saved and world:chance(0.5) then
      consumer.delivered, consumer.number, consumer.pending =
        consumer.saved.delivered, consumer.saved.number, consumer.saved.pending
    end
    if consumer then consumer.pull = nil end
  end
  self:sync()
end

return Server
