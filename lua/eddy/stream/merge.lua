-- Chooses which of several inputs, or of several other merges, gives the next events.
local contract = require "eddy.stream.contract"

local READY, EMPTY, LOADING, STALLED, ENDED =
  contract.READY, contract.EMPTY, contract.LOADING, contract.STALLED, contract.ENDED

---@alias eddy.MergeOrder
---| "events" # turns of one event
---| "batches" # turns of one batch; a part that is loading does not hold up the others
---| "priority" # the earliest part that has an event

---@class eddy.Merge
---@field parts (eddy.Input|eddy.Merge)[] those that have not ended
---@field private order eddy.MergeOrder
---@field private is_chained boolean a part may be loading only because another has not been read
---@field private turn integer which part to ask first, from 0
---@field is_finished boolean no more parts will be added
local Merge = {}
Merge.__index = Merge

---@param order eddy.MergeOrder
---@param is_chained? boolean
---@return eddy.Merge
function Merge.new(order, is_chained)
  return setmetatable(
    { parts = {}, order = order, is_chained = is_chained or false, turn = 0, is_finished = false },
    Merge
  )
end

---The inputs of one source. It supplies the intake's `add_input` and `finish`.
---@param source eddy.Source
---@param intake table the `eddy.Intake` that the source is about to be opened with
---@param on_change? fun(added?: eddy.Input)
---@return eddy.Merge
function Merge.of_inputs(source, intake, on_change)
  local self = Merge.new(source.reads_file and "priority" or "batches")
  function intake.add_input(input)
    self:add(input)
    if on_change then on_change(input) end
  end
  function intake.finish()
    self:finish()
    if on_change then on_change() end
  end
  return self
end

---@param part eddy.Input|eddy.Merge
function Merge:add(part) self.parts[#self.parts + 1] = part end

function Merge:finish() self.is_finished = true end

---@param ended table<eddy.Input, any> has those parts that have ended
function Merge:remove(ended)
  local parts, kept = self.parts, 0
  for place = 1, #parts do
    local part = parts[place]
    parts[place] = nil
    if not ended[part] then
      parts[kept + 1], kept = part, kept + 1
    end
  end
end

---@param observe? fun(input: eddy.Input, status: eddy.PollStatus) is told the answer of each input that is polled
---@return eddy.PollStatus, eddy.Batch?, integer?
function Merge:poll(observe)
  local parts, order, offset, lack = self.parts, self.order, 0, EMPTY
  while offset < #parts do
    local index = (self.turn + offset) % #parts
    local part = parts[index + 1] --[[@as any]]
    local is_input = getmetatable(part) ~= Merge
    local status, batch, count = part:poll(not is_input and observe or nil)
    if observe and is_input then observe(part, status) end
    if status == READY then
      if order ~= "priority" then self.turn = index + 1 end
      return READY, batch, order == "events" and #parts > 1 and 1 or count
    elseif status == LOADING and order ~= "batches" and not self.is_chained then
      -- It keeps its turn, so that which of two files comes first does not depend on the disk.
      return LOADING
    elseif status == ENDED then
      table.remove(parts, index + 1)
      self.turn, offset = order ~= "priority" and index or 0, 0
    else
      offset, lack = offset + 1, (status == LOADING or status == STALLED and lack == EMPTY) and status or lack
    end
  end
  return #parts == 0 and self.is_finished and ENDED or lack
end

return Merge
