-- Stores messages on one subject, many at a time, and in order.
--
-- A message keeps its id while its fate is unknown, so that JetStream stores it once. One that has overtaken a refused
-- or lost message is stored once more after it, so that the later result has the last word.
local JetStream = require "eddy.connectors.nats.jetstream"
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local streams = require "eddy.connectors.nats.streams"

local CODES = JetStream.CODES
local WINDOW, WINDOW_BYTES = 2048, 1024 * 1024
-- What a stream counts for a message besides its body, at most.
local OVERHEAD_BYTES = 512
-- A leader with no quorum steps down within 10 s. One that calls an id "in progress" for longer will never store it.
local IN_PROGRESS_MS = 12000

---@class eddy.PublishRequest: eddy.NatsRequest
---@field place integer in the caller's list
---@field sequence? integer where it is known to be stored
---@field in_progress_since? number

---@class eddy.NatsPublisher
---@field private jetstream eddy.JetStream
---@field private subject string
---@field private stream table|false its configuration; false while it may be missing
---@field private last_sequence integer of the messages in the window that are done
---@field private is_blocked boolean the first message has failed, so the next try sends it alone
local Publisher = {}
Publisher.__index = Publisher

---@param jetstream eddy.JetStream
---@param subject string
---@return eddy.NatsPublisher
function Publisher.new(jetstream, subject)
  return setmetatable({ jetstream = jetstream, subject = subject, stream = false, is_blocked = false }, Publisher)
end

---@private
---@param body string
---@return eddy.Error
function Publisher:refuse(body)
  return errors.bare("invalid", ("%s takes no message as large as %d bytes"):format(self.jetstream.name, #body))
end

---@private
---@param request eddy.PublishRequest
function Publisher:renew_id(request)
  request.id, request.sequence, request.in_progress_since = self.jetstream.link:unique(), nil, nil
end

---A stream that is nearly full could refuse a large message and take a smaller one behind it.
---@private
---@param window eddy.PublishRequest[]
---@return integer # how many may be sent together
function Publisher:count_fitting(window)
  local config = self.stream --[[@as table]]
  if self.is_blocked then return 1 end
  if config.discard ~= "new" or config.max_bytes <= 0 or #window == 1 then return #window end
  local room = config.max_bytes - self.jetstream:call("STREAM.INFO." .. config.name).state.bytes
  for index, request in ipairs(window) do
    room = room - #request.body - OVERHEAD_BYTES
    if room < 0 then return index end
  end
  return #window
end

---@private
---@param request eddy.PublishRequest one that has been sent
---@param refusals table<integer, eddy.Error>
---@return boolean is_done if all before it are
---@return string? cause
function Publisher:review(request, refusals)
  local text = request.answer
  if not text then
    request.in_progress_since = nil
    return false
  end
  request.sequence = tonumber(text:match '^{"stream":"[^"]*", ?"seq":([1-9]%d*)}$')
  if request.sequence then return true end
  local answer = JetStream.read_answer(text)
  local fault = answer.error
  if not fault and (answer.seq or 0) > 0 then
    request.sequence = answer.seq
    return not answer.duplicate or answer.seq > self.last_sequence
  elseif not fault or fault.err_code == CODES.ID_IN_PROGRESS then
    -- 2.10 answers with the sequence 0 here.
    request.in_progress_since = request.in_progress_since or clock.real()
    if clock.real() - request.in_progress_since > IN_PROGRESS_MS then self:renew_id(request) end
    return false, "JetStream has not confirmed a message; it may lack a quorum"
  elseif fault.err_code == CODES.TOO_LARGE then
    refusals[request.place] = self:refuse(request.body)
    return true
  end
  -- 2.10 remembers the id of a message that it has refused, and would call the next try a duplicate.
  if fault.code ~= 429 then self:renew_id(request) end
  return false, fault.description
end

---Sends the first messages of the window, and removes those that are done.
---@private
---@param window eddy.PublishRequest[]
---@param refusals table<integer, eddy.Error>
---@return string? cause
function Publisher:try(window, refusals)
  self.stream = self.stream or streams.find(self.jetstream, self.subject)
  local sent, done = table.move(window, 1, self:count_fitting(window), 1, {}), 0
  for _, request in ipairs(sent) do
    if request.sequence and request.sequence <= self.last_sequence then self:renew_id(request) end
    request.answer = nil
  end
  local cause = self.jetstream:exchange(sent)
  if cause then self.stream = false end
  for index, request in ipairs(sent) do
    local is_done, fault = self:review(request, refusals)
    if is_done and done == index - 1 then
      done, self.last_sequence = index, request.sequence or self.last_sequence
    end
    cause = cause or fault
  end
  self.is_blocked = done < #sent and cause ~= nil
  table.move(window, done + 1, #window + done, 1)
  return self.is_blocked and cause or nil
end

---Returns once each is stored or refused. One call at a time.
---@param bodies string[]
---@return table<integer, eddy.Error> refusals by place in the list
function Publisher:store(bodies)
  local jetstream, refusals, window, size = self.jetstream, {}, {}, 0
  local function try() return self:try(window, refusals) end
  self.stream = self.stream or streams.find(jetstream, self.subject)
  for place, body in ipairs(bodies) do
    if #body > jetstream.link.most_bytes then
      refusals[place] = self:refuse(body)
    else
      window[#window + 1] = { subject = self.subject, body = body, id = jetstream.link:unique(), place = place }
      size = size + #body
    end
    if #window == WINDOW or size >= WINDOW_BYTES or place == #bodies then
      self.last_sequence, size = 0, 0
      while #window > 0 do
        jetstream:persist(try)
      end
    end
  end
  return refusals
end

---As `store`, but raises if one is refused.
---@param bodies string[]
function Publisher:store_all(bodies)
  local _, refusal = next(#bodies > 0 and self:store(bodies) or {})
  if refusal then error(refusal) end
end

return Publisher
