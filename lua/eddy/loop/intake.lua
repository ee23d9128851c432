-- Decides whether a loop may take more events, takes them from its inputs, and gives them to whatever runs them: the
-- runner on this cell, the dealer for other cells, or the operator.
local Delivery = require "eddy.loop.delivery"
local contract = require "eddy.stream.contract"
local hooks = require "eddy.loop.hooks"
local work = require "eddy.loop.work"

local READY, EMPTY, LOADING, STALLED, ENDED =
  contract.READY, contract.EMPTY, contract.LOADING, contract.STALLED, contract.ENDED
-- How many events may wait for their key or their turn, besides those that run; and how much text and results.
local MOST_WAITING, MOST_WAITING_BYTES = 4096, 16 * 1024 * 1024

local intake = {}

---@param loop eddy.Loop
---@return boolean
local function holds_too_much(loop)
  local plan = loop.plan
  local most = MOST_WAITING + (plan.dealer and plan.dealer.lanes:window() or 0)
  if plan.options.batch then most = most + plan.options.batch.size end
  return loop:count_waiting() >= most or loop.sequencer.held_bytes >= MOST_WAITING_BYTES
end

---Each of these wakes the loop when it ends.
---@param loop eddy.Loop
---@return boolean
local function must_pause(loop)
  local plan = loop.plan
  if loop.intake_holds > 0 or loop.outlets:are_full() then return true end
  if loop.delivery.unacknowledged >= Delivery.MOST_UNACKNOWLEDGED then return true end
  return plan.dealer and not plan.dealer:has_room(plan)
    or plan.rate and not loop.is_exhausted and not plan.rate:is_due()
end

---@param loop eddy.Loop
---@return eddy.PollStatus, eddy.Batch?, integer?
local function poll(loop)
  if loop.state ~= "started" or holds_too_much(loop) then return STALLED end
  loop.is_moving_keys = loop.is_moving_keys and loop.sequencer.unfinished > 0
  if loop.is_moving_keys then return STALLED end
  loop.is_exhausted = not loop.inlet.merge and loop:count_pushed() == 0
  if must_pause(loop) then return LOADING end
  if loop:count_pushed() > 0 then return loop.pushed:poll() end
  local status, batch, count = loop.inlet:poll()
  if status == ENDED and loop.inlet.merge then loop:on_source_end() end
  return status, batch, count
end

---@param loop eddy.Loop
---@param batch eddy.Batch
---@param available integer
---@return boolean taken false if the next event is one that fails without being run
local function give_to_operator(loop, batch, available)
  local events, first, count = batch.events, batch.taken, 0
  while count < available and not events[first + count].is_broken do
    count = count + 1
  end
  if count == 0 or batch.spent then return false end
  local slice = loop.sequencer:open(loop.plan, batch, batch:take(count), count)
  slice.has_results, loop.runner.is_admitting = true, true
  slice.plan.operator:take(slice)
  loop.runner.is_admitting = false
  loop.sequencer:release(slice)
  if batch.runs_alone then batch.input:note(batch, first, 1, "ended") end
  return true
end

---@param loop eddy.Loop
---@return boolean taken
function intake.take(loop)
  local status, batch, count = poll(loop)
  loop.last_poll = status
  if status ~= READY then return false end
  ---@cast batch eddy.Batch
  ---@cast count integer
  local plan = loop.plan
  batch:belong_to(loop.name)
  batch:select(plan.selection and plan.selection.handle or nil)
  if hooks.taking.notify then hooks.taking.notify(loop, batch, batch.taken) end
  if hooks.taking.notify or plan.rate then count = 1 end
  if plan.dealer then count = math.min(count, plan.dealer:portion(plan)) end
  if plan.takes_whole_batches and plan.dealer then
    plan.dealer:deal(plan, batch, count)
  elseif not (plan.takes_whole_batches and give_to_operator(loop, batch, count)) then
    work.run(loop.runner, plan, batch, batch.taken + count)
  end
  return true
end

---Whether a list of a `batch` could still get more events if it waited.
---@param loop eddy.Loop
---@return boolean
function intake.may_bring_more(loop)
  local status, from = loop.last_poll, loop.plan.options.from
  -- A source that drains ends only once all of its events are settled.
  if status == EMPTY then return from.live or not from.durable end
  return status == READY or status == LOADING or status == ENDED and loop.pushed ~= false and not loop.is_ending
end

return intake
