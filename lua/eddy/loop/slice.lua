-- A slice is consecutive events of one batch that a loop has taken, with their results and outcome. It is what a loop
-- keeps in order, stores and acknowledges.
local new_buffer = require("string.buffer").new

---Stands between a slice and its batch, to hold acknowledgements back, as for a checkpoint.
---@class eddy.SettleGate
---@field settle fun(self: any, batch: eddy.Batch, first: integer, count: integer, outcome: eddy.Outcome, detail: any)

---@class eddy.Slice
---@field plan eddy.Plan the loop's when it took the events
---@field batch eddy.Batch
---@field first integer
---@field count integer
---@field attempt integer the number of the attempt that failed
---@field lines string.buffer|false results that have yet to go to the sink
---@field ends integer[]|false if its plan `notes_ends`: pairs of an event's index and where its results end in `lines`
---@field result_count integer
---@field has_results boolean it cannot be acknowledged before the sink has stored what it holds
---@field errors table<integer, eddy.Error>|false by index in the batch
---@field delay_ms number|false its one event goes back to its input, to be tried again after this long
---@field holds integer it is complete once none is left
---@field gate eddy.SettleGate|false
---@field parts table<integer, eddy.Slice>|false if other cells run it: the pieces that they have finished, by `first`
---@field began_ms number
---@field on_outcome fun(err: eddy.Error|false)|false for one event: called once nothing can fail it any more
---@field awaited eddy.Future|false is to settle before its events do. If its value is an error, they are released
---@field measured integer on a worker: how much of `lines` belongs to the events before the one in progress
---@field is_measured? boolean and the rest has moved to another slice
---@field unstored integer how many stores it waits for
---@field outcomes? table<integer, eddy.Outcome> for each of the `errors`
---@field is_lost? boolean a store has failed
---@field reply? string its results, for an input that answers with them
---@field admitted? eddy.AdmittedEvents its events as the main cell has left them, for other cells to run
---@field is_single? boolean with `admitted`: it was dealt with just one event
---@field is_passed_over? boolean as a worker reports it: no script has run for its first event
---@field packed? string in place of the batch's: its one event as `map` has left it, for an operator
---@field value? any what its one event's script succeeded with, if a callback or a caller wants that
local Slice = {}
Slice.__index = Slice

---@param plan eddy.Plan
---@param batch eddy.Batch
---@param first integer
---@param count integer
---@return eddy.Slice
function Slice.new(plan, batch, first, count)
  return setmetatable({
    plan = plan,
    batch = batch,
    first = first,
    count = count,
    attempt = batch.attempt,
    lines = false,
    ends = false,
    result_count = 0,
    has_results = false,
    errors = false,
    delay_ms = false,
    holds = 1,
    gate = false,
    parts = false,
    began_ms = 0,
    on_outcome = false,
    awaited = false,
    unstored = 0,
    measured = 0,
  }, Slice)
end

---Empty buffers. The collector takes those that lie unused, so their size needs no limit.
---@type table<integer, string.buffer>
local spare, spare_count = setmetatable({}, { __mode = "v" }), 0

---@return string.buffer # to append results to
function Slice:own_lines()
  if not self.lines then
    local lines = spare[spare_count]
    self.lines, spare[spare_count], spare_count = lines or new_buffer(), nil, lines and spare_count - 1 or 0
  end
  return self.lines --[[@as string.buffer]]
end

function Slice:drop_lines()
  if not self.lines then return end
  spare_count = spare_count + 1
  spare[spare_count], self.lines = self.lines:reset(), false
end

---@param index integer the event that has given the results at the end of `lines`
function Slice:note_end(index)
  local ends = self.ends or {}
  local place = ends[#ends - 1] == index and #ends - 1 or #ends + 1
  self.ends, ends[place], ends[place + 1] = ends, index, #self.lines
end

---Moves what its last event has given so far to the slice that the event has moved to.
---@param alone eddy.Slice
function Slice:pass_results_to(alone)
  local ends, lines = self.ends, self.lines
  if not (ends and lines and ends[#ends - 1] == alone.first) then return end
  ends[#ends - 1], ends[#ends] = nil, nil
  local text, start = lines:get(), ends[#ends] or 0
  lines:put(text:sub(1, start))
  local moved, count = text:sub(start + 1):gsub("\n", "\n")
  alone:own_lines():put(moved)
  self.result_count, alone.result_count = self.result_count - count, count
end

---@param offset integer in its results
---@return integer index of the event that gave the result there
function Slice:event_at(offset)
  local ends = self.count > 1 and self.ends or {}
  for place = 1, #ends, 2 do
    if offset < ends[place + 1] then return ends[place] end
  end
  return self.first
end

---Fails one event, unless it has failed already.
---@param index integer
---@param err eddy.Error
function Slice:fail(index, err)
  self.errors = self.errors or {}
  self.errors[index] = self.errors[index] or err
end

---@param index integer
---@return eddy.Error|false
function Slice:error_of(index) return self.errors and self.errors[index] or false end

---Whether a destination or an actor can still fail its one event, though the scripts are through.
---@return boolean
function Slice:is_undecided()
  return not self.errors and (self.holds > 1 or self.plan.may_be_refused and self.lines ~= false)
end

---Adds what another cell has reported for the same event.
---@param part eddy.Slice
---@return eddy.Slice self
function Slice:absorb(part)
  if part.lines then self:own_lines():put(part.lines) end
  if part.errors then self:fail(part.first, part.errors[part.first]) end
  self.result_count, self.attempt, self.value = self.result_count + part.result_count, part.attempt, part.value
  self.delay_ms = part.delay_ms
  part:drop_lines()
  return self
end

---@param awaited eddy.Future
function Slice:settle_after(awaited) self.awaited = awaited end

---@param gate eddy.SettleGate
function Slice:settle_through(gate) self.gate = gate end

---@param first integer
---@param count integer
---@param outcome eddy.Outcome
---@param detail? any
function Slice:settle(first, count, outcome, detail)
  if self.gate then return self.gate:settle(self.batch, first, count, outcome, detail) end
  self.batch:settle(first, count, outcome, detail)
end

return Slice
