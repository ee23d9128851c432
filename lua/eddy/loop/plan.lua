-- What one evaluation of the app said about a loop, and what follows from it. Each event keeps the plan that it began
-- with, so a reload only has to put a new one in place.
local declarations = require "eddy.runtime.declarations"
local destination = require "eddy.stream.destinations"
local encoder = require "eddy.json.encoder"
local errors = require "eddy.base.errors"
local field = require "eddy.value.field"
local script = require "eddy.loop.script"
local used_fields = require "eddy.loop.used_fields"
local watchdog = require "eddy.runtime.watchdog"

---Takes a loop's results to the loops that read them. None of its methods waits.
---@class eddy.ResultTap
---@field attach fun(self: any, plan: eddy.Plan) that has become the loop's
---@field observe fun(input: eddy.Input, status: eddy.PollStatus) is told how each input answers
---@field count_unfinished fun(self: any, batch: eddy.Batch, count: integer) events were taken; if negative, finished
---@field add fun(self: any, slice: eddy.Slice, lines: any, on_taken: function): boolean whether it will call
---`on_taken(slice, cancellation, refusal)`, once the readers have settled the results
---@field add_emitted fun(self: any, lines: string, count: integer): eddy.Future? for results of the loop's intake. It
---succeeds once the readers have settled them, with whether any was given up
---@field of_operators fun(self: any, partition: integer|false): eddy.OperatorTap
---@field is_full fun(self: any): boolean the loop's outlets are told when it no longer is
---@field wake_readers fun(self: any)

---@class eddy.Plan
---@field name string
---@field what string names the loop in messages
---@field options eddy.LoopSettings
---@field kind eddy.HandlerKind
---@field ordered boolean
---@field has_callbacks boolean
---@field selection eddy.Selection|false its `where` and `fields`
---@field needed_fields eddy.NeededFields|false if the selection keeps only these, since its operators read no more
---@field used_fields eddy.UsedFields|false if only these are built of an event, since no code can touch the others
---@field selects_in_lua boolean the selection leaves a test to Lua
---@field map eddy.Script|false
---@field read_key (fun(event: any): any)|false
---@field put_result fun(lines: string.buffer, value: any)|false false if results are not written
---@field accept (fun(job: eddy.Job, value: any): any)|false sees what a script succeeds with, and gives what to write
---@field tap eddy.ResultTap|false if other loops read it
---@field readers table<string, true> their names
---@field loop eddy.Loop this and the rest are set once the loop starts
---@field scripts eddy.Script[] those that this cell calls
---@field has_scripts boolean here or on other cells
---@field operator eddy.LoopOperator|false
---@field has_admission boolean events go through `map`, an operator or a key before a script
---@field keeps_order boolean no event may overtake another during that
---@field gather fun(job: eddy.Job)|false takes an admitted event into a list of its `batch`
---@field key_reader? ffi.cdata* with `dealer`, for a key that C can read
---@field rate eddy.Rate|false
---@field dealer eddy.Dealer|false if all of its scripts run on one scheduler's cells
---@field remote_lanes? eddy.Lanes those of a script that it calls on other cells, one event at a time
---@field heading? string with `dealer`
---@field takes_whole_batches boolean the dealer or the operator is all that it does
---@field sink eddy.Sink
---@field may_be_refused boolean its destination may refuse a result, which fails the event
---@field needs_lines boolean results go to the sink only as a finished slice's
---@field notes_ends boolean slices note where each event's results end, so that a refusal finds its event
---@field reports_each boolean each event's scripts must give an outcome of their own
---@field isolates boolean so each event has a slice of its own on this cell
local Plan = {}
Plan.__index = Plan

