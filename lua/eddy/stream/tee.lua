-- Standard input can be read only once, so when several loops name it, this gives every event to each of them.
local Deque = require "eddy.base.deque"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local lifecycle = require "eddy.runtime.lifecycle"
local message = require "eddy.value.message"

-- How far one loop may run ahead of another.
local MOST_QUEUED = 4096

---@class eddy.TeeBranch: eddy.Feed
---@field queue eddy.Deque
---@field intake? eddy.Intake
---@field active boolean

---Its tickets hold all that it needs, so the real origin is done with at once.
local origin = contract.value_origin "-"
origin.unit, origin.describe = "line", function(_, ticket) return message.copy(ticket.info) end

---Makes each of the sources a branch of one reading.
---@param sources eddy.Source[] equal ones
return function(sources)
  local open = assert(sources[1].open)
  local branches = {} ---@type eddy.TeeBranch[]
  local feed ---@type eddy.Feed?
  local ended, blocked = false, false

  local function wake_all()
    for _, branch in ipairs(branches) do
      if branch.intake then branch.intake.wake() end
    end
  end

  ---@return eddy.PollStatus
  local function fill()
    for _, branch in ipairs(branches) do
      blocked = branch.queue.count >= MOST_QUEUED
      if blocked then return contract.EMPTY end
    end
    local status, event, real_origin, real_ticket = assert(feed):poll()
    if not real_origin then
      ended = status == contract.ENDED
      if ended then wake_all() end
      return status
    end
    local ticket = { value = event, info = real_origin:describe(real_ticket), broken = status == contract.BROKEN }
    real_origin:ack(real_ticket)
    for _, branch in ipairs(branches) do
      branch.queue:push(ticket)
    end
    wake_all()
    return status
  end

  ---@param branch eddy.TeeBranch
  ---@return eddy.PollStatus, any, eddy.Origin?, any
  local function poll(branch)
    branch.active = true
    local status = ended and contract.ENDED or branch.queue.count == 0 and fill() or contract.EMPTY
    local ticket = branch.queue:pop()
    if not ticket then return status end
    if blocked then wake_all() end
    if ticket.broken then return contract.BROKEN, ticket.value, origin, ticket end
    return contract.offer_copy(origin, ticket)
  end

  ---@param branch eddy.TeeBranch
  local function pause(branch)
    branch.active = false
    for _, other in ipairs(branches) do
      if other.active then return end
    end
    if feed and feed.pause then feed:pause() end
  end

  for index, source in ipairs(sources) do
    branches[index] = { queue = Deque.new(), active = false, poll = poll, pause = pause, close = pause }
    function source.open(_, intake)
      branches[index].intake = intake
      feed = feed or open(source, setmetatable({ wake = wake_all }, { __index = intake }))
      return branches[index]
    end
  end

  lifecycle.on("close", function()
    if feed and feed.close then feed:close() end
    if not blocked or lifecycle.reached.drain then return end
    local err = errors.bare("full", "a loop that shares it was stopped and fell 4,096 events behind")
    lifecycle.fail("standard input was not read to its end", err)
  end)
end
