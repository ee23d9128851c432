-- Tells every process how the inputs of a loop's intake stand in this one, so that each counts towards the clock of
-- every partition (eddy.cluster.upstreams). On the main cell.
--
-- An input is reported as EMPTY or ENDED only once the events that it gave before are in their inboxes. A report
-- also has the latest event of each input, so that time passes in the partitions that get none of its events.
local Forwarder = require "eddy.cluster.forwarder"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local declarations = require "eddy.runtime.declarations"
local json = require "eddy.json"
local lifecycle = require "eddy.runtime.lifecycle"
local names = require "eddy.connectors.nats.names"
local settings = require "eddy.cluster.settings"

local EMPTY, LOADING, STALLED, ENDED = contract.EMPTY, contract.LOADING, contract.STALLED, contract.ENDED
-- An input that has ended is reported so often, in case a report is lost.
local REPORTS_OF_AN_END, REPORTS_TO_SETTLE = 10, 2
-- JSON may double the size of a text, and the rest of a report needs room too.
local SAMPLES_IN_A_MESSAGE = 1 / 3

---@class eddy.ReportedInput
---@field name string as in an `eddy.InboxOrigin`
---@field status eddy.PollStatus
---@field live? boolean
---@field is_standby? boolean another process reads it
---@field is_passive? boolean
---@field is_chained? boolean
---@field has_clock? boolean
---@field clock? string[] the two times that its `clock` gave. As text, since JSON has no infinity
---@field sample? eddy.TimeSample if it has given an event since the last report

---@class eddy.InputReport
---@field sender string
---@field serials table<string, integer> of the sender's last message to each partition
---@field inputs eddy.ReportedInput[]

---@class eddy.InputReporter
---@field private loop string
---@field private forwarder eddy.InboxForwarder
---@field private statuses table<eddy.TimedInput, eddy.PollStatus> each input's best answer since the last report
---@field private ends table<eddy.TimedInput, integer> how often each input has been reported as ended
---@field private reports_at_rest? integer in a row, since the intake has taken all that it could
---@field package is_running? boolean
---@field private is_waiting? boolean for the events before its last report to be stored
local Reporter = { INTERVAL_MS = 200 }
Reporter.__index = Reporter

---@type table<string, eddy.InputReporter>
local reporters = {}

---@param loop string its name
---@return string
function Reporter.subject(loop) return settings.live_prefix .. "inputs." .. names.word(loop) end

---@param loop string its name
---@return eddy.InputReporter
function Reporter.of(loop)
  reporters[loop] = reporters[loop]
    or setmetatable({ loop = loop, forwarder = Forwarder.of(loop), statuses = {}, ends = {} }, Reporter)
  return reporters[loop]
end

---@param input eddy.TimedInput
---@return string
function Reporter:name_of(input)
  local name = require("eddy.base.bytes").readable(input.name)
  return input.is_shared and name or name .. " in " .. self.forwarder.sender
end

---@param input eddy.TimedInput
---@param status eddy.PollStatus as it has just answered
function Reporter:note(input, status)
  if status == ENDED then self.ends[input] = 0 end
  if self.statuses[input] ~= EMPTY then self.statuses[input] = status end
end

---@package
---@param inputs eddy.ReportedInput[]
function Reporter:publish(inputs)
  local forwarder, serials = self.forwarder, {}
  for number, serial in pairs(forwarder.serials) do
    serials[tostring(number)] = serial
  end
  local samples, room = forwarder.samples or {}, (forwarder.jetstream.link.most_bytes or 0) * SAMPLES_IN_A_MESSAGE
  for _, input in ipairs(inputs) do
    local sample = samples[input.name]
    if sample and #sample.text <= room then
      input.sample, room = sample, room - #sample.text
    end
  end
  forwarder.samples = {}
  local report = json.encode { sender = forwarder.sender, serials = serials, inputs = inputs }
  forwarder.jetstream.link:publish(Reporter.subject(self.loop), report)
end

---@param input eddy.TimedInput one that has a clock
---@return string[]
local function clock_of(input)
  local floor, presumed = input:clock()
  -- An inbox keeps whole milliseconds.
  return { ("%.17g"):format(math.floor(floor)), ("%.17g"):format(math.floor(presumed)) }
end

---@return boolean # whether the partitions have been told how its inputs stand since those gave their last events
function Reporter:has_reported_all() return not self.is_running or (self.reports_at_rest or 0) > REPORTS_TO_SETTLE end

---@private
function Reporter:report()
  local intake, inputs = declarations.find("loop", self.loop .. "/intake"), {}
  self.is_running = intake ~= nil and not lifecycle.reached.stop
  if not self.is_running then return end
  local sink, statuses = intake.plan.sink, self.statuses
  local is_behind = self.is_waiting or intake.sequencer.unfinished > 0 or not sink
  self.statuses, self.reports_at_rest =
    {}, not is_behind and intake:has_taken_all() and (self.reports_at_rest or 0) + 1 or 0
  for _, input in ipairs(intake.inlet:inputs()) do
    statuses[input], self.ends[input] = statuses[input] or LOADING, -1
  end
  for input, count in pairs(self.ends) do
    local status = count >= 0 and ENDED or statuses[input]
    if status ~= STALLED and (is_behind or status == contract.READY) then status = LOADING end
    inputs[#inputs + 1] = {
      name = self:name_of(input),
      status = status,
      live = contract.is_real_time(input),
      is_standby = input.is_standby,
      is_passive = input.is_passive,
      is_chained = input.is_chained,
      has_clock = input.clock and true,
      clock = input.clock and not is_behind and clock_of(input) or nil,
    }
    self.ends[input] = count < REPORTS_OF_AN_END and (status == ENDED and count + 1 or math.max(count, 0)) or nil
  end
  if is_behind then
    self:publish(inputs)
  else
    self.is_waiting = true
    sink:when_stored(false, function()
      self.is_waiting = false
      self:publish(inputs)
    end, self)
  end
  -- Only a poll shows that an input is still empty.
  intake:wake()
  clock.alarm(Reporter.INTERVAL_MS, self.report, self, true)
end

---Calling it again does nothing.
function Reporter:start()
  self.forwarder.samples = self.forwarder.samples or {}
  if not self.is_running then self:report() end
end

-- A process that leaves has no inputs for the others to wait for.
lifecycle.on("stop", function()
  for _, reporter in pairs(reporters) do
    if reporter.is_running then reporter:publish {} end
  end
end)

return Reporter
