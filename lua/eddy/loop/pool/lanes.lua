-- The cells of one scheduler as one sender uses them: how much each has under way, and how long an event takes.
local cell = require "eddy.runtime.cell"
local scheduler = require "eddy.runtime.scheduler"

-- About this much work is kept under way for each thread: enough that no thread runs dry while the main cell waits for
-- a core, and little enough that it neither delays a shutdown nor holds messages that another consumer could take.
local BACKLOG_MS, MOST_EVENTS_A_THREAD, MOST_SCRIPTS_A_THREAD = 8, 4096, 256
local ASSIGNMENT_MS, SHORT_MS = 1, 0.05
-- A cell takes milliseconds to start, and its first events are slow however short the script is.
local WARM_UP_MS = 50
-- The mean follows about this many of the latest events.
local MEAN_EVENTS = 32

---@class eddy.Lanes
---@field scheduler eddy.Scheduler
---@field under_way integer events
---@field private loads integer[] events under way, by lane from 1
---@field private mean_ms number
---@field private warm_up_ms number how much more work it takes before the mean may call for further cells
local Lanes = {}
Lanes.__index = Lanes

---@param name string a scheduler's
---@param is_for_stream? boolean its events are likely to be many and short, so it begins with one cell a thread
---@return eddy.Lanes
function Lanes.new(name, is_for_stream)
  local chosen, loads = scheduler.resolve(name), {}
  for lane = 1, chosen.lanes do
    loads[lane] = 0
  end
  local warm_up_ms = is_for_stream and chosen.kind == "pool" and not cell.is_virtual and WARM_UP_MS or 0
  return setmetatable(
    { scheduler = chosen, loads = loads, under_way = 0, mean_ms = BACKLOG_MS, warm_up_ms = warm_up_ms },
    Lanes
  )
end

---Ties go to the first, so that a light load starts few cells. Short scripts need only one cell a thread.
---@return integer lane
function Lanes:least_loaded()
  local loads, best = self.loads, 1
  local is_short = self.mean_ms < SHORT_MS or self.warm_up_ms > 0
  for lane = 2, is_short and math.min(self.scheduler.threads, #loads) or #loads do
    if loads[lane] < loads[best] then best = lane end
  end
  return best - 1
end

---Two cells a thread even out the threads' load. More would only crowd each other out of the processor's cache.
---@return integer # how many lanes a loop's keys are spread over
function Lanes:count_for_keys() return math.min(self.scheduler.lanes, 2 * self.scheduler.threads) end

---@param lane integer
---@param count integer
function Lanes:add(lane, count)
  self.loads[lane + 1], self.under_way = self.loads[lane + 1] + count, self.under_way + count
end

---@param lane integer
---@param count integer
---@param took_ms number for all of them
function Lanes:finish(lane, count, took_ms)
  self:add(lane, -count)
  -- A virtual run must not depend on the real clock.
  if cell.is_virtual then return end
  self.warm_up_ms = self.warm_up_ms - took_ms
  self.mean_ms = self.mean_ms + (took_ms / count - self.mean_ms) * math.min(count / MEAN_EVENTS, 1)
end

---@private
---@param most_a_thread integer
---@return integer
function Lanes:backlog(most_a_thread)
  return math.floor(self.scheduler.threads * math.min(BACKLOG_MS / self.mean_ms, most_a_thread))
end

---@return integer # the concurrency that keeps the threads busy
function Lanes:default_concurrency()
  return math.max(self.scheduler.lanes, 2 * self.scheduler.threads, self:backlog(MOST_SCRIPTS_A_THREAD))
end

---@return integer # how many events to keep under way, if that is more than may run at once
function Lanes:window() return self:backlog(MOST_EVENTS_A_THREAD) end

---@return integer # how many events to send to one cell at a time
function Lanes:assignment_size()
  return math.max(math.floor(math.min(ASSIGNMENT_MS / self.mean_ms, MOST_EVENTS_A_THREAD)), 1)
end

return Lanes
