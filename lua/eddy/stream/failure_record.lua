-- The record of a failed event, as it is stored.
local bytes = require "eddy.base.bytes"
local encoder = require "eddy.json.encoder"

---@param text string
---@return boolean # whether it can stand as a field of a record of one line
local function is_one_value(text)
  return not text:find("\n", 1, true) and (pcall(require("eddy.json").decode, '{"event":' .. text .. "}"))
end

---@class eddy.FailureRecord
---@field source string
---@field id? any
---@field attempts? integer
---@field event? any
---@field raw? string
---@field [string] any

---The record has the event if JSON can hold it, and else its bytes.
---@param record eddy.FailureRecord with `event` or `raw` or both; it is changed
---@param err eddy.Error
---@param keeps_raw? boolean the event is written as its own bytes
---@return string json
return function(record, err, keeps_raw)
  local raw, event = record.raw, record.event
  record.error = { kind = err.kind, message = bytes.readable(tostring(err.message)) }
  record.source, record.raw = record.source and bytes.readable(record.source), nil
  -- `eddy queue retry` puts the message back from here, and a signature over it must still hold.
  if event ~= nil and raw and keeps_raw and is_one_value(raw) then
    record.event = nil
    return ('%s,"event":%s}'):format(encoder.encode(record):sub(1, -2), raw)
  end
  if event ~= nil then
    -- The event has U+FFFD in place of bytes that must not be lost.
    local readable = raw and bytes.readable(raw)
    if readable ~= raw then
      record.raw, record.raw_base64 = readable, bytes.base64(raw --[[@as string]])
    end
    local is_json, text = pcall(encoder.encode, record)
    if is_json then return text end
    raw = raw or require "eddy.base.inspect"(event)
  end
  record.event, record.raw = nil, raw and bytes.readable(raw)
  if raw and record.raw ~= raw then record.raw_base64 = bytes.base64(raw) end
  return encoder.encode(record)
end
