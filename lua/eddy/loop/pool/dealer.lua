-- Deals a loop's events to the cells of a scheduler, which run its scripts with their keys, retries and timeouts. What
-- they report goes to the loop's sequencer, so the main cell handles slices of bytes and no single event.
--
-- Without a key a slice goes whole to the cell with the least under way. With one it is split among the cells by key.
local Admitted = require "eddy.loop.pool.admitted"
local Assignment = require "eddy.loop.pool.assignment"
local Lanes = require "eddy.loop.pool.lanes"
local Split = require "eddy.loop.pool.split"
local callbacks = require "eddy.loop.callbacks"
local clock = require "eddy.runtime.clock"
local fiber = require "eddy.runtime.fiber"
local lifecycle = require "eddy.runtime.lifecycle"
local mail = require "eddy.runtime.mail"
local C = require("eddy.base.host").bind("cell/permits", "stream/batch", "stream/lanes")

local MOST_PERMITS = 2 ^ 30
-- How long results that need not keep their order wait for their neighbours, with which they are cheaper to hand on.
local NEIGHBOURS_MS = 1

---@class eddy.Dealer: eddy.AssignmentOwner
---@field lanes eddy.Lanes
---@field blocked integer events under way that wait for their key, or for actors
---@field private loop eddy.Loop
---@field private permits ffi.cdata*
---@field private limit number of those
---@field private assignments table<eddy.Assignment, true> those under way
---@field private assignment_count integer
---@field private held_count integer assignments that have nothing left to run, and wait only for actors
---@field private calling_back integer callbacks that have not returned
---@field private has_asked boolean the cells have been asked to fail what is stuck, and none has reported since
local Dealer = { admit = Admitted.take }
Dealer.__index = Dealer

---@type table<eddy.Dealer, true>
local dealers = setmetatable({}, { __mode = "k" })

