-- The inputs, in any process, that feed one inbox, and how each stands as seen from there. The time stage of the
-- partition takes these for its inputs. eddy.cluster.input_reporter sends what is known of them.
--
-- That an upstream is EMPTY or ENDED, or has come as far as a sample, counts here only once the inbox has given out all
-- that its process had sent by the time of the report.
local Reporter = require "eddy.cluster.input_reporter"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local json = require "eddy.json"
local settings = require "eddy.cluster.settings"

local EMPTY, LOADING, STALLED, ENDED = contract.EMPTY, contract.LOADING, contract.STALLED, contract.ENDED
local CURRENT_MS, UPDATE_MS = 5 * Reporter.INTERVAL_MS, 50
-- Time is counted in this process's own reports, which stop while NATS is away. After so many it has heard from all
-- processes, and after so many more it gives a silent one up.
local REPORTS_TO_HEAR_ALL, REPORTS_A_LEASE = 3, settings.lease_ms / Reporter.INTERVAL_MS

---The latest reports on one loop.
---@class eddy.InputReports
---@field by_sender table<string, eddy.InputReport|{ heard_at: number, heard_after: integer }>
---@field own_sender string
---@field own_count integer
---@field version integer
---@field unsubscribe fun()

---What a report says of one input, and the last message to this inbox before it.
---@alias eddy.ReportedPoint { sender: string, serial: integer, status: eddy.PollStatus, input: eddy.ReportedInput }

---@class eddy.ReportedUpstream: eddy.Upstream
---@field awaited? eddy.ReportedPoint one that the inbox is behind
---@field samples eddy.ReportedPoint[] the first and the last of those with a sample that the inbox is behind
---@field clocks eddy.ReportedPoint[] likewise, of those with a clock
---@field times? string[] the clock of the last that the inbox has come to
---@field is_chained? boolean
---@field last_sample? eddy.TimeSample the latest that has been reported
---@field outlasts_process? boolean it is live, and another process reads it
---@field used_at number when it last had a batch or a report

---@class eddy.Upstreams
---@field list eddy.ReportedUpstream[] one that has ENDED is in it until the next `update`
---@field private reports eddy.InputReports
---@field private number string the partition's
---@field private by_name table<string, eddy.ReportedUpstream>
---@field private own eddy.ReportedUpstream stands for the inbox itself, so that the partition's clock never ends
---@field private taken table<string, integer> the serial of each sender's last message that is wholly given out
---@field private version integer|false of the reports, at the last `update`
---@field private updated_at number
local Upstreams = {}
Upstreams.__index = Upstreams

---A sample is reported once, and an inbox may look only at a later report.
---@param report eddy.InputReport
---@param earlier? eddy.InputReport
local function keep_samples(report, earlier)
  local samples = {}
  for _, input in ipairs(earlier and earlier.inputs or {}) do
    samples[input.name] = input.sample
  end
  for _, input in ipairs(report.inputs) do
    input.sample = input.sample or samples[input.name]
  end
end

---@param link eddy.NatsLink
---@param loop string its name
---@param own_sender string
---@param wake fun()
---@return eddy.InputReports
function Upstreams.listen(link, loop, own_sender, wake)
  local reports = { by_sender = {}, own_sender = own_sender, own_count = 0, version = 0 }
  reports.unsubscribe = link:subscribe(Reporter.subject(loop), function(body)
    local ok, report = pcall(json.decode, body)
    if not ok or type(report) ~= "table" or not report.sender then return end
    keep_samples(report, reports.by_sender[report.sender])
    report.heard_at, report.heard_after = clock.real(), reports.own_count
    reports.by_sender[report.sender], reports.version = report, reports.version + 1
    reports.own_count = reports.own_count + (report.sender == own_sender and 1 or 0)
    for sender, other in pairs(reports.by_sender) do
      if reports.own_count - other.heard_after > REPORTS_A_LEASE then reports.by_sender[sender] = nil end
    end
    wake()
  end)
  return reports
end

---@param reports eddy.InputReports
---@param number integer
---@return eddy.Upstreams
function Upstreams.new(reports, number)
  local own = { name = "partition " .. number, status = LOADING, live = true, is_passive = true, used_at = 0 }
  local self = { list = { own }, own = own, reports = reports, number = tostring(number), by_name = {}, taken = {} }
  return setmetatable(self, Upstreams)
end

---@param upstream eddy.ReportedUpstream
---@return number floor
---@return number clock
local function clock_of(upstream)
  local times = upstream.times
  return times and tonumber(times[1]) or -math.huge, times and tonumber(times[2]) or -math.huge
