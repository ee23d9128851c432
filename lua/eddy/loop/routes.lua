-- A loop's `route` and `routes`. A result is marked with the number of its route where it is written, on any cell. The
-- marked lines travel and are put in order like any others, and are dealt to their sinks last of all.
local encoder = require "eddy.json.encoder"
local field = require "eddy.value.field"
local new_buffer = require("string.buffer").new

-- JSON text never holds this byte. A mark is this, the route's number, and this again.
local MARK = "\1"

---Stands for all of a loop's sinks for results, with the members of a sink that a loop uses.
---@class eddy.RoutedSink: eddy.Sink
---@field private sinks table<integer, eddy.Sink> by route; 0 is `to`
---@field private added table<eddy.Sink, integer> the bytes that the last flush gave each
local RoutedSink = {}
RoutedSink.__index = RoutedSink

local routes = {}

---@param options eddy.LoopSettings
---@return fun(lines: string.buffer, value: any) # as `encoder.put_line`
function routes.encoder(options)
  local read, marks, line = field.reader(options.route), {}, new_buffer()
  for number, route in ipairs(options.routes) do
    marks[route.name] = MARK .. number .. MARK
  end
  return function(lines, value)
    local name = read(value)
    local mark = marks[type(name) == "boolean" and tostring(name) or encoder.text_of(name) or false]
    encoder.put_line(line:reset(), value)
    lines:put(mark or "", line)
  end
end

---@param lines string
---@return string
function routes.strip(lines) return (lines:gsub(MARK .. "%d+" .. MARK, "")) end

---@param sinks table<integer, eddy.Sink>
---@return eddy.Sink
function routes.sink(sinks)
  local self = { sinks = sinks, buffer = new_buffer(), may_refuse = false, round = 0, added = {} }
  for _, sink in pairs(sinks) do
    self.may_refuse = self.may_refuse or sink.may_refuse
  end
  return setmetatable(self, RoutedSink)
end

function RoutedSink:flush()
  local text, start, added = self.buffer:get(), 1, {}
  while start <= #text do
    local sink = self.sinks[0]
    if text:byte(start) == 1 then
      local mark_end = text:find(MARK, start + 1, true)
      sink, start = self.sinks[tonumber(text:sub(start + 1, mark_end - 1))], mark_end + 1
    end
    local line_end = text:find("\n", start, true) --[[@as integer]]
    sink.buffer:put(text:sub(start, line_end))
    added[sink], start = (added[sink] or 0) + line_end + 1 - start, line_end + 1
  end
  for sink in pairs(added) do
    sink:flush()
  end
  self.added = added
end

function RoutedSink:is_full()
  for number = 0, #self.sinks do
    if self.sinks[number]:is_full() then return true end
  end
  return false
end

function RoutedSink:when_stored(sync, callback, argument, own_bytes)
  local unstored, first_error, first_refusal = 0, nil, nil
  local function on_stored(_, err, refusal)
    unstored, first_error, first_refusal = unstored - 1, first_error or err, first_refusal or refusal
    if unstored == 0 then callback(argument, first_error, first_refusal) end
  end
  local own = own_bytes and own_bytes > 0 and self.added
  for number = 0, #self.sinks do
    local sink = self.sinks[number]
    -- A caller that names no bytes as its own may have written to any of them.
    if not own or own[sink] then
      unstored = unstored + 1
      sink:when_stored(sync, on_stored, self, own and own[sink] or nil)
    end
  end
  self.round = self.round + 1
end

return routes
