-- The events of `loop:push` that wait for their loop. They are an input that comes before the loop's source.
local Deque = require "eddy.base.deque"
local ValueInput = require "eddy.stream.value_input"
local contract = require "eddy.stream.contract"
local message = require "eddy.value.message"
local wait = require "eddy.runtime.wait"

local MOST_PUSHED, BATCH_EVENTS = 65536, 256

---@class eddy.PushedEvents
---@field private values eddy.Deque each in a list of its own, since an event may be false
---@field input eddy.ValueInput
---@field private has_room eddy.Signal
local Pushed = {}
Pushed.__index = Pushed

---@return eddy.PushedEvents
function Pushed.new()
  local values = Deque.new()
  local function next_values()
    local taken = {}
    while #taken < BATCH_EVENTS and values.count > 0 do
      taken[#taken + 1] = values:pop()[1]
    end
    return #taken > 0 and taken or contract.EMPTY
  end
  return setmetatable({
    values = values,
    input = ValueInput.new("push", next_values, { live = true, is_passive = true }),
    has_room = wait.signal(),
  }, Pushed)
end

---@return integer
function Pushed:count() return self.values.count + self.input:count_untaken() end

---Adds a copy, and waits while there is no room for it.
---@param event any
function Pushed:add(event)
  local copy = message.copy(event)
  while self.values.count >= MOST_PUSHED do
    self.has_room:wait "loop:push"
  end
  self.values:push { copy }
end

---@return eddy.PollStatus, eddy.Batch?, integer?
function Pushed:poll()
  self.has_room:notify()
  return self.input:poll()
end

---@return integer count
function Pushed:drop()
  local count = self:count()
  while self.values:pop() do
  end
  self.input:abandon()
  return count
end

return Pushed
