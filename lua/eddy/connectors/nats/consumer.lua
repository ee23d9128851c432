-- A durable pull consumer of JetStream: finding or making it, pulling from it, and answering for its messages.
local JetStream = require "eddy.connectors.nats.jetstream"
local cell = require "eddy.runtime.cell"
local errors = require "eddy.base.errors"
local names = require "eddy.connectors.nats.names"
local wait = require "eddy.runtime.wait"

local NS_A_MS, MOST_PENDING = 1e6, 1000000
-- A pull cannot be called off without losing what is on its way, so a shutdown waits for this long.
local LONG_PULL_MS = 250
local PULL_BYTES, NO_MESSAGES, PULL_ENDED, CONFLICT = 8 * 1024 * 1024, 404, 408, 409

---@class eddy.NatsDelivery
---@field sequence integer in the stream
---@field number integer among all of the consumer's deliveries
---@field count integer how often it has been delivered
---@field reply string where to answer for it
---@field body string
---@field is_settled? boolean
---@field is_given_back? boolean

---@class eddy.NatsConsumer
---@field jetstream eddy.JetStream
---@field subject string
---@field stream string
---@field name string
---@field lease_ms number
---@field has_more boolean when the last message was sent
---@field private wanted { name: string, lease_ms?: number, default_lease_ms: number }
---@field private most_pulled integer
---@field private inbox string
---@field private unsubscribe fun()|false
---@field private arrived eddy.NatsDelivery[]
---@field private pull_reply string
---@field private pull_count integer
---@field private pull_status integer|false
---@field private changed eddy.Signal
---@field private is_found boolean
local Consumer = {}
Consumer.__index = Consumer

---@param jetstream eddy.JetStream
---@param subject string
---@param wanted { name: string, lease_ms?: number, default_lease_ms: number }
---@return eddy.NatsConsumer
function Consumer.new(jetstream, subject, wanted)
  return setmetatable({
    jetstream = jetstream,
    subject = subject,
    wanted = wanted,
    inbox = "_INBOX." .. jetstream.link:unique() .. ".",
    lease_ms = wanted.lease_ms or wanted.default_lease_ms,
    unsubscribe = false,
    arrived = {},
    has_more = false,
    pull_count = 0,
    changed = wait.signal(),
    is_found = false,
  }, Consumer)
end

---@param jetstream? eddy.JetStream default: its own
---@return table # JetStream's, which has `error` if there is no such consumer
function Consumer:info(jetstream)
  local operation, codes = ("CONSUMER.INFO.%s.%s"):format(self.stream, self.name), JetStream.CODES
  return (jetstream or self.jetstream):call(operation, nil, codes.NO_CONSUMER, codes.NO_STREAM)
end

---The subject that each consumer of this process is for, since two sources of one loop may open at once.
---@type table<string, string>
local subjects = {}

---@private
---@return table? config of the one that exists
function Consumer:choose_name()
  self.name = names.word(self.wanted.name)
  local config, place = self:info().config, self.stream .. "." .. self.name
  subjects[place] = config and (config.filter_subject or self.subject) or subjects[place] or self.subject
  if subjects[place] == self.subject then return config end
  self.name = self.name .. "-" .. names.digest(self.subject)
  return self:info().config
end

---Makes the stream and the consumer if they are missing. Of one that exists it changes only a lease that was asked for.
function Consumer:find()
  if self.is_found then return end
  self.stream = self.jetstream:stream_for(self.subject)
  local found = self:choose_name()
  local config = found
    or {
      durable_name = self.name,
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
  if config.ack_wait ~= ack_wait then
    config.ack_wait = ack_wait
    local operation = ("CONSUMER.DURABLE.CREATE.%s.%s"):format(self.stream, self.name)
    self.jetstream:call(operation, { stream_name = self.stream, config = config })
  end
  self.most_pulled, self.is_found = config.max_batch or math.huge, true
  self.unsubscribe = self.unsubscribe
    or self.jetstream.link:subscribe(self.inbox .. "*", function(...) self:receive(...) end)
end

---@private
---@param body string
---@param subject string
---@param reply string
---@param status integer
function Consumer:receive(body, subject, reply, status)
  local count, sequence, number, left = reply:match "^%$JS%.ACK%.[^.]*%.[^.]*%.(%d+)%.(%d+)%.(%d+)%.%d+%.(%d+)$"
  if count then
    self.arrived[#self.arrived + 1] =
      { sequence = sequence + 0, number = number + 0, count = count + 0, reply = reply, body = body }
    self.has_more = left ~= "0"
  elseif subject == self.pull_reply then
    self.pull_status = status
  end
  if self.pull_status or #self.arrived >= self.pull_count then self.changed:notify() end
end

---@private
---@param count integer
---@param lingers boolean
---@return string? cause
function Consumer:try_pull(count, lingers)
  self:find()
  local link = self.jetstream.link
  self.pull_reply, self.pull_count, self.pull_status =
    self.inbox .. link:unique(), math.min(count, self.most_pulled), false
  local request = ('{"batch":%d,"max_bytes":%d,"no_wait":true,"expires":%d}'):format(
    self.pull_count,
    math.max(PULL_BYTES, 2 * link.most_bytes),
    lingers and not cell.is_virtual and LONG_PULL_MS * NS_A_MS or 0
  )
  if link:publish(("$JS.API.CONSUMER.MSG.NEXT.%s.%s"):format(self.stream, self.name), request, self.pull_reply) then
    link:await(self.changed)
  end
  if #self.arrived > 0 or self.pull_status == NO_MESSAGES or self.pull_status == PULL_ENDED then return nil end
  self.is_found = false
  return self.pull_status == CONFLICT and "the consumer refuses to be pulled from" or "the consumer does not answer"
end

---@param count integer
---@param lingers boolean wait a little if there is none
---@return eddy.NatsDelivery[]
function Consumer:pull(count, lingers)
  if #self.arrived == 0 then self.jetstream:persist(function() return self:try_pull(count, lingers) end) end
  local arrived = self.arrived
  self.arrived = {}
  return arrived
end

---A message that was read from the stream, and that this consumer has delivered to someone before.
---@param message eddy.StoredMessage
---@return eddy.NatsDelivery
function Consumer:adopt(message)
  -- The server looks a pending message up by its sequence alone.
  local reply = ("$JS.ACK.%s.%s.1.%d.0.0.0"):format(self.stream, self.name, message.sequence)
  return { sequence = message.sequence, number = 0, count = 1, reply = reply, body = message.body }
end

function Consumer:close()
  if self.unsubscribe then self.unsubscribe() end
end

return Consumer
