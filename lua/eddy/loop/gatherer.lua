-- A loop's `batch`: gathers admitted events into lists, one for each key, and makes each list one job.
local Job = require "eddy.loop.job"
local clock = require "eddy.runtime.clock"
local json = require "eddy.json"

---@class eddy.GatheredEvent
---@field slice eddy.Slice
---@field event any

---@class eddy.Gathering
---@field [integer] eddy.GatheredEvent
---@field gatherer eddy.Gatherer
---@field plan eddy.Plan
---@field key any
---@field lane_key any
---@field number integer how many were begun before it
---@field alarm eddy.Alarm|false

---@class eddy.Gatherer
---@field private runner eddy.Runner
---@field private open table<any, eddy.Gathering> by key
---@field private begun integer
local Gatherer = {}
Gatherer.__index = Gatherer

---@param runner eddy.Runner
---@return eddy.Gatherer
function Gatherer.new(runner) return setmetatable({ runner = runner, open = {}, begun = 0 }, Gatherer) end

---@package
---@param gathering eddy.Gathering
function Gatherer:close(gathering)
  local runner, events = self.runner, json.array()
  if gathering.alarm then clock.clear(gathering.alarm) end
  self.open[gathering.key] = nil
  local job = Job.new(runner, gathering.plan, gathering[1].slice)
  for number, member in ipairs(gathering) do
    events[number], job.attempt =
      member.event == nil and json.null or member.event, math.max(job.attempt, member.slice.attempt)
  end
  job.event, job.members, job.is_mapped, job.is_isolated, job.has_results = events, gathering, true, true, false
  job.key, job.lane_key = gathering.key, gathering.lane_key
  if not job.key or runner.keys:claim(job) then runner.ready:push(job) end
  runner:wake()
end

---@param gathering eddy.Gathering
local function on_wait_over(gathering)
  gathering.alarm = false
  gathering.gatherer:close(gathering)
end

---@param job eddy.Job an isolated one, which is over after this
function Gatherer:add(job)
  local limits, gathering = job.plan.options.batch, self.open[job.key]
  if gathering and gathering.plan ~= job.plan then self:close(gathering) end
  if not self.open[job.key] then
    gathering =
      { gatherer = self, plan = job.plan, key = job.key, lane_key = job.lane_key, number = self.begun, alarm = false }
    gathering.alarm, self.open[job.key], self.begun =
      clock.alarm(limits.wait, on_wait_over, gathering), gathering, self.begun + 1
  end
  gathering[#gathering + 1] = { slice = job.slice, event = job.event }
  if #gathering == limits.size then self:close(gathering) end
end

---Closes every list, oldest first, since no event could join it before it has run.
function Gatherer:flush()
  local gatherings = {}
  for _, gathering in pairs(self.open) do
    gatherings[#gatherings + 1] = gathering
  end
  table.sort(gatherings, function(one, other) return one.number < other.number end)
  for _, gathering in ipairs(gatherings) do
    self:close(gathering)
  end
end

return Gatherer
