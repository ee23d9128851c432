-- What one evaluation of the app said about a loop. Each event keeps the plan that it began with, so a reload only has
-- to put a new one in place.
local destination = require "eddy.stream.destinations"
local field = require "eddy.value.field"
local script = require "eddy.loop.script"
local streak = require "eddy.loop.streak"
local watchdog = require "eddy.runtime.watchdog"

---@class eddy.Plan
---@field what string names the loop in messages
---@field options eddy.LoopSettings
---@field kind eddy.HandlerKind
---@field ordered boolean
---@field has_callbacks boolean
---@field map eddy.Script|false
---@field read_key (fun(event: any): any)|false
---@field scripts eddy.Script[] without its rules; this and the rest are set once the loop starts
---@field suits_streaks boolean
---@field outbox eddy.Outbox
---@field may_be_refused boolean its destination may refuse a result, which fails the event
local Plan = {}
Plan.__index = Plan

---@param what string
---@param options eddy.LoopSettings
---@return eddy.Plan
function Plan.new(what, options)
  local map = options.map and script.of_function(options.map) or false
  if map then map.settles_itself = false end
  return setmetatable({
    what = what,
    options = options,
    kind = watchdog.kind(what, options.time_limit),
    ordered = options.ordered ~= false,
    has_callbacks = (options.on_success or options.on_failure) ~= nil,
    map = map,
    read_key = options.key and field.reader(options.key) or false,
  }, Plan)
end

---@param loop eddy.Loop whose plan it has become
function Plan:attach(loop)
  self.outbox = loop.outlets:results(self.options.to)
  self.may_be_refused = self.outbox.destination.may_refuse or false
  self.scripts = {}
  for index, given in ipairs(self.options.script) do
    self.scripts[#self.scripts + 1] = script.attach(given, loop, index)
  end
  if loop.rules then loop.rules:open() end
  self.suits_streaks = streak.suits(self, loop)
end

---Raises if a destination that `earlier` does not have cannot be opened.
---@param earlier? eddy.Plan
function Plan:probe(earlier)
  for _, name in ipairs { "to", "failed" } do
    local target, known = self.options[name], earlier and earlier.options[name]
    if target and not (known and known.name == target.name) then destination.probe(target) end
  end
end

return Plan
