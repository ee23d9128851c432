-- The receiving side of assignments. A worker runs their events with the same runner as the main cell's, so scripts
-- settle, wait for their keys, retry and time out exactly as they do there. It reports slices in place of storing them.
local Assignment = require "eddy.loop.pool.assignment"
local Batch = require "eddy.stream.batch"
local Job = require "eddy.loop.job"
local Plan = require "eddy.loop.plan"
local Runner = require "eddy.loop.runner"
local Slice = require "eddy.loop.slice"
local attempt = require "eddy.loop.attempt"
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local mail = require "eddy.runtime.mail"
local message = require "eddy.value.message"
local new_buffer = require("string.buffer").new
local used_fields = require "eddy.loop.used_fields"
local work = require "eddy.loop.work"
local C = require("eddy.base.host").bind("cell/permits", "stream/batch")

local KEPT_WAITING_BYTES = 1024 * 1024
local BATCH, NUMBERS = ffi.typeof "struct batch *", ffi.typeof "int32_t *"

---The input of the events of one assignment.
---@class eddy.AssignedInput: eddy.Input
---@field from integer the cell that sent it
---@field number number that cell's for it
---@field reports_start? boolean
---@field origin? eddy.Origin
---@field sizes? any gets the size of each event's results, if the sender has to interleave them with other cells'
---@field keys? any[] by index + 1, if the sender has worked them out

---@class eddy.Worker: eddy.RunnerHost, eddy.SliceOutput
---@field package runner eddy.Runner
---@field package waiting string.buffer the assignments that have not begun, as they came, so that many take little room
---@field package has_grown boolean
---@field package batch eddy.Batch|false a view of the events of the assignment in progress
---@field private plan eddy.Plan
---@field private carried string|false
---@field private permits ffi.cdata*|false
---@field private token number
---@field private permit "none"|"asked"|"granted"
local Worker = {}
Worker.__index = Worker

---One for each loop whose scripts share permits and keys, by the address of those, and one for all calls.
---@type table<number, eddy.Worker>
local workers = {}

---The errors of assignments that were cancelled before they began, by sender and number; false for one that waits.
---@type table<integer, table<number, eddy.Error|false>>
local waiting_from = {}

---@param input eddy.Input
---@param kind integer
---@param index integer
---@return string.buffer
local function report_for(input, kind, index)
  ---@cast input eddy.AssignedInput
  return mail.draft():encode(input.number):encode(kind):encode(index)
end

---@param input eddy.Input
---@param letter string.buffer
local function post(input, letter)
  ---@cast input eddy.AssignedInput
  mail.post(input.from, "eddy.loop.pool.assignment", letter)
end

function Worker:open(plan, batch, first, count)
  local slice = Slice.new(plan, batch, first, count)
  slice.began_ms = clock.real()
  -- Results that the event has from its earlier scripts move with it out of the slice that it began in.
  if self.carried then slice:own_lines():put(self.carried) end
  self.carried = false
  return slice
end

---@param slice eddy.Slice whose last event is over
local function note_size(slice)
  local size = slice.lines and #slice.lines or 0
  local input = slice.batch.input --[[@as eddy.AssignedInput]]
  input.sizes[slice.first + slice.count - 1], slice.measured = size - slice.measured, size
end

function Worker:grow(slice, count)
  local lines = slice.lines
  if slice.batch.input.sizes and count > 0 then
    note_size(slice)
  elseif slice.batch.input.sizes then
    self.carried = lines and #lines > slice.measured and lines:tostring():sub(slice.measured + 1)
    slice.is_measured = true
  end
  slice.count = slice.count + count
end

function Worker:lines_for(slice) return slice:own_lines() end

function Worker:release(slice)
  slice.holds = slice.holds - 1
  if slice.holds > 0 then return end
  local input, err, size = slice.batch.input, slice:error_of(slice.first), slice.lines and #slice.lines or 0
  if slice.is_measured then
    size = slice.measured
  elseif input.sizes then
    note_size(slice)
  end
  local letter = report_for(input, Assignment.SLICE, slice.first)
  letter:encode(slice.count):encode(clock.real() - slice.began_ms):encode(size)
  if size > 0 then letter:encode(slice.result_count):encode(slice.ends):putcdata((slice.lines:ref()), size) end
  letter:encode(err and true)
  if err then message.pack(letter:encode(slice.attempt):encode(slice.delay_ms), mail.portable(err)) end
  letter:encode(slice.batch.events[slice.first].is_skipped)
  post(input, letter:encode(slice.value ~= nil):put(slice.value or ""))
  slice:drop_lines()
  slice.batch:forget(slice.count)
end

function Worker:count_blocked(slice, sign)
  slice.began_ms = clock.real()
  post(slice.batch.input, report_for(slice.batch.input, Assignment.BLOCKED, slice.first):encode(sign))
end

function Worker:note_held(slice) post(slice.batch.input, report_for(slice.batch.input, Assignment.HELD, slice.first)) end

function Worker:note_retry(slice, number, err)
  local letter = report_for(slice.batch.input, Assignment.RETRY, slice.first):encode(number)
  message.pack(letter, mail.portable(err))
  post(slice.batch.input, letter)
end

