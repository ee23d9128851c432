-- One partition's events for one loop, while this process owns it: reading them in order, and storing how far they are
-- settled. The next owner goes on from there.
local Deque = require "eddy.base.deque"
local ownership = require "eddy.cluster.ownership"
local bytes = require "eddy.base.bytes"
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local json = require "eddy.json"
local lifecycle = require "eddy.runtime.lifecycle"
local outbox = require "eddy.cluster.outbox"
local settings = require "eddy.cluster.settings"
local store = require "eddy.store.state"
local work = require("eddy.runtime.service").work

local STREAM, KEY = settings.inboxes.stream, "position"
local SOURCE, ID, SERIES = outbox.SOURCE, outbox.ID, outbox.SERIES
-- A crash repeats what was settled within this time.
local CHECKPOINT_MS = 200
local READ_AHEAD, BATCHES_A_PURGE = 256, 64

---How far an inbox is settled.
---@class eddy.InboxPosition
---@field sequence integer of a message
---@field line integer how many of its lines
---@field marks table<string, { series: string, id: integer }> the last event of each source that numbers them

---@class eddy.InboxTicket
---@field inbox eddy.Inbox
---@field text string
---@field fields any[]
---@field sequence integer
---@field line integer
---@field is_last boolean in its message
---@field is_settled boolean

---@class eddy.Inbox
---@field number integer
---@field unread eddy.Deque tickets that the loop has not had
---@field out integer how many it has
---@field is_open boolean it gives events
---@field is_listed boolean among those that the feed takes turns between
---@field origins table<string, eddy.InboxOrigin> by source
---@field private feed eddy.PartitionFeed
---@field private subject string
---@field private state eddy.StatePartition
---@field private position eddy.InboxPosition
---@field private marks table as in the position, for what has been read
---@field private unsettled eddy.Deque tickets that have been read, in order
---@field private read_to integer
---@field private done_to integer the messages up to this sequence are of no more use
---@field private unpurged integer
---@field private may_have boolean
---@field private is_reading boolean
---@field private is_closed? boolean
---@field private alarm eddy.Alarm|false
local Inbox = {}
Inbox.__index = Inbox

---@param feed eddy.PartitionFeed
---@param number integer
---@return eddy.Inbox
function Inbox.open(feed, number)
  local state = store.open(feed.space, number)
  local stored = state:get(KEY) or '{"sequence":1,"line":0,"marks":{}}'
  local position = json.decode(stored)
  return setmetatable({
    feed = feed,
    number = number,
    subject = feed.prefix .. number,
    state = state,
    position = position,
    marks = json.decode(stored).marks,
    unread = Deque.new(),
    unsettled = Deque.new(),
    out = 0,
    origins = {},
    read_to = position.sequence - 1,
    done_to = 0,
    unpurged = 0,
    may_have = true,
    is_reading = false,
    is_open = true,
    is_listed = false,
    alarm = false,
  }, Inbox)
end

---Whoever reads a shared source after a takeover sends again what had no acknowledgement.
---@param marks table
---@param fields any[]
---@return boolean is_new
local function mark(marks, fields)
  local series, id, last = fields[SERIES], fields[ID], marks[fields[SOURCE]]
  if not series then return true end
  if last and last.series == series then
    if id <= last.id then return false end
    last.id = id
  else
    marks[fields[SOURCE]] = { series = series, id = id }
  end
  return true
end

---@private
---@param message eddy.StoredMessage
function Inbox:receive(message)
  local settled = message.sequence == self.position.sequence and self.position.line or 0
  local lines = bytes.split_lines(message.body)
  for line, text in ipairs(lines) do
    local fields = json.decode(text)
    local is_old = line <= settled or not mark(self.marks, fields)
    local ticket = {
      inbox = self,
      text = text,
      fields = fields,
      sequence = message.sequence,
      line = line,
      is_last = line == #lines,
      is_settled = is_old,
    }
    if line > settled then self.unsettled:push(ticket) end
    if not is_old then self.unread:push(ticket) end
  end
  if #lines <= settled then
    self.done_to, self.unpurged = message.sequence, self.unpurged + 1
  end
  self.read_to = message.sequence
  self:advance()
end

---@private
function Inbox:read()
  while self.is_open and self.may_have and self.unread.count < READ_AHEAD do
    self.may_have = false
    local message = self.feed.jetstream:get_after(STREAM, self.subject, self.read_to)
    if message and self.is_open then
      self.may_have = true
      self:receive(message)
      self.feed:offer(self)
    end
  end
end

---@private
function Inbox:read_safely()
  local ok, err = xpcall(self.read, errors.capture, self)
  self.is_reading = false
  if not ok then self.feed:fail(errors.capture(err)) end
end

---@param has_news? boolean
function Inbox:refill(has_news)
  self.may_have = self.may_have or has_news or false
  if self.is_reading or not self.may_have or self.unread.count >= READ_AHEAD then return end
  self.is_reading = true
  work(self.read_safely, self)
end

---Removes the messages that no owner will need.
---@param least integer unless there are fewer
function Inbox:purge(least)
  local done_to = self.done_to
  if self.unpurged < least or self.alarm then return end
  self.unpurged = 0
  self.state:when_committed(function(err)
    if not err then self.feed.jetstream:purge(STREAM, self.subject, done_to + 1) end
  end)
end

---@private
function Inbox:checkpoint()
  self.alarm = false
  self.state:put(KEY, json.encode(self.position))
  self:purge(BATCHES_A_PURGE)
end

---@private
function Inbox:advance()
  local unsettled, position = self.unsettled, self.position
  while unsettled.count > 0 and unsettled:peek().is_settled do
    local ticket = unsettled:pop()
    position.sequence, position.line = ticket.sequence, ticket.line
    mark(position.marks, ticket.fields)
    if ticket.is_last then
      self.done_to, self.unpurged = ticket.sequence, self.unpurged + 1
    end
    self.alarm = self.alarm or clock.alarm(lifecycle.reached.drain and 0 or CHECKPOINT_MS, self.checkpoint, self)
  end
end

---@param ticket eddy.InboxTicket
---@param is_settled boolean false leaves it, and all after it, to the next owner
function Inbox:settle(ticket, is_settled)
  self.out, ticket.is_settled = self.out - 1, is_settled
  self:advance()
  if not self.is_open then self.feed.changed:notify() end
end

---@return boolean
function Inbox:is_idle()
  return self.is_open and self.out + self.unread.count == 0 and not (self.is_reading or self.may_have)
end

---@return boolean # whether the partition may be another's by now
function Inbox:is_revoked() return self.is_closed or not ownership.holds(self.number) end

function Inbox:flush()
  if not self.alarm then return end
  clock.clear(self.alarm)
  self:checkpoint()
end

---The events that are still out are the next owner's from now on.
function Inbox:revoke()
  self:flush()
  self.is_closed = true
end

function Inbox:close()
  self:flush()
  self.state:close()
end

return Inbox
