-- A loop's `batch`: gathers admitted events into lists, one for each key, and makes each list one job.
local Deque = require "eddy.base.deque"
local Job = require "eddy.loop.job"
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local future = require "eddy.runtime.future"
local json = require "eddy.json"
local lifecycle = require "eddy.runtime.lifecycle"

-- How long a list that comes again waits for its next member, which a broker may deliver only when a lease has run out.
local MEMBER_WAIT_MS = 60000
local INCOMPLETE = "its batch had begun before a restart, and may have changed durable actors, "
  .. "but cannot run again because another event of that batch is gone"

---@class eddy.GatheredEvent
---@field slice eddy.Slice
---@field event any
---@field plan eddy.Plan
---@field key any
---@field lane_key any
---@field journal eddy.ListJournal|false

---@class eddy.Gathering
---@field [integer] eddy.GatheredEvent
---@field gatherer eddy.Gatherer
---@field journal eddy.ListJournal|false
---@field number integer how many were begun before it
---@field alarm eddy.Alarm|false
---@field tags? eddy.EventTag[] the journal's, for every member, also those that have not come back
---@field list? string its name in the journal, if it had begun before a crash; it then has the next two fields too
---@field events? any[] of every member
---@field identity? eddy.EventIdentity the first member's

---A list that had begun before a crash, while its members come back.
---@class eddy.Regathering
---@field gatherer eddy.Gatherer
---@field list string
---@field members table<integer, eddy.GatheredEvent> by place
---@field missing integer
---@field alarm eddy.Alarm|false

---@class eddy.Gatherer
---@field package runner eddy.Runner
---@field private open table<any, eddy.Gathering> by key
---@field private returning table<string, eddy.Regathering> by list
---@field package unsorted eddy.Deque of events whose journal, or an earlier one's, is being read
---@field private begun integer
local Gatherer = {}
Gatherer.__index = Gatherer

---@param runner eddy.Runner
---@return eddy.Gatherer
function Gatherer.new(runner)
  return setmetatable({ runner = runner, open = {}, returning = {}, unsorted = Deque.new(), begun = 0 }, Gatherer)
end

---@private
---@param gathering eddy.Gathering
function Gatherer:run(gathering)
  local runner, events, first = self.runner, json.array(), gathering[1]
  local job = Job.new(runner, first.plan, first.slice)
  for _, member in ipairs(gathering) do
    job.attempt = math.max(job.attempt, member.slice.attempt)
  end
  for place = 1, gathering.events and #gathering.tags or #gathering do
    local event = gathering.events and gathering.events[place]
    if not gathering.events then event = gathering[place].event end
    events[place] = event == nil and json.null or event
  end
  job.event, job.members, job.is_mapped, job.is_isolated, job.has_results = events, gathering, true, true, false
  job.key, job.lane_key = first.key, first.lane_key
  if not job.key or runner.keys:claim(job) then runner.ready:push(job) end
  runner:wake()
end

---@private
---@param members eddy.GatheredEvent[]
---@param err? eddy.Error
function Gatherer:finish_without_running(members, err)
  for _, member in ipairs(members) do
    if err then member.slice:fail(member.slice.first, err) end
    self.runner.output:release(member.slice)
  end
  self.runner:wake()
end

---@package
---@param gathering eddy.Gathering
function Gatherer:close(gathering)
  if gathering.alarm then clock.clear(gathering.alarm) end
  self.open[gathering[1].key] = nil
  if not gathering.journal then return self:run(gathering) end
  gathering.journal:record(gathering, function(err)
    if err then return self:finish_without_running(gathering, lifecycle.cancellation()) end
    self:run(gathering)
  end)
end

---@param gathering eddy.Gathering
local function on_wait_over(gathering)
  gathering.alarm = false
  gathering.gatherer:close(gathering)
end

