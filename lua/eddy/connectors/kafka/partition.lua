-- One partition as a loop's input. The input lasts as long as the source, whoever owns the partition, so that event
-- time never takes a rebalance for silence. It has a new offset tracker each time that this process gets it.
local Offset = require "eddy.stream.offset"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local lease = require "eddy.stream.lease"
local lifecycle = require "eddy.runtime.lifecycle"
local messages = require "eddy.stream.messages"
local C = require("eddy.base.host").bind()

local EMPTY, LOADING, STALLED, ENDED = contract.EMPTY, contract.LOADING, contract.STALLED, contract.ENDED
-- Commits are 50 ms apart, and this many events may be taken meanwhile.
local MOST_UNSTORED = 65536

---@class eddy.KafkaPartition: eddy.Input, eddy.Log
---@field number integer
---@field is_owned boolean
---@field has_ended boolean
---@field tracker eddy.OffsetTracker|false
---@field next number the offset after the last piece; -1 for the partition's beginning
---@field first_end? number its end when the source was opened
---@field private consumer eddy.KafkaConsumer
---@field private restarts integer
---@field private committed number|false
---@field private end_offset number as the last survey has found it
---@field private is_at_end boolean as the last piece has
---@field private is_asked boolean
---@field private piece_count integer the events of the last piece
---@field private is_finishing boolean its tracker takes no more
---@field private is_stored boolean and will store no more
---@field private is_drained boolean
---@field private is_leaving boolean a rebalance or the source's end is taking it away
---@field private was_committed boolean its last tracker stored all that was settled
---@field private poisoned string[]
---@field private commit { offset: number, waiter: eddy.Fiber }|false
---@field private lag any its metric
local Partition = { settles = "offset", is_shared = true }
Partition.__index = Partition

---@param consumer eddy.KafkaConsumer
---@param number integer
---@return eddy.KafkaPartition
function Partition.new(consumer, number)
  local settings = consumer.settings
  return setmetatable({
    name = ("%s/%d"):format(settings.address, number),
    live = not settings.drains,
    defaults = consumer.defaults,
    is_standby = true,
    is_revoked = false,
    consumer = consumer,
    number = number,
    is_owned = false,
    tracker = false,
    next = -1,
    restarts = 0,
    committed = false,
    end_offset = 0,
    piece_count = 0,
    poisoned = {},
    commit = false,
    lag = require("eddy.metrics.registry").series("kafka_lag", consumer.group, tostring(number), settings.topic),
  }, Partition)
end

---Whether a piece is all that it waits for.
---@return boolean
function Partition:is_loading() return self.is_asked and not (self.is_at_end and self.next >= self.end_offset) end

---Brings the tracker's status, the request for a piece and the lag up to date.
function Partition:review()
  local consumer, tracker = self.consumer, self.tracker
  self.lag[0] = self.is_owned and self.committed and math.max(self.end_offset - self.committed, 0) or 0
  local is_reading = self.is_owned and not self.is_leaving and consumer:may_read()
  if not tracker and is_reading and not self.has_ended then tracker = self:begin() end
  if not tracker or self.is_finishing or self.is_drained then return end
  local is_read_up = self.is_at_end and self.next >= self.end_offset
  self.is_drained = is_reading and is_read_up and consumer.is_reachable and not self.live
  tracker:set_status(
    self.is_drained and ENDED
      or not (is_reading and consumer.is_reachable) and STALLED
      or is_read_up and EMPTY
      or LOADING
  )
  if self.is_asked or self.is_drained or not is_reading or tracker:count_untaken() > self.piece_count then return end
  local selection = consumer.intake.selection
  self.is_asked = true
  C.kafka_consumer_ask(consumer.handle, self.number, selection and selection.handle or nil)
end

Partition.on_consumed = Partition.review

---@private
---@return eddy.OffsetTracker
function Partition:begin()
  local tracker = Offset.new(self.consumer.intake, self, { name = self.name, most_unstored = MOST_UNSTORED })
  self.tracker, self.is_standby, self.is_finishing, self.is_stored, self.is_drained =
    tracker, false, false, false, false
  -- Otherwise a crash before its first commit would have it start somewhere else.
  if self.next >= 0 then tracker:skip_to(self:position_at(self.next)) end
  return tracker
end

---The group has given it to this process.
---@param start eddy.KafkaPosition unless its events in hand have stayed here, and reading goes on after them
---@param committed number|false
function Partition:assign(start, committed)
  local goes_on = self.tracker and not self.is_finishing
  if not goes_on then
    self.next, self.restarts = start.offset, math.max(self.restarts, start.restarts)
  end
  self.is_owned, self.is_leaving, self.is_asked, self.is_at_end, self.committed = true, false, false, false, committed
  C.kafka_consumer_start_at(self.consumer.handle, self.number, self.next)
end

---For after the rebalance that has assigned it.
function Partition:repeat_commit()
  if self.commit then C.kafka_consumer_commit(self.consumer.handle, self.number, self.commit.offset) end
end

---The group has taken it away. The tracker stays, unless it is finished or revoked.
function Partition:unassign()
  self.is_owned, self.is_asked = false, false
  self:review()
end

---Takes no more events, and finishes and commits those in hand.
function Partition:finish()
  self.is_leaving = true
  if not self.tracker then return end
  self.is_finishing = true
  self.tracker:close()
end

---Whether it has events in hand, or offsets to commit.
---@return boolean
function Partition:is_busy() return self.tracker and not self.is_stored end