---@param input eddy.AssignedInput
---@param index integer
---@param progress eddy.Progress
local function note(input, _, index, _, progress)
  if progress ~= "taken" or input.reports_start then
    post(input, report_for(input, Assignment.NOTE, index):encode(progress))
  end
end

---By heading. Those of the code before the last reload are kept, for the events that began under it.
---@type table<string, eddy.Plan>, table<string, eddy.Plan>
local plans, earlier_plans = {}, {}
local newest_generation = 0

---@param job eddy.Job
---@param value any
local function keep_value(job, value)
  if value ~= nil then job.slice.value = message.to_string(value) end
  return job.plan.put_result and value or nil
end

---@param terms eddy.AssignmentTerms
---@return eddy.Plan
local function plan_for(terms)
  local known = plans[terms.heading] or earlier_plans[terms.heading]
  if known then return known end
  local generation, kind, index, name = terms.heading:match "^(%d+) (%S+) (%d+) (.*)$"
  if tonumber(generation) > newest_generation then
    plans, earlier_plans, newest_generation = {}, plans, math.floor(generation)
  end
  local plan = Plan.for_worker(kind, name, math.floor(index))
  plan.isolates, plan.accept = terms.isolates or false, terms.wants_values and keep_value or false
  plan.notes_ends, plan.used_fields = terms.notes_ends or false, used_fields(plan)
  -- A spec may declare a name again.
  if not declarations.immediate then plans[terms.heading] = plan end
  return plan
end

---@private
function Worker:begin_assignment()
  local waiting = self.waiting
  local from, number, terms = waiting:decode(), waiting:decode(), waiting:decode() ---@type any, any, any
  if self.has_grown and #waiting == 0 then waiting:free() end
  self.plan, self.has_grown = plan_for(terms), self.has_grown and #waiting > 0
  local input, handle, first = terms.input, ffi.cast(BATCH, terms.handle), terms.first
  input.name, input.from, input.number, input.note = input.name or self.plan.name, from, number, note
  input.reports_start = terms.reports_start
  if terms.picked then
    local shared = handle
    handle, first = C.batch_pick(shared, first, ffi.cast(NUMBERS, terms.picked), terms.count), 0
    input.sizes = ffi.cast(NUMBERS, terms.sizes)
    C.batch_release(shared)
  end
  self.batch = Batch.view(input, handle, first, terms.count, terms.facts)
  if waiting_from[from][number] then self.batch:cancel(waiting_from[from][number]) end
  waiting_from[from][number] = nil
end

---@return boolean
function Worker:has_begun() return self.batch and self.batch.taken < self.batch.count end

function Worker:run_next()
  if not self:has_begun() and #self.waiting == 0 then return false end
  if not self:has_begun() then self:begin_assignment() end
  local batch = self.batch --[[@as eddy.Batch]]
  work.run(self.runner, self.plan, batch, batch.count)
  return true
end

function Worker:may_start() return self.permit ~= "asked" end

function Worker:acquire()
  if not self.permits then return true end
  local has_work = self:has_begun() or #self.waiting > 0 or self.runner.ready.count > 0
  if self.permit == "granted" then
    self.permit = "none"
    return true
  end
  if self.permit == "asked" or not has_work then return false end
  if C.permits_acquire(self.permits, cell.handle, self.token) then return true end
  self.permit = "asked"
  return false
end

function Worker:give_back()
  if self.permits then C.permits_release(self.permits) end
end

function Worker.on_idle() end

---@param address number of its permits; 0 if it has none
---@return eddy.Worker
local function new_worker(address)
  local self = { waiting = new_buffer(), has_grown = false, carried = false, batch = false, permit = "none" }
  self.output, self.permits = self, address > 0 and ffi.cast("struct permits *", address)
  self.runner = Runner.new(setmetatable(self, Worker))
  self.token = cell.listen(function()
    self.permit = "granted"
    self.runner:wake()
  end)
  return self
end

mail.read("eddy.loop.pool.worker", function(letter, from)
  local address, size = letter:decode(), letter:decode() ---@type any, any
  local self, start = workers[address] or new_worker(address), letter:ref()
  local number = letter:skip(size):decode()
  self.waiting:encode(from):encode(number):putcdata(start, size)
  workers[address], self.has_grown = self, self.has_grown or #self.waiting > KEPT_WAITING_BYTES
  waiting_from[from] = waiting_from[from] or {}
  waiting_from[from][number] = false
  self.runner:wake()
end)

mail.read("eddy.loop.pool.worker#cancel", function(letter, from)
  local number, err = letter:decode(), message.unpack(letter)
  if waiting_from[from][number] ~= nil then waiting_from[from][number] = err end
  local function cancel(batch)
    local input = batch and batch.input --[[@as eddy.AssignedInput]]
    if input and input.from == from and input.number == number then batch:cancel(err) end
    return batch and batch.spent == err
  end
  for _, worker in pairs(workers) do
    cancel(worker.batch)
    for job in worker.runner.keys:each_waiting() do
      cancel(job.batch)
    end
  end
  for _, job in ipairs(Job.waiting()) do
    if cancel(job.batch) then attempt.cancel(job, errors.capture(err)) end
  end
end)

mail.read("eddy.loop.pool.worker#stuck", function(letter)
  letter:decode()
  attempt.fail_stuck()
end)
