-- 64-bit integers as text. tools/build-luajit has `tostring`, `%s` and `table.concat` write their plain digits.
local ffi = require "ffi"

local istype, format = ffi.istype, string.format
local int64, uint64 = ffi.typeof "int64_t", ffi.typeof "uint64_t"

local integer_text = {}

---@param value any
---@return string? # nil if it is no 64-bit integer
function integer_text.digits(value)
  if type(value) ~= "cdata" then return nil end
  return istype(int64, value) and format("%d", value) or istype(uint64, value) and format("%u", value) or nil
end

---As in Lua's source, with `LL` or `ULL`. Stored hashes are made of this form.
---@param value any
---@return string? # nil if it is no 64-bit integer
function integer_text.literal(value)
  local digits = integer_text.digits(value)
  return digits and digits .. (istype(int64, value) and "LL" or "ULL")
end

---@param value any
---@return string|number|nil
local function operand_of(value)
  return (type(value) == "string" or type(value) == "number") and value or integer_text.digits(value)
end

---Has `..` take 64-bit integers. All FFI values share one metatable.
function integer_text.install()
  local meta = debug.getmetatable(int64(0))
  local concat_others = meta.__concat
  function meta.__concat(left, right)
    local left_text, right_text = operand_of(left), operand_of(right)
    if left_text and right_text then return left_text .. right_text end
    return concat_others(left, right)
  end
end

return integer_text
