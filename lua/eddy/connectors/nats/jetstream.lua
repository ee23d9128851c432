-- JetStream's requests, each repeated for as long as the servers are away.
local Link = require "eddy.connectors.nats.link"
local Outage = require "eddy.runtime.outage"
local bytes = require "eddy.base.bytes"
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local json = require "eddy.json"
local C = require("eddy.base.host").bind "value/time_text"

local LONGEST_PAUSE_MS, SLOW_MS = 400, 250
-- For a moment, some servers deny a stream that another process is making.
local NEW_STREAM_MS = 5000
-- A server drops a client for which 64 MB are waiting. So reads ask for more at once only while they are quick, and
-- never for more than this if every message had the largest size.
local MOST_READ_BYTES, QUICK_READ_MS = 32 * 1024 * 1024, 250

---@class eddy.JetStream
---@field link eddy.NatsLink
---@field outage eddy.Outage
---@field name string of its user, for messages
---@field last_phase "drain"|"release" the phase of a shutdown at which it gives up
---@field private is_routine? boolean
---@field private window integer how many messages a read may ask for at once
---@field private first_denied_at? number
local JetStream = {}
JetStream.__index = JetStream

---The server's `err_code`s.
local CODES = {
  NO_PEERS = 10005,
  BAD_CONSUMER = 10012,
  NO_CONSUMER = 10014,
  NO_RESOURCES = 10023,
  NO_MESSAGE = 10037,
  NOT_FOR_ACCOUNT = 10039,
  BAD_STREAM = 10052,
  TOO_LARGE = 10054,
  NAME_IN_USE = 10058,
  NO_STREAM = 10059,
  SUBJECTS_OVERLAP = 10065,
  WRONG_SEQUENCE = 10071,
  NOT_CLUSTERED = 10074,
  TOO_MANY_PENDING = 10121,
  ID_IN_PROGRESS = 10158,
  SUBJECT_IN_PROGRESS = 10164,
}
JetStream.CODES = CODES

---Whether waiting can help, where the error's HTTP-like `code` suggests otherwise.
local IS_TEMPORARY = {
  [CODES.BAD_CONSUMER] = false,
  [CODES.NOT_FOR_ACCOUNT] = false,
  [CODES.BAD_STREAM] = false,
  [CODES.ID_IN_PROGRESS] = true,
  [CODES.SUBJECT_IN_PROGRESS] = true,
}

---@class eddy.JetStreamOptions
---@field outage? eddy.Outage to share
---@field is_own? boolean eddy's own state depends on it, so timeouts stand still while it is down
---@field is_routine? boolean its requests do not keep the process alive

---@param url string
---@param name string
---@param last_phase "drain"|"release"
---@param given? eddy.JetStreamOptions
---@return eddy.JetStream
function JetStream.new(url, name, last_phase, given)
  given = given or {}
  return setmetatable({
    link = Link.to(url),
    name = name,
    last_phase = last_phase,
    outage = given.outage or Outage.new(
      name,
      { longest_pause_ms = LONGEST_PAUSE_MS, is_own = given.is_own, slow_ms = given.is_own and SLOW_MS or nil }
    ),
    is_routine = given.is_routine,
    window = 1,
  }, JetStream)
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

---As the link's `exchange`. A request with no answer counts as an interruption, since in a NATS cluster the server that
---has restarted need not be the one that this link is connected to.
---@param requests eddy.NatsRequest[]
---@return string? cause
function JetStream:exchange(requests)
  local cause = self.link:exchange(requests, self.is_routine)
  if cause then self.link:note_interruption() end
  return cause
end

---@param text string
---@return table
function JetStream.read_answer(text)
  local ok, answer = pcall(json.decode, text)
  if ok and type(answer) == "table" then return answer end
  return { error = { code = 503, description = "something other than JetStream answers on the subject" } }
end

