-- `eddy.loop`: the declaration, and what users and reloads do with it. Loops live on the main cell.
--
--   inlet ──> intake ──> runner, dealer or operator ──slices──> sequencer ──> delivery ──> sinks, and back to the input
local Delivery = require "eddy.loop.delivery"
local Inlet = require "eddy.loop.inlet"
local Job = require "eddy.loop.job"
local Keepalive = require "eddy.runtime.keepalive"
local Meter = require "eddy.metrics.loop"
local Outlets = require "eddy.loop.outlets"
local Plan = require "eddy.loop.plan"
local Runner = require "eddy.loop.runner"
local Sequencer = require "eddy.loop.sequencer"
local cell = require "eddy.runtime.cell"
local contract = require "eddy.stream.contract"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local intake = require "eddy.loop.intake"
local lifecycle = require "eddy.runtime.lifecycle"
local settings = require "eddy.loop.settings"

---@class eddy.Loop: eddy.Declaration, eddy.RunnerHost
---@field name string
---@field what string names it in messages
---@field plan eddy.Plan the one for events from now on
---@field inlet eddy.Inlet
---@field runner eddy.Runner
---@field sequencer eddy.Sequencer
---@field delivery eddy.SliceDelivery
---@field outlets eddy.Outlets
---@field meter eddy.LoopMeter
---@field operator eddy.LoopOperator|false
---@field port eddy.OperatorPort|false what that sees of the loop
---@field pushed eddy.PushedEvents|false
---@field state "new"|"opening"|"started"|"stopped"
---@field last_poll eddy.PollStatus what came of its last try to take events
---@field intake_holds integer it takes no events while its operator holds any
---@field is_moving_keys boolean a reload has changed where keys run, so earlier events must finish first
---@field is_exhausted boolean it has no source and no pushed event left
---@field is_ending boolean the run is
---@field package dealers table<string, eddy.Dealer> by scheduler
---@field package rate eddy.Rate|false
---@field gatherer eddy.Gatherer|false
---@field private wanted boolean
---@field has_begun boolean
---@field private is_retired boolean
---@field private input_ended boolean
---@field private spinning eddy.Keepalive
---@field package dropped integer pushed events that a shutdown has given up
local Loop = {}
Loop.__index = Loop

---Where a cluster takes part in declaring and reloading loops.
---@class eddy.LoopPlacement
---@field declare fun(name: string, options: eddy.LoopSettings, add: function): eddy.Loop
---@field check_reload fun(fresh: eddy.Loop, live: eddy.Loop) raises if the change cannot be made

---@type eddy.LoopPlacement?
local placement

---Those that have been started, in order.
---@type eddy.Loop[]
local opened = {}

---@param name string
---@param checked eddy.LoopSettings
---@return eddy.Loop
local function add(name, checked)
  local what = declarations.claim("loop", name)
  checked.targets = settings.targets(checked)
  local self = setmetatable({
    name = name,
    what = what,
    plan = Plan.new(name, what, checked),
    meter = Meter.new(name),
    operator = false,
    port = false,
    pushed = false,
    state = "new",
    last_poll = contract.LOADING,
    intake_holds = 0,
    is_moving_keys = false,
    is_exhausted = false,
    is_ending = false,
    dealers = {},
    rate = false,
    gatherer = false,
    wanted = false,
    has_begun = false,
    is_retired = false,
    input_ended = false,
    spinning = Keepalive.new "spinning",
    dropped = 0,
  }, Loop)
  self.inlet, self.outlets, self.delivery = Inlet.new(self), Outlets.new(self), Delivery.new(self)
  self.sequencer = Sequencer.new(self.delivery, self.meter)
  self.output = self.sequencer
  self.runner = Runner.new(self)
  return declarations.add("loop", name, self)
end

---@param name string
---@param given eddy.LoopOptions
---@param is_quiet? boolean failures are expected, and not logged
---@return eddy.Loop
local function declare(name, given, is_quiet)
  local checked = settings.check(declarations.claim("loop", name), given)
  checked.is_quiet = is_quiet == true
  if placement then return placement.declare(name, checked, add) end
  return add(name, checked)
