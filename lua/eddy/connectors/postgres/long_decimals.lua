-- A number that a script takes out of its field is only the nearest double. To send the event's digits in its place
-- would be a guess, since the script may have computed the same double. So such a parameter is refused.
local encoder = require "eddy.json.encoder"
local errors = require "eddy.base.errors"
local fiber = require "eddy.runtime.fiber"
local shape = require "eddy.value.shape"

local LONG_NUMERAL = "%d" .. ("[%d.]"):rep(15) .. "+[eE]?[-+]?%d*"

---@param numeral string
---@return string
local function significant_digits(numeral) return numeral:match("^[^eE]*"):gsub("%D", ""):match "^0*(.-)0*$" end

---@param value any
---@param rounded table<number, string>
---@return string? # the numeral that a number in the value has been rounded from
local function find_rounded(value, rounded)
  if type(value) == "number" then return rounded[math.abs(value)] end
  if type(value) ~= "table" then return nil end
  -- The parts of a decoded object are written with their own digits.
  if getmetatable(value) and shape.is(getmetatable(value)) then return nil end
  for _, part in pairs(value) do
    local numeral = find_rounded(part, rounded)
    if numeral then return numeral end
  end
end

---As it arrived, and as the script has it. One that was never text has only the latter.
---@return string
local function text_of_event()
  local context = fiber.current and fiber.current.context
  if not (context and context.describe) then return "" end
  local is_json, text = pcall(encoder.encode, context.given_event and context:given_event() or false)
  return (context:describe().raw or "") .. " " .. (is_json and text or "")
end

---@return table<number, string>? # the numerals of the event in hand that lose digits as doubles, by those doubles
local function list_rounded()
  local rounded
  for numeral in text_of_event():gmatch(LONG_NUMERAL) do
    local number = tonumber(numeral)
    if number and number < math.huge and significant_digits(numeral) ~= significant_digits(encoder.encode(number)) then
      rounded = rounded or {}
      rounded[number] = numeral
    end
  end
  return rounded
end

---Raises if a parameter is a long decimal of the event in hand that has lost digits, and its type could hold them.
---@param what string
---@param given eddy.PostgresArguments which have been encoded, so they have no cycle
---@param wanted eddy.PostgresType[]
return function(what, given, wanted)
  local rounded = shape.has_spellings and given.n > 0 and list_rounded()
  if not rounded then return end
  for index = 1, given.n do
    local numeral = not wanted[index].is_float and find_rounded(given[index], rounded)
    if numeral then
      local text = "%s: $%d would round the event's %s. To keep its digits, read it with "
        .. "eddy.field(path, { digits = true }); to round it, write $%d::float8"
      errors.raise("invalid", text, what, index, numeral, index)
    end
  end
end
