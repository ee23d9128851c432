-- `eddy.loop`: the declaration, and what users and reloads do with it. Loops live on the main cell.
--
--   inlet ──> pump ──> work, by the plan ──> job ──> outlets
local Deque = require "eddy.base.deque"
local Inlet = require "eddy.loop.inlet"
local Keys = require "eddy.loop.keys"
local Meter = require "eddy.metrics.loop"
local Outlets = require "eddy.loop.outlets"
local Plan = require "eddy.loop.plan"
local cell = require "eddy.runtime.cell"
local contract = require "eddy.stream.contract"
local declarations = require "eddy.runtime.declarations"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local invocation = require "eddy.runtime.invocation"
local lifecycle = require "eddy.runtime.lifecycle"
local pump = require "eddy.loop.pump"
local settings = require "eddy.loop.settings"
local wait = require "eddy.runtime.wait"

local READY, BROKEN, ENDED = contract.READY, contract.BROKEN, contract.ENDED

local MOST_PUSHED, MOST_UNACKNOWLEDGED = 65536, 65536
-- How many events may be held back, by order or by key, besides those that run; and how much text and results.
local MOST_HELD, MOST_HELD_BYTES = 4096, 16 * 1024 * 1024

---@class eddy.Loop: eddy.Declaration
---@field name string
---@field what string names it in messages
---@field plan eddy.Plan the one for events from now on
---@field inlet eddy.Inlet
---@field outlets eddy.Outlets
---@field meter eddy.LoopMeter
---@field concurrency number
---@field rules eddy.LoopRules|false
---@field is_starved boolean the source had no event when the loop last wanted one
---@field runner eddy.Fiber|false the fiber that is the pump
---@field is_summoned boolean a fiber is on its way to be that, if none is by then
---@field spare_jobs eddy.Deque
---@field open integer events whose results have not gone to the outbox
---@field in_order eddy.Deque those of them whose results must keep their order
---@field held_bytes integer the weight of those that wait for their key or their turn
---@field running integer
---@field unacknowledged integer
---@field receipts eddy.Receipts|false the latest
---@field released integer
---@field keys eddy.Keys
---@field unblocked eddy.Deque jobs that have been given their key
---@field admitting boolean
---@field recovering integer its durable rules whose instances are not back yet
---@field state "new"|"opening"|"started"|"stopped"
---@field private wanted boolean
---@field private has_begun boolean
---@field private is_retired boolean
---@field private input_ended boolean
---@field private spinning boolean
---@field pushed eddy.Deque
---@field private pushed_count integer
---@field private push_origin eddy.Origin|false
---@field private room eddy.Signal
local Loop = { pump = pump }
Loop.__index = Loop

---Those that have been started, in order.
---@type eddy.Loop[]
local opened = {}

---@param name string
---@param checked eddy.LoopSettings
---@return eddy.Loop
local function add(name, checked)
  local what = declarations.claim("loop", name)
  local plan = Plan.new(what, checked)
  local self = setmetatable({
    name = name,
    what = what,
    plan = plan,
    meter = Meter.new(name),
    concurrency = plan.options.concurrency or 1,
    rules = false,
    is_starved = false,
    runner = false,
    is_summoned = false,
    spare_jobs = Deque.new(),
    open = 0,
    held_bytes = 0,
    running = 0,
    unacknowledged = 0,
    receipts = false,
    released = 0,
    in_order = Deque.new(),
    keys = Keys.new(),
    unblocked = Deque.new(),
    admitting = false,
    recovering = 0,
    state = "new",
    wanted = false,
    has_begun = false,
    is_retired = false,
    input_ended = false,
    spinning = false,
    pushed = Deque.new(),
    pushed_count = 0,
    push_origin = false,
    room = wait.signal(),
  }, Loop)
  self.inlet, self.outlets = Inlet.new(self), Outlets.new(self)
  return declarations.add("loop", name, self)
end

---@param name string
---@param given eddy.LoopOptions
---@return eddy.Loop
local function declare(name, given)
  local checked = settings.check(declarations.claim("loop", name), given)
  if invocation.value "cluster" then return require("eddy.cluster.loops").declare(name, checked, add) end
  return add(name, checked)
