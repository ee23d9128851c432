-- JetStream's requests, each repeated for as long as the servers are away.
local Link = require "eddy.connectors.nats.link"
local Outage = require "eddy.runtime.outage"
local bytes = require "eddy.base.bytes"
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local json = require "eddy.json"
local names = require "eddy.connectors.nats.names"

local REPLICAS, TRIES_FOR_REPLICAS, UNAVAILABLE, LONGEST_PAUSE_MS = 3, 8, 503, 400
-- For a moment, some servers deny a stream that another process is making.
local NEW_STREAM_MS = 5000

---@class eddy.JetStream
---@field link eddy.NatsLink
---@field outage eddy.Outage
---@field name string of its user, for messages
---@field is_routine? boolean its requests do not keep the process alive
---@field private first_denied_at? number
---@field last_phase "drain"|"release" the phase of a shutdown at which it gives up
local JetStream = {}
JetStream.__index = JetStream

---The server's `err_code`s.
local CODES = {
  NO_PEERS = 10005,
  NO_CONSUMER = 10014,
  NO_RESOURCES = 10023,
  NO_MESSAGE = 10037,
  NOT_FOR_ACCOUNT = 10039,
  TOO_LARGE = 10054,
  NAME_IN_USE = 10058,
  NO_STREAM = 10059,
  SUBJECTS_OVERLAP = 10065,
  WRONG_SEQUENCE = 10071,
  NOT_CLUSTERED = 10074,
}
JetStream.CODES = CODES

---@param url string
---@param name string
---@param last_phase "drain"|"release"
---@param outage? eddy.Outage to share
---@return eddy.JetStream
function JetStream.new(url, name, last_phase, outage)
  outage = outage or Outage.new(name, { longest_pause_ms = LONGEST_PAUSE_MS })
  local self = { link = Link.to(url), name = name, last_phase = last_phase, outage = outage }
  return setmetatable(self, JetStream)
end

---Calls `try` until it gives no cause of failure.
---@param try fun(): string?, any
---@return any result of the last try
function JetStream:persist(try)
  return self.outage:retry(function()
    local cause, result = try()
    return cause, not cause and result or nil
  end, self.last_phase)
end

function JetStream:connect()
  if self.link:connect() then self:persist(function() return self.link:connect() end) end
end

---@param text string
---@return table
function JetStream.read_answer(text)
  local ok, answer = pcall(json.decode, text)
  if ok and type(answer) == "table" then return answer end
  return { error = { code = UNAVAILABLE, description = "something other than JetStream answers on the subject" } }
end

---One try.
---@param request eddy.NatsRequest
---@param expected? table<integer, boolean> the `err_code`s to return; any other that will not pass raises
---@return string? cause
---@return table answer
function JetStream:try(request, expected)
  local cause = self.link:exchange({ request }, self.is_routine)
  if cause then return cause, {} end
  return self:judge(request, expected)
end

---@private
---@param request eddy.NatsRequest one that has its answer
---@param expected? table<integer, boolean>
---@return string? cause
---@return table answer
function JetStream:judge(request, expected)
  local answer = JetStream.read_answer(request.answer)
  local fault = answer.error
  if not fault or expected and expected[fault.err_code] then return nil, answer end
  if fault.err_code == CODES.NO_STREAM then
    self.first_denied_at = self.first_denied_at or clock.real()
    if clock.real() - self.first_denied_at < NEW_STREAM_MS then return fault.description, answer end
  end
  if fault.code == UNAVAILABLE and fault.err_code ~= CODES.NOT_FOR_ACCOUNT then return fault.description, answer end
  error(errors.bare("io", ("%s: JetStream says: %s"):format(self.name, fault.description)))
end

---@param request eddy.NatsRequest
---@param ... integer the `err_code`s to return
---@return table answer
function JetStream:send(request, ...)
  local expected = {}
  for _, code in ipairs { ... } do
    expected[code] = true
  end
  return self:persist(function() return self:try(request, expected) end)
end

---@param operation string such as "STREAM.INFO.orders"
---@param given? table
---@param ... integer the `err_code`s to return
---@return table answer
function JetStream:call(operation, given, ...)
  return self:send({ subject = "$JS.API." .. operation, body = given and json.encode(given) or "" }, ...)
end

