-- A durable pull consumer of JetStream: finding or making it, pulling from it, and answering for its messages.
local JetStream = require "eddy.connectors.nats.jetstream"
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local names = require "eddy.connectors.nats.names"
local streams = require "eddy.connectors.nats.streams"
local wait = require "eddy.runtime.wait"

local CODES = JetStream.CODES
local NS_A_MS, MOST_PENDING = 1e6, 1000000
-- A pull cannot be called off without losing what is on its way, so a shutdown waits for this long.
local LONG_PULL_MS = 250
local PULL_BYTES, NO_MESSAGES, PULL_ENDED = 2 * 1024 * 1024, 404, 408
local MISSING = { [CODES.NO_CONSUMER] = true, [CODES.NO_STREAM] = true }

---@class eddy.NatsDelivery: eddy.StoredMessage
---@field number integer among all of the consumer's deliveries
---@field count integer how often it has been delivered
---@field reply string where to answer for it

---@class eddy.WantedConsumer
---@field name string
---@field lease_ms? number
---@field default_lease_ms number
---@field is_leased? boolean a message that it has not handed on comes again only if it is delivered again

---@class eddy.NatsConsumer
---@field jetstream eddy.JetStream
---@field subject string
---@field stream string
---@field retention string the stream's
---@field name string
---@field config table|false the server's; false until it has been found, and again once it may be gone
---@field lease_ms number
---@field has_more boolean when the last message was sent
---@field private wanted eddy.WantedConsumer
---@field private inbox string
---@field private unsubscribe fun()
---@field private arrived eddy.NatsDelivery[]
---@field private interruptions integer the link's, when those arrived
---@field private pull_reply string
---@field private pull_count integer
---@field private pull_status integer|false
---@field private pull_fault string?
---@field private changed eddy.Signal
local Consumer = {}
Consumer.__index = Consumer

---@param jetstream eddy.JetStream
---@param subject string
---@param wanted eddy.WantedConsumer
---@return eddy.NatsConsumer
function Consumer.new(jetstream, subject, wanted)
  local self = setmetatable({
    jetstream = jetstream,
    subject = subject,
    wanted = wanted,
    inbox = "_INBOX." .. jetstream.link:unique() .. ".",
    lease_ms = wanted.lease_ms or wanted.default_lease_ms,
    arrived = {},
    interruptions = 0,
    has_more = false,
    pull_count = 0,
    changed = wait.signal(),
    config = false,
  }, Consumer)
  self.unsubscribe = jetstream.link:subscribe(self.inbox .. "*", function(...) self:receive(...) end)
  return self
end

---@param jetstream? eddy.JetStream default: its own
---@return table # JetStream's, which has `error` if there is no such consumer
function Consumer:info(jetstream)
  return (jetstream or self.jetstream):info(("CONSUMER.INFO.%s.%s"):format(self.stream, self.name), nil, MISSING)
end

---The subject that each consumer of this process is for, since two sources of one loop may open at once.
---@type table<string, string>
local subjects = {}

---@private
---@return table? config of the one that exists
function Consumer:choose_name()
  self.name = names.word(self.wanted.name)
  local config, place = self:info().config, self.stream .. "." .. self.name
  local filter = config
    and (config.filter_subjects and table.concat(config.filter_subjects, " ") or config.filter_subject)
  subjects[place] = config and (filter or self.subject) or subjects[place] or self.subject
  if subjects[place] == self.subject then return config end
  self.name = self.name .. "-" .. names.digest(self.subject)
  return self:info().config
end

---Makes or changes the consumer.
---@private
---@param config table
function Consumer:save(config)
  local operation = ("CONSUMER.DURABLE.CREATE.%s.%s"):format(self.stream, config.durable_name)
  local request = { stream_name = self.stream, config = config }
  local answer = self.jetstream:call(operation, request, CODES.TOO_MANY_PENDING)
  if answer.error then
    config.max_ack_pending = tonumber(answer.error.description:match "%d+$")
    answer = self.jetstream:call(operation, request)
  end
  self.config = answer.config
end

---Makes the stream and the consumer if they are missing. Of one that exists it changes only a lease that was asked for.
---@param description? string for one that it makes
---@param may_make? fun(): boolean asked at the last moment; after false, `config` stays false
function Consumer:find(description, may_make)
  if self.config then return end
  local stream = streams.find(self.jetstream, self.subject)
  self.stream, self.retention = stream.name, stream.retention
  local found = self:choose_name()
  if not found and may_make and not may_make() then return end
  local config = found
    or {
      durable_name = self.name,
      description = description,
      filter_subject = self.subject,
      ack_policy = "explicit",
      max_ack_pending = MOST_PENDING,
    }
  if config.deliver_subject or config.ack_policy ~= "explicit" then
    local fault = "%s: the consumer %s exists, and is not a pull consumer with explicit acknowledgements"
    error(errors.bare("invalid", fault:format(self.jetstream.name, self.name)))
  end
  self.lease_ms = self.wanted.lease_ms or found and found.ack_wait / NS_A_MS or self.wanted.default_lease_ms
  local ack_wait = math.floor(self.lease_ms * NS_A_MS + 0.5)
  if config.ack_wait == ack_wait then
    self.config = config
  else
    config.ack_wait = ack_wait
    self:save(config)
  end
end

---Has the next `find` look for it again.
function Consumer:forget() self.config = false end

