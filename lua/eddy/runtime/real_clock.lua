-- The backend of eddy.runtime.clock that follows the system's time.
local ffi = require "ffi"
local C = require("eddy.base.host").bind "base/clock"

local floor = math.floor

local function now() return floor(C.clock_epoch_ms()) end

---LuaJIT starts every state with the same seed.
local function seed_afresh()
  ffi.cdef "int getentropy(void *to, size_t size);"
  local bits = ffi.new "uint64_t[1]"
  assert(ffi.C.getentropy(bits, 8) == 0, "the system gave no random bytes")
  math.randomseed(tonumber(bits[0]) --[[@as integer]])
end

---@type eddy.ClockBackend
return {
  now = now,
  epoch = now,
  from_epoch = function(epoch_ms) return epoch_ms end,
  outside = now,
  idle_pause_ms = 0,
  first_jitter = C.clock_monotonic_ms() % 1,
  install = seed_afresh,
}
