-- The source of a partitioned loop: one input for each partition that this process owns.
local Forwarder = require "eddy.cluster.forwarder"
local Inbox = require "eddy.cluster.inbox"
local JetStream = require "eddy.connectors.nats.jetstream"
local Keepalive = require "eddy.runtime.keepalive"
local Reporter = require "eddy.cluster.input_reporter"
local Upstreams = require "eddy.cluster.upstreams"
local assignment = require "eddy.cluster.assignment"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local declarations = require "eddy.runtime.declarations"
local duration = require "eddy.base.duration"
local format = require "eddy.cluster.inbox_format"
local lifecycle = require "eddy.runtime.lifecycle"
local settings = require "eddy.cluster.settings"
local wait = require "eddy.runtime.wait"
local work = require("eddy.runtime.service").work

-- How often it asks which inboxes have messages, and how often once this process has nothing more to send.
local POLL_MS, FINAL_POLL_MS = 500, 100
-- An older answer does not show that an inbox is empty.
local CURRENT_MS = 2 * POLL_MS

---@class eddy.InboxSource: eddy.Reader, eddy.ClusterHolder
---@field jetstream eddy.JetStream
---@field prefix string
---@field intake eddy.LoopIntake
---@field keys eddy.Partitioning
---@field changed eddy.Signal an inbox has closed
---@field reports? eddy.InputReports if the loop has an operator
---@field private what string
---@field private forwarder eddy.InboxForwarder
---@field private is_input_over fun(): boolean
---@field package inboxes table<integer, eddy.Inbox>
---@field private serving eddy.Keepalive
---@field private unsubscribe fun()
---@field private polled_at number
---@field private is_done boolean nothing is left for any process, so it lets this one end
---@field private is_paused boolean
---@field private is_closed boolean
local Source = { tier = assignment.TIERS.LOOPS }
Source.__index = Source

---@param numbers integer[]
function Source:take_up(numbers)
  for _, number in ipairs(self.is_closed and {} or numbers) do
    local inbox = Inbox.open(self, number)
    self.inboxes[number] = inbox
    self.intake.add_input(inbox)
    if self.is_closed then inbox:close() end
    inbox:refill()
  end
end