end

---@param name string
---@param described eddy.InboxOrigin|eddy.ReportedInput
---@return eddy.ReportedUpstream
function Upstreams:find(name, described)
  local upstream = self.by_name[name]
  if not upstream then
    upstream = { name = name, status = LOADING, live = described.live, samples = {}, clocks = {}, used_at = 0 }
    upstream.clock = described.has_clock and clock_of or nil
    self.by_name[name], self.list[#self.list + 1] = upstream, upstream
  end
  upstream.used_at = clock.real()
  return upstream
end

---@param sender string
---@param serial integer the inbox has given out that sender's messages up to this one
function Upstreams:note_taken(sender, serial) self.taken[sender] = math.max(self.taken[sender] or 0, serial) end

---@private
---@param report eddy.InputReport
---@param input eddy.ReportedInput
---@param status eddy.PollStatus
---@param is_idle boolean
function Upstreams:apply(report, input, status, is_idle)
  local latest = { sender = report.sender, serial = report.serials[self.number] or 0, status = status, input = input }
  local function is_reached(point) return is_idle or point.serial <= (self.taken[point.sender] or 0) end
  if status == ENDED and not self.by_name[input.name] and is_reached(latest) then return end
  local upstream = self:find(input.name, input)
  upstream.is_passive, upstream.is_chained = input.is_passive, input.is_chained
  upstream.outlasts_process = input.live and report.sender ~= self.reports.own_sender
  local samples = upstream.samples
  if input.sample and input.sample ~= upstream.last_sample then
    samples[math.min(#samples + 1, 2)], upstream.last_sample = latest, input.sample
  end
  while samples[1] and is_reached(samples[1]) do
    upstream.sample = table.remove(samples, 1).input.sample
  end
  local clocks = upstream.clocks
  if input.clock and not input.is_standby then clocks[math.min(#clocks + 1, 2)] = latest end
  while clocks[1] and is_reached(clocks[1]) do
    upstream.times = table.remove(clocks, 1).input.clock
  end
  if status ~= EMPTY and status ~= ENDED or is_reached(latest) then
    upstream.status, upstream.awaited = status, nil
  elseif not upstream.awaited or is_reached(upstream.awaited) then
    -- An inbox that is always behind the latest report goes by an earlier one.
    upstream.status, upstream.awaited = upstream.awaited and upstream.awaited.status or LOADING, latest
  end
end

---@return boolean
function Upstreams:is_empty() return not next(self.by_name) end

---@return boolean # whether the time stage has heard the end of every input that this process could wait for
function Upstreams:is_finished()
  for _, upstream in pairs(self.by_name) do
    -- A partitioned loop's results have no end.
    if not (upstream.outlasts_process or upstream.is_chained and upstream.status == EMPTY) then return false end
  end
  return self.own.status == EMPTY
end

---@param status eddy.PollStatus the inbox's own
function Upstreams:update(status)
  local now, reports, list = clock.real(), self.reports, self.list
  if status == self.own.status and reports.version == self.version and now - self.updated_at < UPDATE_MS then return end
  self.own.status, self.version, self.updated_at = status, reports.version, now
  for place = #list, 2, -1 do
    if list[place].status == ENDED then self.by_name[table.remove(list, place).name] = nil end
  end
  -- Of the processes that share an input, the one that reads it knows how it stands.
  local best = {}
  for _, report in pairs(reports.by_sender) do
    local is_current = now - report.heard_at < CURRENT_MS
    for _, input in ipairs(report.inputs) do
      local rank = (not is_current or input.is_standby) and 0 or input.status == ENDED and 1 or 2
      if rank > (best[input.name] or { rank = -1 }).rank then
        best[input.name] = { rank = rank, report = report, input = input }
      end
    end
  end
  for _, found in pairs(best) do
    self:apply(found.report, found.input, found.rank > 0 and found.input.status or STALLED, status == EMPTY)
  end
  local is_starting = reports.own_count < REPORTS_TO_HEAR_ALL
  self.own.is_passive = not is_starting
  if is_starting and status == EMPTY then self.own.status = LOADING end
  for name, upstream in pairs(self.by_name) do
    -- What a process that has gone has left in the inbox.
    if not best[name] then
      upstream.status = status == EMPTY and not is_starting and now - upstream.used_at > CURRENT_MS and ENDED or LOADING
    end
  end
end

return Upstreams
