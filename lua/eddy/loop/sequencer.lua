-- Puts a loop's slices back in the order in which they were taken, and hands each on as its turn comes.
local Deque = require "eddy.base.deque"
local Slice = require "eddy.loop.slice"
local clock = require "eddy.runtime.clock"
local hooks = require "eddy.loop.hooks"

---Where a runner's slices go: a sequencer on the main cell, and a report to it on any other.
---@class eddy.SliceOutput
---@field open fun(self: any, plan: eddy.Plan, batch: eddy.Batch, first: integer, count: integer): eddy.Slice
---@field grow fun(self: any, slice: eddy.Slice, count: integer) only for the slice that was opened last
---@field lines_for fun(self: any, slice: eddy.Slice): string.buffer where its results are to be appended
---@field release fun(self: any, slice: eddy.Slice) gives up one of its `holds`
---@field count_blocked fun(self: any, slice: eddy.Slice, sign: 1|-1) it has begun, or ceased, to wait for its key
---@field note_held? fun(self: any, slice: eddy.Slice) it now waits only for the actors that its scripts told
---@field note_retry fun(self: any, slice: eddy.Slice, attempt: integer, err: eddy.Error)

---@class eddy.Sequencer: eddy.SliceOutput
---@field unfinished integer events that have been taken, and whose results have not gone to the sink
---@field held_bytes integer the text and results of those that wait for their key or their turn
---@field private meter eddy.LoopMeter
---@field private delivery eddy.SliceDelivery
---@field private in_order eddy.Deque
local Sequencer = {}
Sequencer.__index = Sequencer

---@param delivery eddy.SliceDelivery
---@param meter eddy.LoopMeter
---@return eddy.Sequencer
function Sequencer.new(delivery, meter)
  return setmetatable(
    { delivery = delivery, meter = meter, in_order = Deque.new(), unfinished = 0, held_bytes = 0 },
    Sequencer
  )
end

function Sequencer:open(plan, batch, first, count)
  local slice = Slice.new(plan, batch, first, 0)
  slice.began_ms = clock.real()
  self:grow(slice, count)
  if plan.ordered then self.in_order:push(slice) end
  return slice
end

function Sequencer:grow(slice, count)
  slice.count, self.unfinished = slice.count + count, self.unfinished + count
  if slice.plan.tap then slice.plan.tap:count_unfinished(slice.batch, count) end
  -- An event that comes again has been counted.
  if slice.batch.attempt == 1 then self.meter:count_events(count) end
end

---Results go straight to the sink if nothing has to come before them, and nothing can take them back.
function Sequencer:lines_for(slice)
  local plan, input = slice.plan, slice.batch.input
  local is_examined = plan.needs_lines or input.settles == "reply" or hooks.finished.notify
  local is_final = not (is_examined or slice.lines or slice.holds > 1 or input.partition)
  if not is_final or plan.ordered and self.in_order:peek() ~= slice then return slice:own_lines() end
  slice.has_results = true
  return plan.sink.buffer
end

---@param slice eddy.Slice
---@return integer
local function weight_of(slice)
  return slice.batch:text_size(slice.first, slice.count) + (slice.lines and #slice.lines or 0)
end

function Sequencer:count_blocked(slice, sign) self.held_bytes = self.held_bytes + sign * weight_of(slice) end

function Sequencer:note_retry(slice, attempt, err) self.delivery:report_retry(slice.batch, slice.first, attempt, err) end

---@private
---@param slice eddy.Slice
function Sequencer:deliver(slice)
  self.unfinished = self.unfinished - slice.count
  if slice.plan.tap then slice.plan.tap:count_unfinished(slice.batch, -slice.count) end
  self.delivery:deliver(slice)
end

---@private
---@return eddy.Slice? # the next in order, if it is complete
function Sequencer:take_next()
  local head = self.in_order:peek()
  if not head or not head.parts then return head and head.holds == 0 and self.in_order:pop() or nil end
  local part = head.parts[head.first]
  if not part then return nil end
  head.parts[head.first], head.first, head.count = nil, head.first + part.count, head.count - part.count
  if head.count == 0 then self.in_order:pop() end
  return part
end

---@private
---@param slice eddy.Slice one that is complete
function Sequencer:finish(slice)
  if not slice.plan.ordered then return self:deliver(slice) end
  self.held_bytes = self.held_bytes + weight_of(slice)
  for next_slice in self.take_next, self do
    self.held_bytes = self.held_bytes - weight_of(next_slice)
    self:deliver(next_slice)
  end
end

function Sequencer:release(slice)
  slice.holds = slice.holds - 1
  if slice.holds == 0 then self:finish(slice) end
end

---For a slice that other cells run, and report on piece by piece.
---@param whole eddy.Slice
---@param part eddy.Slice
function Sequencer:finish_part(whole, part)
  whole.parts = whole.parts or {}
  whole.parts[part.first], part.began_ms = whole.plan.ordered and part or nil, whole.began_ms
  self:finish(part)
end

return Sequencer
