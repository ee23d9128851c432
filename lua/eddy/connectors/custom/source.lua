-- `source.custom`. The user's functions may wait, so they run on fibers: one for `next`, and one for `ack` and `nack`.
local Deque = require "eddy.base.deque"
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local guard = require "eddy.runtime.guard"
local lifecycle = require "eddy.runtime.lifecycle"
local message = require "eddy.value.message"
local options = require "eddy.base.options"

local custom = {}

local FIRST_PAUSE_MS, LONGEST_PAUSE_MS = 1, 50
local MOST_UNANSWERED = 1024

---@class eddy.CustomTicket: eddy.ValueTicket
---@field given any what `next` returned, which `ack` and `nack` get

---@class eddy.CustomFeed: eddy.Feed
---@field handlers table<string, function>
---@field intake eddy.Intake
---@field origin eddy.Origin
---@field count integer
---@field misses integer how often in a row `next` had none
---@field fetcher eddy.Fiber|false
---@field fetcher_waits boolean
---@field fetched eddy.CustomTicket|false
---@field alarm eddy.Alarm|false
---@field paused boolean
---@field ended boolean
---@field answers eddy.Deque
local Feed = {}
Feed.__index = Feed

---@param self eddy.CustomFeed
local function answer_all(self)
  cell.load.work = cell.load.work + 1
  while self.answers.count > 0 do
    local answer = self.answers:peek()
    local subject = "source.custom: " .. answer.name .. " failed"
    if not guard.call(subject, answer.handler, answer.event, answer.err) then lifecycle.mark_failed() end
    self.answers:pop()
    if self.answers.count == MOST_UNANSWERED - 1 then self.intake.wake() end
  end
  cell.load.work = cell.load.work - 1
end

---@param name "ack"|"nack"
---@param event any
---@param err? eddy.Error
function Feed:answer(name, event, err)
  if not self.handlers[name] then return end
  self.answers:push { name = name, handler = self.handlers[name], event = event, err = err }
  if self.answers.count == 1 then fiber.spawn(answer_all, self) end
end

---@param event any
function Feed:give_back(event) self:answer("nack", event, errors.bare("cancelled", "the app is shutting down")) end

---@param fetcher eddy.Fiber
local function on_suspend(fetcher)
  local self = fetcher.owner
  self.fetcher_waits = true
  self.intake.wake()
end

---@type fun(self: eddy.CustomFeed)
local fetch

---@param self eddy.CustomFeed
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
    self.count = self.count + 1
    -- The user may fill the same table again, while a retry or the record of a failure still needs this one.
    local is_copied, copy = pcall(message.copy, event)
    self.fetched = { value = is_copied and copy or event, id = self.count, given = event }
  elseif not self.paused then
    local spins = self.intake.spin and not cell.is_virtual
    self.alarm =
      clock.alarm(spins and 0 or clock.backoff(FIRST_PAUSE_MS, self.misses, LONGEST_PAUSE_MS), start_fetch, self)
  end
  self.intake.wake()
end

---@return eddy.PollStatus, any, eddy.Origin?, any
function Feed:poll()
  self.paused = false
  local ticket = self.fetched
  if ticket then
    self.fetched = false
    return contract.offer_copy(self.origin, ticket)
  end
  if self.ended then return contract.ENDED end
  if self.alarm or self.fetcher_waits or self.answers.count >= MOST_UNANSWERED then return contract.EMPTY end
  if not self.fetcher then start_fetch(self) end
  return contract.LOADING
end

---@param source eddy.Source|{ handlers: table<string, function> }
function Feed:update(source)
  self.handlers = source.handlers
  -- What the user's `ack` deletes may be the only other copy.
  self.origin.acknowledges, self.origin.durable = self.handlers.ack ~= nil, self.handlers.ack ~= nil
end

function Feed:pause()
  if self.alarm then clock.clear(self.alarm) end
  self.paused, self.alarm = true, false
end

function Feed:close()
  self:pause()
  self.ended = true
  if self.fetcher then fiber.cancel(self.fetcher, errors.bare("cancelled", "the loop has stopped")) end
  if self.fetched then self:give_back(self.fetched.given) end
end

---@param source eddy.Source
---@param intake eddy.Intake
---@return eddy.Feed
local function open(source, intake)
  local origin = contract.value_origin "custom"
  local self = setmetatable({
    intake = intake,
    origin = origin,
    count = 0,
    misses = 0,
    fetcher = false,
    fetcher_waits = false,
    fetched = false,
    alarm = false,
    paused = false,
    ended = false,
    answers = Deque.new(),
  }, Feed)
  self:update(source)
  origin.ack = function(_, ticket) self:answer("ack", ticket.given) end
  origin.nack = function(_, ticket, err) self:answer("nack", ticket.given, err) end
  origin.release = function(_, ticket) self:give_back(ticket.given) end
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
