-- The events of `loop:push` that wait for their loop. They are an input that comes before the loop's source.
local Deque = require "eddy.base.deque"
local ValueInput = require "eddy.stream.value_input"
local contract = require "eddy.stream.contract"
local message = require "eddy.value.message"
local wait = require "eddy.runtime.wait"

local MOST_PUSHED, BATCH_EVENTS = 65536, 256
local NO_INFO = {}

---@class eddy.PushedEvents
---@field private values eddy.Deque a pair for each: the event, and its info if it has any
---@field input eddy.ValueInput
---@field private has_room eddy.Signal
local Pushed = {}
Pushed.__index = Pushed

---@param batch eddy.Batch
---@param index integer
---@return table
local function details_of(batch, index) return batch.payload.infos[index + 1] or NO_INFO end

---@return eddy.PushedEvents
function Pushed.new()
  local values = Deque.new()
  local function next_values()
    local taken = { infos = {} }
    while #taken < BATCH_EVENTS and values.count > 0 do
      local pair, place = values:pop(), #taken + 1
      taken[place], taken.infos[place] = pair[1], pair[2]
    end
    return #taken > 0 and taken or contract.EMPTY
  end
  return setmetatable({
    values = values,
    input = ValueInput.new("push", next_values, { live = true, is_passive = true, details = details_of }),
    has_room = wait.signal(),
  }, Pushed)
end

---@return integer
function Pushed:count() return self.values.count + self.input:count_untaken() end

---Adds a copy, and waits while there is no room for it.
---@param event any
---@param info? table fields that `eddy.event()` gives for it
function Pushed:add(event, info)
  local copy = message.copy(event)
  while self.values.count >= MOST_PUSHED do
    self.has_room:wait "loop:push"
  end
  self.values:push { copy, info }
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