---@param loop eddy.Loop
---@param scheduler string
---@return eddy.Dealer
function Dealer.new(loop, scheduler)
  local self = setmetatable({
    loop = loop,
    lanes = Lanes.new(scheduler, true),
    permits = C.permits_new(1),
    limit = 1,
    blocked = 0,
    assignments = {},
    assignment_count = 0,
    held_count = 0,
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
  if not plan.options.key and self.assignment_count - self.held_count >= concurrency then return false end
  return self.lanes.under_way - self.blocked + self.calling_back < math.max(concurrency, self.lanes:window())
end

---@param plan eddy.Plan
---@return integer # how many events to take at a time
function Dealer:portion(plan)
  local size = self.lanes:assignment_size()
  return plan.options.key and size > 1 and size * self.lanes.scheduler.threads or size
end

---@private
---@param assignment table the `whole`, `lane` and `index_of` of an `eddy.Assignment`; it gains the rest
---@param handle any `struct batch *`
---@param terms table those `eddy.AssignmentTerms` that say which events; it gains the rest
function Dealer:send(assignment, handle, terms)
  local plan, batch = assignment.whole.plan, assignment.whole.batch
  local limit = math.min(self:concurrency(plan), MOST_PERMITS)
  if limit ~= self.limit then C.permits_set_limit(self.permits, limit) end
  assignment.owner, assignment.plan, assignment.batch = self, plan, batch
  assignment.cell, self.limit = self.lanes.scheduler:lane(assignment.lane), limit
  self.assignments[assignment], self.assignment_count = true, self.assignment_count + 1
  self.lanes:add(assignment.lane, terms.count)
  terms.heading, terms.permits, terms.handle =
    plan.heading, Assignment.address_of(self.permits), Assignment.address_of(handle)
  terms.wants_values, terms.isolates = plan.options.on_success ~= nil, plan.reports_each
  -- With a key, the split knows the size of each event's results.
  terms.notes_ends = plan.notes_ends and not plan.options.key
  C.batch_retain(handle)
  Assignment.send(assignment, terms)
end

---@private
---@param whole eddy.Slice
---@param split eddy.Split
---@param lane integer
---@param handle any
---@param first integer
function Dealer:send_lane(whole, split, lane, handle, first)
  local start, all_keys = split.starts[lane], whole.admitted and whole.admitted.keys
  local terms = { first = first, count = split.starts[lane + 1] - start, input = {} }
  terms.picked, terms.sizes = Assignment.address_of(split.order + start), Assignment.address_of(split.sizes + start)
  if all_keys then
    terms.input.keys = {}
    for there = 1, terms.count do
      terms.input.keys[there] = all_keys[split.order[start + there - 1] + 1]
    end
  end
  local function index_of(there) return split:index_at(start + there) end
  self:send({ whole = whole, lane = lane, index_of = index_of, split = split, start = start }, handle, terms)
end

---@private
---@param whole eddy.Slice
---@param handle any the `struct batch *` that holds its events
---@param first integer where they begin there
function Dealer:deal_slice(whole, handle, first)
  local plan, scheduler, shift = whole.plan, self.lanes.scheduler, whole.first - first
  if not plan.options.key then
    local assignment =
      { whole = whole, lane = self.lanes:least_loaded(), index_of = function(there) return there + shift end }
    return self:send(assignment, handle, { first = first, count = whole.count })
  end
  -- One key always meets one cell, so a script can keep that key's state in a local.
  local lane_count = self.lanes:count_for_keys()
  local split = Split.new(whole, lane_count)
  if plan.key_reader then C.lanes_choose(plan.key_reader, handle, first, whole.count, lane_count, split.lanes) end
  for number = 1, plan.key_reader and 0 or whole.count do
    split.lanes[number - 1] = scheduler:lane_of_key(whole.admitted.lane_keys[number], lane_count)
  end
  split:sort(lane_count)
  for lane = 0, lane_count - 1 do
    if split.starts[lane] < split.starts[lane + 1] then self:send_lane(whole, split, lane, handle, first) end
  end
end

---Takes the batch's next events.
---@param plan eddy.Plan
---@param batch eddy.Batch
---@param count integer
function Dealer:deal(plan, batch, count)
  local whole = self.loop.sequencer:open(plan, batch, batch:take(count), count)
  self:deal_slice(whole, batch.handle, whole.first)
end

---@param whole eddy.Slice one with `admitted`, which the runner on this cell is through with
function Dealer:deal_admitted(whole)
  local admitted = whole.admitted --[[@as eddy.AdmittedEvents]]
  admitted:fill_up_to(whole.count)
  whole.is_single = whole.count == 1
  self:deal_slice(whole, admitted.handle, 0)
  C.batch_release(admitted.handle)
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
  local admitted = assignment.whole.admitted
  if slice.delay_ms or slice.batch.input.is_revoked then return end
  if admitted then
    event = admitted.events and admitted.events[slice.first]
  elseif plan.options.on_failure and not held.is_broken and (slice.errors or slice:is_undecided()) then
    event = slice.batch:build(slice.first)
  end
  local outcome = { plan = plan, event = event, value = slice.value, ended_at = clock.now() }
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

---@private
---@param assignment eddy.Assignment
---@param index integer
---@param is_held boolean
function Dealer:set_held(assignment, index, is_held)
  local held = assignment.held or { count = 0, is_all = false }
  local change, was_all = (is_held and 1 or 0) - (held[index] and 1 or 0), held.is_all
  assignment.held, held[index], held.count, self.blocked = held, is_held, held.count + change, self.blocked + change
  held.is_all = held.count > 0 and held.count == assignment.pending
  self.held_count = self.held_count + (held.is_all and 1 or 0) - (was_all and 1 or 0)
end

function Dealer:on_held(assignment, index)
  self:set_held(assignment, index, true)
  self.loop:wake()
end

---@private
---@param split eddy.Split
---@param is_ordered boolean
function Dealer:hand_on(split, is_ordered)
  local sequencer = self.loop.sequencer
  split:hand_on(sequencer, false)
  if is_ordered or split.unfinished == 0 or split.alarm then return end
  split.alarm = clock.alarm(NEIGHBOURS_MS, function()
    split.alarm = false
    split:hand_on(sequencer, true)
    self.loop:wake()
  end)
end

function Dealer:on_slice(assignment, part, took_ms, there)
  local whole, split, sequencer = assignment.whole, assignment.split, self.loop.sequencer
  if assignment.held then self:set_held(assignment, part.first, false) end
  self.has_asked = false
  self.lanes:finish(assignment.lane, part.count, took_ms)
  if split and not (whole.is_single or part.errors or part.plan.reports_each) then
    split:add(assignment.start + there, part)
  else
    -- A slice of one event may have results, a failure or holds from the main cell.
    local slice = whole.is_single and whole:absorb(part) or part
    if slice.plan.has_callbacks and not part.is_passed_over then self:arrange_callback(assignment, slice) end
    if split then split:exclude(assignment.start + there) end
    if whole.is_single then
      sequencer:release(whole)
    else
      sequencer:finish_part(whole, slice)
    end
  end
  if split then self:hand_on(split, whole.plan.ordered) end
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
