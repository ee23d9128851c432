-- A job runs consecutive events of one batch on one fiber, and they share one slice. An event that waits or fails needs
-- a slice of its own: `isolate` finishes the events before it, and the job then ends with that event.
local callbacks = require "eddy.loop.callbacks"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local lifecycle = require "eddy.runtime.lifecycle"
local new_buffer = require("string.buffer").new

local DEFAULT_BACKOFF_MS, LONGEST_BACKOFF_MS = 1000, 3600000
local MOST_EMITTED_BYTES = 1024 * 1024 * 1024
-- The event itself may cause a fault that seems to pass, as when its query crashes the server.
local MOST_PASSING_FAULTS = 10
local MOST_SPARE, KEPT_BYTES = 1024, 4096

---@class eddy.Job
---@field runner eddy.Runner
---@field plan eddy.Plan
---@field batch eddy.Batch
---@field slice eddy.Slice
---@field lines string.buffer|false where the slice's results go, once that is known
---@field is_isolated boolean
---@field fiber eddy.Fiber
---@field index integer of the event in progress; the fields below are about that event
---@field event any
---@field is_mapped boolean `event` is not what the batch holds
---@field members eddy.Gathering|false if `event` is the list of a `batch`
---@field key any false if it has none
---@field lane_key any the key as the user gave it, which chooses its cell
---@field holds_key boolean
---@field attempt integer
---@field passing_faults integer how many have spent no attempt, outages aside
---@field value any what the last script succeeded with
---@field err eddy.Error|false why it failed
---@field has_results boolean
---@field is_complete boolean its slice has been released
---@field info eddy.EventInfo|false kept for when the batch is gone
---@field ended_at number|false
---@field script eddy.Script the one being tried; the fields below are about that attempt
---@field is_last_script boolean
---@field emitted string.buffer|false its results so far
---@field emitted_count integer
---@field context eddy.Attempt|false one to reuse
---@field is_shared boolean a task or timer can reach it
---@field failure eddy.Error|false
---@field is_suspended boolean it has waited, and has not ended
---@field deadline number|false
---@field alarm eddy.Alarm|false
local Job = {}
Job.__index = Job

---@param runner eddy.Runner
---@param plan eddy.Plan
---@param slice eddy.Slice
---@return eddy.Job
function Job.new(runner, plan, slice)
  local self = runner.spare_jobs:pop()
    or setmetatable({
      runner = runner,
      plan = false,
      batch = false,
      slice = false,
      lines = false,
      is_isolated = false,
      fiber = false,
      index = 0,
      event = false,
      is_mapped = false,
      members = false,
      key = false,
      lane_key = false,
      holds_key = false,
      attempt = 1,
      passing_faults = 0,
      value = false,
      err = false,
      has_results = false,
      is_complete = false,
      info = false,
      ended_at = false,
      script = false,
      is_last_script = false,
      emitted = false,
      emitted_count = 0,
      context = false,
      is_shared = false,
      failure = false,
      is_suspended = false,
      deadline = false,
      alarm = false,
    }, Job)
  self.plan, self.batch, self.slice, self.index, self.attempt = plan, slice.batch, slice, slice.first, slice.attempt
  return self
end

---Only an isolated event can leave these fields changed, so they are reset here and not for each event.
function Job:recycle()
  ---@cast self table a spare job has no batch and no slice
  self.batch, self.slice, self.lines, self.event, self.value, self.key = false, false, false, false, false, false
  self.is_isolated, self.is_mapped, self.members, self.holds_key = false, false, false, false
  self.err, self.is_complete, self.info, self.ended_at, self.passing_faults = false, false, false, false, 0
  if self.runner.spare_jobs.count < MOST_SPARE then self.runner.spare_jobs:push(self) end
end

---@param slice eddy.Slice one that this job is through with
function Job:release(slice)
  if slice.admitted then return self.plan.dealer:deal_admitted(slice) end
  self.runner.output:release(slice)
end

