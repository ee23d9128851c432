-- Equality and order of values, as patterns and keys have them. host/value/scalar.h is the same for packed values.
local ffi = require "ffi"
local integer = require "eddy.value.integer"
local C = require("eddy.base.host").bind "value/scalar"

local type, istype, byte = type, ffi.istype, string.byte
local int64, uint64 = ffi.typeof "int64_t", ffi.typeof "uint64_t"

local UNORDERED = 0 / 0
local LARGEST_EXACT = 2 ^ 53
local MINUS, NINE = byte("-9", 1, 2)

local compare = {}

---@param value any
---@return boolean # whether it is a 64-bit integer
local function is_wide(value) return type(value) == "cdata" and (istype(int64, value) or istype(uint64, value)) end

local nearest = ffi.new "double[1]"

---@param text string
---@return any # the number, or the 64-bit integer, that it spells in JSON; else nil
---@return boolean? is_exact it is exactly the digits of an integer
local function read_numeral(text)
  local first = byte(text) or 0
  if first < MINUS or first > NINE then return nil end
  local kind = C.scalar_numeral_kind(text, #text, nearest)
  if kind == C.NUMERAL_NONE then return nil end
  local number, is_exact = nearest[0], kind == C.NUMERAL_INTEGER
  if is_exact and math.abs(number) >= LARGEST_EXACT then
    return require("eddy.value.codec").native.decode(text), true
  end
  return number, is_exact
end

---The one table key for all the values that are equal: 42 for "42", 42.0 and 42LL.
---@param value any
---@return any
function compare.canonical(value)
  local kind = type(value)
  if kind == "string" then
    local number, is_exact = read_numeral(value)
    return is_exact and number or value
  end
  if kind == "number" then
    if not (math.abs(value) > LARGEST_EXACT and value >= -2 ^ 63 and value < 2 ^ 64) then return value end
    return integer.intern(value < 2 ^ 63 and int64(value) or uint64(value))
  end
  if not is_wide(value) then return value end
  local rounded = tonumber(value) --[[@as number]]
  return math.abs(rounded) <= LARGEST_EXACT and value == rounded and rounded or integer.intern(value)
end

---LuaJIT would convert one side, and so lose a sign or a fraction.
---@param wide any a 64-bit integer
---@param other any a 64-bit integer or a number
---@return number
local function order_wide(wide, other)
  local rounded, other_rounded = tonumber(wide), tonumber(other)
  if other_rounded ~= other_rounded then return UNORDERED end
  if rounded ~= other_rounded then return rounded < other_rounded and -1 or 1 end
  if type(other) == "number" then
    if other >= (istype(int64, wide) and 2 ^ 63 or 2 ^ 64) then return -1 end
    other = other < 0 and int64(other) or uint64(other)
  end
  return wide < other and -1 or wide == other and 0 or 1
end

---Two strings are ordered by their bytes. Beside a number, a string that is a JSON number counts as that number.
---@param value any
---@param other any
---@return number order below, at or above 0; NaN, which fails every comparison, if they have none
function compare.order(value, other)
  if type(value) ~= type(other) then
    if type(value) == "string" then value = read_numeral(value) end
    if type(other) == "string" then other = read_numeral(other) end
  end
  local kind = type(value)
  if kind == type(other) and (kind == "number" or kind == "string") then
    return value < other and -1 or value > other and 1 or value == other and 0 or UNORDERED
  end
  if is_wide(value) and (type(other) == "number" or is_wide(other)) then return order_wide(value, other) end
  if kind == "number" and is_wide(other) then return -order_wide(other, value) end
  return UNORDERED
end

---As `==`, but exact for 64-bit integers.
---@param value any
---@param other any
---@return boolean
local function is_same_plain(value, other)
  if type(value) ~= "cdata" and type(other) ~= "cdata" then return value == other end
  if type(value) == "string" or type(other) == "string" then return false end
  if is_wide(value) or is_wide(other) then return compare.order(value, other) == 0 end
  return type(value) == type(other) and value == other
end

---An integer also equals the string of exactly its digits.
---@param value any
---@param other any
---@return boolean
function compare.equals(value, other)
  if type(value) ~= type(other) then
    if type(value) == "string" then value = compare.canonical(value) end
    if type(other) == "string" then other = compare.canonical(other) end
  end
  return is_same_plain(value, other)
end

---@param equals fun(value: any, other: any): boolean
---@return fun(value: any, other: any): boolean # the same, with tables compared by their contents
local function deeply(equals)
  local function equals_deeply(value, other)
    if type(value) ~= "table" or type(other) ~= "table" or rawequal(value, other) then return equals(value, other) end
    local meta = getmetatable(other)
    if type(meta) == "table" and (rawget(meta, "__eq") or rawget(meta, "__tostring")) then return value == other end
    for name, part in pairs(other) do
      if not equals_deeply(value[name], part) then return false end
    end
    for name in pairs(value) do
      if type(other[name]) == "nil" then return false end
    end
    return true
  end
  return equals_deeply
end

compare.is_wide, compare.equals_deeply = is_wide, deeply(compare.equals)

---By contents, and with no string equal to a number.
compare.is_same = deeply(is_same_plain)

return compare
