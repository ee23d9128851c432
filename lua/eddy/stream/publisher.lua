-- A destination whose messages a client of the host sends to a broker (host/stream/outgoing_ffi.h). When a client
-- fails, a new one sends what is left.
local Keepalive = require "eddy.runtime.keepalive"
local Outage = require "eddy.runtime.outage"
local bytes = require "eddy.base.bytes"
local cell = require "eddy.runtime.cell"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local lifecycle = require "eddy.runtime.lifecycle"
local messages = require "eddy.stream.messages"
local wait = require "eddy.runtime.wait"
local C = require("eddy.base.host").bind "stream/outgoing"

-- A broker counts as down once it has not answered in this many waits, or in one if its client has named a fault.
local WAIT_MS, PATIENT_WAITS = 500, 10

---@class eddy.BrokerClient
---@field open fun(token: number): ffi.cdata* may raise
---@field send fun(handle: ffi.cdata*, outgoing: ffi.cdata*)
---@field close fun(handle: ffi.cdata*)
---@field full_bytes? number as for a destination

---Adds a message for each line of the text. One that it refuses gets its error in `refused`, by index from 0.
---@alias eddy.MessageMaker fun(outgoing: ffi.cdata*, text: string, refused: table<integer, eddy.Error>)

---@class eddy.Publisher: eddy.Destination
---@field private name string
---@field private client eddy.BrokerClient
---@field private make eddy.MessageMaker
---@field private handle ffi.cdata*|false
---@field private ending? { news: integer, text: string } how the last send has ended, or the client
---@field private fault? string the latest that the client has named
---@field private has_worked boolean
---@field private ended eddy.Signal
---@field private sending eddy.Keepalive
local Publisher = { may_refuse = true }
Publisher.__index = Publisher

---@param name string the destination's address
---@param client eddy.BrokerClient
---@param make eddy.MessageMaker
---@return eddy.Publisher
function Publisher.new(name, client, make)
  return setmetatable({
    name = name,
    client = client,
    make = make,
    full_bytes = client.full_bytes,
    outage = Outage.new(name),
    handle = false,
    has_worked = false,
    ended = wait.signal(),
    sending = Keepalive.new "io",
  }, Publisher)
end

---@param outgoing any
---@param refused table<integer, eddy.Error>
---@param err eddy.Error why the next line makes no message
function Publisher.refuse(outgoing, refused, err)
  C.outgoing_add(outgoing, nil, 0, nil, 0)
  outgoing.messages[outgoing.count - 1].state, refused[outgoing.count - 1] = C.OUTGOING_REFUSED, err
end

---@param encoder eddy.Encoder
---@return eddy.MessageMaker # of messages that have only a value
function Publisher.maker(encoder)
  return function(outgoing, text, refused)
    local start, from = ffi.cast("const char *", text), 1
    while from <= #text do
      local to = text:find("\n", from, true) or #text + 1
      if encoder.is_plain then
        C.outgoing_add(outgoing, nil, 0, start + (from - 1), to - from)
      else
        local value, err = encoder:message(text:sub(from, to - 1))
        if value then C.outgoing_add(outgoing, nil, 0, value, #value) end
        if err then Publisher.refuse(outgoing, refused, err) end
      end
      from = to + 1
    end
  end
end

---@private
---@param news integer
---@param text string
function Publisher:hear(news, text)
  if news == C.BROKER_DEBUG then return require("eddy.runtime.log").debug(self.name .. ": " .. text) end
  -- A login that has worked may be refused for a while, as when a password is being changed.
  if news == C.BROKER_DENIED then news = self.has_worked and C.BROKER_FAILED or C.BROKER_FATAL end
  if news == C.BROKER_FAULT then
    self.fault = text
  elseif not self.ending or self.ending.news == C.BROKER_SENT then
    self.ending = { news = news, text = text }
    self.ended:notify()
    if news == C.BROKER_SENT then self.outage:hurry() end
  end
end

---@private
function Publisher:connect()
  if self.handle then return end
  local token, handle
  token = cell.listen(function(news, payload)
    local text = messages.take_text(payload)
    if news == C.BROKER_CLOSED then return cell.unlisten(token) end
    if rawequal(handle, self.handle) then self:hear(news, text) end
  end)
  local ok, opened = pcall(self.client.open, token)
  if not ok then
    cell.unlisten(token)
    error(opened, 0)
  end
  handle, self.handle, self.ending = opened, opened, nil
end

function Publisher:close()
  if self.handle then self.client.close(self.handle) end
  self.handle = false
end

---@private
---@param outgoing ffi.cdata*
---@return string? cause why some messages are still unsent
function Publisher:try(outgoing)
  -- A client may have lost its connection while it was idle.
  if self.ending and self.ending.news ~= C.BROKER_FATAL then self:close() end
  self:connect()
  self.fault = nil
  if not self.ending then
    self.client.send(self.handle --[[@as ffi.cdata*]], outgoing)
  end
  local waits = 0
  while not self.ending do
    pcall(self.ended.wait, self.ended, "a broker's answer", WAIT_MS)
    waits = waits + 1
    if not self.ending and (self.fault or waits >= PATIENT_WAITS or lifecycle.reached.release) then
      self.outage:pause(self.fault or "the broker does not answer", 1, "release")
    end
  end
  local ending = self.ending --[[@as table]]
  if ending.news == C.BROKER_FATAL then error(errors.bare("io", ("%s: %s"):format(self.name, ending.text))) end
  if ending.news ~= C.BROKER_SENT then return ending.text end
  self.has_worked, self.ending = true, nil
end

---Returns once each message is stored or refused. Raises if that can never be, or the outage is given up.
---@param outgoing ffi.cdata*
function Publisher:send(outgoing)
  self.sending:set(true)
  local ok, err = pcall(self.outage.retry, self.outage, function() return self:try(outgoing) end, "release")
  self.sending:set(false)
  if ok then return end
  self:close()
  error(err, 0)
end

---@private
---@param outgoing any
---@param text string
---@param refused table<integer, eddy.Error>
---@return eddy.Refusal[]?
function Publisher:refusals(outgoing, text, refused)
  local first = 0
  while first < outgoing.count and outgoing.messages[first].state ~= C.OUTGOING_REFUSED do
    first = first + 1
  end
  if first == outgoing.count then return nil end
  local refusals, offset = {}, 0
  for number, line in ipairs(bytes.split_lines(text)) do
    local message = outgoing.messages[number - 1]
    if message.state == C.OUTGOING_REFUSED then
      local cause = message.refusal ~= nil and ffi.string(message.refusal)
      local err = refused[number - 1]
        or errors.bare("invalid", ("%s refused a message of %d bytes: %s"):format(self.name, #line, cause))
      refusals[#refusals + 1] = { offset = offset, line = line, err = err }
    end
    offset = offset + #line + 1
  end
  return refusals
end

---@param buffer string.buffer
---@return eddy.Refusal[]?, string?
function Publisher:store(buffer)
  local text, refused = buffer:get(), {}
  if text == "" then return self:connect() end
  local outgoing = C.outgoing_new()
  local ok, outcome = xpcall(function()
    self.make(outgoing, text, refused)
    self:send(outgoing)
    return self:refusals(outgoing, text, refused)
  end, errors.capture)
  C.outgoing_release(outgoing)
  if ok then return outcome end
  if rawequal(outcome, Outage.GIVEN_UP) then return nil, text end
  error(outcome, 0)
end

return Publisher
