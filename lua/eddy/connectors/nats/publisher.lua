-- Stores messages on one subject, many at a time, and in order.
local JetStream = require "eddy.connectors.nats.jetstream"
local errors = require "eddy.base.errors"

local WINDOW, WINDOW_BYTES = 2048, 1024 * 1024

---@class eddy.NatsPublisher
---@field private jetstream eddy.JetStream
---@field private subject string
---@field private has_stream boolean
local Publisher = {}
Publisher.__index = Publisher

---@param jetstream eddy.JetStream
---@param subject string
---@return eddy.NatsPublisher
function Publisher.new(jetstream, subject)
  return setmetatable({ jetstream = jetstream, subject = subject, has_stream = false }, Publisher)
end

---@private
---@param body string
---@return eddy.Error
function Publisher:refuse(body)
  return errors.bare("invalid", ("%s takes no message as large as %d bytes"):format(self.jetstream.name, #body))
end

---One try. A message keeps its id while its fate is unknown, so that JetStream stores it once.
---@private
---@param window table[] requests; loses those that are dealt with
---@param refusals table<integer, eddy.Error>
---@return string? cause
function Publisher:try(window, refusals)
  local link = self.jetstream.link
  if not self.has_stream then self.jetstream:stream_for(self.subject) end
  local cause, left = link:exchange(window), 0
  for index = 1, #window do
    local request, answer = window[index], window[index].answer
    local fault = answer and not answer:find '^{"stream":' and JetStream.read_answer(answer).error
    window[index], request.answer = nil, nil
    if fault and fault.err_code == JetStream.CODES.TOO_LARGE then
      refusals[request.place] = self:refuse(request.body)
    elseif fault or not answer or left > 0 then
      -- One that overtook a lost message is stored again after it, so that the later one has the last word.
      if answer and not fault then request.id = link:unique() end
      left, window[left + 1], cause = left + 1, request, cause or fault and fault.description or nil
    end
  end
  self.has_stream = left == 0
  return left > 0 and cause or nil
end

---Returns once each is stored or refused.
---@param bodies string[]
---@return table<integer, eddy.Error> refusals by place in the list
function Publisher:store(bodies)
  local jetstream, refusals, window, size = self.jetstream, {}, {}, 0
  local function try() return self:try(window, refusals) end
  if not self.has_stream then jetstream:stream_for(self.subject) end
  self.has_stream = true
  for place, body in ipairs(bodies) do
    if #body > jetstream.link.most_bytes then
      refusals[place] = self:refuse(body)
    else
      window[#window + 1] = { subject = self.subject, body = body, id = jetstream.link:unique(), place = place }
      size = size + #body
    end
    if #window == WINDOW or size >= WINDOW_BYTES or place == #bodies and #window > 0 then
      jetstream:persist(try)
      size = 0
    end
  end
  return refusals
end

return Publisher
