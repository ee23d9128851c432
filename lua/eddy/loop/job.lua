-- A job is one event on its way through a loop. This file is its last stretch: results in order, then the
-- acknowledgement.
--
--   accept (a script succeeded) ──> complete ──> its turn comes ──> outboxes ──> stored ──> ack | nack | release
local Receipts = require "eddy.loop.receipts"
local contract = require "eddy.stream.contract"
local encoder = require "eddy.json.encoder"
local errors = require "eddy.base.errors"
local lifecycle = require "eddy.runtime.lifecycle"
local new_buffer = require("string.buffer").new

local put_line = encoder.put_line

local MOST_EMITTED_BYTES = 1024 * 1024 * 1024
local MOST_SPARE, KEPT_BYTES = 1024, 4096

---@class eddy.Job
---@field loop eddy.Loop
---@field plan eddy.Plan
---@field event any
---@field origin eddy.Origin
---@field ticket any
---@field attempt integer
---@field key any false unless the loop has a `key`
---@field value any what the last script succeeded with
---@field err eddy.Error|false why it failed
---@field delay_ms number|false it goes back to its source, to be tried again after this long
---@field emitted string.buffer|false the results of the attempt in progress
---@field emitted_count integer
---@field results string.buffer|false those of scripts that succeeded, until its turn comes
---@field spare_lines string.buffer|false an empty one to use again
---@field has_results boolean
---@field completed boolean
---@field holds integer its script's end and its acknowledgement; after both it can serve another event
---@field shared boolean a task or timer can reach the attempt in progress
---@field info eddy.EventInfo|false kept for when the ticket is no longer good
---@field unstored integer how many outboxes have yet to store it
---@field lost boolean one of them could not
---@field is_recorded boolean its failure went to a `failed` address
---@field broken boolean it never was an event
---@field fiber eddy.Fiber|false
---@field attempt_state eddy.Attempt|false one to reuse
---@field script eddy.Script the one being tried; the fields below are about that try
---@field is_last_script boolean
---@field failure eddy.Error|false
---@field suspended boolean it has waited, and has not ended
---@field deadline number|false
---@field alarm eddy.Alarm|false
---@field ended_at number|false
---@field began_ms number|false if the loop's meter times it
---@field weight integer how many events it then stands for
local Job = {}
Job.__index = Job

---@param loop eddy.Loop
---@return eddy.Job
function Job.new(loop)
  return setmetatable({
    loop = loop,
    plan = false,
    event = false,
    origin = false,
    ticket = false,
    attempt = 1,
    key = false,
    value = false,
    err = false,
    delay_ms = false,
    emitted = false,
    emitted_count = 0,
    results = false,
    spare_lines = false,
    has_results = false,
    completed = false,
    holds = 0,
    shared = false,
    info = false,
    unstored = 0,
    lost = false,
    is_recorded = false,
    broken = false,
    fiber = false,
    attempt_state = false,
    script = false,
    is_last_script = false,
    failure = false,
    suspended = false,
    deadline = false,
    alarm = false,
    ended_at = false,
    began_ms = false,
    weight = 0,
  }, Job)
end

---@param loop eddy.Loop
---@param event any
---@param origin eddy.Origin
---@param ticket any
---@param broken boolean `event` is an error
---@return eddy.Job
function Job.begin(loop, event, origin, ticket, broken)
  local self = loop.spare_jobs:pop() or Job.new(loop)
  local plan = loop.plan
  if plan.ordered then loop.in_order:push(self) end
  loop.open = loop.open + 1
  self.plan, self.event, self.origin, self.ticket = plan, event, origin, ticket
  self.attempt = origin.attempt and origin:attempt(ticket) or 1
  self.err, self.has_results, self.completed, self.broken = false, false, false, broken
  self.holds, self.info, self.delay_ms = 2, false, false
  local meter = loop.meter
  meter.events[0] = meter.events[0] + 1
  self.began_ms = meter.events[0] >= meter.next_timed and meter:begin(self)
  return self
end

---In a streak: its event has succeeded, and it stands for the batch's next one from here on.
---@param batch eddy.Batch
---@return any event
function Job:move_on(batch)
  batch:ack()
  local _, event, _, ticket = batch:take()
  self.event, self.ticket = event, ticket
  local events = self.loop.meter.events
  events[0] = events[0] + 1
  return event
end

