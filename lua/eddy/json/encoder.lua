-- Values as JSON text.
--
-- The host's writer takes any value, but calling it ends a compiled trace. An FFI call does not, so the direct writer
-- (host/value/json_direct_ffi.h) serves whenever it can.
local codec = require "eddy.value.codec"
local integer = require "eddy.value.integer"
local C = require("eddy.base.host").bind "value/json_direct"

local LEAST_ROOM, MOST_ROOM = 512, 1024 * 1024

local encoder = {}

local slots = { false, codec.array, codec.null, false, false }
local slots_address, shape_mark = codec.native.locate(slots)
slots[C.JSON_DIRECT_SHAPE_MARK], slots_address = shape_mark, require("ffi").cast("void *", slots_address)
local scratch = require("string.buffer").new()

---Appends the value and a newline, unless that takes the host's writer.
---@param buffer string.buffer
---@param value any
---@param least_room integer
---@param origin? ffi.cdata* that of a partial event
---@return boolean is_written
local function put_directly(buffer, value, least_room, origin)
  local space, room = buffer:reserve(least_room)
  slots[C.JSON_DIRECT_VALUE] = value
  local size = C.json_direct_write(slots_address, space, room, origin)
  -- The compiler would drop the first store to the slot if no test stood between it and the second.
  if size > 0 then
    slots[C.JSON_DIRECT_VALUE] = false
    buffer:commit(size)
    return true
  end
  slots[C.JSON_DIRECT_VALUE] = false
  return size == C.JSON_DIRECT_NO_ROOM and room < MOST_ROOM and put_directly(buffer, value, 4 * room, origin)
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
  if is_pretty or not put_directly(scratch:reset(), value, LEAST_ROOM) then return write(value, is_pretty) end
  return scratch:get(#scratch - 1)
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
  if not put_directly(buffer, value, LEAST_ROOM) then buffer:put(write(value, false, true), "\n") end
end

---What code may do to each of the fields that a partial event is built with: `encoder.READS` or `encoder.ASSIGNS`.
---@alias eddy.UsedFields table<string, integer>

encoder.READS, encoder.ASSIGNS = C.JSON_DIRECT_READS, C.JSON_DIRECT_ASSIGNS
local origin = require("ffi").new "struct json_direct_origin" --[[@as any]]

---As `put_line` for the whole of a partial event (host/value/build.h), with the changes that have been made to it.
---@param buffer string.buffer
---@param partial any
---@param names eddy.UsedFields
---@param packed ffi.cdata* what it was built from
---@param packed_size integer
---@param text ffi.cdata* the same as JSON
---@param text_size integer 0 unless that is canonical
function encoder.put_partial_line(buffer, partial, names, packed, packed_size, text, text_size)
  slots[C.JSON_DIRECT_NAMES] = names
  origin.packed, origin.packed_size, origin.text, origin.text_size = packed, packed_size, text, text_size
  if put_directly(buffer, partial, LEAST_ROOM, origin) then return end
  local whole = codec.native.unpack(packed, packed_size)
  for name in pairs(type(whole) == "table" and names or {}) do
    whole[name] = partial[name]
  end
  encoder.put_line(buffer, whole)
end

return encoder
