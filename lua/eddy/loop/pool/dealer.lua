-- Deals a loop's events to the cells of a scheduler, which run its scripts with their keys, retries and timeouts. What
-- they report goes to the loop's sequencer, so the main cell handles slices of bytes and no single event.
--
-- Only `map`, a `key` function and rules must see each event on the main cell first. Such events are listed for their
-- cell one by one, and the lists leave at the end of the turn.
local Assignment = require "eddy.loop.pool.assignment"
local Lanes = require "eddy.loop.pool.lanes"
local callbacks = require "eddy.loop.callbacks"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local lifecycle = require "eddy.runtime.lifecycle"
local mail = require "eddy.runtime.mail"
local message = require "eddy.value.message"
local new_buffer = require("string.buffer").new
local C = require("eddy.base.host").bind "cell/permits"

local MOST_PERMITS = 2 ^ 30

---@class eddy.Dealer: eddy.AssignmentOwner
---@field lanes eddy.Lanes
---@field blocked integer events under way that wait for their key
---@field private loop eddy.Loop
---@field private permits ffi.cdata*
---@field private limit number of those
---@field private assignments table<eddy.Assignment, true> those under way
---@field private assignment_count integer
---@field private unsent table<integer, eddy.Assignment> by lane, the lists of this turn
---@field private lists table<integer, string.buffer> by lane
---@field private will_send boolean
---@field private calling_back integer callbacks that have not returned
---@field private has_asked boolean the cells have been asked to fail what is stuck, and none has reported since
local Dealer = {}
Dealer.__index = Dealer

---@type table<eddy.Dealer, true>
local dealers = setmetatable({}, { __mode = "k" })

---@param loop eddy.Loop
---@param scheduler string
---@return eddy.Dealer
function Dealer.new(loop, scheduler)
  local self = setmetatable({
    loop = loop,
    lanes = Lanes.new(scheduler),
    permits = C.permits_new(1),
    limit = 1,
    blocked = 0,
    assignments = {},
    assignment_count = 0,
    unsent = {},
    lists = {},
    will_send = false,
    calling_back = 0,
    has_asked = false,
  }, Dealer)
  dealers[self] = true
  return self
end

---@param plan eddy.Plan
---@return number # how many scripts may run at once
function Dealer:concurrency(plan) return plan.options.concurrency or self.lanes:default_concurrency() end

---@param plan eddy.Plan
---@return boolean
function Dealer:has_room(plan)
  local concurrency = self:concurrency(plan)
  -- With one permit for each assignment, events begin in their order when the concurrency is 1.
  if not plan.read_key and self.assignment_count >= concurrency then return false end
  return self.lanes.under_way - self.blocked + self.calling_back < math.max(concurrency, self.lanes:window())
end

---@private
---@param assignment eddy.Assignment
---@param terms eddy.AssignmentTerms
---@param listed? string.buffer
function Dealer:send(assignment, terms, listed)
  local plan = assignment.plan --[[@as eddy.Plan]]
  local limit = math.min(self:concurrency(plan), MOST_PERMITS)
  if limit ~= self.limit then C.permits_set_limit(self.permits, limit) end
  self.limit, assignment.pending = limit, assignment.pending + (assignment.batch.runs_alone and 1 or 0)
  terms.heading, terms.permits = plan.heading, Assignment.address_of(self.permits)
  terms.wants_values, terms.isolates = plan.options.on_success ~= nil, plan.isolates
  Assignment.send(assignment, terms, listed)
end

---@private
---@param plan eddy.Plan
---@param batch eddy.Batch
---@param lane integer
---@return eddy.Assignment
function Dealer:begin(plan, batch, lane)
  local cell = self.lanes.scheduler:lane(lane)
  local assignment = { owner = self, cell = cell, lane = lane, plan = plan, batch = batch, pending = 0 }
  self.assignments[assignment], self.assignment_count = true, self.assignment_count + 1
  return assignment
end

---Takes some of the batch's next events, and sends them to the cell with the least under way.
---@param plan eddy.Plan
---@param batch eddy.Batch
---@param available integer
function Dealer:deal(plan, batch, available)
  local count, terms = math.min(available, self.lanes:assignment_size()), {}
  local assignment, first = self:begin(plan, batch, self.lanes:least_loaded()), batch:take(count)
  assignment.whole, assignment.pending = self.loop.sequencer:open(plan, batch, first, count), count
  self.lanes:add(assignment.lane, count)
  Assignment.describe(terms, batch, first, count)
  self:send(assignment, terms)
end

---@private
---@param lane integer
function Dealer:send_list(lane)
  local assignment, terms = self.unsent[lane], {}
  self.unsent[lane] = nil
  Assignment.describe(terms, assignment.batch, assignment.first, assignment.last + 1 - assignment.first)
  self:send(assignment, terms, self.lists[lane])
  self.lists[lane]:reset()
