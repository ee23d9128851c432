-- The keys that a loop's events hold, and the events that wait for each.
local Deque = require "eddy.base.deque"

local HELD, FREE = true, false
local LEAST_FREE = 256

---Free keys are swept out in bulk: dropping each at once would keep the table nearly full, and so forever rehashing.
---@class eddy.Keys
---@field private lines table<any, eddy.Deque|boolean>
---@field private held integer
---@field private freed integer since the last sweep
local Keys = {}
Keys.__index = Keys

---@return eddy.Keys
function Keys.new() return setmetatable({ lines = {}, held = 0, freed = 0 }, Keys) end

---@param key any
---@return boolean
function Keys:is_held(key) return self.held > 0 and self.lines[key] and true or false end

---Gives the job its key, or queues it for that.
---@param job eddy.Job
---@return boolean has_it
function Keys:claim(job)
  local line = self.lines[job.key]
  if not line then
    self.lines[job.key], self.held, job.holds_key = HELD, self.held + 1, true
    return true
  end
  if line == HELD then line = Deque.new() end
  ---@cast line eddy.Deque
  line:push(job)
  job.runner.output:count_blocked(job.slice, 1)
  self.lines[job.key] = line
  return false
end

---@return fun(): eddy.Job? # for a loop over the jobs that wait for their key
function Keys:each_waiting()
  local jobs = {}
  for _, line in pairs(self.lines) do
    if type(line) == "table" then
      for _, job in line:each() do
        jobs[#jobs + 1] = job
      end
    end
  end
  return function() return table.remove(jobs) end
end

---@private
function Keys:sweep()
  local lines = require "table.new"(0, 2 * self.held + LEAST_FREE)
  for key, line in pairs(self.lines) do
    if line then lines[key] = line end
  end
  self.lines, self.freed = lines, 0
end

---@param key any
---@return eddy.Job? next_job the job that holds it now
function Keys:pass_on(key)
  local line = self.lines[key] --[[@as eddy.Deque]]
  if line ~= HELD and line.count > 0 then
    local next_job = line:pop()
    next_job.runner.output:count_blocked(next_job.slice, -1)
    next_job.holds_key = true
    return next_job
  end
  self.lines[key], self.held, self.freed = FREE, self.held - 1, self.freed + 1
  if self.freed >= self.held + LEAST_FREE then self:sweep() end
end

return Keys