---Gives the event in progress a slice of its own, so that later events can run meanwhile.
function Job:isolate()
  local runner, earlier = self.runner, self.slice
  self.is_isolated, self.lines = true, false
  if self.is_complete or earlier.count == 1 then return end
  runner.output:grow(earlier, -1)
  self.slice = runner.output:open(self.plan, self.batch, self.index, 1)
  -- Unless a refusal has to find them, its results so far stay among the earlier events' lines.
  earlier:pass_results_to(self.slice)
  self.slice.has_results = self.has_results
  self:release(earlier)
end

---The loop's value for an option, else the default of the event's input.
---@param name "timeout"|"attempts"|"backoff"
---@return any
function Job:setting(name)
  local value = self.plan.options[name]
  if value ~= nil then return value end
  local defaults = self.batch.defaults
  return defaults and defaults[name]
end

---Whether the script runs again after this error without spending an attempt. A client that waits for a reply is
---answered instead. With one attempt, no copy is kept of what `map` has made.
---@param err eddy.Error
---@return boolean
function Job:excuses(err)
  if not err.passing or self.batch.input.settles == "reply" then return false end
  if self.is_mapped and (self:setting "attempts" or 1) == 1 then return false end
  return err.passing == "outage" or self.passing_faults < MOST_PASSING_FAULTS
end

---Counts a try that has failed, and that another follows.
---@param err eddy.Error
function Job:count_failure(err)
  if not self:excuses(err) then
    self.attempt = self.attempt + 1
  elseif err.passing == "fault" then
    self.passing_faults = self.passing_faults + 1
  end
end

---@param err eddy.Error
---@return boolean
function Job:may_retry(err)
  if err.permanent or lifecycle.caused(err) or self.batch.input.is_revoked or self.batch.spent then return false end
  return self.attempt < (self:setting "attempts" or 1) or self:excuses(err)
end

---Whether a failed event can wait in its input while others go on. Not if later events of its key must wait for it, if
---a reader's clock would pass it meanwhile, or if something that has succeeded would be done again.
---@return boolean
function Job:may_defer()
  if self.batch.input.settles ~= "lease" or self.key or self.members then return false end
  return #self.plan.options.script == 1 and not self.has_results and not self.plan:feeds_operator()
end

---@return number # the pause after this attempt, if it fails
function Job:backoff_ms()
  return clock.backoff(self:setting "backoff" or DEFAULT_BACKOFF_MS, self.attempt, LONGEST_BACKOFF_MS)
end

---@return eddy.EventInfo
function Job:describe()
  local info = self.info and require("eddy.value.message").copy(self.info) or self.batch:describe(self.index)
  info.attempt = self.attempt
  return info
end

---@return string # such as "line 3 of orders.jsonl"
function Job:place()
  if not self.info then return self.batch:place(self.index) end
  return contract.place(self.info.source, self.batch.unit, self.info.id)
end

---Keeps what `describe` gives, for when the batch's memory is gone.
function Job:keep_info() self.info = self.info or self.batch:describe(self.index) end

---As much of it as tasks and timers may ask about, once it has gone on to another attempt or event.
---@return eddy.Job
function Job:snapshot()
  return setmetatable(
    { plan = self.plan, script = self.script, batch = self.batch, attempt = self.attempt, info = self:describe() },
    Job
  )
end

---@type string.buffer|false
local spare_lines = false

---@return string.buffer # to append the attempt's results to; count them in `emitted_count`
function Job:emitted_lines()
  if not self.emitted then
    self.emitted, self.emitted_count, spare_lines = spare_lines or new_buffer(), 0, false
  elseif #self.emitted > MOST_EMITTED_BYTES then
    errors.raise("full", "the results of one event may not pass 1 GiB")
  end
  return self.emitted --[[@as string.buffer]]
end

---@private
---@param lines string.buffer
---@param value any
function Job:put_result(lines, value)
  local names = self.plan.used_fields
  if not (names and rawequal(value, self.event)) then return self.plan.put_result(lines, value) end
  self.batch:put_partial_line(lines, self.index, value, names)
