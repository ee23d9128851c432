-- Writes and reads the values of mail to another cell. Scalars and refs, which most messages hold, need no call into C.
local ffi = require "ffi"
local message = require "eddy.value.message"
local refs = require "eddy.actor.ref"

local type, cast, istype, Ref = type, ffi.cast, ffi.istype, refs.type

-- `detail` is a ref's place, or the size of the text that follows.
ffi.cdef "struct __attribute__((packed)) mail_value { double number; uint32_t detail; uint8_t kind; };"
local VALUE, SIZE = ffi.typeof "struct mail_value *", ffi.sizeof "struct mail_value" --[[@as integer]]
local NIL, FALSE, TRUE, NUMBER, STRING, SPAWNED, BY_KEY, PACKED = 0, 1, 2, 3, 4, 5, 6, 7

local mail_codec = {}

---@param letter string.buffer
---@param kind integer
---@param number number
---@param detail integer
---@return string.buffer
local function put(letter, kind, number, detail)
  local head = cast(VALUE, (letter:reserve(SIZE))) --[[@as any]]
  head.kind, head.number, head.detail = kind, number, detail
  return letter:commit(SIZE)
end

---Raises if the value is no message.
---@param letter string.buffer
---@param value any
local function write(letter, value)
  local kind = type(value)
  if kind == "string" then
    put(letter, STRING, 0, #value):put(value)
  elseif kind == "number" then
    put(letter, NUMBER, value, 0)
  elseif kind == "nil" or kind == "boolean" then
    put(letter, value and TRUE or value == nil and NIL or FALSE, 0, 0)
  elseif not istype(Ref, value) then
    message.pack(put(letter, PACKED, 0, 0), value)
  else
    local identity, place = refs.export(value)
    if type(identity) == "string" then
      put(letter, BY_KEY, 0, #identity):put(identity)
    else
      put(letter, SPAWNED, identity, place)
    end
  end
end

---@param letter string.buffer
---@return any
local function read(letter)
  local head = cast(VALUE, (letter:ref())) --[[@as any]]
  local kind, number, detail = head.kind, head.number, head.detail
  letter:skip(SIZE)
  if kind == NUMBER then return number end
  if kind == STRING then return letter:get(detail) end
  if kind == SPAWNED then return refs.import(number, detail) end
  if kind == NIL then return nil end
  if kind == BY_KEY then return refs.import(letter:get(detail)) end
  if kind == PACKED then return message.unpack(letter) end
  return kind == TRUE
end

mail_codec.write, mail_codec.read = write, read

---@param letter string.buffer
---@param count integer the values, as eddy.actor.values holds them
function mail_codec.write_values(letter, count, a, b, c, d)
  if count > 0 then write(letter, a) end
  if count > 1 then write(letter, b) end
  if count > 2 then write(letter, c) end
  if count == 4 then write(letter, d) end
  if count <= 4 then return end
  for index = 1, count - 3 do
    write(letter, d[index])
  end
end

---@param letter string.buffer
---@param count integer
---@return any a, any b, any c, any d
function mail_codec.read_values(letter, count)
  local a, b, c, d
  if count > 0 then a = read(letter) end
  if count > 1 then b = read(letter) end
  if count > 2 then c = read(letter) end
  if count == 4 then d = read(letter) end
  if count <= 4 then return a, b, c, d end
  d = {}
  for index = 1, count - 3 do
    d[index] = read(letter)
  end
  return a, b, c, d
end

return mail_codec