function Job:let_go()
  self.holds = self.holds - 1
  if self.holds > 0 then return end
  self.event, self.value, self.ticket = false, false, false
  if self.loop.spare_jobs.count < MOST_SPARE then self.loop.spare_jobs:push(self) end
end

---The loop's value for an option, else the default of the event's source.
---@param name "timeout"|"attempts"|"backoff"
---@return any
function Job:setting(name)
  local value = self.plan.options[name]
  if value ~= nil then return value end
  local defaults = self.origin.defaults
  return defaults and defaults[name]
end

---@param err eddy.Error
---@return boolean
function Job:may_retry(err)
  return self.attempt < (self:setting "attempts" or 1) and not lifecycle.caused(err) and not self:is_revoked()
end

---@return eddy.EventInfo
function Job:describe()
  local info = self.info or self.origin:describe(self.ticket)
  return { source = info.source, id = info.id, attempt = self.attempt, raw = info.raw }
end

---@return string # such as "line 3 of orders.jsonl"
function Job:place()
  if self.info then return contract.place(self.info.source, self.origin.unit, self.info.id) end
  local source, id = contract.locate(self.origin, self.ticket)
  return contract.place(source, self.origin.unit, id)
end

---@param value any
function Job:emit(value)
  put_line(self:emitted_lines(), value)
  self.emitted_count = self.emitted_count + 1
end

---@return string.buffer # to append results to; count them in `emitted_count`
function Job:emitted_lines()
  if not self.emitted then
    self.emitted, self.emitted_count, self.spare_lines = self.spare_lines or new_buffer(), 0, false
  elseif #self.emitted > MOST_EMITTED_BYTES then
    errors.raise("full", "the results of one event may not pass 1 GiB")
  end
  return self.emitted --[[@as string.buffer]]
end

---As much of it as tasks and timers may ask about, once it has gone on to another attempt or event.
---@return eddy.Job
function Job:keepsake()
  local origin = { unit = self.origin.unit, durable = self.origin.durable }
  return setmetatable({ loop = self.loop, origin = origin, attempt = self.attempt, info = self:describe() }, Job)
end

---Keeps what `describe` gives, for when the ticket is no longer good.
function Job:keep_info() self.info = self.info or self.origin:describe(self.ticket) end

---For a result that need wait for no other. Raises if it is not JSON.
---@param value any
function Job:write(value)
  local outbox, results = self.plan.outbox, self.loop.meter.results
  put_line(outbox.buffer, value)
  results[0] = results[0] + 1
  outbox:flush()
end

---Takes the results of a script that has succeeded. Raises, and takes none, if `value` is not JSON.
---@param value any
function Job:accept(value)
  local loop = self.loop
  local has_turn = not self.plan.ordered or loop.in_order:peek() == self
  local needs_own_lines = self.plan.may_be_refused or self.origin.take_results or self.origin.is_revoked
  if has_turn and not self.emitted and not self.results and not needs_own_lines then
    if value == nil then return end
    self:write(value)
  else
    if value ~= nil then self:emit(value) end
    if not self.emitted then return end
    loop.meter.results[0] = loop.meter.results[0] + self.emitted_count
    self.results, self.emitted = self.results and self.results:put(self.emitted) or self.emitted, false
  end
  self.has_results = true
end

---@param self eddy.Job
---@param store_error? eddy.Error
---@param refusal? eddy.Error of the record of its failure
local function on_stored(self, store_error, refusal)
  local loop = self.loop
  if refusal then lifecycle.fail(loop.what .. ": the failure of " .. self:place() .. " was not stored", refusal) end
  self.unstored, self.lost = self.unstored - 1, self.lost or store_error ~= nil
  self.is_recorded = self.is_recorded and not refusal
  if self.unstored > 0 then return end
  if self.lost then
    self.origin:release(self.ticket)
  elseif self.err and not self.is_recorded then
    self.origin:nack(self.ticket, self.err)
  else
    self.origin:ack(self.ticket, self.err or nil)
  end
  loop:on_acknowledged()
  self:let_go()
end

---@param self eddy.Job
---@return table
local function record_of(self)
  local info = self:describe()
  local record = { source = info.source, id = info.id, attempts = self.attempt, raw = info.raw }
  if self.broken then return record end
  local is_built, event = pcall(self.origin.original, self.origin, self.ticket)
  if is_built then record.event = event == nil and require("eddy.json").null or event end
  return record