---Gives up the events in hand, which the next owner will read again.
function Partition:revoke()
  self.is_leaving = true
  if not self:is_busy() then return end
  local is_unfinished = self.commit or not self.tracker:is_settled()
  if is_unfinished and not self.is_revoked then
    require("eddy.runtime.log").warn(self.name .. " was taken away before its last commit, so some events will repeat")
  end
  self.is_revoked, self.is_finishing = true, true
  self.tracker:revoke()
  self:abandon_commit()
end

---@private
---@param offset number
---@return eddy.KafkaPosition
function Partition:position_at(offset) return { offset = offset, restarts = self.restarts } end

---@param notice any `struct kafka_notice *`
function Partition:receive(notice)
  local tracker, batch = self.tracker, nil
  if notice.parsed.batch ~= nil then
    local series = ("%s %d"):format(self.consumer.cluster, self.restarts)
    local facts = { unit = "offset", series = series, topic = self.consumer.settings.topic, partition = self.number }
    batch = messages.batch(self, notice.parsed, facts)
    batch.payload.restarts = self.restarts
  end
  local count = batch and batch.count or 0
  if not tracker or self.is_finishing then return batch and batch:abandon() end
  ---@cast batch eddy.Batch
  local reached = count > 0 and messages.id_after(batch, count - 1) or self.next
  self.committed = self.committed or count > 0 and math.floor(batch:id(0)) or false
  if count > 0 then tracker:append(batch) end
  -- Transactions end with offsets that hold no message, and a message may hold no event.
  if notice.offset ~= reached then tracker:skip_to(self:position_at(notice.offset)) end
  self.next, self.is_at_end, self.is_asked, self.piece_count = notice.offset, notice.is_at_end, false, count
  self:review()
end

---@param offset number the first that is gone
---@param count number
function Partition:report_removed(offset, count)
  local text = "retention has removed %s that group %s had not read, from offset %d on; reading goes on after them"
  local group = errors.show(self.consumer.group)
  lifecycle.fail(self.name, errors.bare("io", text:format(errors.count(count, "message"), group, offset)))
end

---@param offset number
function Partition:restart(offset)
  local text = "it ends before offset %d, where reading had come to, so it was made anew or cut short; "
    .. "it is read from its beginning"
  lifecycle.fail(self.name, errors.bare("io", text:format(offset)))
  self.restarts, self.end_offset = self.restarts + 1, 0
end

---@param end_offset number
---@param committed? number the group's, if that was asked for
function Partition:note_survey(end_offset, committed)
  self.end_offset = end_offset
  -- A drain ends once other members have read what it has not. An offset beyond the end is either a busy
  -- member's or that of an earlier topic, which only the partition's owner finds out.
  if not (self.live or self.tracker or self.consumer:needs_all()) then
    self.has_ended = self.has_ended
      or committed == end_offset
      or (committed or -1) > end_offset and self.consumer.has_assignment
  end
end

---@return eddy.PollStatus, eddy.Batch?, integer?
function Partition:poll()
  local consumer, tracker = self.consumer, self.tracker
  if self.has_ended or consumer.is_closing then return ENDED end
  if not tracker then return (self.is_owned or consumer:needs_all()) and STALLED or EMPTY end
  if self.is_finishing then return STALLED end
  local status, batch, count = tracker:poll()
  self.has_ended = status == ENDED
  return status, batch, count
end

---@private
function Partition:release_tracker()
  if not (self.is_stored and self.tracker:is_settled()) then return end
  self.tracker, self.is_revoked, self.is_standby = false, false, true
  self:review()
  self.consumer.intake.wake()
end

function Partition:settle(batch, first, count, outcome, detail)
  self.tracker:settle(batch, first, count, outcome, detail)
  self:release_tracker()
end

---@param callback fun()
function Partition:when_stored(callback)
  if self.tracker then return self.tracker:when_stored(callback) end
  if self.was_committed then callback() end
end

function Partition:on_closed()
  self.is_stored, self.was_committed = true, not self.is_revoked
  self:release_tracker()
  self.consumer:review()
end

function Partition.position_after(_, batch, index)
  return { offset = messages.id_after(batch, index), restarts = batch.payload.restarts }
end

function Partition:poison(batch, index) self.poisoned[#self.poisoned + 1] = batch:raw(index) end

---@private
---@param position eddy.KafkaPosition
function Partition:store_now(position)
  local consumer, poisoned = self.consumer, self.poisoned
  self.poisoned = {}
  if poisoned[1] then
    require("eddy.connectors.kafka.poison").store(consumer.settings.topic .. lease.POISON_SUFFIX, poisoned)
  end
  consumer:save_position(self.number, position)
  if self.is_revoked or consumer.has_given_up then error(lifecycle.cancellation()) end
  if position.offset == self.committed then return end
  self.commit = { offset = position.offset, waiter = fiber.prepare "a commit" }
  if self.is_owned then self:repeat_commit() end
  consumer:review()
  fiber.suspend(self.commit.waiter)
end

---@param position eddy.KafkaPosition
function Partition:store(position)
  local ok, err = xpcall(self.store_now, errors.capture, self, position)
  if ok then return end
  self.consumer:fail(errors.capture(err))
  error(lifecycle.cancellation())
end

---@return boolean
function Partition:is_committing() return self.commit ~= false end

---@param offset number
function Partition:note_committed(offset)
  local commit = self.commit
  if not commit or commit.offset ~= offset then return end
  self.commit, self.committed = false, offset
  fiber.wake(commit.waiter)
  self:review()
end

function Partition:abandon_commit()
  local commit = self.commit
  self.commit = false
  if commit then fiber.fail(commit.waiter, lifecycle.cancellation()) end
end

return Partition
