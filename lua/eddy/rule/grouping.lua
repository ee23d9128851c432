-- Which of a loop's rules share a timeline, at first and after a reload.
local Timeline = require "eddy.rule.timeline"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local ffi = require "ffi"

local roster = {}

---@param station eddy.RuleStation
---@param rule eddy.Rule
---@return string? name of the scheduler, if it has cells of its own
local function scheduler_of(station, rule)
  local name = rule.scheduler or station.loop:options().scheduler
  -- What a spec declares exists only in the cell that runs it.
  return name ~= "main" and name ~= "immediate" and not declarations.immediate and name or nil
end

---@param station eddy.RuleStation
---@param rule eddy.Rule
---@return boolean
local function is_durable(station, rule)
  if station.partition then return true end
  -- A spec has no restart, and each `testing.feed` begins afresh.
  if declarations.immediate then return false end
  if rule.durable ~= nil then return rule.durable end
  return station.loop:options().from.durable or false
end

---@param one eddy.Timing
---@param other eddy.Timing
---@return boolean # whether they read the time in the same way, but for which function does it
local function are_alike(one, other)
  local reads_alike = one.time == other.time or type(one.time) == "function" and type(other.time) == "function"
  return reads_alike and one.unit == other.unit
end

---@param station eddy.RuleStation
---@param one eddy.Rule
---@param other eddy.Rule
---@return boolean
local function can_share(station, one, other)
  local scheduler, timing = scheduler_of(station, one), one.timing
  -- A durable rule is stored by itself, so that others can come and go.
  if one ~= other and (is_durable(station, one) or is_durable(station, other)) then return false end
  if scheduler ~= scheduler_of(station, other) or scheduler and one.key ~= other.key then return false end
  return are_alike(timing, other.timing)
    and timing.time == other.timing.time
    and timing.lateness == other.timing.lateness
    and timing.advance_after == other.timing.advance_after
end

---Keeps the watches whose rules still fit the timeline, so that their instances stay with those that start from now on.
---@param station eddy.RuleStation
---@param timeline eddy.Timeline
---@param unplaced table<eddy.Rule, boolean> loses the rules that stay
---@param former table<eddy.Rule, eddy.Timeline> gains those that leave it, and go on with its time elsewhere
local function review(station, timeline, unplaced, former)
  local leader = timeline.scheduler and timeline.watches[1].rule
  for _, watch in ipairs(timeline.watches) do
    local rule = watch.rule
    local keeps_time = are_alike(timeline.timing, rule.timing)
    local fits = keeps_time
      and timeline.scheduler == scheduler_of(station, rule)
      and watch.is_durable == is_durable(station, rule)
    if not watch.is_retired and unplaced[rule] and fits and can_share(station, leader or rule, rule) then
      leader, unplaced[rule] = leader or rule, nil
      timeline:set_timing(rule.timing)
    elseif not watch.is_retired then
      former[rule] = keeps_time and timeline or nil
      timeline:retire(watch)
    end
  end
end

---@param station eddy.RuleStation
---@param earlier eddy.Timeline[]
---@param rules eddy.Rule[]
---@return eddy.Timeline[]
function roster.arrange(station, earlier, rules)
  local timelines, groups, unplaced, former = {}, {}, {}, {}
  for _, rule in ipairs(rules) do
    unplaced[rule] = true
  end
  for _, timeline in ipairs(earlier) do
    review(station, timeline, unplaced, former)
    if timeline:is_spent() then
      timeline:close()
    else
      timelines[#timelines + 1] = timeline
    end
  end
  for _, rule in ipairs(rules) do
    local place = 1
    while groups[place] do
      local first = groups[place][1].rule
      if can_share(station, first, rule) and former[first] == former[rule] then break end
      place = place + 1
    end
    if unplaced[rule] then
      local count = ffi.new "int32_t[1]"
      groups[place] = groups[place] or {}
      table.insert(groups[place], {
        rule = rule,
        sink = station,
        count = count,
        census = count + 0,
        is_retired = false,
        is_durable = is_durable(station, rule),
      })
    end
  end
  for _, watches in ipairs(groups) do
    timelines[#timelines + 1] = Timeline.new(watches, station, scheduler_of(station, watches[1].rule))
    if watches[1].is_durable then station:keep(timelines[#timelines]) end
    if former[watches[1].rule] then timelines[#timelines]:inherit(former[watches[1].rule]) end
  end
  return timelines
end

---@param what string names the loop
---@param timelines eddy.Timeline[]
function roster.report_dropped(what, timelines)
  local function warn(format, count, noun, ...)
    if count > 0 then require("eddy.runtime.log").warn(format:format(what, errors.count(count, noun), ...)) end
  end
  for _, timeline in ipairs(timelines) do
    for _, watch in ipairs(timeline.keeper and {} or timeline.watches) do
      warn("%s: the shutdown dropped %s of %s", watch.census[0], "live instance", watch.rule.what)
    end
    local unsorted = timeline.keeper and 0 or timeline:count_unsorted()
    warn("%s: the shutdown dropped %s still within the rules' lateness", unsorted, "event")
  end
end

return roster
