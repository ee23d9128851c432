-- `nats:SUBJECT` as an ordered log, for a loop with a key or an operator: one input, which settles by offset. The
-- requests are made on the service cell, by eddy.connectors.nats.ordered_client.
local Batch = require "eddy.stream.batch"
local Keepalive = require "eddy.runtime.keepalive"
local Offset = require "eddy.stream.offset"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local details = require "eddy.connectors.nats.details"
local fiber = require "eddy.runtime.fiber"
local lifecycle = require "eddy.runtime.lifecycle"

local LOADING, EMPTY, STALLED, ENDED = contract.LOADING, contract.EMPTY, contract.STALLED, contract.ENDED
local LEAST_FETCHED, MOST_FETCHED, MOST_UNTAKEN_BYTES = 64, 4096, 4 * 1024 * 1024
-- A fetch that takes longer than this tells nothing about whether the subject is silent.
local PATIENCE_MS = 750
local STALLED_PAUSE_MS = 100

---@class eddy.OrderedSource: eddy.Reader, eddy.Log
---@field private intake eddy.Intake
---@field private input eddy.OffsetTracker
---@field private tell eddy.Tell
---@field private drains boolean
---@field private serving eddy.Keepalive
---@field private wanted integer how many to fetch at once
---@field private event_bytes number the size of a message, lately
---@field private poisoned string[]
---@field private storer eddy.Fiber|false
---@field private alarm eddy.Alarm|false for the patience of a fetch, or the pause before the next
---@field private is_fetching boolean
---@field private is_paused boolean
---@field private is_over boolean no fetch is to follow
---@field private is_closed boolean no store is to follow
local Source = {}
Source.__index = Source

---@private
---@param delay_ms? number
---@param callback? fun(self: eddy.OrderedSource)
function Source:set_alarm(delay_ms, callback)
  if self.alarm then clock.clear(self.alarm) end
  self.alarm = delay_ms
      and clock.alarm(delay_ms, function()
        self.alarm = false
        assert(callback)(self)
      end, nil, true)
    or false
end

function Source:stall() self.input:set_status(STALLED) end

---@private
function Source:refill()
  local untaken = self.input:count_untaken()
  if self.is_fetching or self.is_paused or self.is_over or self.alarm then return end
  if untaken >= self.wanted or untaken * self.event_bytes >= MOST_UNTAKEN_BYTES then return end
  self.is_fetching = true
  self:set_alarm(PATIENCE_MS, self.stall)
  self.tell("fetch", self.wanted)
end

function Source:on_consumed()
  self.wanted = math.min(2 * self.wanted, MOST_FETCHED)
  self:refill()
end

---@param batch eddy.Batch
---@param index integer
---@return table
local function details_of(batch, index) return details.read(batch.payload[index + 1]) end

---@param batch eddy.Batch
---@param index integer
---@return number
local function mark_of(batch, index)
  return contract.mark(batch:id(index), batch:raw(index) --[[@as string]])
end

---@private
---@param messages table lists of their fields, and their series
function Source:append(messages)
  local batch = Batch.of_texts(self.input, messages.bodies, {
    unit = "message",
    series = messages.series,
    received = messages.times,
    details = details_of,
    mark = mark_of,
    payload = messages.details,
  })
  for index, sequence in ipairs(messages.sequences) do
    batch.events[index - 1].line, batch.events[index - 1].position = sequence, sequence
  end
  self.event_bytes = batch:text_size(0, batch.count) / batch.count
  self.input:append(batch)
end

---@private
function Source:finish_if_done()
  if self.is_over then self.serving:set(false) end
  if self.is_closed and not self.is_fetching then self.tell "close" end
end

---@param messages table
---@param status eddy.PollStatus
---@param is_standby boolean another process reads the subject
function Source:fetched(messages, status, is_standby)
  self.is_fetching, self.input.is_standby = false, is_standby
  if #messages.bodies > 0 then self:append(messages) end
  self.is_over = self.is_over or self.drains and status == ENDED
  -- A drain ends only at ENDED, and an input at rest is never silent.
  self.input:set_status(self.drains and (status == EMPTY and LOADING or status) or status == ENDED and EMPTY or status)
  local is_idle = status == ENDED and clock.idle_pause_ms > 0
  self:set_alarm(
    not self.is_over and (status == STALLED and STALLED_PAUSE_MS or is_idle and clock.idle_pause_ms) or nil,
    self.refill
  )
  self:refill()
  self:finish_if_done()
end

---@param err eddy.Error
function Source:fail(err)
  self.is_fetching = false
  if not lifecycle.caused(err) then self.intake.fail(err) end
  self:close()
end

function Source.position_after(_, batch, index) return batch.events[index].position end

function Source:poison(batch, index) self.poisoned[#self.poisoned + 1] = batch:raw(index) end

function Source:store(sequence)
  self.storer = fiber.prepare "an acknowledgement"
  self.tell("store", sequence, self.poisoned)
  self.poisoned = {}
  fiber.suspend(self.storer --[[@as eddy.Fiber]])
end

---@param err? eddy.Error
function Source:stored(err) (err and fiber.fail or fiber.wake)(self.storer, err) end

function Source:on_closed()
  self.is_closed = true
  self:close()
end

function Source:pause()
  self.is_paused = true
  self.serving:set(false)
end

function Source:resume()
  self.is_paused = false
  self.serving:set(not self.is_over)
  self:refill()
end

function Source:close()
  self.is_over = true
  self:set_alarm()
  self.input:close()
  self:finish_if_done()
end

---@param intake eddy.Intake
---@param settings eddy.NatsSourceSettings
---@param defaults table for the loop's unset options
---@return eddy.OrderedSource
function Source.open(intake, settings, defaults)
  local self = setmetatable({
    intake = intake,
    drains = settings.drains,
    serving = Keepalive.new "service",
    wanted = LEAST_FETCHED,
    event_bytes = 0,
    poisoned = {},
    may_forget = true,
    alarm = false,
  }, Source)
  self.input =
    Offset.new(intake, self, { name = "nats:" .. settings.subject, live = not settings.drains, defaults = defaults })
  self.input.is_shared = true
  self.tell = require("eddy.runtime.service").start("eddy.connectors.nats.ordered_client", self, settings)
  intake.add_input(self.input)
  intake.finish()
  self:resume()
  return self
end

return Source
