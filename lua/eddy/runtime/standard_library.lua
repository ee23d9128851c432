-- Lua's own clock and random numbers: unpredictable on the real clock, and repeatable on the virtual one.
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local ffi = require "ffi"

local standard_library = {}

local function seed_afresh()
  ffi.cdef "int getentropy(void *to, size_t size);"
  local bits = ffi.new "uint64_t[1]"
  assert(ffi.C.getentropy(bits, 8) == 0, "the system gave no random bytes")
  math.randomseed(tonumber(bits[0]) --[[@as integer]])
end

local function follow_virtual_clock()
  local time, date = os.time, os.date
  local function now() return math.floor(clock.now() / 1000) end
  rawset(os, "time", function(fields) return fields == nil and now() or time(fields) end)
  rawset(os, "date", function(format, seconds) return date(format, seconds or now()) end)
end

---LuaJIT starts every state with the same seed, which is kept for the virtual clock.
function standard_library.install()
  if cell.is_virtual then
    follow_virtual_clock()
  else
    seed_afresh()
  end
end

return standard_library