---Gives the events that have begun some time to finish, unless the partition is lost anyway.
---@param numbers integer[]
function Source:drop(numbers)
  local leaving, deadline, overdue = {}, clock.real() + settings.handover_ms, 0
  for _, number in ipairs(numbers) do
    local inbox = self.inboxes[number]
    leaving[#leaving + 1], self.inboxes[number] = inbox, nil
    if inbox then inbox:close() end
  end
  for _, inbox in ipairs(leaving) do
    local function is_finishing() return not inbox.is_closed and not inbox.is_revoked and not lifecycle.reached.release end
    while is_finishing() and clock.real() < deadline do
      pcall(self.changed.wait, self.changed, "a handover", math.min(FINAL_POLL_MS, deadline - clock.real()))
    end
    if is_finishing() then overdue = overdue + 1 end
    inbox:revoke()
  end
  if contract.on_revoked.notify then contract.on_revoked.notify() end
  if overdue > 0 then
    local text = "%s: a handover cut events short after %s, and the next owner runs them again"
    require("eddy.runtime.log").warn(
      text:format(self.what, duration.format(settings.handover_ms)),
      { partitions = overdue }
    )
  end
  for _, inbox in ipairs(leaving) do
    inbox:release()
  end
end

---@param err eddy.Error
function Source:fail(err) lifecycle.abort(self.what .. ": its inboxes cannot be read", err) end

---@return boolean # whether the servers have answered just now
function Source:is_current() return clock.real() - self.polled_at < CURRENT_MS and not self.jetstream.outage:is_on() end

function Source:has_given_all() return self.is_done end

---@private
function Source:update_serving() self.serving:set(not (self.is_done or self.is_paused or self.is_closed)) end

---@param intake eddy.Loop one whose source has ended
---@return eddy.UpstreamsEnd
local function ending_of(intake)
  if intake.is_ending or intake.inlet.is_lost or intake.pushed then return "interrupted" end
  return intake.plan.options.from.durable and "drained" or "read"
end

---Finds the messages whose news was lost, and whether all the work is done.
---@private
function Source:poll_stream()
  assignment.await_joined()
  local forwarder, link = self.forwarder, self.jetstream.link
  local is_over, interruptions = self.is_input_over() and forwarder:is_settled(), link.interruptions
  local state =
    self.jetstream:info("STREAM.INFO." .. settings.inboxes.stream, { subjects_filter = self.prefix .. "*" }).state
  local waiting = state.subjects or {}
  -- Events that are being sorted would stay in the state of a partition that nobody takes up.
  local is_finished = not self.reports or assignment.is_balanced(self)
  for number, inbox in pairs(self.inboxes) do
    inbox:check(waiting[self.prefix .. number] ~= nil)
    is_finished = is_finished and inbox:is_finished()
  end
  forwarder:trim(state, interruptions)
  if forwarder:is_doubtful() then work(function() forwarder:send {} end, nil, function(_, err) self:fail(err) end) end
  self.polled_at = clock.real()
  self.is_done = is_over and is_finished and interruptions == link.interruptions and not next(waiting)
  for number, inbox in pairs(self.is_done and self.inboxes or {}) do
    local loop = inbox:take_end() and declarations.find("loop", self.intake.name)
    if loop then loop.operator:on_upstreams_end(number, ending_of(loop.plan.options.intake)) end
  end
  self:update_serving()
  self.intake.wake()
  clock.alarm(is_over and not self.is_done and FINAL_POLL_MS or POLL_MS, self.poll_soon, self, true)
end

---@private
function Source:poll_soon()
  if not self.is_closed then work(self.poll_stream, self, self.fail) end
end

function Source:pause()
  self.is_paused = true
  self:update_serving()
end

function Source:resume()
  self.is_paused = false
  self:update_serving()
end

function Source:close()
  self.is_closed = true
  self:update_serving()
  self.unsubscribe()
  if self.reports then self.reports.unsubscribe() end
  for _, inbox in pairs(self.inboxes) do
    inbox:close()
  end
end

---@param name string the loop's
---@param keys eddy.Partitioning
---@param is_input_over fun(): boolean whether this process will send no more events
---@param intake eddy.LoopIntake
---@return eddy.InboxSource
function Source.open(name, keys, is_input_over, intake)
  local prefix, news = format.subjects(name)
  local self = setmetatable({
    space = "inbox " .. name,
    what = ('loop "%s"'):format(name),
    prefix = prefix,
    intake = intake,
    keys = keys,
    jetstream = JetStream.new(settings.url, ('an inbox of loop "%s"'):format(name), "drain"),
    forwarder = Forwarder.of(name),
    is_input_over = is_input_over,
    inboxes = {},
    changed = wait.signal(),
    serving = Keepalive.new "service",
    polled_at = -math.huge,
    is_done = false,
    is_paused = false,
    is_closed = false,
  }, Source)
  self.unsubscribe = self.jetstream.link:subscribe(news, function(numbers)
    for number, sequence in numbers:gmatch "(%d+):(%d+)" do
      local inbox = self.inboxes[tonumber(number)]
      if inbox then inbox:hear_of(sequence + 0) end
    end
  end)
  if keys.operators[1] then
    self.reports = Upstreams.listen(self.jetstream.link, name, self.forwarder.sender, intake.wake)
    Reporter.of(name):start()
  end
  assignment.manage(self)
  self:update_serving()
  self:poll_soon()
  return self
end

---@param name string the loop's
---@param keys eddy.Partitioning
---@param is_input_over fun(): boolean
---@return eddy.LoopSource
function Source.declare(name, keys, is_input_over)
  local function open(_, intake) return Source.open(name, keys, is_input_over, intake) end
  return contract.source {
    name = "cluster",
    recipe = { "cluster", name, keys.operators[1] ~= nil },
    durable = true,
    live = true,
    is_partitioned = true,
    keys = keys,
    open = open,
  }
end

return Source
