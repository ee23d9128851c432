-- `source.custom`. The user's functions may wait, so they run on fibers: one for `next`, and one for `ack` and `nack`.
local Deque = require "eddy.base.deque"
local Keepalive = require "eddy.runtime.keepalive"
local ValueInput = require "eddy.stream.value_input"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local guard = require "eddy.runtime.guard"
local lifecycle = require "eddy.runtime.lifecycle"
local options = require "eddy.base.options"

local custom = {}

local FIRST_PAUSE_MS, LONGEST_PAUSE_MS = 1, 50
local MOST_UNANSWERED = 1024

---@class eddy.CustomReader: eddy.Reader
---@field handlers table<string, function>
---@field intake eddy.Intake
---@field input eddy.ValueInput
---@field keepalive eddy.Keepalive held while answers are being given
---@field misses integer how often in a row `next` had none
---@field fetcher eddy.Fiber|false
---@field fetcher_waits boolean
---@field fetched any[]|false what `next` has returned, until the input has copied it
---@field batch? eddy.Batch the latest
---@field alarm eddy.Alarm|false
---@field paused boolean
---@field ended boolean
---@field answers eddy.Deque
local Reader = {}
Reader.__index = Reader

---@param self eddy.CustomReader
local function answer_all(self)
  while self.answers.count > 0 do
    local answer = self.answers:peek()
    local subject = "source.custom: " .. answer.name .. " failed"
    if not guard.call(subject, answer.handler, answer.event, answer.err) then lifecycle.mark_failed() end
    self.answers:pop()
    if self.answers.count == MOST_UNANSWERED - 1 then self.intake.wake() end
  end
  self.keepalive:set(false)
end

---@param name "ack"|"nack"
---@param event any
---@param err? eddy.Error
function Reader:answer(name, event, err)
  if not self.handlers[name] then return end
  self.answers:push { name = name, handler = self.handlers[name], event = event, err = err }
  self.keepalive:set(true)
  if self.answers.count == 1 then fiber.spawn(answer_all, self) end
end

---@param event any
function Reader:give_back(event) self:answer("nack", event, errors.bare("cancelled", "the app is shutting down")) end

---@param fetcher eddy.Fiber
local function on_suspend(fetcher)
  local self = fetcher.owner
  self.fetcher_waits = true
  self.intake.wake()
end

---@type fun(self: eddy.CustomReader)
local fetch

---@param self eddy.CustomReader
local function start_fetch(self)
  self.alarm, self.fetcher = false, fiber.spawn(fetch, self)
  self.fetcher.owner, self.fetcher.on_suspend = self, on_suspend
end

function fetch(self)
  local ok, event = true, nil
  if not self.ended then
    ok, event = xpcall(self.handlers.next, errors.capture)
  end
  self.fetcher, self.fetcher_waits = false, false
  self.misses = ok and event == false and self.misses + 1 or 0
  if self.ended then
    if ok and event then self:give_back(event) end
  elseif not ok or event == nil then
    self.ended = true
    if not ok then self.intake.fail(errors.capture(event)) end
  elseif event then
    -- The input copies it at once, since the user may fill the same table again.
    self.fetched = { event }
    self.batch = select(2, self.input:poll())
  elseif not self.paused then
    local spins = self.intake.options.spin and clock.idle_pause_ms == 0
    self.alarm =
      clock.alarm(spins and 0 or clock.backoff(FIRST_PAUSE_MS, self.misses, LONGEST_PAUSE_MS), start_fetch, self)
  end
  self.intake.wake()
end

---@return any[]|eddy.PollStatus
function Reader:next_values()
  local fetched = self.fetched
  self.fetched = false
  if fetched then return fetched end
  self.paused = false
  if self.ended then return contract.ENDED end
  if self.alarm or self.fetcher_waits then return contract.EMPTY end
  if self.answers.count >= MOST_UNANSWERED then return contract.STALLED end
  if not self.fetcher then start_fetch(self) end
  return contract.LOADING
end

---@param source eddy.Source|{ handlers: table<string, function> }
function Reader:update(source)
  self.handlers = source.handlers
  -- What the user's `ack` deletes may be the only other copy.
  self.input.settles = self.handlers.ack and "callback" or nil
end

function Reader:pause()
  if self.alarm then clock.clear(self.alarm) end
  self.paused, self.alarm = true, false
end

function Reader:close()
  self:pause()
  self.ended = true
  if self.fetcher then fiber.cancel(self.fetcher, errors.bare("cancelled", "the loop has stopped")) end
  if self.input:count_untaken() > 0 then self:give_back(self.batch.payload[1]) end
  self.input:abandon()
end

---@param source eddy.Source
---@param intake eddy.Intake
---@return eddy.Reader
local function open(source, intake)
  local self = setmetatable({
    intake = intake,
    keepalive = Keepalive.new "work",
    misses = 0,
    fetcher = false,
    fetcher_waits = false,
    fetched = false,
    alarm = false,
    paused = false,
    ended = false,
    answers = Deque.new(),
  }, Reader)
  local function settle(_, batch, _, _, outcome, err)
    if outcome == "released" then return self:give_back(batch.payload[1]) end
    self:answer(outcome == "poisoned" and "nack" or "ack", batch.payload[1], outcome == "poisoned" and err or nil)
  end
  self.input = ValueInput.new("custom", function() return self:next_values() end, { live = true, settle = settle })
  self:update(source)
  self.input:open(intake)
  return self
end

---@param given any
---@return eddy.Source
function custom.new(given)
  local schema = { next = options.callable, ack = options.callable, nack = options.callable }
  local handlers = options.check("source.custom", given, schema)
  options.argument("source.custom: next", options.callable, handlers.next)
  return contract.source { name = "custom", live = true, recipe = "custom", handlers = handlers, open = open }
end

return custom
