-- What the targets' checks are made of.
local errors = require "eddy.base.errors"
local json = require "eddy.json"
local show = require "eddy.inspect.show"

local expect = {}

---A key that is a table is known only by its content.
---@param holder table
---@param key any
---@param value any
---@return boolean
local function holds(holder, key, value)
  if type(key) ~= "table" then return expect.is_same(holder[key], value) end
  for other_key, other_value in pairs(holder) do
    if expect.is_same(other_key, key) and expect.is_same(other_value, value) then return true end
  end
  return false
end

---By content. NaN is itself, and -0 is not 0.
---@param one any
---@param other any
---@return boolean
function expect.is_same(one, other)
  if type(one) ~= type(other) then return false end
  if type(one) == "number" then return one == other and 1 / one == 1 / other or one ~= one and other ~= other end
  if type(one) ~= "table" then return one == other end
  local count = 0
  for key, value in pairs(one) do
    if not holds(other, key, value) then return false end
    count = count + 1
  end
  for _ in pairs(other) do
    count = count - 1
  end
  return count == 0
end

---@param got any
---@param wanted any
function expect.same(got, wanted)
  if not expect.is_same(got, wanted) then error(("got %s, not %s"):format(show(got), show(wanted)), 2) end
end

---As `pcall`, but any error other than a structured `invalid` is a fault.
---@param call function
---@param ... any
---@return boolean ok
---@return any result or the error's message
function expect.clean(call, ...)
  local ok, result = pcall(call, ...)
  if ok then return true, result end
  if not errors.is(result) or result.kind ~= "invalid" then error("not a clean refusal: " .. tostring(result), 2) end
  return false, result.message
end

---The value stays the same when it is copied or packed, and both writers of JSON agree on it.
---@param value any
---@return string? text nil if JSON cannot hold it
function expect.travels(value)
  local message, native = require "eddy.value.message", require("eddy.value.codec").native
  local text = native.encode(value)
  for _, arrived in ipairs { { value }, { message.copy(value) }, { message.from_string(message.to_string(value)) } } do
    expect.same(arrived[1], value)
    local ok, written = expect.clean(json.encode, arrived[1])
    expect.same(ok and written or nil, text)
  end
  return text
end

---The ways to split an input that a stream's reader is tried with: byte by byte, and at places that its bytes choose.
---@param input string
---@return string[][]
function expect.splits(input)
  local single, uneven, at = {}, {}, 1
  for index = 1, #input do
    single[index] = input:sub(index, index)
  end
  while at <= #input do
    local size = 1 + (input:byte(at) + #input) % 23
    uneven[#uneven + 1], at = input:sub(at, at + size - 1), at + size
  end
  return { single, uneven }
end

return expect
