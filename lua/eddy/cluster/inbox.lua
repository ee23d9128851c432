-- One partition's events for one loop, while this process owns it: an input that settles by offset. It reads the
-- partition's subject in order, and stores how far the events are settled. The next owner goes on from there.
local Batch = require "eddy.stream.batch"
local Deque = require "eddy.base.deque"
local Offset = require "eddy.stream.offset"
local Position = require "eddy.cluster.inbox_position"
local Upstreams = require "eddy.cluster.upstreams"
local contract = require "eddy.stream.contract"
local format = require "eddy.cluster.inbox_format"
local future = require "eddy.runtime.future"
local ownership = require "eddy.cluster.ownership"
local settings = require "eddy.cluster.settings"
local store = require "eddy.store.state"
local work = require("eddy.runtime.service").work

local READY, EMPTY, LOADING, STALLED = contract.READY, contract.EMPTY, contract.LOADING, contract.STALLED
local STREAM, MOST_LINES = settings.inboxes.stream, format.MOST_LINES
-- A crash repeats what was settled within this time.
local CHECKPOINT_MS = 200
local READ_AHEAD, MESSAGES_A_PURGE = 256, 64
-- Events that wait for their key delay a handover, so few are let in: this many for each script that may run.
local WAITING_A_SCRIPT = 8

---@class eddy.ReadMessage
---@field entry? eddy.InboxEntry nil for a repeat
---@field sequence integer
---@field pass integer the one that read it

---@class eddy.Inbox: eddy.TimedInput, eddy.Log
---@field partition integer
---@field upstreams? eddy.Upstream[] if the loop has an operator
---@field private feeders? eddy.Upstreams
---@field private given? eddy.Batch the last that `poll` has offered
---@field is_closed boolean its last position is stored, or has been refused
---@field private source eddy.InboxSource
---@field private subject string
---@field private state eddy.StatePartition
---@field private position eddy.InboxPosition
---@field private tracker eddy.OffsetTracker
---@field private unstored eddy.Deque of `eddy.ReadMessage`
---@field private pass integer counts the times that it has begun to read the subject from its start
---@field private interruptions integer the link's, when this pass began
---@field private read_to integer a sequence
---@field private done_to integer the messages up to this sequence are of no more use
---@field private unpurged integer how many those are
---@field private doubted? string the message that has caused this pass, by its sender and serial
---@field private is_fresh boolean its first pass has not yet reached the end of the subject
---@field private may_have boolean it is to read on until it finds no more
---@field private announced integer the last sequence that it has heard of in this pass
---@field private is_reading boolean
---@field private is_open boolean
---@field private has_told_end? boolean
local Inbox = { settles = "offset", live = true }

-- `is_revoked` is looked up each time, so that a process which has been frozen drops its results before it hears more.
function Inbox.__index(self, name)
  if name == "gives_no_more" then return self.tracker.gives_no_more end
  if name ~= "is_revoked" then return Inbox[name] end
  return self.tracker.is_revoked or not ownership.holds(self.partition)
end

---Sequences are only a way through the subject. Whenever they are in doubt it is read again, and repeats are dropped.
---@private
function Inbox:rewind()
  self.pass, self.interruptions = self.pass + 1, self.source.jetstream.link.interruptions
  self.read_to, self.done_to, self.unpurged, self.may_have, self.announced = 0, 0, 0, true, 0
end

---@param batch eddy.Batch
---@param index integer
---@return table
local function details_of(batch, index) return format.details(batch.payload.events[index + 1]) end

