-- Standard input can be read only once, so when several loops name it, this gives each of them a copy of every batch.
local Deque = require "eddy.base.deque"
local Merge = require "eddy.stream.merge"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local lifecycle = require "eddy.runtime.lifecycle"

-- How far one loop may run ahead of another.
local MOST_QUEUED = 4096

---One loop's input, and its reader.
---@class eddy.TeeBranch: eddy.Input, eddy.Reader
---@field batches eddy.Deque
---@field queued integer the events in them that have not been taken
---@field intake? eddy.Intake
---@field is_active boolean

---Makes each of the sources a branch of one reading.
---@param sources eddy.Source[] equal ones
return function(sources)
  local open, shared = assert(sources[1].open), { selection = false }
  local inputs = Merge.of_inputs(sources[1], shared)
  local branches = {} ---@type eddy.TeeBranch[]
  local reader ---@type eddy.Reader?
  local is_blocked = false

  local function wake_all()
    for _, branch in ipairs(branches) do
      if branch.intake then branch.intake.wake() end
    end
  end

  ---@return eddy.PollStatus
  local function fill()
    for _, branch in ipairs(branches) do
      is_blocked = branch.queued >= MOST_QUEUED
      if is_blocked then return contract.STALLED end
    end
    local status, batch = inputs:poll()
    if status == contract.ENDED then wake_all() end
    if not batch then return status end
    for _, branch in ipairs(branches) do
      branch.batches:push(batch:copy_for(branch))
      branch.queued = branch.queued + batch.count
    end
    batch:abandon()
    wake_all()
    return status
  end

  ---@param branch eddy.TeeBranch
  ---@return eddy.PollStatus, eddy.Batch?, integer?
  local function poll(branch)
    branch.is_active = true
    local status = branch.queued == 0 and fill() or contract.READY
    local batch = branch.batches:peek()
    if not batch then return status end
    return contract.READY, batch, batch.count - batch.taken
  end

  ---@param branch eddy.TeeBranch
  ---@param batch eddy.Batch
  ---@param count integer
  ---@param progress eddy.Progress
  local function note(branch, batch, _, count, progress)
    if progress ~= "taken" then return end
    branch.queued = branch.queued - count
    if batch.taken == batch.count then branch.batches:pop() end
    if is_blocked then wake_all() end
  end

  ---@param branch eddy.TeeBranch
  local function pause(branch)
    branch.is_active = false
    for _, other in ipairs(branches) do
      if other.is_active then return end
    end
    if reader and reader.pause then reader:pause() end
  end

  for index, source in ipairs(sources) do
    local branch = { name = "-", batches = Deque.new(), queued = 0, is_active = false }
    branch.poll, branch.note, branch.pause, branch.close, branches[index] = poll, note, pause, pause, branch
    function source.open(_, intake)
      shared.wake = wake_all
      branch.intake, reader = intake, reader or open(source, setmetatable(shared, { __index = intake }))
      intake.add_input(branch)
      intake.finish()
      return branch
    end
  end

  lifecycle.on("close", function()
    if reader and reader.close then reader:close() end
    for _, branch in ipairs(branches) do
      while branch.batches.count > 0 do
        branch.batches:pop():abandon()
      end
    end
    if not is_blocked or lifecycle.reached.drain then return end
    local err = errors.bare("full", "a loop that shares it was stopped and fell 4,096 events behind")
    lifecycle.fail("standard input was not read to its end", err)
  end)
end