end

---@param value any
function Job:emit(value)
  if not self.plan.put_result then errors.raise("invalid", "eddy.emit works only in a script that a loop runs") end
  self:put_result(self:emitted_lines(), value)
  self.emitted_count = self.emitted_count + 1
end

---Takes the results of a script that has succeeded. Raises, and takes none, if `value` is not JSON.
---@param value any
function Job:accept(value)
  if self.plan.accept then value = self.plan.accept(self, value) end
  local emitted = self.emitted
  if value == nil and not emitted then return end
  if emitted and value ~= nil then self:emit(value) end
  local lines, slice = self.lines or self.runner.output:lines_for(self.slice), self.slice
  if emitted then
    lines:put(emitted)
    self.emitted, spare_lines = false, #emitted < KEPT_BYTES and emitted:reset()
  else
    self:put_result(lines, value)
  end
  if self.plan.notes_ends then slice:note_end(self.index) end
  self.lines, self.has_results, slice.result_count =
    lines, true, slice.result_count + (emitted and self.emitted_count or 1)
end

---A list's results are with its first event, and the others share that event's outcome.
---@param output eddy.SliceOutput
---@param members eddy.Gathering
---@param err eddy.Error|false
local function release_others(output, members, err)
  for number = 2, #members do
    local slice = members[number].slice
    if err then slice:fail(slice.first, err) end
    slice.attempt, slice.has_results = members[1].slice.attempt, members[1].slice.result_count > 0
    output:release(slice)
  end
end

---Leaves the callbacks, and the other events of a list, until the slice's outcome is final.
---@private
---@param holds_others boolean
function Job:await_outcome(holds_others)
  local plan, output, value, ended_at = self.plan, self.runner.output, self.value, self.ended_at or clock.now()
  local members = self.members or { { event = self.event } }
  local record_outcome = members.journal and members.journal:await_outcome(members)
  function self.slice.on_outcome(err)
    if record_outcome then record_outcome(err) end
    if holds_others then release_others(output, members, err) end
    if plan.has_callbacks then fiber.spawn(function() callbacks.call_each(plan, err, members, value, ended_at) end) end
  end
end

---No script will run for the event any more: `err` and the results are final.
function Job:complete()
  if self.err then self:isolate() end
  local slice, output = self.slice, self.runner.output
  if self.err then slice:fail(self.index, self.err) end
  self.is_complete, slice.attempt = true, self.attempt
  local is_undecided = (self.members or self.plan.has_callbacks and not slice.admitted) and slice:is_undecided()
  if is_undecided or self.members and self.members.journal then self:await_outcome(is_undecided) end
  if slice.holds > 1 and output.note_held then output:note_held(slice) end
  self:release(slice)
  if self.members and not is_undecided then release_others(output, self.members, self.err) end
end

---Keeps the event from being settled, without keeping its fiber or its permit.
---@return fun(err?: eddy.Error) release call it once; an error fails the attempt, which has ended well by then
function Job:hold()
  self:isolate()
  local slice, runner, attempt = self.slice, self.runner, self.attempt
  -- By then later events have run, so another attempt is possible only by way of the input.
  local delay_ms = self:may_defer() and attempt < (self:setting "attempts" or 1) and self:backoff_ms()
  slice.holds = slice.holds + 1
  return function(err)
    if err and not slice.errors then
      slice.delay_ms, slice.result_count = not (err.permanent or lifecycle.caused(err)) and delay_ms, 0
      if slice.delay_ms then runner.output:note_retry(slice, attempt, err) end
      slice:fail(slice.first, err)
      slice:drop_lines()
    end
    runner.output:release(slice)
    runner:wake()
  end
end

---@return eddy.Job[] # this cell's jobs that wait
function Job.waiting()
  local jobs = {}
  for _, waiter in ipairs(fiber.waiting()) do
    if getmetatable(waiter.owner) == Job and waiter.owner.fiber == waiter then jobs[#jobs + 1] = waiter.owner end
  end
  return jobs
end

return Job
