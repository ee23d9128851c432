-- Values as JSON text.
--
-- The host's writer takes any value, but calling it ends a compiled trace. `buffer:encode` and an FFI call do not, so
-- they serve whenever they can (host/value/transcode_ffi.h). That serializer must be told of every shape beforehand,
-- so it is set up anew each time that new shapes have stopped appearing. Until then it serves the shapes that it knows.
local codec = require "eddy.value.codec"
local ffi = require "ffi"
local integer = require "eddy.value.integer"
local new_buffer = require("string.buffer").new
local shape = require "eddy.value.shape"

local C = ffi.C

local MOST_SHAPES, MOST_SERIALIZED_BYTES = 16384, 1024 * 1024
-- A set-up is paid for by this many values since the latest new shape, and one more for each shape that it last had.
local LEAST_CALM = 64
-- The first few need no wait. A program's traces are made in its first hundred events, and should not have the writer.
local FREE_SET_UPS = 16

local encoder = {}

---@type string.buffer|false, any
local serializer, transcoder = false, false
---The metatables that it knows, and how many shapes had been made when it was set up.
local known, shapes_known = {}, -1
local shapes_made, calm, calm_needed, set_ups = 0, 0, 0, 0

local function set_up()
  local metatables = shape.alive(MOST_SHAPES)
  calm, set_ups = 0, set_ups + 1
  calm_needed = set_ups < FREE_SET_UPS and 0 or LEAST_CALM + (metatables and #metatables or MOST_SHAPES)
  if not metatables then return end
  require("eddy.base.host").bind "value/transcode"
  transcoder = ffi.gc(C.transcoder_new(), C.transcoder_free)
  for _, each in ipairs(metatables) do
    C.transcoder_add_shape(transcoder, each[1], #each[1])
  end
  table.insert(metatables, 1, codec.array)
  known, shapes_known = {}, shapes_made
  for _, each in ipairs(metatables) do
    known[each] = true
  end
  serializer = new_buffer(0, { metatable = metatables } --[[@as any]])
end

---@param value any
---@return integer size of the transcoder's text; 0 if the host's writer is needed
local function transcode(value)
  if shapes_known ~= shape.made then
    calm, shapes_made = shapes_made == shape.made and calm + 1 or 1, shape.made
    if calm >= calm_needed then set_up() end
    if not serializer then return 0 end
  end
  local knows_all = shapes_known == shape.made and not shape.has_spellings
  if not knows_all and type(value) == "table" then
    local metatable = debug.getmetatable(value)
    if metatable and not known[metatable] then return 0 end
  end
  local is_serialized = pcall(serializer.encode, serializer:reset(), value)
  if #serializer > MOST_SERIALIZED_BYTES then
    serializer:free()
    return 0
  end
  return is_serialized and C.transcoder_run(transcoder, knows_all, serializer:ref()) or 0
end

---@param value any
---@param is_pretty? boolean
---@param is_lenient? boolean
---@return string
local function write(value, is_pretty, is_lenient)
  local text, fault, trail = codec.native.encode(value, is_pretty, is_lenient)
  if not text then codec.refuse("cannot be written as JSON: %s %s", fault, trail) end
  return text
end

---@param value any
---@param is_pretty? boolean
---@return string
function encoder.encode(value, is_pretty)
  local size = is_pretty and 0 or transcode(value)
  return size > 0 and ffi.string(C.transcoder_text(transcoder), size) or write(value, is_pretty)
end

---A string as it is, and a number with all of its digits, where `tostring` keeps 14. Nil for any other value.
---@param value any
---@return string?
function encoder.text_of(value)
  if type(value) == "string" then return value end
  if type(value) == "number" or integer.kind_of(value) then return encoder.encode(value) end
end

---Appends the value and a newline, with U+FFFD for bytes that are not UTF-8.
---A value that JSON cannot hold raises, and leaves the buffer as it was.
---@param buffer string.buffer
---@param value any
function encoder.put_line(buffer, value)
  local size = transcode(value)
  if size > 0 then
    buffer:putcdata(C.transcoder_text(transcoder), size):put "\n"
  else
    buffer:put(write(value, false, true), "\n")
  end
end

return encoder
