-- The rules of a partitioned loop: a station for each partition that this process owns.
--
-- Partitions are read at different paces, and one that was just taken over is seconds behind. So each keeps its own
-- time, or the others would make its events late.
local Station = require "eddy.rule.rule_set"
local ownership = require "eddy.cluster.ownership"
local clock = require "eddy.runtime.clock"
local flow = require "eddy.flow"
local lifecycle = require "eddy.runtime.lifecycle"
local assignment = require "eddy.cluster.assignment"
local wait = require "eddy.runtime.wait"

-- How soon a partition's alarm is set while the others keep the loop busy.
local ROUND_MS = 50

---What a station knows of the partition that it serves.
---@class eddy.StationPartition
---@field number integer
---@field is_held fun(): boolean
---@field is_silent fun(): boolean

---@class eddy.Stations: eddy.LoopOperator, eddy.ClusterHolder
---@field private loop eddy.OperatorPort
---@field private rules eddy.Rule[]
---@field private attached eddy.Rule[] since it was last opened
---@field private by_partition table<integer, eddy.RuleStation>
---@field private stirred table<eddy.RuleStation, boolean> those that have had events since the loop was last idle
---@field private changed eddy.Signal
local Stations = {}
Stations.__index = Stations

---@param loop eddy.OperatorPort
---@return eddy.Stations
function Stations.new(loop)
  local self = { space = "the rules of " .. loop.what, loop = loop, changed = wait.signal() }
  self.attached, self.by_partition, self.stirred = {}, {}, {}
  return setmetatable(self, Stations)
end

---@param rule eddy.Rule
function Stations:add(rule) self.attached[#self.attached + 1] = rule end

---@private
---@param station eddy.RuleStation
function Stations:arrange(station)
  for _, rule in ipairs(self.rules) do
    station:add(rule)
  end
  station:open()
end

---@private
function Stations:go_round()
  for _, station in pairs(self.by_partition) do
    station:on_idle()
  end
  if not lifecycle.reached.stop then clock.alarm(ROUND_MS, self.go_round, self, true) end
end

function Stations:open()
  local is_first = not self.rules
  self.rules, self.attached = self.attached, {}
  for _, station in pairs(self.by_partition) do
    self:arrange(station)
  end
  if not is_first then return end
  assignment.manage(self)
  self:go_round()
end

---@param numbers integer[]
function Stations:take_up(numbers)
  for _, number in ipairs(numbers) do
    local function is_silent()
      local feed = require("eddy.cluster.inbox_source").of_loop[self.loop.name]
      return feed and feed:is_silent(number)
    end
    local function is_held() return ownership.holds(number) end
    self.by_partition[number] = Station.new(self.loop, { number = number, is_held = is_held, is_silent = is_silent })
    self:arrange(self.by_partition[number])
  end
  self.changed:notify()
  for _, number in ipairs(numbers) do
    local station = self.by_partition[number]
    while station.pauses > 0 do
      station.room:wait "a recovery"
    end
  end
end

---@param numbers integer[]
function Stations:drop(numbers)
  flow.map(numbers, function(number)
    local station = self.by_partition[number]
    self.by_partition[number], self.stirred[station] = nil, nil
    local timelines = station.timelines
    station:close()
    for _, timeline in ipairs(timelines) do
      if timeline.spread then timeline.spread:close() end
    end
  end)
end

---@param slice eddy.Slice
function Stations:take(slice)
  local input = slice.batch.input
  local number = input.partition --[[@as integer]]
  while not self.by_partition[number] and not input.is_revoked do
    pcall(self.changed.wait, self.changed, "a rule", ROUND_MS)
    if lifecycle.reached.release then return slice:fail(slice.first, lifecycle.cancellation()) end
  end
  if input.is_revoked then return end
  self.stirred[self.by_partition[number]] = true
  self.by_partition[number]:take(slice)
end

function Stations:on_idle()
  for station in pairs(self.stirred) do
    self.stirred[station] = nil
    station:on_idle()
  end
end

function Stations:on_room()
  for _, station in pairs(self.by_partition) do
    station:on_room()
  end
end

---Another process may always send more.
function Stations.on_input_end() end

return Stations
