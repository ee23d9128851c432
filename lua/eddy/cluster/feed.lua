-- The source of a partitioned loop: it takes turns between the inboxes of the partitions that this process owns.
local Deque = require "eddy.base.deque"
local Inbox = require "eddy.cluster.inbox"
local JetStream = require "eddy.connectors.nats.jetstream"
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local declarations = require "eddy.runtime.declarations"
local duration = require "eddy.base.duration"
local json = require "eddy.json"
local leased = require "eddy.stream.legacy_lease"
local lifecycle = require "eddy.runtime.lifecycle"
local outbox = require "eddy.cluster.outbox"
local settings = require "eddy.cluster.settings"
local assignment = require "eddy.cluster.assignment"
local wait = require "eddy.runtime.wait"
local work = require("eddy.runtime.service").work

local SOURCE, ID, EVENT = outbox.SOURCE, outbox.ID, outbox.EVENT
local MOST_LINES = outbox.MOST_LINES
local PATROL_MS, HURRIED_PATROL_MS = 500, 100
-- Events that wait for their key delay a handover, so few are let in: this many for each script that may run.
local WAITING_A_SCRIPT = 8

---The events of one partition that came from one source, whichever process read it. Tickets are `eddy.InboxTicket`s.
---@class eddy.InboxOrigin: eddy.Origin
local Origin = { acknowledges = true, durable = true }
Origin.__index = Origin

function Origin.locate(_, ticket) return ticket.fields[SOURCE], ticket.fields[ID] end

function Origin.original(_, ticket) return json.decode(ticket.text)[EVENT] end

function Origin:describe(ticket)
  return { source = ticket.fields[SOURCE], id = ticket.fields[ID], raw = json.encode(self:original(ticket)) }
end

function Origin.mark(_, ticket) return ticket.sequence * MOST_LINES + ticket.line end

function Origin.ack(_, ticket) ticket.inbox:settle(ticket, true) end

function Origin.release(_, ticket) ticket.inbox:settle(ticket, false) end

function Origin.is_revoked(_, ticket) return ticket.inbox:is_revoked() end

Origin.nack = Origin.ack

---@class eddy.PartitionFeed: eddy.Feed, eddy.ClusterHolder
---@field jetstream eddy.JetStream
---@field prefix string
---@field changed eddy.Signal an inbox that is being dropped has had an event settled
---@field private bell string
---@field private is_input_over fun(): boolean
---@field private intake eddy.Intake
---@field private loop eddy.Loop
---@field private inboxes table<integer, eddy.Inbox>
---@field private turns eddy.Deque those that have events
---@field private is_serving boolean
---@field private is_done boolean nothing is left for any process, so it lets this one end
---@field private is_closed boolean
local Feed = { tier = assignment.TIERS.LOOPS, of_loop = {} }
Feed.__index = Feed

---@param numbers integer[]
function Feed:take_up(numbers)
  for _, number in ipairs(numbers) do
    local inbox = Inbox.open(self, number)
    self.inboxes[number], inbox.is_open = inbox, not self.is_closed
    inbox:refill()
  end
end