---@private
---@param message eddy.InboxMessage
---@param read eddy.ReadMessage
---@param lines integer[] events that share an origin
function Inbox:append(message, read, lines)
  local events, texts, ids, received, has_numbers = {}, {}, {}, {}, true
  for index, line in ipairs(lines) do
    local event = message.events[line]
    events[index], texts[index], ids[index], received[index] = event, event.text, event.id, event.received
    has_numbers = has_numbers and type(event.id) == "number"
  end
  local origin = events[1].origin
  local batch = Batch.of_texts(self, texts, {
    source = origin.source,
    unit = origin.unit,
    defaults = origin.defaults,
    series = message.sender,
    ids = not has_numbers and ids or nil,
    received = received,
    details = details_of,
    payload = {
      read = read,
      events = events,
      origin = origin,
      serial = message.serial,
      is_last = lines[#lines] == #message.events,
    },
  })
  for index, line in ipairs(lines) do
    local event = batch.events[index - 1]
    event.line, event.position = has_numbers and ids[index] or 0, message.serial * MOST_LINES + line
  end
  self.has_told_end = false
  self.tracker:append(batch)
end

---@private
---@param stored eddy.StoredMessage
function Inbox:receive(stored)
  local message = format.read(stored)
  local missing, name = self.position:count_missing(message), message.sender .. " " .. message.serial
  -- Messages that should come before it may lie at sequences that a server has given out again.
  if missing ~= 0 and self.read_to > 0 and self.doubted ~= name and not self.is_fresh then
    self.doubted = name
    return self:rewind()
  elseif missing and missing > 0 then
    local text = "NATS has lost messages of %s that it had confirmed; their events are missing"
    require("eddy.runtime.log").error(text:format(self.subject), { messages = missing })
  end
  local lines, entry = self.position:admit(message)
  local read, run = { entry = entry, sequence = stored.sequence, pass = self.pass }, {}
  self.read_to = stored.sequence
  self.unstored:push(read)
  for index, line in ipairs(lines) do
    local following = message.events[lines[index + 1]]
    run[#run + 1] = line
    if not following or following.origin ~= message.events[line].origin then
      self:append(message, read, run)
      run = {}
    end
  end
  if lines[#lines] ~= #message.events then
    self.tracker:skip_to { read = read, offset = entry and entry.last_offset }
  end
end

---@private
---@return boolean
function Inbox:has_unread() return self.may_have or self.read_to < self.announced end

---@private
function Inbox:read()
  local jetstream = self.source.jetstream
  while self.is_open and self:has_unread() and self.tracker:count_untaken() < READ_AHEAD do
    local may_have, announced = self.may_have, self.announced
    self.may_have = false
    local stored = jetstream:get_after(STREAM, self.subject, self.read_to)
    if self.interruptions ~= jetstream.link.interruptions then
      self:rewind()
    elseif stored and self.is_open then
      self.may_have = self.may_have or may_have
      self:receive(stored)
    else
      if self.announced == announced then self.announced = 0 end
      self.is_fresh = false
    end
  end
  self.is_reading = false
  self.tracker:set_status(self:has_unread() and LOADING or EMPTY)
end

---@param has_news? boolean
function Inbox:refill(has_news)
  self.may_have = self.may_have or has_news or false
  if self.is_reading or not self:has_unread() or not self.is_open then return end
  self.is_reading = true
  self.tracker:set_status(LOADING)
  work(self.read, self, function(_, err) self.source:fail(err) end)
end

---@param sequence integer of a new message
function Inbox:hear_of(sequence)
  self.announced = math.max(self.announced, sequence)
  self:refill()
end

function Inbox:on_consumed()
  local batch = self.given --[[@as eddy.Batch]]
  -- Another batch of the same message may follow.
  if self.feeders then
    self.feeders:note_taken(batch.series, batch.payload.serial - (batch.payload.is_last and 0 or 1))
  end
  self:refill()
end

---@return eddy.PollStatus, eddy.Batch?, integer?
function Inbox:poll()
  local status, batch, count = self.tracker:poll()
  if status == contract.ENDED then return status end
  if self.is_revoked or status == EMPTY and not self.source:is_current() then status = STALLED end
  self.given = batch
  if self.feeders then self.feeders:update(status == READY and LOADING or status) end
  if status ~= READY then return status end
  ---@cast batch eddy.Batch
  if self.feeders then batch:come_from(self.feeders:find(batch.payload.origin.input, batch.payload.origin)) end
  local intake = self.source.intake
  if intake.count_waiting() > WAITING_A_SCRIPT * intake.concurrency then return LOADING end
  return READY, batch, count
end

---@return boolean # whether its operators, if it has any, wait for no input's end
function Inbox:is_finished() return not self.feeders or self.feeders:is_finished() end

---@return boolean # true once, whenever no input of any process is left and it has had events or inputs since
function Inbox:take_end()
  local had_told_end, has_ended = self.has_told_end, self.feeders ~= nil and self.feeders:is_empty()
  self.has_told_end = has_ended
  return has_ended and not had_told_end
end

function Inbox:settle(...) self.tracker:settle(...) end

---@param callback fun()
function Inbox:when_stored(callback) self.tracker:when_stored(callback) end

function Inbox.position_after(_, batch, index)
  return { read = batch.payload.read, offset = batch.events[index].position }
end

---An inbox has no place for failures of its own, and the loop has logged this one.
function Inbox.poison() end

---Asks for the messages that no owner will need to be removed.
---@private
function Inbox:purge()
  if self.interruptions ~= self.source.jetstream.link.interruptions then return end
  self.source.jetstream:purge(STREAM, self.subject, self.done_to + 1)
  self.unpurged = 0
end

---@param position { read: eddy.ReadMessage, offset?: number }
function Inbox:store(position)
  local done, last = 0, nil
  while last ~= position.read do
    local read = self.unstored:peek()
    local entry = read.entry
    if entry then self.position:store(entry, read == position.read and position.offset or entry.last_offset) end
    if read == position.read and entry and position.offset < entry.last_offset then break end
    done, last = done + 1, self.unstored:pop()
  end
  local committed = future.pending()
  self.state:when_committed(function(err) future.succeed(committed, err) end)
  local err = committed:await()
  if err then
    -- The partition is about to be dropped, and what is not stored is the next owner's.
    self.tracker:revoke()
    error(err)
  end
  if not last or last.pass ~= self.pass then return end
  self.done_to, self.unpurged = last.sequence, self.unpurged + done
  if self.unpurged >= MESSAGES_A_PURGE or not self.is_open then self:purge() end
end

function Inbox:on_closed()
  self.is_closed = true
  self.source.changed:notify()
end

---For the source's regular look at the stream.
---@param has_messages boolean whether the subject has any, read or not
function Inbox:check(has_messages)
  local is_idle = self.is_open and self.unstored.count == 0 and not self.is_reading and not self:has_unread()
  if is_idle and self.unpurged > 0 then
    self:purge()
  elseif
    is_idle and has_messages or self.interruptions ~= self.source.jetstream.link.interruptions and not self.is_reading
  then
    -- The news of a message was lost, or a request to remove some, or their sequences are in use again.
    self:rewind()
  end
  self:refill(has_messages)
end

---Gives no more events. Those that were taken still count, until `revoke`.
function Inbox:close()
  self.is_open = false
  self.tracker:close()
end

---The events that are not settled are the next owner's from now on.
function Inbox:revoke() self.tracker:revoke() end

---After `revoke`.
function Inbox:release()
  while not self.is_closed do
    self.source.changed:wait "a handover"
  end
  self.state:close()
end

---@param source eddy.InboxSource
---@param number integer
---@return eddy.Inbox
function Inbox.open(source, number)
  local state = store.open(source.space, number)
  local self = setmetatable({
    name = "partition " .. number,
    partition = number,
    source = source,
    subject = source.prefix .. number,
    state = state,
    position = Position.load(state, source.keys.former_partition_of),
    unstored = Deque.new(),
    pass = 0,
    is_fresh = true,
    is_reading = false,
    is_open = true,
    is_closed = false,
  }, Inbox)
  self.tracker = Offset.new(source.intake, self, { name = self.name, store_delay_ms = CHECKPOINT_MS })
  self.feeders = source.reports and Upstreams.new(source.reports, number)
  self.upstreams = self.feeders and self.feeders.list
  self:rewind()
  return self
end

return Inbox
