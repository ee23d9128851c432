-- Keeps a session connected to its broker, and stores what arrives. Only then is a message acknowledged.
local Keepalive = require "eddy.runtime.keepalive"
local Outage = require "eddy.runtime.outage"
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local log = require "eddy.runtime.log"
local messages = require "eddy.stream.messages"
local C = require("eddy.base.host").bind()

local FIRST_PAUSE_MS, LONGEST_PAUSE_MS = 50, 2000
-- How long the end of the run waits for the last acknowledgements to be written.
local CLOSING_MS = 500

---None of these may wait or raise.
---@class eddy.MqttListener
---@field on_stored fun(self: any, row: integer, list: string)
---@field review fun(self: any) the status has changed, or the subscription has closed
---@field fail fun(self: any, err: eddy.Error)

---@class eddy.MqttSubscription
---@field status eddy.PollStatus of what the broker has: STALLED, LOADING or EMPTY
---@field is_closed boolean it will store nothing more
---@field private listener eddy.MqttListener
---@field private session eddy.MqttSession
---@field private settings eddy.MqttSettings
---@field private broker fun(): ffi.cdata*
---@field private link ffi.cdata*|false
---@field private is_storing boolean
---@field private is_closing boolean
---@field private has_worked boolean
---@field private failures integer in a row
---@field private alarm eddy.Alarm|false for the next connection, or the end of closing
---@field private outage eddy.Outage
---@field private closing eddy.Keepalive
local Subscription = {}
Subscription.__index = Subscription

---@private
---@param delay_ms? number
---@param callback? fun(self: eddy.MqttSubscription)
function Subscription:set_alarm(delay_ms, callback)
  if self.alarm then clock.clear(self.alarm) end
  local function ring()
    self.alarm = false
    assert(callback)(self)
  end
  self.alarm = delay_ms and clock.alarm(delay_ms, ring, nil, not self.is_closing) or false
end

---@private
---@param status eddy.PollStatus
function Subscription:set_status(status)
  self.status = status
  self.listener:review()
end

---@private
function Subscription:drop_link()
  if self.link then C.mqtt_close(self.link) end
  self.link = false
end

---@private
---@param arrival any `struct mqtt_arrival *`
function Subscription:store(arrival)
  local row, list = self.session.tail.row, ffi.string(arrival.bytes, arrival.list_size)
  self.is_storing = true
  self.session:append(list, ffi.string(arrival.bytes + #list, arrival.marks_size), arrival.next_id, function(err)
    self.is_storing = false
    if err then return self.listener:fail(err) end
    C.mqtt_acknowledge(self.link)
    self.listener:on_stored(row, list)
    if self.is_closing then self:close() end
  end)
end

---@private
---@param news integer
---@param text string
function Subscription:on_ended(news, text)
  self:drop_link()
  -- A login that has worked may be refused for a while, as when a password is being changed.
  if news == C.BROKER_FATAL or news == C.BROKER_DENIED and not self.has_worked then
    return self.listener:fail(errors.bare("io", ("%s: %s"):format(self.settings.address, text)))
  end
  self.failures = self.failures + 1
  self.outage:note(text)
  self:set_alarm(clock.backoff(FIRST_PAUSE_MS, self.failures, LONGEST_PAUSE_MS), self.connect)
  self:set_status(contract.STALLED)
end

---@private
---@param news integer
---@param text string
function Subscription:on_news(news, text)
  local address = self.settings.address
  if news == C.MQTT_SESSION_LOST then
    local warning = "%s: the broker has lost the session of client %s, and with it any message that it had kept"
    log.warn(warning:format(address, errors.show(self.session.client)))
  elseif news == C.MQTT_SUBSCRIBED then
    self.has_worked = true
    self.session:note_subscribed(self.settings.filter)
    self.outage:finish()
    log.debug(("%s: subscribed as client %s"):format(address, errors.show(self.session.client)))
    self:set_status(contract.LOADING)
  elseif news == C.MQTT_CAUGHT_UP then
    self.failures = 0
    self:set_status(contract.EMPTY)
  else
    self:on_ended(news, text)
  end
end

---@private
function Subscription:end_closing()
  self:set_alarm()
  self.closing:set(false)
end

---@package
function Subscription:connect()
  local session, token, link = self.session, nil, nil
  token = cell.listen(function(news, payload)
    local is_current = rawequal(link, self.link)
    if news == C.MQTT_ARRIVAL then
      if is_current then self:store(ffi.cast("struct mqtt_arrival *", payload)) end
      return C.free(payload)
    end
    local text = messages.take_text(payload)
    if is_current then return self:on_news(news, text) end
    if news ~= C.BROKER_CLOSED then return end
    cell.unlisten(token --[[@as number]])
    if self.is_closed then self:end_closing() end
  end)
  local marks = session:all_marks()
  local resumed = ffi.new("struct mqtt_session", session.client, session.filter, session.tail.id, marks, #marks)
  link = C.mqtt_open_subscriber(self.broker(), resumed, cell.handle, token)
  self.link = link
end

---@param listener eddy.MqttListener
---@param session eddy.MqttSession
---@param settings eddy.MqttSettings
---@param broker fun(): ffi.cdata*
---@return eddy.MqttSubscription
function Subscription.open(listener, session, settings, broker)
  local self = setmetatable({
    listener = listener,
    session = session,
    settings = settings,
    broker = broker,
    status = contract.STALLED,
    failures = 0,
    alarm = false,
    outage = Outage.new(settings.address),
    closing = Keepalive.new "work",
  }, Subscription)
  self:connect()
  return self
end

---The broker keeps the session.
function Subscription:close()
  self.is_closing = true
  if self.is_storing or self.is_closed then return end
  self.is_closed = true
  local is_connected = self.status ~= contract.STALLED
  self.closing:set(is_connected)
  self:set_alarm(is_connected and CLOSING_MS or nil, self.end_closing)
  self:drop_link()
  self.listener:review()
end

return Subscription
