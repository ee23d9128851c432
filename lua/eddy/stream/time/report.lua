-- What the log says of event time: which input a stage is waiting for, and at the end, how many events were late.
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local duration = require "eddy.base.duration"
local errors = require "eddy.base.errors"
local lifecycle = require "eddy.runtime.lifecycle"
local sorted_pairs = require "eddy.base.sorted_pairs"

local report = {}

-- Shorter waits are part of ordinary running.
local NOTED_AFTER_MS, NOTED_AGAIN_AFTER_MS = 2000, 3600000

---@class eddy.LateTally
---@field count integer of late events
---@field for_key integer of other events, which were late only for their key
---@field most_behind number the lateness that would have taken every event

---@type table<string, eddy.LateTally>
local tallies = {}
---@type table<string, number> by the text of a note: when it was last logged
local noted_at = {}

---@type table<eddy.TimeStage, boolean>
local stages = setmetatable({}, { __mode = "k" })

---@param stage eddy.TimeStage
function report.watch(stage) stages[stage] = true end

---@param what string names a loop
---@return table<string, number> seconds for which its events have been waiting, by the name of the input
function report.awaited_inputs(what)
  local seconds = {}
  for stage in pairs(stages) do
    local wait = stage.settings.what == what and stage.wait
    if wait then
      local name = wait.progress.input.name
      seconds[name] = math.max(seconds[name] or 0, (clock.steady() - wait.since) / 1000)
    end
  end
  return seconds
end

---@param what string names a loop
---@return number? seconds by which its event time is behind the real time; nil until its events have given it one
function report.clock_lag(what)
  local slowest = math.huge
  for stage in pairs(stages) do
    if stage.settings.what == what and stage.timing.time and stage.clock > -math.huge then
      slowest = math.min(slowest, stage.clock)
    end
  end
  return slowest < math.huge and math.max(clock.now() - slowest, 0) / 1000 or nil
end

---@param what string names a loop, whose stages share one tally
---@return eddy.LateTally
function report.tally(what)
  tallies[what] = tallies[what] or { count = 0, for_key = 0, most_behind = 0 }
  return tallies[what]
end

---@param what string names a loop
function report.count_late_for_key(what) report.tally(what).for_key = report.tally(what).for_key + 1 end

lifecycle.on("close", function()
  for what, tally in sorted_pairs(tallies) do
    local step = tally.most_behind > 10000 and 1000 or 1
    local lateness = duration.format(math.ceil(tally.most_behind / step) * step)
    local text = ('%s: %s came late; lateness = "%s" would have taken %s'):format(
      what,
      errors.count(tally.count, "event"),
      lateness,
      tally.count == 1 and "it" or "them all"
    )
    if tally.count > 0 then require("eddy.runtime.log").warn(text) end
    text = "%s: %s came late after a silence; raise advance_after above the longest pause of its writers"
    if tally.for_key > 0 then
      require("eddy.runtime.log").warn(text:format(what, errors.count(tally.for_key, "event")))
    end
  end
  tallies = {}
end)

---@class eddy.InputWait
---@field progress eddy.InputProgress
---@field since number by the steady clock
---@field is_noted boolean

---Logs the wait if it has lasted.
---@param what string
---@param wait eddy.InputWait
---@param timing eddy.Timing
---@return number milliseconds until it should be called again
function report.note_wait(what, wait, timing)
  local now, progress = clock.steady(), wait.progress
  if wait.is_noted then return math.huge end
  local due = wait.since + math.min(NOTED_AFTER_MS, math.max(timing.advance_after, 1000) / 2)
  -- The answer that is on its way will tell whether the input is silent or down.
  if progress.status == contract.LOADING then due = due + 1000 end
  if now < due then return due - now end
  local why = "cannot be read now"
  if progress.status == contract.EMPTY then
    why = timing.advance_after == math.huge and "is silent"
      or ("is silent and holds them back by up to %s (advance_after)"):format(duration.format(timing.advance_after))
  end
  local text = ("%s: events are waiting for the input %s, which %s"):format(what, progress.input.name, why)
  if now >= (noted_at[text] or -math.huge) + NOTED_AGAIN_AFTER_MS then
    noted_at[text] = now
    require("eddy.runtime.log").info(text)
  end
  wait.is_noted = true
  return math.huge
end

return report
