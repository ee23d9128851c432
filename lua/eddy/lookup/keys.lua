-- Makes the keys of a lookup's rows. Each is a `const struct row_key *` that lasts until the next is made.
local errors = require "eddy.base.errors"
local field = require "eddy.value.field"
local message = require "eddy.value.message"
local codec = require "eddy.value.codec"
local C = require("eddy.base.host").bind "lookup/rows"

local keys = {}

---Raises for what cannot be a key.
---@param value any
---@param path? eddy.KeyField
---@return any key nil for nil and null
function keys.of_value(value, path)
  local kind = type(value)
  if kind == "string" then return C.row_key_of_text(value, #value) end
  if kind == "number" and (value >= 2 ^ 64 or value < -2 ^ 63) then
    errors.raise("invalid", "a key beyond 64 bits has lost digits; read it with eddy.field(path, { digits = true })")
  end
  if kind == "number" then return C.row_key_of_number(value) end
  if kind == "nil" or rawequal(value, codec.null) then return nil end
  -- A list in which a value is missing names no row.
  if kind == "table" and type(path) == "table" and #value < #path then return nil end
  local packed = message.to_string(field.check_key(value, path or "key"))
  return C.row_key_of_packed(packed, #packed)
end

---@param path eddy.KeyField
---@return fun(packed: any, size: integer): any # gives a packed event's key, or nil; raises what the user's code raises
function keys.reader(path)
  local reader, digits_reader = field.packed_reader(path), field.packed_reader(path, true)
  return function(packed, size)
    if not reader then return keys.of_value(field.reader(path)((codec.native.unpack(packed, size))), path) end
    local key = C.row_key_of_event(reader, digits_reader, packed, size)
    return key ~= nil and key or nil
  end
end

return keys
