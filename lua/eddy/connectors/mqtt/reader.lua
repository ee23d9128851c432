-- An MQTT session's stored messages as a loop's one input, which settles by offset.
--
--   broker ──subscription──> the session's rows in the store ──> batches ──> settled ──> the rows are deleted
--
-- While the loop keeps up, a row is parsed as it arrives, and is not read back.
local Keepalive = require "eddy.runtime.keepalive"
local Offset = require "eddy.stream.offset"
local Session = require "eddy.connectors.mqtt.session"
local Subscription = require "eddy.connectors.mqtt.subscription"
local broker = require "eddy.connectors.mqtt.broker"
local cell = require "eddy.runtime.cell"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local json = require "eddy.json"
local lease = require "eddy.stream.lease"
local lifecycle = require "eddy.runtime.lifecycle"
local messages = require "eddy.stream.messages"
local queue = require "eddy.store.queue"
local service = require "eddy.runtime.service"
local wait = require "eddy.runtime.wait"
local C = require("eddy.base.host").bind()

local STORE_DELAY_MS, BATCH_BYTES, MOST_UNTAKEN_BYTES, ROWS_AT_ONCE = 50, 256 * 1024, 2 * 1024 * 1024, 16

---@class eddy.MqttReader: eddy.Reader, eddy.Log, eddy.MqttListener
---@field private intake eddy.Intake
---@field private settings eddy.MqttSettings
---@field private name string its session's
---@field private poison_queue string
---@field private input eddy.OffsetTracker
---@field private session eddy.MqttSession|false
---@field private subscription eddy.MqttSubscription|false
---@field private next eddy.MqttPlace of the first message that is in no batch
---@field private event_bytes number the size of an event, lately
---@field private is_reading boolean from the store
---@field private is_paused boolean
---@field private is_closing boolean
---@field private is_stored boolean the input has closed
---@field private serving eddy.Keepalive
---@field private loading eddy.Keepalive
local Reader = {}
Reader.__index = Reader

---The reader that has each session. One that a reload has replaced keeps it until its events are settled.
---@type table<string, eddy.MqttReader>
local holders = {}
local released = wait.signal()
local parsed = ffi.new "struct parsed_messages" --[[@as any]]

---@private
---@param list string the messages of the next row
function Reader:append(list)
  local row, selection, start = self.next.row, self.intake.selection, ffi.cast("const char *", list)
  local facts = { unit = "message", series = self.session.series }
  local at, next_id = tonumber(C.messages_skip(list, #list, self.next.id)), self.next.id
  while at < #list do
    C.messages_parse(
      parsed,
      start + at,
      #list - at,
      BATCH_BYTES,
      self.settings.decoder.handle,
      selection and selection.handle
    )
    at, next_id = at + tonumber(parsed.list_size), parsed.next_id
    local batch = messages.batch(self.input, parsed, facts)
    batch.payload.row = row
    if batch.count > 0 then
      self.event_bytes = batch:text_size(0, batch.count) / batch.count + ffi.sizeof "struct batch_event"
      self.input:append(batch)
    end
  end
  self.next = { row = row + 1, id = next_id }
  self.input:skip_to(self.next)
end

---@private
---@return boolean
function Reader:has_room()
  return not self.is_closing and self.input:count_untaken() * self.event_bytes < MOST_UNTAKEN_BYTES
end

---@package
function Reader:read_rows()
  local first = self.next.row
  for _, list in ipairs(self.session:read(first, math.min(self.session.tail.row - first, ROWS_AT_ONCE))) do
    self:append(list)
  end
  self.is_reading = false
  self:review()
end

function Reader:review()
  local subscription = self.subscription
  local is_behind = subscription and self.next.row < self.session.tail.row
  local status = is_behind and contract.LOADING or subscription and subscription.status or contract.STALLED
  self.input:set_status(status)
  self.serving:set(not (self.is_paused or self.is_closing))
  -- The virtual clock would otherwise run through the broker's backlog.
  self.loading:set(cell.is_virtual and not self.is_closing and subscription and subscription.status == contract.LOADING)
  if is_behind and not self.is_reading and self:has_room() then
    self.is_reading = true
    service.work(self.read_rows, self, self.fail)
  end
  if holders[self.name] ~= self or not self.is_stored or subscription and not subscription.is_closed then return end
  holders[self.name] = nil
  released:notify()
end

Reader.on_consumed = Reader.review

function Reader:on_stored(row, list)
  if row == self.next.row and not self.is_reading and self:has_room() then self:append(list) end
  self:review()
end

function Reader.position_after(_, batch, index) return { row = batch.payload.row, id = messages.id_after(batch, index) } end

function Reader:poison(batch, index)
  queue.push(self.poison_queue, json.encode(require("eddy.base.bytes").readable(batch:raw(index) or "")))
end

function Reader:store(place) self.session:pass(place) end

function Reader:on_closed()
  self.is_stored = true
  self:close()
end

function Reader:fail(err)
  if not lifecycle.caused(err) then self.intake.fail(err) end
  self:close()
end

function Reader:pause()
  self.is_paused = true
  self:review()
end

function Reader:resume()
  self.is_paused = false
  self:review()
end

function Reader:close()
  self.is_closing = true
  if self.subscription then self.subscription:close() end
  self.input:close()
  self:review()
end

---@package
---@param client? string
---@param settings fun(): ffi.cdata* the broker's
function Reader:resume_session(client, settings)
  while holders[self.name] and holders[self.name].is_closing do
    released:wait "an MQTT session"
  end
  if holders[self.name] then errors.raise("invalid", "two sources have the MQTT session of %s", self.name) end
  holders[self.name] = self
  self.session = Session.open(self.name, client)
  self.next = self.session.head
  if not self.is_closing then self.subscription = Subscription.open(self, self.session, self.settings, settings) end
  self:review()
end

---@param intake eddy.Intake
---@param settings eddy.MqttSettings
---@return eddy.MqttReader
function Reader.open(intake, settings)
  local broker_settings = broker.settings(settings.filter)
  local client = settings.client and settings.client .. (intake.own_id and "-" .. intake.own_id or "")
  local self = setmetatable({
    intake = intake,
    settings = settings,
    name = client and "client " .. client or ("%s in loop %s"):format(settings.address, intake.name),
    poison_queue = intake.name:gsub("[^%w_.-]", "_"):sub(1, 200) .. queue.POISON_SUFFIX,
    session = false,
    subscription = false,
    event_bytes = 0,
    serving = Keepalive.new "service",
    loading = Keepalive.new "io",
  }, Reader)
  self.input = Offset.new(intake, self, {
    name = settings.address,
    live = true,
    defaults = lease.defaults("queue:" .. self.poison_queue),
    store_delay_ms = STORE_DELAY_MS,
  })
  intake.add_input(self.input)
  intake.finish()
  service.work(function() self:resume_session(client, broker_settings) end, self, self.fail)
  self:review()
  return self
end

return Reader
