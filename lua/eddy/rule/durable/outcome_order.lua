-- Lets a durable instance and its tasks see outcomes one at a time, in the order of its record, both the first time and
-- in a replay. So the same function wins a race, and variables that tasks share have the same values.
--
-- Each outcome has a *ticket*, which is its number in that order. The first tickets are those of a replay's record.
local clock = require "eddy.runtime.clock"
local fiber = require "eddy.runtime.fiber"
local wait = require "eddy.runtime.wait"

local FOR_TURN, FOR_OTHERS = "an earlier outcome of its instance", "the other tasks of its instance"
-- What an outcome sets off, such as a task that ends and wakes its awaiter, gets this many turns before the next.
local TURNS_BETWEEN = 8
-- After a migration or a resume, the code may never come to some of the recorded outcomes.
local UNCLAIMED_WAIT_MS = 200

---@class eddy.OutcomeOrder
---@field private first integer the lowest ticket that is not done
---@field private last integer
---@field private recorded integer how many are a replay's
---@field private done table<integer, true> above `first`
---@field private holders table<integer, eddy.Fiber> of those that are waiting for their turn
local Order = {}
Order.__index = Order

---@param recorded integer
---@return eddy.OutcomeOrder
function Order.new(recorded)
  return setmetatable({ first = 1, last = recorded, recorded = recorded, done = {}, holders = {} }, Order)
end

---Lets the fibers that are ready run, and those that they wake.
local function let_others_run()
  for _ = 1, TURNS_BETWEEN do
    wait.turn(FOR_OTHERS)
  end
end

---@return integer ticket
function Order:add()
  self.last = self.last + 1
  return self.last
end

Order.let_others_run = let_others_run

---@return boolean # whether some outcome has yet to be seen
function Order:is_pending() return self.first <= self.last end

---@return boolean
function Order:has_holders() return next(self.holders) ~= nil end

---The outcome has been seen, or never will be.
---@param ticket integer
function Order:finish(ticket)
  self.holders[ticket] = nil
  if ticket < self.first then return end
  self.done[ticket] = true
  if ticket > self.first then return end
  while self.done[self.first] do
    self.done[self.first], self.first = nil, self.first + 1
  end
  local holder = self.holders[self.first]
  if holder and holder.waiting == FOR_TURN then fiber.wake(holder) end
end

---@private
function Order:skip_unclaimed()
  while self.first <= self.recorded and not self.holders[self.first] do
    self:finish(self.first)
  end
end

---@private
---@param ticket integer
function Order:wait_until_first(ticket)
  while self.first < ticket do
    local first, waiter = self.first, fiber.prepare(FOR_TURN)
    local alarm
    local function stop_waiting()
      alarm = false
      fiber.wake(waiter)
    end
    alarm = first <= self.recorded and clock.alarm(UNCLAIMED_WAIT_MS, stop_waiting)
    local ok, err = pcall(fiber.suspend, waiter)
    if alarm then clock.clear(alarm) end
    if not ok then error(err, 0) end
    -- On a busy cell, the task that the outcome belongs to may be ready and not have run yet.
    if self.first == first then let_others_run() end
    if self.first == first then self:skip_unclaimed() end
  end
end

---Waits until the outcome may be seen. The caller must then `finish` it, also if this raises.
---@param ticket integer
function Order:await_turn(ticket)
  self.holders[ticket] = fiber.current --[[@as eddy.Fiber]]
  self:wait_until_first(ticket)
  let_others_run()
end

return Order