end

function Loop:validate()
  settings.validate(self)
  for _, source in ipairs(self:sources()) do
    if source.validate then source:validate(self.name) end
  end
  if cell.is_main then Inlet.identify(self.plan.options.from) end
end

function Loop:launch()
  if self.plan.options.autostart ~= false then self:begin() end
end

---@return eddy.LoopSource[] # those that it reads and that combine no others
function Loop:sources() return contract.leaves(self.plan.options.from) end

function Loop:wake() self.runner:wake() end

---@private
function Loop:attach_plan()
  self.plan:attach(self)
  if self.operator then self.operator:open() end
end

---For a rule that is being attached.
---@generic T
---@param new fun(port: eddy.OperatorPort): T makes the loop's one operator, the first time
---@return T
function Loop:operator_from(new)
  self.port = self.port or require("eddy.loop.operator_port").new(self)
  self.operator = self.operator or new(self.port)
  return self.operator
end

---@param scheduler string
---@return eddy.Dealer
function Loop:dealer_for(scheduler)
  self.dealers[scheduler] = self.dealers[scheduler] or require("eddy.loop.pool.dealer").new(self, scheduler)
  return self.dealers[scheduler]
end

---@param interval_ms number
---@return eddy.Rate
function Loop:rate_of(interval_ms)
  self.rate = self.rate or require("eddy.loop.rate").new(function() self:wake() end)
  self.rate.interval_ms = interval_ms
  return self.rate --[[@as eddy.Rate]]
end

---@param job eddy.Job
function Loop:gather(job)
  self.gatherer = self.gatherer or require("eddy.loop.gatherer").new(self.runner)
  self.gatherer:add(job)
end

local ends_opened = require("eddy.runtime.wait").signal()

---Waits while its destinations are being opened, as its operators are not in place before that.
function Loop:await_open()
  while self.state == "opening" do
    ends_opened:wait "the start of a loop"
  end
end