end

function Loop:validate()
  settings.validate(self)
  for _, source in ipairs(contract.leaves(self.plan.options.from)) do
    if source.validate then source:validate(self.name) end
  end
  if cell.is_main then Inlet.identify(self.plan.options.from) end
end

function Loop:launch()
  if self.plan.options.autostart ~= false then self:begin() end
end

function Loop:wake() pump.wake(self) end

---Opens the destinations before the source, so that no event is taken that could not be stored.
---@private
function Loop:open_ends()
  self.state, opened[#opened + 1] = "opening", self
  local outboxes = { self.outlets:results(self.plan.options.to), self.outlets:failures() }
  local unopened = #outboxes
  local function on_opened()
    unopened = unopened - 1
    if unopened > 0 or lifecycle.reached.release then return end
    self.state = "stopped"
    self.plan:attach(self)
    if self.wanted then self:begin() end
  end
  for _, outbox in ipairs(outboxes) do
    outbox:when_stored(false, on_opened, self)
  end
end

---@private
function Loop:update_spinning()
  local spinning = self.plan.options.spin and self.inlet.feed and self.state == "started" or false
  if spinning ~= self.spinning then cell.load.spinning = cell.load.spinning + (spinning and 1 or -1) end
  self.spinning = spinning
end

---@private
function Loop:open_source()
  if not lifecycle.reached.drain and not self.is_retired then self.inlet:open(self.plan.options.from) end
  self.has_begun = true
end

---@private
function Loop:begin()
  self.wanted = true
  if self.state == "new" then return self:open_ends() end
  if self.state ~= "stopped" then return end
  self.state = "started"
  if not self.has_begun then self:open_source() end
  self:update_spinning()
  self:wake()
end

---@package
function Loop:close_source()
  self.inlet:close()
  self:update_spinning()
end

---@param live? eddy.Loop
function Loop:prepare(live)
  if live and live.plan.options.intake then require("eddy.cluster.loops").check_reload(self, live) end
  if self.plan.options.autostart == false and not (live and live.wanted) then return end
  local inlet = live and live.inlet or self.inlet
  inlet:probe(self.plan.options.from)
  self.plan:probe(live and live.plan)
end

function Loop:discard()
  for _, source in ipairs(contract.leaves(self.plan.options.from)) do
    if source.discard then source:discard() end
  end
end

---@param fresh eddy.Loop
function Loop:update(fresh)
  local was_held_back = self.plan.options.autostart == false
  self.plan, self.concurrency = fresh.plan, fresh.concurrency
  if self.state == "new" and was_held_back and cell.is_main then self:launch() end
  if self.state == "new" or self.state == "opening" then return end
  self.plan:attach(self)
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
    if other.is_retired and other.open + other.unacknowledged + other.pushed.count == 0 and not other.rules then
      table.remove(opened, index).outlets:disconnect()
    end
  end
  self.inlet:retire()
  self:update_spinning()
end

---Whether the destinations can take no more for now. They call `wake` when they can.
---@return boolean
function Loop:is_backed_up() return self.outlets:are_full() or self.unacknowledged >= MOST_UNACKNOWLEDGED end

---@return eddy.PollStatus? status READY or BROKEN; nil if there is none, or no room for one
---@return any event
---@return eddy.Origin? origin
---@return any ticket
function Loop:next_event()
  self.is_starved = false
  if self.state ~= "started" or self.admitting or self.recovering > 0 or self:is_backed_up() then return nil end
  if self.open - self.running >= MOST_HELD or self.held_bytes >= MOST_HELD_BYTES then return nil end
  if self.pushed.count > 0 then
    if self.pushed.count == MOST_PUSHED then self.room:notify() end
    return contract.offer_copy(self.push_origin --[[@as eddy.Origin]], self.pushed:pop())
  end
  local feed = self.inlet.feed
  if not feed then return nil end
  local status, event, origin, ticket = feed:poll()
  if status == READY or status == BROKEN then return status, event, origin, ticket end
  self.is_starved = status == contract.EMPTY
  if status == ENDED then
    self.input_ended = not self.inlet.is_lost
    self:close_source()
  end
end

---Whether nothing has come between the job's event and the next of its source, such as a stop, a push or a reload.
---@param job eddy.Job
---@return boolean
function Loop:would_take_next(job)
  return self.state == "started" and self.pushed.count == 0 and self.plan == job.plan and self.inlet.feed ~= false
end

---Whether its source has ended, and each event is settled.
---@return boolean
function Loop:is_spent()
  return self.has_begun and not self.inlet.feed and self.open + self.unacknowledged + self.pushed.count == 0
end

function Loop:on_acknowledged()
  self.unacknowledged = self.unacknowledged - 1
  if self.unacknowledged == MOST_UNACKNOWLEDGED - 1 then self:wake() end
end

---The pump has found nothing to do.
function Loop:on_idle()
  if self.is_starved or self.open == 0 then self.meter:rest() end
  if not self.rules then return end
  self.rules:on_idle()
  if not self.input_ended or self.admitting or self.pushed.count > 0 then return end
  self.input_ended = false
  self.rules:on_input_end(self.pushed_count > 0)
end

---Checks a user's call, and makes it elsewhere if it is not for this loop on this cell.
---@private
---@param method string
---@param argument? any
---@return boolean done
function Loop:called_from_afar(method, argument)
  local what = "loop:" .. method
  errors.require_colon(self, Loop, what)
  fiber.require_handler(what)
  if self.is_retired then errors.raise("stopped", "a reload has removed %s", self.what) end
  if not cell.is_main then require "eddy.loop.forward"(0, self.name, method, argument) end
  local intake = cell.is_main and self.plan.options.intake
  -- In a cluster these calls are about what this process takes in, while its partitions go on.
  if intake then intake[method](intake, argument) end
  return not cell.is_main or intake ~= nil
end

---Takes events in again, from where it stopped.
function Loop:start()
  if Loop.called_from_afar(self, "start") then return end
  self:begin()
end

---Takes no more events in. Those in progress finish, and none is lost.
function Loop:stop()
  if Loop.called_from_afar(self, "stop") then return end
  self.wanted = false
  if self.state ~= "started" then return end
  self.state, self.is_starved = "stopped", false
  self.inlet:pause()
  self:update_spinning()
end

function Loop:restart()
  if Loop.called_from_afar(self, "restart") then return end
  self:stop()
  self:start()
end

---Adds a copy of the event, ahead of the source's. Waits while 65,536 pushed events are queued.
---@param event any
function Loop:push(event)
  if Loop.called_from_afar(self, "push", event) then return end
  if event == nil then errors.raise("invalid", "loop:push needs an event; got nil") end
  local value = require("eddy.value.message").copy(event)
  while self.pushed.count >= MOST_PUSHED do
    self.room:wait "loop:push"
  end
  self.push_origin, self.pushed_count = self.push_origin or contract.value_origin "push", self.pushed_count + 1
  self.pushed:push { value = value, id = self.pushed_count }
  if self.state == "started" then self:wake() end
end

---@package
function Loop:report_unfinished()
  local log = require "eddy.runtime.log"
  if self.released > 0 then
    log.warn(("%s: the shutdown cut %s short"):format(self.what, errors.count(self.released, "event")))
  end
  if self.pushed.count == 0 then return end
  log.error(
    ("%s: %s never ran, as the loop was stopped"):format(self.what, errors.count(self.pushed.count, "pushed event"))
  )
  lifecycle.mark_failed()
end

local function close_sources()
  for _, loop in ipairs(opened) do
    loop:close_source()
  end
end

lifecycle.on("drain", close_sources)
lifecycle.on("stop", close_sources)

lifecycle.on("release", function()
  for _, loop in ipairs(opened) do
    loop.released, loop.pushed, loop.state = loop.released + loop.pushed.count, Deque.new(), "stopped"
  end
end)

lifecycle.on("close", function()
  for _, loop in ipairs(declarations.fresh "loop") do
    if loop.released > 0 or loop.pushed.count > 0 then loop:report_unfinished() end
  end
end)

return { declare = declare }