---@private
---@param member eddy.GatheredEvent
function Gatherer:gather(member)
  local limits, gathering = member.plan.options.batch, self.open[member.key]
  ---@cast limits -nil
  if gathering and (gathering[1].plan ~= member.plan or gathering.journal ~= member.journal) then
    self:close(gathering)
  end
  if not self.open[member.key] then
    gathering = { gatherer = self, journal = member.journal, number = self.begun, alarm = false }
    gathering.alarm, self.open[member.key], self.begun =
      clock.alarm(limits.wait, on_wait_over, gathering), gathering, self.begun + 1
  end
  gathering[#gathering + 1] = member
  if #gathering == limits.size then self:close(gathering) end
end

---@param list eddy.Regathering
local function on_members_overdue(list)
  list.alarm = false
  list.gatherer:end_return(list)
end

---@param list eddy.Regathering
local function await_members(list)
  if list.alarm then clock.clear(list.alarm) end
  list.alarm = clock.timeout(MEMBER_WAIT_MS, on_members_overdue, list)
end

---Ends the wait for a list's members. Its members never form a new list, as an actor would count them again.
---@package
---@param list eddy.Regathering
function Gatherer:end_return(list)
  local members = {}
  for place = 1, table.maxn(list.members) do
    members[#members + 1] = list.members[place]
  end
  local journal, is_draining = members[1].journal, lifecycle.reached.drain
  -- These members came after the others had begun to run, so they wait for that run's outcome.
  if journal.running[list.list] and not is_draining then return await_members(list) end
  if list.alarm then clock.clear(list.alarm) end
  self.returning[list.list], members.journal = nil, journal
  local _, outcome = journal:find(members[1])
  if outcome then return self:finish_without_running(members, outcome ~= true and outcome or nil) end
  if is_draining and list.missing > 0 then return self:finish_without_running(members, lifecycle.cancellation()) end
  if journal:restore(members, list.members) then return self:run(members) end
  self:finish_without_running(members, errors.permanent(errors.bare("failed", INCOMPLETE)))
end

---@package
---@param member eddy.GatheredEvent
function Gatherer:sort_in(member)
  if not member.journal then return self:gather(member) end
  local membership, outcome = member.journal:find(member)
  if outcome then return self:finish_without_running({ member }, outcome ~= true and outcome or nil) end
  if not membership then return self:gather(member) end
  local list = self.returning[membership.list]
    or { gatherer = self, list = membership.list, members = {}, missing = membership.size, alarm = false }
  self.returning[list.list], list.members[membership.place], list.missing = list, member, list.missing - 1
  if list.missing == 0 then return self:end_return(list) end
  await_members(list)
end

---@param _ any
---@param self eddy.Gatherer
local function sort_unsorted(_, self)
  while self.unsorted.count > 0 do
    local journal = self.unsorted:peek().journal
    if journal and not future.outcome(journal.opened) then return future.watch(journal.opened, sort_unsorted, self) end
    self:sort_in(self.unsorted:pop())
  end
  self.runner:wake()
end

---@param job eddy.Job an isolated one, which is over after this
function Gatherer:add(job)
  local journal = job.batch.input.settles and require("eddy.loop.list_journal").of(job.batch, job.plan) or false
  self.unsorted:push {
    slice = job.slice,
    event = job.event,
    plan = job.plan,
    key = job.key,
    lane_key = job.lane_key,
    journal = journal,
  }
  if self.unsorted.count == 1 then sort_unsorted(nil, self) end
end

---@return boolean # whether a list that comes again lacks some of its members
function Gatherer:awaits_members() return next(self.returning) ~= nil end

---A partition that is being handed over gives no more members until their list has finished, so the list must not wait.
---Other lists may still get members from another input. One that cannot run whole is left for the next owner.
function Gatherer:end_returns_at_handover()
  for _, list in pairs(self.returning) do
    local _, member = next(list.members)
    local input = member.slice.batch.input
    if input.partition and input.gives_no_more and not input.is_revoked then
      local _, outcome = member.journal:find(member)
      if outcome or member.journal:read_list(member, list.members) then self:end_return(list) end
    end
  end
end

---Closes every list, oldest first, since no event could join it before it has run.
function Gatherer:flush()
  for _, list in pairs(lifecycle.reached.drain and self.returning or {}) do
    self:end_return(list)
  end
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