---Opens the destinations before the source, so that no event is taken that could not be stored.
---@private
function Loop:open_ends()
  self.state, opened[#opened + 1] = "opening", self
  local sinks = { self.outlets:results(self.plan.options), self.outlets:failures() }
  local unopened = #sinks
  local function on_opened()
    unopened = unopened - 1
    if unopened > 0 or lifecycle.reached.release then return end
    self.state = "stopped"
    self:attach_plan()
    if self.wanted then self:begin() end
    ends_opened:notify()
  end
  for _, sink in ipairs(sinks) do
    sink:when_stored(false, on_opened, self)
  end
end

---@private
function Loop:update_spinning()
  self.spinning:set(self.plan.options.spin and self.inlet.merge and self.state == "started" or false)
end

---@private
function Loop:open_source()
  local from, reached = self.plan.options.from, lifecycle.reached
  -- The loops that it reads finish their events in a drain, which may begin before its destinations are open.
  local reads_on = from.is_chained and not (reached.release or reached.stop)
  if (reads_on or not reached.drain) and not self.is_retired then
    self.inlet:open(from)
    if reached.drain then self.inlet:close_unchained() end
  end
  self.has_begun = true
end

---@private
function Loop:begin()
  self.wanted = true
  if self.state == "new" then return self:open_ends() end
  if self.state ~= "stopped" then return end
  self.state = "started"
  if not self.has_begun then self:open_source() end
  self.inlet:resume()
  self:update_spinning()
  self:wake()
end

---@package
---@param spares_chained? boolean
function Loop:close_source(spares_chained)
  if spares_chained then
    self.inlet:close_unchained()
  else
    self.inlet:close()
  end
  self.runner:interrupt()
  self:update_spinning()
end

---@param live? eddy.Loop
function Loop:prepare(live)
  if live and placement then placement.check_reload(self, live) end
  if self.plan.options.autostart == false and not (live and live.wanted) then return end
  local inlet = live and live.inlet or self.inlet
  inlet:probe(self.plan.options.from)
  self.plan:probe(live and live.plan)
end

function Loop:discard()
  for _, source in ipairs(self:sources()) do
    if source.discard then source:discard() end
  end
end

---@param fresh eddy.Loop
function Loop:update(fresh)
  local earlier = self.plan
  self.plan = fresh.plan
  if self.state == "new" and earlier.options.autostart == false and cell.is_main then self:launch() end
  if self.state == "new" or self.state == "opening" then return end
  self:attach_plan()
  local has_moved = earlier.dealer ~= self.plan.dealer or (earlier.key_reader == nil) ~= (self.plan.key_reader == nil)
  if earlier.options.key and self.plan.options.key and has_moved then self.is_moving_keys = true end
  if self.has_begun then self:open_source() end
  if self.state == "stopped" then self.inlet:pause() end
  self:update_spinning()
  self:wake()
end

---Its events in progress finish, and so do those that were pushed.
function Loop:retire()
  self.is_retired = true
  for index = #opened, 1, -1 do
    local other = opened[index]
    if other.is_retired and other:count_in_progress() == 0 and not other.operator then
      table.remove(opened, index).outlets:disconnect()
    end
  end
  self.inlet:retire()
  self:wake()
  self:update_spinning()
end

---@return number # how many scripts may run at once
function Loop:concurrency()
  local plan = self.plan
  if plan.options.concurrency then return plan.options.concurrency end
  local lanes = plan.dealer and plan.dealer.lanes or plan.remote_lanes
  return lanes and lanes:default_concurrency() or 1
end

---@return integer
function Loop:count_pushed() return self.pushed and self.pushed:count() or 0 end

---@return integer # the events that it has taken, and that wait for their key or their turn
function Loop:count_waiting()
  local dealer = self.plan.dealer
  local running = self.runner.running - self.runner.held
  return self.sequencer.unfinished - running - (dealer and dealer.lanes.under_way - dealer.blocked or 0)
end

---@return integer # the events that are pushed or taken in, and not yet acknowledged
function Loop:count_in_progress() return self:count_pushed() + self.sequencer.unfinished + self.delivery.unacknowledged end

---@return boolean
function Loop:is_started() return self.state == "started" end

---@return boolean # whether its source may give more events
function Loop:has_source() return not self.has_begun or self.inlet.merge ~= false end

---Whether its source has ended, and each event is settled.
---@return boolean
function Loop:is_spent() return not self:has_source() and self:count_in_progress() == 0 end

---As `is_spent`, but also if the source never ends and has nothing more, as in a cluster.
---@return boolean
function Loop:has_taken_all() return self.has_begun and self.inlet:has_given_all() and self:count_in_progress() == 0 end

function Loop:may_start() return self.runner.running - self.runner.held < self:concurrency() end

Loop.acquire, Loop.run_next = Loop.may_start, intake.take

function Loop:on_source_end()
  self.input_ended = true
  self:close_source()
end

function Loop:on_source_reopened() self.input_ended = false end

---From now on its input ends only once nothing else can happen.
function Loop:expect_pushes() self.pushed = self.pushed or require("eddy.loop.pushed").new() end

function Loop:on_idle()
  if self.plan.tap then self.plan.tap:wake_readers() end
  if self.runner.is_admitting then return end
  if self.gatherer then self.gatherer:end_returns_at_handover() end
  if self.gatherer and not intake.may_bring_more(self) then self.gatherer:flush() end
  if not self.operator then return end
  self.operator:on_idle()
  if not self.input_ended or self:count_pushed() > 0 then return end
  self.input_ended = false
  if self.inlet.is_lost then return self.operator:on_input_lost() end
  self.operator:on_input_end(self.pushed ~= false)
end

-- The results of these scripts would be dropped, and their input's next owner runs their keys.
contract.on_revoked:listen(function()
  local err = lifecycle.ending_error("cancelled", "its key has moved to another process")
  for _, job in ipairs(Job.waiting()) do
    -- One that waits for the operator learns of the loss there.
    local is_in_script = job.fiber.context or job.fiber.waiting == "a retry"
    if is_in_script and job.batch.input.is_revoked then require("eddy.loop.attempt").cancel(job, err) end
  end
  for _, loop in ipairs(opened) do
    for _, dealer in pairs(loop.dealers) do
      dealer:cancel_revoked(err)
    end
  end
end)

---Checks a user's call, and makes it elsewhere if it is not for this loop on this cell.
---@private
---@param method string
---@param argument? any
---@return boolean done
function Loop:forward_call(method, argument)
  local what = "loop:" .. method
  errors.require_colon(self, Loop, what)
  fiber.require_handler(what)
  if self.is_retired then errors.raise("stopped", "a reload has removed %s", self.what) end
  if not cell.is_main then require "eddy.loop.forward"(0, self.name, method, argument) end
  local reader = cell.is_main and self.plan.options.intake
  -- In a cluster these calls are about what this process takes in, while its partitions go on.
  if reader then reader[method](reader, argument) end
  return not cell.is_main or reader ~= nil
end

---Takes events in again, from where it stopped.
function Loop:start()
  if Loop.forward_call(self, "start") then return end
  self:begin()
end

---Takes no more events in. Those in progress finish, and none is lost.
function Loop:stop()
  if Loop.forward_call(self, "stop") then return end
  self.wanted = false
  if self.state ~= "started" then return end
  self.state, self.last_poll = "stopped", contract.STALLED
  self.runner:interrupt()
  self.inlet:pause()
  if self.rate then self.rate:cancel() end
  if self.gatherer then self.gatherer:flush() end
  self:update_spinning()
end

function Loop:restart()
  if Loop.forward_call(self, "restart") then return end
  self:stop()
  self:start()
end

---Adds a copy of the event, ahead of the source's. Waits while 65,536 pushed events are queued.
---@param event any
function Loop:push(event)
  if Loop.forward_call(self, "push", event) then return end
  if event == nil then errors.raise("invalid", "loop:push needs an event; got nil") end
  self:take_in { event = event }
end

---As `push`, for an event that may have been here before: `info` has fields that `eddy.event()` gives for it.
---@param pushed { event: any, info?: table }
function Loop:take_in(pushed)
  if Loop.forward_call(self, "take_in", pushed) then return end
  self:expect_pushes()
  self.pushed:add(pushed.event, pushed.info)
  self.runner:interrupt()
  if self.state == "started" then self:wake() end
end

---@package
function Loop:report_unfinished()
  local log = require "eddy.runtime.log"
  local released = self.delivery.released + self.dropped
  if released > 0 then
    log.warn(("%s: the shutdown cut %s short"):format(self.what, errors.count(released, "event")))
  end
  if self:count_pushed() == 0 then return end
  log.error(
    ("%s: %s never ran, as the loop was stopped"):format(self.what, errors.count(self:count_pushed(), "pushed event"))
  )
  lifecycle.mark_failed()
end

local function close_sources()
  for _, loop in ipairs(opened) do
    loop.is_ending = true
    loop:close_source(not lifecycle.reached.stop)
    if loop.plan.tap then loop.plan.tap:wake_readers() end
    if loop.rate and loop:count_pushed() == 0 then loop.rate:cancel() end
    if loop.gatherer then loop.gatherer:flush() end
  end
end

lifecycle.on("drain", close_sources)
lifecycle.on("stop", close_sources)

lifecycle.on("release", function()
  for _, loop in ipairs(opened) do
    loop.dropped, loop.state = loop.dropped + (loop.pushed and loop.pushed:drop() or 0), "stopped"
  end
end)

lifecycle.on("close", function()
  for _, loop in ipairs(declarations.fresh "loop") do
    if loop.delivery.released + loop.dropped + loop:count_pushed() > 0 then loop:report_unfinished() end
  end
end)

---@param given eddy.LoopPlacement
local function place_with(given) placement = given end

return { declare = declare, place_with = place_with }
