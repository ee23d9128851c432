-- `eddy.json`: JSON that comes out as it went in.
local codec = require "eddy.value.codec"
local encoder = require "eddy.json.encoder"
local errors = require "eddy.base.errors"
local fields = require "eddy.json.fields"
local integer = require "eddy.value.integer"
local options = require "eddy.base.options"

local native = codec.native

local json = {}

---Null in an array. Assign it to a field to write a null.
---@type lightuserdata
json.null = codec.null

---@param text string
---@return any value a null at the top is `json.null`
function json.decode(text)
  if type(text) ~= "string" then options.argument("json.decode: the text", options.string, text) end
  local value, fault = native.decode(text)
  if fault then errors.raise("invalid", "%s", fault) end
  return value
end

local ENCODE_OPTIONS = { pretty = options.boolean }

---@param value any
---@param given? { pretty?: boolean }
---@return string
function json.encode(value, given)
  return encoder.encode(value, given ~= nil and options.check("json.encode", given, ENCODE_OPTIONS).pretty)
end

---Marks a table as an array, so that it is written as `[]` when it is empty.
---@generic T: table
---@param list? T default: a new one
---@return T
function json.array(list)
  if list == nil then return setmetatable({}, codec.array) end
  return setmetatable(options.argument("json.array: the argument", options.table, list), codec.array)
end

---A deep copy, with the same key order, nulls and arrays.
---@generic T
---@param value T
---@return T
function json.copy(value) return require("eddy.value.message").copy(value) end

---What the value would be written as. A field that is null reads as nil, so nil is "null" too.
---@param value any
---@return "object"|"array"|"string"|"number"|"boolean"|"null"
function json.type(value)
  local kind = type(value)
  if kind == "string" or kind == "number" or kind == "boolean" then
    return kind --[[@as "string"|"number"|"boolean"]]
  end
  if kind == "nil" or rawequal(value, json.null) then return "null" end
  if integer.kind_of(value) then return "number" end
  if kind ~= "table" or codec.opaque_kind(value) then
    errors.raise("invalid", "json.type: %s is no JSON value", errors.show(value))
  end
  if next(value) == nil then return getmetatable(value) == codec.array and "array" or "object" end
  return options.list(value) and "array" or "object"
end

json.is_null, json.remove, json.keys = fields.is_null, fields.remove, fields.keys

---The integer as `json.decode` would give it: a number up to 2^53, and beyond that the one 64-bit value.
---@param digits string|number|ffi.cdata*
---@return number|ffi.cdata*
function json.integer(digits)
  local text = digits
  if integer.kind_of(digits) then text = tostring(digits):match "^-?%d+" end
  if type(digits) == "number" and digits % 1 == 0 then text = ("%.0f"):format(digits) end
  local sign, magnitude = (type(text) == "string" and text or ""):match "^(-?)0*(%d+)$"
  if not sign then errors.raise("invalid", "json.integer needs decimal digits; got %s", errors.show(digits)) end
  local value = native.decode(magnitude == "0" and magnitude or sign .. magnitude)
  if value == nil or type(value) == "number" and math.abs(value) > 2 ^ 53 then
    errors.raise("invalid", "json.integer: %s is beyond 64 bits", errors.show(digits))
  end
  return value --[[@as number]]
end

return json