---@param name string
---@param what string
---@param options eddy.LoopSettings
---@return eddy.Plan
function Plan.new(name, what, options)
  local kind = watchdog.kind(what, options.time_limit)
  local map = options.map and script.of_function(options.map, kind) or false
  if map then
    map.settles_itself, map.is_map = false, true
  end
  local selection = (options.where or options.fields) and require("eddy.stream.selection").new(options) or false
  return setmetatable({
    name = name,
    what = what,
    options = options,
    kind = kind,
    ordered = options.ordered ~= false,
    has_callbacks = (options.on_success or options.on_failure) ~= nil,
    selection = selection,
    needed_fields = false,
    used_fields = false,
    selects_in_lua = selection and selection.test and true or false,
    map = map,
    read_key = options.key and field.reader(options.key, true) or false,
    put_result = options.put_result
      or options.route and require("eddy.loop.routes").encoder(options)
      or encoder.put_line,
    accept = false,
    tap = false,
    readers = {},
    has_admission = false,
    notes_ends = false,
    gather = false,
    dealer = false,
    rate = false,
  }, Plan)
end

---The plan for an assignment: only scripts, from this cell's own declarations.
---@param kind "loop"|"script"
---@param name string
---@param index integer as for `Assignment.heading`
---@return eddy.Plan
function Plan.for_worker(kind, name, index)
  local what, declared = ('%s "%s"'):format(kind, name), declarations.find(kind, name)
  local own = declared and declared.plan
  local self = Plan.new(name, what, own and own.options or declared and declared.options or {})
  self.map, self.has_callbacks, self.selects_in_lua, self.scripts, self.has_scripts = false, false, false, {}, true
  self.has_admission, self.keeps_order = kind == "loop" and index == 0 and self.read_key ~= false, false
  for place, given in ipairs(own and own.options.script or { declared }) do
    if (index == 0 or index == place) and not script.is_operator(given) then
      self.scripts[#self.scripts + 1] = script.here(given, self.kind, place)
    end
  end
  self.scripts[1] = self.scripts[1]
    or script.of_function(function() errors.raise("stopped", "a reload has removed %s", what) end, self.kind)
  -- The sender makes the further attempts of a single script.
  if index > 0 then
    self.options = { script = self.options.script } --[[@as table]]
  end
  if kind == "script" then self.put_result = false end
  return self
end

---Takes what a loop that is read writes, unless it has a `to` of its own.
local NOWHERE = { store = function(_, buffer) buffer:reset() end }

---@param tap eddy.ResultTap
---@param reader string the name of a loop that reads this one
function Plan:add_reader(tap, reader)
  local options = self.options
  if self.readers[reader] then errors.raise("invalid", 'loop "%s" reads %s twice', reader, self.what) end
  self.tap, self.readers[reader] = tap, true
  if options.has_own_to then return end
  options.to = { name = "loop:" .. reader, open = function() return NOWHERE end }
  options.targets[1] = options.to
end

---Whether its events reach an operator in this process: its own, or that of a loop which reads its results.
---@return boolean
function Plan:feeds_operator()
  for _, given in ipairs(self.options.script) do
    if script.is_operator(given) then return true end
  end
  for name in pairs(self.readers) do
    local reader = declarations.find("loop", name)
    if reader and not reader.plan.options.intake and reader.plan:feeds_operator() then return true end
  end
  return false
end

---Raises what the user's predicates raise.
---@param event any
---@return boolean
function Plan:is_wanted(event) return self.selection.test(event) end

---@param event any one that the batch has built
---@return any # as a script is to get it
function Plan:select(event)
  if not self.selects_in_lua then return event end
  return self.selection.project(event)
end

---@param lines string results as `put_result` has written them
---@return string
function Plan:without_routes(lines) return self.options.route and require("eddy.loop.routes").strip(lines) or lines end

---The scheduler that all of the scripts run on, unless the main cell has to call each by itself.
---@private
---@return string?
function Plan:sole_scheduler()
  local options, found = self.options, nil
  for _, given in ipairs(options.script) do
    local name = not script.is_operator(given) and (script.scheduler_of(given, options) or "main")
    if name and name ~= (found or name) then return nil end
    found = found or name or nil
  end
  -- The main cell times each script on "io", whose cell may be blocked.
  return not (options.rate or options.batch) and found ~= "main" and found ~= "io" and found or nil
end

---@private
---@param loop eddy.Loop
function Plan:attach_scripts(loop)
  -- The instances of rules that a reload has removed still get the events.
  local scheduler = not loop.operator and self:sole_scheduler()
  self.scripts, self.dealer = {}, scheduler and loop:dealer_for(scheduler) or false
  for index, given in ipairs(self.options.script) do
    local name = script.scheduler_of(given, self.options)
    if script.is_operator(given) then
      given:attach(loop)
    elseif not self.dealer and name then
      local heading = require("eddy.loop.pool.assignment").heading("loop", self.name, index)
      local timeout_ms = type(given) == "table" and given.options and given.options.timeout or nil
      self.scripts[#self.scripts + 1] =
        require("eddy.loop.pool.caller").new(name, heading, timeout_ms):as_script(self.kind)
      self.remote_lanes = self.scripts[#self.scripts].lanes
    elseif not self.dealer then
      self.scripts[#self.scripts + 1] = script.here(given, self.kind, index)
    end
  end
  self.operator, self.has_scripts = loop.operator, self.dealer ~= false or #self.scripts > 0
  if self.dealer then self.heading = require("eddy.loop.pool.assignment").heading("loop", self.name, 0) end
end

---@private
function Plan:select_needed_fields()
  local needed_fields, where = require "eddy.loop.needed_fields", self.options.where
  if self.options.fields and not needed_fields.may_ignore_fields(self) then return end
  if self.options.fields then
    self.selection = where and require("eddy.stream.selection").new { where = where } or false
  end
  local needed, selection = needed_fields.select(self)
  self.needed_fields, self.selection = needed or false, selection or self.selection
end

---@param loop eddy.Loop whose plan it has become
function Plan:attach(loop)
  local options = self.options
  self.loop, self.sink = loop, loop.outlets:results(options)
  self:attach_scripts(loop)
  if self.operator then self:select_needed_fields() end
  self.may_be_refused = self.sink.may_refuse
  self.needs_lines = self.may_be_refused or options.route ~= nil or self.tap ~= false
  -- A reader needs to know each result's event, unless that has neither a time nor an acknowledgement.
  local from = options.from
  local is_traced = self.tap and (from.live or from.durable or from.is_chained) and (self.has_scripts or self.map)
  -- Routes and readers take a slice's results apart, so with them a refusal needs a slice of one event.
  local is_taken_apart = self.may_be_refused and (options.route or self.tap)
  self.reports_each = (self.has_callbacks or is_traced or is_taken_apart) and true or false
  self.notes_ends = self.may_be_refused and not self.reports_each
  self.isolates = self.reports_each and not self.dealer
  self.key_reader = self.dealer and options.key and require("eddy.value.field").packed_reader(options.key, true) or nil
  if self.key_reader then self.read_key = false end
  self.keeps_order = (options.key or self.operator or options.batch) and true or false
  self.has_admission = (self.map or self.read_key or self.operator or options.batch) and true or false
  self.rate = options.rate and loop:rate_of(options.rate) or false
  self.gather = options.batch and function(job) loop:gather(job) end or false
  local has_steps = self.selects_in_lua or self.map or not self.dealer and (self.has_scripts or self.has_callbacks)
  self.takes_whole_batches = not (has_steps or self.dealer and self.has_admission)
  self.used_fields = used_fields(self)
  if self.tap then self.tap:attach(self) end
end

---Raises if a destination that `earlier` does not have cannot be opened.
---@param earlier? eddy.Plan
function Plan:probe(earlier)
  local known = {}
  for _, target in ipairs(earlier and earlier.options.targets or {}) do
    known[target.name] = true
  end
  for _, target in ipairs(self.options.targets) do
    if not known[target.name] then destination.probe(target) end
  end
end

return Plan
