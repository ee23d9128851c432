-- Lua values as the parameters of a statement.
local C = require "eddy.connectors.postgres.native"
local codec = require "eddy.value.codec"
local encoder = require "eddy.json.encoder"
local errors = require "eddy.base.errors"
local ffi = require "ffi"

local parameters = {
  ---Keeps alive the strings that the C arrays point to.
  texts = {},
}

local NOT_FINITE = { [math.huge] = "Infinity", [-math.huge] = "-Infinity" }
local LARGEST_EXACT_INTEGER = 2 ^ 53

---@param value any
---@param of eddy.PostgresType
---@return string|false|nil # false for a null; nil if it holds a zero byte, which PostgreSQL's text cannot
local function text_of(value, of)
  local kind = type(value)
  if kind == "string" then return not value:find("\0", 1, true) and value or nil end
  if kind == "nil" or rawequal(value, codec.null) then return false end
  if kind == "number" then
    if value ~= value then return "NaN" end
    if NOT_FINITE[value] then return NOT_FINITE[value] end
    local is_whole = value % 1 == 0 and math.abs(value) <= LARGEST_EXACT_INTEGER
    if is_whole and of.kind ~= C.POSTGRES_TIMESTAMP then return ("%d"):format(value) end
  end
  local json = encoder.encode(value)
  local text = C.postgres_parameter_text(json, #json, of.native)
  return text ~= nil and ffi.string(text) or nil
end

---The C arrays are filled and sent with no wait between, so one set serves the cell.
local native = ffi.new "struct postgres_parameters" --[[@as any]]
local room = 0
local values, sizes, is_binary

---@param count integer
local function make_room(count)
  room, values, sizes, is_binary =
    count, ffi.new("const char *[?]", count), ffi.new("int[?]", count), ffi.new("int[?]", count)
  native.values, native.sizes, native.is_binary = values, sizes, is_binary
end

---@param what string
---@param given eddy.PostgresArguments
---@param wanted eddy.PostgresType[]
---@return ffi.cdata* # `struct postgres_parameters`, valid until the next call
function parameters.encode(what, given, wanted)
  local count = #wanted
  if given.n ~= count then
    errors.raise("invalid", "%s: the query takes %s; got %d", what, errors.count(count, "parameter"), given.n)
  end
  if count > room then make_room(count) end
  native.count = count
  for index = 1, count do
    local value, of = given[index], wanted[index]
    local is_bytes = of.kind == C.POSTGRES_BYTES and not of.is_array and type(value) == "string"
    local text = is_bytes and value or text_of(value, of)
    if text == nil then errors.raise("invalid", "%s: $%d holds a zero byte, which only bytea can", what, index) end
    parameters.texts[index], values[index - 1] = text, text or nil
    sizes[index - 1], is_binary[index - 1] = is_bytes and #value or 0, is_bytes and 1 or 0
  end
  return native
end

return parameters