end

---@private
function Dealer:send_lists()
  self.will_send = false
  for lane = 0, self.lanes.scheduler.lanes - 1 do
    if self.unsent[lane] then self:send_list(lane) end
  end
end

---@param self eddy.Dealer
---@param job eddy.Job
local function list(self, job)
  local lanes, plan = self.lanes, job.plan
  -- One key always meets one cell, so a script can keep that key's state in a local.
  local lane = job.key and lanes.scheduler:lane_of_key(job.lane_key) or lanes:least_loaded()
  local key, event = message.to_string(job.key), plan.changes_events and message.to_string(job.event)
  local assignment = self.unsent[lane]
  if assignment and (assignment.batch ~= job.batch or assignment.plan ~= plan or assignment.last > job.index) then
    self:send_list(lane)
  end
  if not self.unsent[lane] then
    assignment = self:begin(plan, job.batch, lane)
    assignment.first, assignment.slices, assignment.events = job.index, {}, plan.has_callbacks and {}
    self.unsent[lane], self.lists[lane] = assignment, self.lists[lane] or new_buffer()
  end
  self.lists[lane]:encode(job.index):put(key):encode(event and true):put(event or "")
  assignment.slices[job.index], assignment.last, assignment.pending = job.slice, job.index, assignment.pending + 1
  if assignment.events then assignment.events[job.index] = job.event end
  lanes:add(lane, 1)
end

---Takes over an event that the main cell has admitted.
---@param job eddy.Job an isolated one
---@return eddy.Error|false err why it cannot go to another cell
function Dealer:take_admitted(job)
  local ok, err = xpcall(list, errors.capture, self, job)
  if not ok then return errors.capture(err) end
  if not self.will_send then fiber.spawn_internal(self.send_lists, self) end
  self.will_send = true
  return false
end

---@private
---@param outcome table
function Dealer:call_back(outcome)
  callbacks.call(outcome.plan, outcome.err, outcome.event, outcome.value, outcome.ended_at)
  self.calling_back = self.calling_back - 1
  self.loop:wake()
end

---@private
---@param assignment eddy.Assignment
---@param slice eddy.Slice
function Dealer:arrange_callback(assignment, slice)
  local plan, event, held = slice.plan, nil, slice.batch.events[slice.first]
  if slice.delay_ms or held.is_skipped or slice.batch.input.is_revoked then return end
  if assignment.events then
    event = assignment.events[slice.first]
  elseif plan.options.on_failure and not held.is_broken and (slice.errors or slice:is_undecided()) then
    event = slice.batch:build(slice.first)
  end
  local outcome = { plan = plan, event = event, value = slice.value, ended_at = require("eddy.runtime.clock").now() }
  local function call_back(err)
    outcome.err, self.calling_back = err, self.calling_back + 1
    fiber.spawn(self.call_back, self, outcome)
  end
  if slice:is_undecided() then
    slice.on_outcome = call_back
  else
    call_back(slice:error_of(slice.first))
  end
end

function Dealer:on_slice(assignment, part, took_ms)
  local slice = assignment.slices and assignment.slices[part.first]:absorb(part) or part
  self.has_asked = false
  self.lanes:finish(assignment.lane, part.count, took_ms)
  if slice.plan.has_callbacks then self:arrange_callback(assignment, slice) end
  if assignment.whole then
    self.loop.sequencer:finish_part(assignment.whole, slice)
  else
    self.loop.sequencer:release(slice)
  end
  self.loop:wake()
end

function Dealer:on_end(assignment)
  self.assignments[assignment], self.assignment_count = nil, self.assignment_count - 1
  self.loop:wake()
end

function Dealer:on_note(assignment, index, progress)
  local input = assignment.batch.input
  if input.note then input:note(assignment.batch, index, 1, progress) end
end

function Dealer:on_retry(assignment, index, attempt, err)
  self.loop.delivery:report_retry(assignment.batch, index, attempt, err)
end

function Dealer:on_blocked(sign)
  self.blocked = self.blocked + sign
  self.loop:wake()
end

---@param err eddy.Error
function Dealer:cancel_revoked(err)
  self:send_lists()
  for assignment in pairs(self.assignments) do
    if assignment.batch.input.is_revoked then assignment:cancel(err) end
  end
end

---@package
---@return boolean asked
function Dealer:ask_to_fail_stuck()
  if self.has_asked or self.assignment_count == 0 then return false end
  self.has_asked = true
  for assignment in pairs(self.assignments) do
    mail.post(assignment.cell, "eddy.loop.pool.worker#stuck", mail.draft():encode(true))
  end
  return true
end

lifecycle.on("unstick", function()
  local any = false
  for dealer in pairs(dealers) do
    any = dealer:ask_to_fail_stuck() or any
  end
  return any
end)

return Dealer
