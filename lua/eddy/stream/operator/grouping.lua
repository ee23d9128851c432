-- Which of a loop's operator specs share a timeline, at first and after a reload.
local Timeline = require "eddy.stream.operator.timeline"
local scheduler = require "eddy.runtime.scheduler"
local timings = require "eddy.stream.time.settings"

local grouping = {}

---@param spec eddy.OperatorSpec
---@param options eddy.LoopSettings its loop's
---@return string|false name of the scheduler, if it has cells of its own
local function scheduler_in(spec, options)
  local name = spec.scheduler or options.scheduler
  return name ~= "main" and name ~= "immediate" and scheduler.has_cells() and name or false
end

---@param set eddy.OperatorSet
---@param spec eddy.OperatorSpec
---@return string|false
local function scheduler_of(set, spec) return scheduler_in(spec, set.port:options()) end

---@param spec eddy.OperatorSpec
---@param source eddy.LoopSource its loop's
---@return boolean
function grouping.is_durable(spec, source)
  if source.is_partitioned then return true end
  -- A spec has no restart, and each `testing.feed` begins afresh.
  if not scheduler.has_cells() then return false end
  if spec.durable ~= nil then return spec.durable end
  return source.durable or false
end

---@param set eddy.OperatorSet
---@param spec eddy.OperatorSpec
---@return boolean
local function is_durable(set, spec) return grouping.is_durable(spec, set.port:options().from) end

---@param set eddy.OperatorSet
---@param specs eddy.OperatorSpec[]
---@return boolean
function grouping.any_durable(set, specs)
  for _, spec in ipairs(specs) do
    if is_durable(set, spec) then return true end
  end
  return false
end

---@param set eddy.OperatorSet
---@param one eddy.OperatorSpec
---@param other eddy.OperatorSpec
---@return boolean
local function can_share(set, one, other)
  local name = scheduler_of(set, one)
  if one.module ~= other.module or one ~= other and not require(one.module).SHARES then return false end
  if name ~= scheduler_of(set, other) or name and one.key ~= other.key then return false end
  return is_durable(set, one) == is_durable(set, other) and timings.are_equal(one.timing, other.timing)
end

---Finds out whether a reload would take a spec to another timeline, and so away from its state.
---@param live eddy.OperatorSpec
---@param live_options eddy.LoopSettings
---@param fresh eddy.OperatorSpec
---@param fresh_options eddy.LoopSettings
---@return string? # what has changed, for a message
function grouping.find_move(live, live_options, fresh, fresh_options)
  if not timings.read_alike(live.timing, fresh.timing) then return "time, unit or zone" end
  if scheduler_in(live, live_options) ~= scheduler_in(fresh, fresh_options) then return "scheduler" end
  if grouping.is_durable(live, live_options.from) ~= grouping.is_durable(fresh, fresh_options.from) then
    return "durability"
  end
end

---Keeps the members that still fit the timeline, so that their state stays with what begins from now on.
---@param set eddy.OperatorSet
---@param timeline eddy.Timeline
---@param unplaced table<eddy.OperatorSpec, true> loses the specs that stay
---@param former table<eddy.OperatorSpec, any> gains those that leave it, and go on with its time elsewhere
local function review(set, timeline, unplaced, former)
  local leader, has_lost = timeline.scheduler and timeline.members[1].spec, false
  for _, member in ipairs(timeline.members) do
    local spec = member.spec
    local keeps_time = timings.read_alike(timeline.stage.timing, spec.timing)
    local fits = keeps_time and timeline.scheduler == scheduler_of(set, spec)
    fits = fits and timeline.is_durable == is_durable(set, spec) and can_share(set, leader or spec, spec)
    if not member.is_retired and unplaced[spec] and fits then
      leader, unplaced[spec] = leader or spec, nil
      timeline.stage:set_timing(spec.timing)
    elseif not member.is_retired then
      former[spec], member.is_retired, has_lost = keeps_time and timeline or nil, true, true
    end
  end
  if has_lost then timeline.operator:refresh() end
end

---@param set eddy.OperatorSet
---@param specs eddy.OperatorSpec[]
---@return eddy.Timeline[] all
---@return eddy.Timeline[] added
function grouping.arrange(set, specs)
  local timelines, added, groups, unplaced, former = {}, {}, {}, {}, {}
  for _, spec in ipairs(specs) do
    unplaced[spec] = true
  end
  for _, timeline in ipairs(set.timelines) do
    review(set, timeline, unplaced, former)
    -- A durable one stays until a checkpoint has the ends of what it held.
    if timeline:is_spent() and not timeline.is_durable then
      timeline.operator:close()
    else
      timelines[#timelines + 1] = timeline
    end
  end
  for _, spec in ipairs(specs) do
    -- Specs with different pasts stay apart, since their clocks and positions differ.
    local stored = set.checkpoint and is_durable(set, spec) and set.checkpoint:stored_id_of(spec)
    local past, place = former[spec] or stored or nil, 1
    while groups[place] do
      local other = groups[place].past
      local is_new = not (past and other) and not former[spec] and type(other) ~= "table"
      if (past == other or is_new) and can_share(set, groups[place][1], spec) then break end
      place = place + 1
    end
    if unplaced[spec] then
      groups[place] = groups[place] or {}
      groups[place].past = groups[place].past or past
      table.insert(groups[place], spec)
    end
  end
  for _, group in ipairs(groups) do
    local timeline = Timeline.new(set, group, scheduler_of(set, group[1]), is_durable(set, group[1]), group.past)
    timelines[#timelines + 1], added[#added + 1] = timeline, timeline
  end
  return timelines, added
end

return grouping