---Replaces the consumer with one that begins at a sequence, since JetStream cannot move a consumer back.
---@param sequence integer
---@param description? string
function Consumer:rewind(sequence, description)
  local config, name = assert(self.config), self.name
  ---@cast config table
  local function delete(which)
    self.jetstream:call(("CONSUMER.DELETE.%s.%s"):format(self.stream, which), nil, CODES.NO_CONSUMER)
  end
  -- A stream that is not kept by limits has no acknowledged messages, and allows no other start.
  local is_partial = self.retention == "limits" and sequence > 1
  config.deliver_policy, config.opt_start_seq =
    is_partial and "by_start_sequence" or "all", is_partial and sequence or nil
  config.name, config.opt_start_time, config.description = nil, nil, description or config.description
  -- A stream that is kept by interest would drop its messages while it has no consumer.
  local stand_in = self.retention == "interest" and name .. "-rewinding"
  if stand_in then self:save { durable_name = stand_in, filter_subject = self.subject, ack_policy = "explicit" } end
  delete(name)
  self:save(config)
  if stand_in then delete(stand_in) end
  self.arrived = {}
end

---A message from before an interruption may have been lost since, and its acknowledgement would settle another.
---@private
function Consumer:drop_stale()
  local link = self.jetstream.link
  if self.interruptions == link.interruptions then return end
  for _, delivery in ipairs(self.wanted.is_leased and self.arrived or {}) do
    link:publish(delivery.reply, "-NAK")
  end
  self.arrived, self.interruptions = {}, link.interruptions
end

-- A reply subject has 9 tokens. In its newer form it has two more before the stream, and may have more at its end.
local NUMBERS = "(%d+)%.(%d+)%.(%d+)%.(%d+)%d%d%d%d%d%d%.(%d+)"
local OLD_REPLY = "^%$JS%.ACK%.[^.]*%.[^.]*%." .. NUMBERS .. "$"
local NEW_REPLY = "^%$JS%.ACK%.[^.]*%.[^.]*%.[^.]*%.[^.]*%." .. NUMBERS

---@package
---@type fun(self: eddy.NatsConsumer, body: string, subject: string, reply: string, status: integer, headers: string)
function Consumer:receive(body, subject, reply, status, headers)
  local count, sequence, number, time, left = reply:match(OLD_REPLY)
  if not count then
    count, sequence, number, time, left = reply:match(NEW_REPLY)
  end
  if count then
    self:drop_stale()
    self.arrived[#self.arrived + 1] = {
      sequence = sequence + 0,
      number = number + 0,
      count = count + 0,
      time = time + 0,
      reply = reply,
      subject = subject,
      headers = headers,
      body = body,
    }
    self.has_more = left ~= "0"
  elseif subject == self.pull_reply then
    self.pull_status, self.pull_fault = status, headers:match "Description: ([^\r]*)"
  end
  if self.pull_status or #self.arrived >= self.pull_count then self.changed:notify() end
end

---@param wanted number
---@param limit? number the consumer's, where 0 means none
---@return number
local function within(wanted, limit) return limit and limit > 0 and math.min(wanted, limit) or wanted end

---One try. It may bring nothing although messages wait, if the consumer has too many unacknowledged.
---@param count integer
---@param lingers boolean wait a little if there is none
---@param has_no_byte_limit? boolean
---@return string? cause
---@return eddy.NatsDelivery[]? deliveries
function Consumer:try_pull(count, lingers, has_no_byte_limit)
  local link, config = self.jetstream.link, assert(self.config)
  ---@cast config table
  self.pull_reply, self.pull_count, self.pull_status =
    self.inbox .. link:unique(), within(count, config.max_batch), false
  -- With no expiry, a pull would get no answer while the consumer is at its limit of unacknowledged messages.
  local may_be_at_limit = within(MOST_PENDING, config.max_ack_pending) < MOST_PENDING
  local expires_ms = (lingers and clock.idle_pause_ms == 0 or may_be_at_limit) and LONG_PULL_MS or 0
  local request = ('{"batch":%d,"max_bytes":%d,"no_wait":true,"expires":%d}'):format(
    self.pull_count,
    has_no_byte_limit and 0 or within(math.max(PULL_BYTES, 2 * link.most_bytes), config.max_bytes),
    within(expires_ms * NS_A_MS, config.max_expires)
  )
  local subject = ("$JS.API.CONSUMER.MSG.NEXT.%s.%s"):format(self.stream, self.name)
  if #self.arrived == 0 and link:publish(subject, request, self.pull_reply) then link:await(self.changed) end
  local has_any, status = #self.arrived > 0, self.pull_status
  self:drop_stale()
  local arrived = self.arrived
  self.arrived = {}
  if has_any or status == NO_MESSAGES or status == PULL_ENDED then return nil, arrived end
  local fault = status and self.pull_fault
  if fault == "Message Size Exceeds MaxBytes" and not has_no_byte_limit then return self:try_pull(1, false, true) end
  self:forget()
  link:note_interruption()
  return fault and "the consumer says: " .. fault or "the consumer does not answer"
end

---@param message eddy.StoredMessage one that this consumer has delivered before, and that was read from the stream
---@return eddy.NatsDelivery
function Consumer:adopt(message)
  local delivery = message --[[@as eddy.NatsDelivery]]
  -- The server looks a pending message up by its sequence alone.
  delivery.reply = ("$JS.ACK.%s.%s.1.%d.0.0.0"):format(self.stream, self.name, message.sequence)
  return delivery
end

---Sends the answers, and waits until the server has them. It takes a connection's messages in order, so its word on the
---last stands for all.
---@param jetstream eddy.JetStream unlike a pull, an answer is worth waiting for in a drain
---@param answers eddy.NatsRequest[]
---@return string? cause
function Consumer:try_answer(jetstream, answers)
  if #answers == 0 then return nil end
  for index, answer in ipairs(answers) do
    answer.is_unanswered = index < #answers
  end
  local cause = jetstream:exchange(answers)
  -- Nobody would ever answer for a consumer that has been deleted.
  return cause and not self:info(jetstream).error and cause or nil
end

function Consumer:close() self.unsubscribe() end

return Consumer