---Gives the events that have begun some time to finish, unless the partition is lost anyway.
---@param numbers integer[]
function Feed:drop(numbers)
  local leaving = {}
  for _, number in ipairs(numbers) do
    local inbox = self.inboxes[number]
    if inbox then
      leaving[#leaving + 1], inbox.is_open = inbox, false
    end
  end
  local deadline, overdue = clock.real() + settings.handover_ms, 0
  for _, inbox in ipairs(leaving) do
    while inbox.out > 0 and not inbox:is_revoked() and not lifecycle.reached.release and clock.real() < deadline do
      pcall(self.changed.wait, self.changed, "a handover", PATROL_MS)
    end
    if not inbox:is_revoked() and not lifecycle.reached.release then overdue = overdue + inbox.out end
    self.inboxes[inbox.number] = nil
    inbox:revoke()
  end
  self.intake.cancel_revoked()
  if overdue > 0 then
    local text = "%s: a handover cut events short after %s, and the next owner runs them again"
    require("eddy.runtime.log").warn(
      text:format(self.loop.what, duration.format(settings.handover_ms)),
      { events = overdue }
    )
  end
  for _, inbox in ipairs(leaving) do
    inbox:close()
  end
end

---@param inbox eddy.Inbox one that has read more
function Feed:offer(inbox)
  if inbox.is_listed or inbox.unread.count == 0 then return end
  inbox.is_listed = true
  self.turns:push(inbox)
  self.intake.wake()
end

---@param err eddy.Error
function Feed:fail(err) lifecycle.abort(self.loop.what .. ": its inboxes cannot be read", err) end

---@private
---@param numbers string
function Feed:hear(numbers)
  for number in numbers:gmatch "%d+" do
    local inbox = self.inboxes[tonumber(number)]
    if inbox then inbox:refill(true) end
  end
end

---Finds what a lost bell was about, and whether all the work is done.
---@private
function Feed:patrol()
  assignment.await_joined()
  self.jetstream:connect()
  self.unsubscribe = self.unsubscribe
    or self.jetstream.link:subscribe(self.bell, function(numbers) self:hear(numbers) end)
  local is_fed = not self.is_input_over()
  local info = self.jetstream:call("STREAM.INFO." .. settings.inboxes.stream, { subjects_filter = self.prefix .. "*" })
  local waiting = info.state.subjects or {}
  for number, inbox in pairs(self.inboxes) do
    local has_messages = waiting[self.prefix .. number] ~= nil
    if inbox:is_idle() then
      inbox:flush()
      -- An earlier request may have been lost.
      inbox:purge(has_messages and 0 or 1)
    end
    inbox:refill(has_messages)
  end
  -- A server that has lost touch with the others answers too, with what it last knew.
  local is_current = not info.cluster or info.cluster.leader
  self.is_done = not is_fed and is_current and not next(waiting) or false
  self.intake.wake()
  clock.alarm((is_fed or self.is_done) and PATROL_MS or HURRIED_PATROL_MS, self.patrol_soon, self, true)
end

---@package
function Feed:patrol_soon()
  if self.is_closed then return self.unsubscribe and self.unsubscribe() end
  work(self.patrol, self, self.fail)
end

---@private
---@param is_serving boolean
function Feed:serve(is_serving)
  if is_serving ~= self.is_serving then cell.load.service = cell.load.service + (is_serving and 1 or -1) end
  self.is_serving = is_serving
end

---@param inbox eddy.Inbox
---@param fields any[]
---@return eddy.InboxOrigin
local function origin_of(inbox, fields)
  local origin = inbox.origins[fields[SOURCE]]
  if origin then return origin end
  local poison = fields[outbox.POISON]
  origin = {
    partition = inbox.number,
    unit = fields[outbox.UNIT] or nil,
    defaults = poison and leased.defaults(poison) or nil,
  }
  inbox.origins[fields[SOURCE]] = setmetatable(origin, Origin)
  return origin
end

---Whether the partition is known to have no event waiting.
---@param number integer
---@return boolean
function Feed:is_silent(number)
  local inbox = self.inboxes[number]
  return inbox ~= nil and inbox:is_idle() and not self.jetstream.outage:is_on()
end

---@return eddy.PollStatus, any, eddy.Origin?, any
function Feed:poll()
  local turns = self.turns
  self:serve(not self.is_done)
  if self.intake.count_waiting() > WAITING_A_SCRIPT * self.intake.concurrency then return contract.LOADING end
  while turns.count > 0 do
    local inbox = turns:pop()
    local ticket = inbox.is_open and not inbox:is_revoked() and inbox.unread:pop()
    inbox.is_listed = ticket and inbox.unread.count > 0 or false
    if inbox.is_listed then turns:push(inbox) end
    if ticket then
      inbox.out = inbox.out + 1
      inbox:refill()
      return contract.READY, ticket.fields[EVENT], origin_of(inbox, ticket.fields), ticket
    end
  end
  return contract.EMPTY
end

function Feed:pause() self:serve(false) end

function Feed:close()
  self.is_closed = true
  self:serve(false)
  for _, inbox in pairs(self.inboxes) do
    inbox.is_open = false
  end
end

---@param name string the loop's
---@param is_input_over fun(): boolean whether this process will send no more events
---@return eddy.Source
function Feed.source(name, is_input_over)
  local function open(_, intake)
    local prefix, bell = outbox.subjects(name)
    local self = setmetatable({
      space = "inbox " .. name,
      prefix = prefix,
      bell = bell,
      intake = intake,
      loop = declarations.find("loop", name),
      jetstream = JetStream.new(settings.url, ('an inbox of loop "%s"'):format(name), "drain"),
      is_input_over = is_input_over,
      inboxes = {},
      turns = Deque.new(),
      changed = wait.signal(),
      is_serving = false,
      is_done = false,
      is_closed = false,
    }, Feed)
    assignment.manage(self)
    self:patrol_soon()
    Feed.of_loop[name] = self
    return self
  end
  return contract.source { name = "cluster", recipe = { "cluster", name }, durable = true, live = true, open = open }
end

return Feed