---Makes the stream, on three servers if there are so many, unless it or one with its subjects exists.
---@param config table
function JetStream:make_stream(config)
  if not self:call("STREAM.INFO." .. config.name, nil, CODES.NO_STREAM).error then return end
  config.num_replicas = REPLICAS
  for tries = 1, math.huge do
    local fault = self:call(
      "STREAM.CREATE." .. config.name,
      config,
      CODES.NAME_IN_USE,
      CODES.SUBJECTS_OVERLAP,
      CODES.NOT_CLUSTERED,
      CODES.NO_PEERS,
      CODES.NO_RESOURCES
    ).error
    if not fault or fault.err_code == CODES.NAME_IN_USE or fault.err_code == CODES.SUBJECTS_OVERLAP then return end
    if fault.err_code == CODES.NOT_CLUSTERED then
      config.num_replicas = 1
    elseif tries == TRIES_FOR_REPLICAS and config.num_replicas == REPLICAS then
      require("eddy.runtime.log").warn(
        ("%s: three servers are not available, so stream %s gets two"):format(self.name, config.name)
      )
      config.num_replicas = REPLICAS - 1
    else
      self.outage:pause(fault.description, tries, self.last_phase)
    end
  end
end

---The stream that covers the subject, which is made if there is none.
---@param subject string
---@return string name
function JetStream:stream_for(subject)
  local function find() return self:call("STREAM.NAMES", { subject = subject }).streams or {} end
  local found = find()
  if #found == 0 then
    local name = names.word(subject)
    self:make_stream { name = name, subjects = { subject } }
    found = find()
    -- One that is being made may not be listed yet.
    local subjects = #found == 0 and self:call("STREAM.INFO." .. name).config.subjects
    if subjects and subjects[1] == subject then return name end
  end
  if #found == 1 then return found[1] end
  local fault = #found == 0 and "no stream covers it, and the name " .. names.word(subject) .. " is taken"
    or "it spans the streams " .. table.concat(found, ", ")
  error(errors.bare("invalid", self.name .. ": " .. fault))
end

---@class eddy.StoredMessage
---@field sequence integer
---@field subject string
---@field body string

---One try at reading on from the stream's leader. It asks for the first match at each of the next sequences at once.
---@param stream string
---@param subject string may have wildcards
---@param after integer a sequence
---@param window integer how many sequences
---@return string? cause
---@return eddy.StoredMessage[] messages in order, with none left out
---@return boolean is_all there was no more
function JetStream:try_read(stream, subject, after, window)
  local requests, messages = {}, {}
  for index = 1, window do
    local query = json.encode { seq = after + index, next_by_subj = subject }
    requests[index] = { subject = "$JS.API.STREAM.MSG.GET." .. stream, body = query }
  end
  local lost = self.link:exchange(requests, self.is_routine)
  if lost then return lost, {}, false end
  for index, request in ipairs(requests) do
    local last = messages[#messages]
    if not last or last.sequence < after + index then
      local cause, answer = self:judge(request, { [CODES.NO_MESSAGE] = true })
      local found = answer.message
      if not found then return cause, messages, not cause end
      messages[#messages + 1] =
        { sequence = found.seq, subject = found.subject, body = bytes.from_base64(found.data or "") or "" }
    end
  end
  return nil, messages, false
end

---As `try_read`, for as long as it takes.
---@param stream string
---@param subject string
---@param after integer
---@param window integer
---@return eddy.StoredMessage[] messages
---@return boolean is_all
function JetStream:read(stream, subject, after, window)
  local cause, messages, is_all
  self:persist(function()
    cause, messages, is_all = self:try_read(stream, subject, after, window)
    return cause
  end)
  return messages, is_all
end

---@param stream string
---@param subject string
---@param after integer
---@return eddy.StoredMessage?
function JetStream:get_after(stream, subject, after) return self:read(stream, subject, after, 1)[1] end

---Asks for the subject's messages before that sequence to be removed, and does not wait to see.
---@param stream string
---@param subject string
---@param sequence integer
function JetStream:purge(stream, subject, sequence)
  -- To the server, 1 means all.
  if sequence > 1 then
    self.link:publish("$JS.API.STREAM.PURGE." .. stream, json.encode { filter = subject, seq = sequence })
  end
end

---A request that stores the body only if the subject's last message has that sequence (0: it has none). Otherwise the
---answer is the error WRONG_SEQUENCE, or has `duplicate`.
---@param subject string
---@param after integer
---@param body string
---@return eddy.NatsRequest
function JetStream.swap(subject, after, body)
  -- A clustered 2.9 server checks the sequence before it replicates, so two that race can both pass. It checks the id
  -- afterwards, and those two have the same.
  local sequence = ("%d"):format(after)
  return { subject = subject, body = body, after = sequence, id = subject .. "@" .. sequence }
end

return JetStream
