-- The packed form, which comes from the store and from other processes. Any bytes are refused cleanly, or give a value
-- that travels on unchanged. This also gives the writers of JSON values that no JSON text does.
local errors = require "eddy.base.errors"
local expect = require "expect"
local ffi = require "ffi"
local json = require "eddy.json"
local message = require "eddy.value.message"
local native = require("eddy.value.codec").native

local buffer = require("string.buffer").new()

local seeds = {}
for index, value in ipairs {
  { 1, "two", true, false, json.null, 0 / 0, -1LL, 18446744073709551615ULL },
  { name = "x", [1] = 1, [2.5] = {}, [true] = json.array(), [{ 1 }] = "\255" },
  { [1] = "a", [3] = "c", ["3"] = "d" },
  json.decode '{"z":null,"a":{"b":[{"c":1}]},"é\\n":"text"}',
  rawset(json.decode '{"z":null,"y":1}', "z", 5),
  rawset(json.array { 1, 2 }, "n", 2),
  errors.bare("failed", ("long "):rep(60)),
} do
  seeds[index] = message.to_string(value)
end

---No writer makes such a layout. The reader does not spend time to refuse it, so it need only be harmless.
---@param value any
---@return boolean
local function repeats_a_key(value)
  if type(value) ~= "table" then return false end
  local seen = {}
  for _, key in ipairs(native.keys_of(getmetatable(value)) or {}) do
    if seen[key] then return true end
    seen[key] = true
  end
  for key, item in pairs(value) do
    if repeats_a_key(key) or repeats_a_key(item) then return true end
  end
  return false
end

return {
  seeds = seeds,
  check = function(input)
    -- A block of just this size, so that a read past its end is seen.
    local block = ffi.new("char[?]", #input)
    ffi.copy(block, input, #input)
    local ok, value = expect.clean(message.unpack, buffer:set(block, #input))
    if not ok then return end
    if repeats_a_key(value) then
      expect.clean(json.encode, value)
      return expect.clean(message.from_string, message.to_string(value))
    end
    local text = expect.travels(value)
    if text then json.decode(text) end
  end,
}