end

---@private
function Job:record_failure()
  local outlets, err = self.loop.outlets, self.err --[[@as eddy.Error]]
  local has_record, record = false, nil
  if outlets:failures(self.origin) then
    has_record, record = pcall(record_of, self)
  end
  local outbox, size = outlets:record_failure(self:place(), err, has_record and record or nil, self.origin)
  self.is_recorded = outbox ~= nil
  if not outbox or not (self.origin.acknowledges or outbox.destination.may_refuse) then return end
  self.unstored = self.unstored + 1
  outbox:when_stored(self.origin.durable, on_stored, self, size)
end

---Whether its outcome is still open once its scripts have succeeded.
---@return boolean
function Job:may_be_refused() return self.plan.may_be_refused and self.has_results and not self.err end

---@param self eddy.Job
---@param store_error? eddy.Error
---@param refusal? eddy.Error
local function on_results_stored(self, store_error, refusal)
  local loop = self.loop
  if self:may_be_refused() and store_error then
    loop.released = loop.released + 1
  elseif self:may_be_refused() then
    self.err = refusal or false
    if refusal then Job.record_failure(self) end
    if self.plan.has_callbacks then require("eddy.loop.work").call_back_later(self) end
  end
  on_stored(self, store_error)
end

---@return boolean
function Job:is_revoked() return self.origin.is_revoked ~= nil and self.origin:is_revoked(self.ticket) end

---For one whose success is final. In a durable source, one with no results keeps its place behind those that wait for
---theirs, since an unbroken run of messages is acknowledged for the price of one.
---@private
function Job:acknowledge()
  local loop, origin, outbox = self.loop, self.origin, self.plan.outbox
  if not origin.acknowledges then return origin:ack(self.ticket) end
  local is_covered = loop.receipts and loop.receipts:cover(outbox, origin)
  if not (self.has_results or is_covered and origin.durable) then return origin:ack(self.ticket) end
  if not is_covered then loop.receipts = Receipts.new(loop, outbox, origin.durable or false) end
  loop.receipts:add(origin, self.ticket)
end

---@private
function Job:deliver()
  local loop, origin, err = self.loop, self.origin, self.err
  local size = self.results and #self.results or 0
  loop.open = loop.open - 1
  if self.began_ms then loop.meter:finish(self) end
  if self:is_revoked() then
    self.results = false
    origin:release(self.ticket)
    return self:let_go()
  end
  if self.results then
    if origin.take_results then origin:take_results(self.ticket, self.results:tostring()) end
    self.plan.outbox.buffer:put(self.results)
    self.plan.outbox:flush()
    self.spare_lines, self.results = size < KEPT_BYTES and self.results:reset(), false
  end
  if self.delay_ms then
    origin:defer(self.ticket, self.delay_ms)
    return self:let_go()
  end
  if not err and not self:may_be_refused() then
    self:acknowledge()
    return self:let_go()
  end

  local awaits_results = (origin.acknowledges or self.plan.may_be_refused) and self.has_results
  self.unstored, self.lost = awaits_results and 2 or 1, err and lifecycle.caused(err)
  loop.unacknowledged = loop.unacknowledged + 1
  if self.lost then loop.released = loop.released + 1 end
  if awaits_results then self.plan.outbox:when_stored(origin.durable, on_results_stored, self, size) end
  if err and not self.lost then self:record_failure() end
  on_stored(self)
end

---Counts it among the events that are held back, or no longer. Nothing may change it in between.
---@param sign 1|-1
function Job:count_as_held(sign)
  local loop, origin = self.loop, self.origin
  local weight = (origin.raw_size and origin:raw_size(self.ticket) or 0) + (self.results and #self.results or 0)
  loop.held_bytes = loop.held_bytes + sign * weight
end

---No script will run for it any more: `err` and the results are final.
function Job:complete()
  local loop = self.loop
  self.completed = true
  if not self.plan.ordered then return self:deliver() end
  if loop.in_order:peek() ~= self then return self:count_as_held(1) end
  loop.in_order:pop():deliver()
  if loop.in_order.count > 0 then Job.deliver_completed(loop.in_order) end
end

---@private
---@param in_order eddy.Deque
function Job.deliver_completed(in_order)
  while in_order.count > 0 and in_order:peek().completed do
    local job = in_order:pop()
    job:count_as_held(-1)
    job:deliver()
  end
end

return Job
