-- Hashes that are the same in every cell, process and run. Stored data depends on them.
local ffi = require "ffi"
local integer_text = require "eddy.base.integer_text"
local C = require("eddy.base.host").bind "base/hash"

local hash = {}

---@param text string
---@return any # an unsigned 64-bit integer
function hash.of_text(text) return C.hash_bytes(text, #text) end

local number = ffi.new "double[1]"

---Which of `count` places a key belongs to, from 0.
---@param key string|number|boolean|ffi.cdata* as `field.check_key` gives it
---@param count integer
---@return integer
function hash.place_of(key, count)
  if type(key) ~= "number" then
    return tonumber(hash.of_text(integer_text.literal(key) or tostring(key)) % count) --[[@as integer]]
  end
  -- -0 and 0 are one table key, so they must be the same bytes.
  number[0] = key == 0 and 0 or key
  return tonumber(C.hash_bytes(number, 8) % count) --[[@as integer]]
end

return hash