---@param text? string a time as the server writes it
---@return number # epoch milliseconds; 0 for none
function JetStream.read_time(text)
  -- A number has too few digits for nanoseconds, and could round them up to a later time than the delivery's.
  local cut = text and text:gsub("(%.%d%d%d)%d+", "%1")
  local time = cut and C.time_parse(cut, #cut, nil, 0 / 0) or 0
  return time > 0 and time or 0
end

---@private
---@param request eddy.NatsRequest one that has its answer
---@param expected? table<integer, boolean>
---@return string? cause
---@return table answer
function JetStream:judge(request, expected)
  local answer = JetStream.read_answer(request.answer)
  local fault = answer.error
  if not fault then self.first_denied_at = nil end
  if not fault or expected and expected[fault.err_code] then return nil, answer end
  local is_temporary = IS_TEMPORARY[fault.err_code]
  if fault.err_code == CODES.NO_STREAM then
    self.first_denied_at = self.first_denied_at or clock.real()
    is_temporary = clock.real() - self.first_denied_at < NEW_STREAM_MS
  elseif is_temporary == nil then
    is_temporary = fault.code >= 500 or fault.code == 429
  end
  if not is_temporary then error(errors.bare("io", ("%s: JetStream says: %s"):format(self.name, fault.description))) end
  self.link:note_interruption()
  return fault.description, answer
end

---One try.
---@param request eddy.NatsRequest
---@param expected? table<integer, boolean> the `err_code`s to return; any other that will not pass raises
---@return string? cause
---@return table answer
function JetStream:try(request, expected)
  local cause = self:exchange { request }
  if cause then return cause, {} end
  return self:judge(request, expected)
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

---As `call`, for the information on a stream or a consumer. A server that has lost touch with the others answers too,
---with what it last knew, so this waits for a leader's answer.
---@param operation string
---@param given? table
---@param expected? table<integer, boolean>
---@return table answer
function JetStream:info(operation, given, expected)
  local request = { subject = "$JS.API." .. operation, body = given and json.encode(given) or "" }
  return self:persist(function()
    local cause, answer = self:try(request, expected)
    if cause or not answer.cluster or answer.cluster.leader then return cause, answer end
    self.link:note_interruption()
    return "JetStream is choosing a leader"
  end)
end

---@class eddy.StoredMessage
---@field sequence integer
---@field subject string
---@field time number when the server stored it, in epoch milliseconds
---@field headers string as for an `eddy.NatsReceiver`
---@field body string

---@param found table
---@return eddy.StoredMessage
local function stored_message(found)
  return {
    sequence = found.seq,
    subject = found.subject,
    time = JetStream.read_time(found.time),
    headers = found.hdrs and bytes.from_base64(found.hdrs) or "",
    body = found.data and bytes.from_base64(found.data) or "",
  }
end

local MISSING = { [CODES.NO_MESSAGE] = true }

---One try.
---@param stream string
---@param subject string
---@return string? cause
---@return eddy.StoredMessage? message
function JetStream:try_last(stream, subject)
  local request = { subject = "$JS.API.STREAM.MSG.GET." .. stream, body = json.encode { last_by_subj = subject } }
  local cause, answer = self:try(request, MISSING)
  return cause, answer.message and stored_message(answer.message)
end

---One try at reading on from the stream's leader. It asks for the first match at each of the next sequences at once.
---@param stream string
---@param subject string may have wildcards
---@param after integer a sequence
---@param most integer how many sequences
---@return string? cause
---@return eddy.StoredMessage[] messages in order, with none left out
---@return boolean is_all there was no more
function JetStream:try_read(stream, subject, after, most)
  local requests, messages, began_at = {}, {}, clock.real()
  local query = ',"next_by_subj":' .. json.encode(subject) .. "}"
  for index = 1, math.min(most, self.window) do
    requests[index] =
      { subject = "$JS.API.STREAM.MSG.GET." .. stream, body = ('{"seq":%d%s'):format(after + index, query) }
  end
  local lost = self:exchange(requests)
  if lost or clock.real() - began_at > QUICK_READ_MS then
    self.window = 1
  elseif #requests == self.window then
    self.window = math.min(2 * self.window, math.ceil(MOST_READ_BYTES / self.link.most_bytes))
  end
  if lost then return lost, {}, false end
  for index, request in ipairs(requests) do
    local last = messages[#messages]
    if not last or last.sequence < after + index then
      local cause, answer = self:judge(request, MISSING)
      if not answer.message then return cause, messages, not cause end
      messages[#messages + 1] = stored_message(answer.message)
    end
  end
  return nil, messages, false
end

---As `try_read`, for as long as it takes.
---@param stream string
---@param subject string
---@param after integer
---@param most integer
---@return eddy.StoredMessage[] messages
---@return boolean is_all
function JetStream:read(stream, subject, after, most)
  local cause, messages, is_all
  self:persist(function()
    cause, messages, is_all = self:try_read(stream, subject, after, most)
    return cause
  end)
  return messages, is_all
end

---@param stream string
---@param subject string
---@param after integer
---@return eddy.StoredMessage?
function JetStream:get_after(stream, subject, after) return self:read(stream, subject, after, 1)[1] end

---A binary search.
---@param stream string
---@param subject string
---@param time number
---@param last integer
---@return integer? sequence of the subject's first message that was stored after `time`, if it is not above `last`
function JetStream:find_first_after(stream, subject, time, last)
  local low, high, middle, found = 1, last, last, nil
  while low <= high do
    local message = self:get_after(stream, subject, middle - 1)
    if not message or message.sequence > last then
      high = middle - 1
    elseif message.time > time then
      high, found = middle - 1, message.sequence
    else
      low = message.sequence + 1
    end
    middle = math.floor((low + high) / 2)
  end
  return found
end

---Asks for the subject's messages before that sequence to be removed, and does not wait for the answer.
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
---
---A clustered 2.9 server checks the sequence before it replicates, so two writers that race can both pass. It checks
---the id afterwards, so they are given the same id. But a server may also remember an id whose message it never stored,
---or has lost. A writer that gets `duplicate`, and finds no new message, goes on to the next `variant` of the id.
---@param subject string
---@param after integer
---@param body string
---@param variant integer from 0
---@return eddy.NatsRequest
function JetStream.swap(subject, after, body, variant)
  local sequence = ("%d"):format(after)
  local id = subject .. "@" .. sequence .. (variant > 0 and "#" .. variant or "")
  return { subject = subject, body = body, after = sequence, id = id }
end

return JetStream
