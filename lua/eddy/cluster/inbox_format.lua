-- How events are stored in an inbox.
--
--   message = SENDER SERIAL COUNT, and then a line for each event; all with a checksum (eddy.cluster.checksum)
--   line    = ["eddy:",PARTITION,ID,MARK,RECEIVED,{details},"eddy:",{origin},"eddy:",EVENT]
--
-- A sender numbers its messages to each partition from 1. COUNT is how many events it has sent to all partitions.
-- The tags let a reader split a line without parsing it.
local bytes = require "eddy.base.bytes"
local checksum = require "eddy.cluster.checksum"
local json = require "eddy.json"
local message = require "eddy.value.message"
local names = require "eddy.connectors.nats.names"
local settings = require "eddy.cluster.settings"

local TAG = "eddy:"
local START, NUMBERS, SEPARATOR = '["eddy:",', '^%["eddy:",%d+,(%d+),([^,]+),(-?%d+),()', '},"eddy:",'

local format = { MOST_LINES = 4096, HEAD_BYTES = 64 + checksum.BYTES }

---What the events of one input have in common.
---@class eddy.InboxOrigin
---@field source string
---@field input string tells the input from all others that feed the loop
---@field unit? string
---@field defaults? table the input's
---@field live? boolean
---@field has_clock? boolean its events are another loop's results, and `received` is their event time
---@field series? string set if all processes share the input. Within it, each event has a higher mark or a later time

---@class eddy.InboxEvent
---@field text string
---@field id any
---@field mark number the same if the event is sent again, and 0 if it cannot be. In a series, its position
---@field received number
---@field details string as JSON
---@field origin eddy.InboxOrigin the same table for neighbours that share it

---@class eddy.InboxMessage
---@field sender string
---@field serial integer
---@field count number
---@field events eddy.InboxEvent[]

---@param loop string its name
---@return string prefix of its inboxes' subjects
---@return string news the subject on which "PARTITION:SEQUENCE" is sent for each new message
function format.subjects(loop)
  return settings.inboxes.prefix .. names.word(loop) .. ".", settings.live_prefix .. "bell." .. names.word(loop)
end

local NO_DETAILS = {}

---@param details table
---@return boolean # whether JSON can hold them, which it cannot if a broker's key or header is binary
local function is_text(details)
  if details.key and not bytes.is_utf8(details.key) then return false end
  for name, value in pairs(details.headers or NO_DETAILS) do
    if not (bytes.is_utf8(name) and bytes.is_utf8(value)) then return false end
  end
  return true
end

---@param event eddy.InboxEvent
---@return table # as `format.line` was given them
function format.details(event)
  local details = json.decode(event.details)
  details.id = nil
  return details.packed and message.from_string(bytes.from_base64(details.packed) --[[@as string]]) or details
end

---@param partition integer
---@param origin eddy.InboxOrigin
---@param id any
---@param mark number
---@param received number
---@param details? table
---@param event any
---@return table # gives the line when it is encoded
function format.line(partition, origin, id, mark, received, details, event)
  if details and not is_text(details) then details = { packed = bytes.base64(message.to_string(details)) } end
  if type(id) ~= "number" or id % 1 ~= 0 or id < 0 or id > 2 ^ 53 then
    details = details and message.copy(details) or {}
    details.id, id = id, 0
  end
  return {
    TAG,
    partition,
    id,
    mark,
    math.floor(received),
    details or NO_DETAILS,
    TAG,
    origin,
    TAG,
    event == nil and json.null or event,
  }
end

---@param value any
---@return boolean # whether `format.line` has made it
function format.is_line(value) return type(value) == "table" and value[1] == TAG end

---@param line string
---@return integer? # nil if `format.line` has not made it
function format.partition_of(line)
  return line:sub(1, #START) == START and tonumber(line:sub(#START + 1, line:find(",", #START + 1, true) - 1)) or nil
end

---@param sender string
---@param serial integer
---@param count number
---@param lines string[]
---@return string
function format.write(sender, serial, count, lines)
  return checksum.seal(("%s %d %d\n"):format(sender, serial, count) .. table.concat(lines, "\n"))
end

---@param line string
---@return string origin as JSON
---@return integer event_start the event is the rest of the line, but for its last byte
---@return integer details_end
local function split(line)
  local details_end, before_origin = line:find(SEPARATOR, 1, true)
  local origin_end, before_event = line:find(SEPARATOR, before_origin, true)
  return line:sub(before_origin + 1, origin_end), before_event + 1, details_end --[[@as integer]]
end

---@param lines string[] from `format.line`
---@return table<string, eddy.TimeSample> # the last event of each input, by its name
function format.last_events(lines)
  local by_origin, found = {}, {}
  for _, line in ipairs(lines) do
    by_origin[split(line)] = line
  end
  for origin, line in pairs(by_origin) do
    local received = select(3, line:match(NUMBERS))
    found[json.decode(origin).input] = { text = line:sub((select(2, split(line))), -2), received = received + 0 }
  end
  return found
end

---Raises if it is damaged.
---@param stored eddy.StoredMessage
---@return eddy.InboxMessage
function format.read(stored)
  local content = checksum.open(stored) or error(checksum.damage(settings.inboxes.stream, stored))
  local sender, serial, count, start = content:match "^(%S+) (%d+) (%d+)\n()"
  local events, last_origin_text, origin = {}, nil, nil
  for index, line in ipairs(bytes.split_lines(content:sub(start))) do
    local id, mark, received, details_start = line:match(NUMBERS)
    local origin_text, event_start, details_end = split(line)
    local details = line:sub(details_start, details_end)
    if origin_text ~= last_origin_text then
      last_origin_text, origin = origin_text, json.decode(origin_text)
    end
    events[index] = {
      text = line:sub(event_start, -2),
      id = id == "0" and json.decode(details).id or id + 0,
      mark = mark + 0,
      received = received + 0,
      details = details,
      origin = origin,
    }
  end
  return { sender = sender, serial = serial + 0, count = count + 0, events = events }
end

return format
