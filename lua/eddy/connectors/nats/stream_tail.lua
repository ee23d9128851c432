-- Notices when a crash of NATS has taken the last messages of a consumer's stream. The server then gives their
-- sequences to new messages, which a consumer that is past them would skip in silence.
--
-- A sequence has been used again if its message is younger than a later message that was seen before the crash.
local clock = require "eddy.runtime.clock"

-- A leader that has just been chosen may lack the last messages for a moment.
local CONFIRM_MS = 1000
-- How far back to read again if the loss happened while this process was not running, so that its extent is unknown.
local UNKNOWN_LOSS_MS = 10 * 60 * 1000

---@class eddy.StreamTail
---@field lost_from integer|false the first sequence that has been found lost
---@field private consumer eddy.NatsConsumer
---@field private sequence integer the highest that the stream is known to have reached
---@field private time number no message up to that sequence was stored later
---@field private checked integer|false the link's `interruptions` when the stream was last found whole
---@field private short_since number|false
local StreamTail = {}
StreamTail.__index = StreamTail

---@param consumer eddy.NatsConsumer
---@return eddy.StreamTail
function StreamTail.new(consumer)
  return setmetatable(
    { consumer = consumer, sequence = 0, time = 0, checked = false, short_since = false, lost_from = false },
    StreamTail
  )
end

---@param message eddy.StoredMessage one that arrived while `is_checked` was true
function StreamTail:note(message)
  self.sequence, self.time = math.max(self.sequence, message.sequence), math.max(self.time, message.time)
end

---@return boolean # whether the servers have been steady since the last check
function StreamTail:is_checked() return self.checked == self.consumer.jetstream.link.interruptions end

---Its sequence may be another message's by now, which an acknowledgement would make a work queue delete unread.
---@param sequence integer
---@return boolean
function StreamTail:is_lost(sequence) return self.lost_from and sequence >= self.lost_from end

---One try, which does nothing unless the servers have been interrupted. If it sets `lost_from`, `recover` is due.
---@param jetstream eddy.JetStream
---@return string? cause
---@return integer? delivered how far the consumer had delivered, if this was a check after an interruption
function StreamTail:try_check(jetstream)
  if self.lost_from or self:is_checked() then return nil end
  local consumer, interruptions = self.consumer, jetstream.link.interruptions
  local delivered = consumer:info(jetstream).delivered
  local state = jetstream:info("STREAM.INFO." .. consumer.stream).state
  local last, last_time = state.last_seq, jetstream.read_time(state.last_ts)
  local reached = math.max(self.sequence, delivered and delivered.consumer_seq > 0 and delivered.stream_seq or 0)
  local lost_from =
    jetstream:find_first_after(consumer.stream, consumer.subject, self.time, math.min(self.sequence, last))
  if not lost_from and last < reached then
    self.short_since = self.short_since or clock.real()
    if clock.real() - self.short_since < CONFIRM_MS then return "its stream lacks messages that it had before" end
    local time = self.checked and self.time or last_time - UNKNOWN_LOSS_MS
    lost_from = jetstream:find_first_after(consumer.stream, consumer.subject, time, last) or last + 1
  end
  if interruptions ~= jetstream.link.interruptions then return self:try_check(jetstream) end
  self.short_since = false
  self.lost_from = lost_from or false
  if lost_from then return nil end
  local is_after_interruption = self.checked and self.checked ~= interruptions
  self.checked, self.sequence, self.time = interruptions, last, math.max(self.time, last_time)
  return nil, is_after_interruption and delivered and delivered.stream_seq or nil
end

---Says what has happened, and has the consumer go on from the loss, or from what it has not acknowledged before that.
---@param description? string for the new consumer
---@param settled? integer how far the messages are known to be settled, if the consumer may have forgotten that
function StreamTail:recover(description, settled)
  local consumer = self.consumer
  local floor = consumer:info().ack_floor or { stream_seq = 0 }
  local sequence = math.min(self.lost_from --[[@as integer]], math.max(floor.stream_seq, settled or 0) + 1)
  local text = "%s: NATS has lost the end of stream %s, as in a crash; reading goes on from message %d"
  require("eddy.runtime.log").warn(text:format(consumer.jetstream.name, consumer.stream, sequence))
  consumer:rewind(sequence, description)
  self.sequence, self.checked, self.lost_from = 0, false, false
end

return StreamTail
