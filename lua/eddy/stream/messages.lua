-- Batches of a broker's messages, which the host has parsed (host/stream/messages_ffi.h).
local Batch = require "eddy.stream.batch"
local ffi = require "ffi"
local new_table = require "table.new"
local C = require("eddy.base.host").bind "stream/messages"

local messages = {}

local HEAD_BYTES, HEADER_BYTES = ffi.sizeof "struct listed_message", ffi.sizeof "struct listed_header"

---@param at any `const char *`
---@param size integer
---@return table<string, string> # the values of a repeated header are joined by ", "
local function read_headers(at, size)
  local headers, limit = {}, at + size
  while at < limit do
    local header = ffi.cast("const struct listed_header *", at) --[[@as any]]
    local name, value_size = ffi.string(at + HEADER_BYTES, header.name_size), math.max(header.value_size, 0)
    local value = ffi.string(at + HEADER_BYTES + #name, value_size)
    headers[name], at = headers[name] and headers[name] .. ", " .. value or value, at + HEADER_BYTES + #name + #value
  end
  return headers
end

---@param batch eddy.Batch
---@param index integer
---@return table
local function details_of(batch, index)
  local payload = batch.payload
  local text = ffi.cast("const char *", payload.details)
  local start = ffi.cast("const uint32_t *", text + batch.count * ffi.sizeof "double")[index]
  local head = ffi.cast("const struct listed_message *", text + start) --[[@as any]]
  local key = text + start + HEAD_BYTES
  local topic = key + math.max(head.key_size, 0)
  return {
    key = head.key_size >= 0 and ffi.string(key, head.key_size) or nil,
    topic = payload.topic or ffi.string(topic, head.topic_size),
    partition = payload.partition,
    headers = read_headers(topic + head.topic_size, head.headers_size),
    tombstone = head.value_size < 0 or nil,
    retained = head.is_retained ~= 0 or nil,
  }
end

---@class eddy.MessageFacts
---@field unit string
---@field series string
---@field topic? string of all the messages; else each has its own
---@field partition? integer

---@param input eddy.Input
---@param parsed any `struct parsed_messages`, whose memory it takes over
---@param facts eddy.MessageFacts
---@return eddy.Batch # which may have no events
function messages.batch(input, parsed, facts)
  local count, times = parsed.batch.count, ffi.cast("const double *", parsed.details)
  local received = new_table(count, 0)
  for index = 0, count - 1 do
    received[index + 1] = times[index]
  end
  local details = count > 0 and ffi.string(parsed.details, parsed.details_size)
  C.free(parsed.details)
  return Batch.new(input, parsed.batch, {
    unit = facts.unit,
    series = facts.series,
    received = received,
    details = details_of,
    record_raw = true,
    payload = { details = details, topic = facts.topic, partition = facts.partition },
  })
end

---The id of the first message that is not settled whole, if all up to that event are settled.
---@param batch eddy.Batch
---@param index integer
---@return number
function messages.id_after(batch, index) return math.floor(batch.events[index].position) end

---@param payload ffi.cdata* the string of a client's notice, which this frees
---@return string # with no secrets
function messages.take_text(payload)
  if payload == nil then return "" end
  local text = ffi.string(payload)
  C.free(payload)
  return require("eddy.base.secrets").hide(require("eddy.base.bytes").readable(text))
end

return messages
