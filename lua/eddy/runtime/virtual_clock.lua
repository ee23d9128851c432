-- The backend of eddy.runtime.clock whose time starts at 0 and jumps to the next timer, so that a run repeats exactly.
local cell = require "eddy.runtime.cell"
local C = require("eddy.base.host").bind "base/clock"

local started_epoch_ms, zero_ms = math.floor(C.clock_epoch_ms()), 0

local function now() return C.cell_time_ms(cell.handle) - zero_ms end

local function make_library_repeatable()
  local time, date = os.time, os.date
  local function now_seconds() return math.floor(now() / 1000) end
  rawset(os, "time", function(fields) return fields == nil and now_seconds() or time(fields) end)
  rawset(os, "date", function(format, seconds) return date(format, seconds or now_seconds()) end)
  rawset(_G, "pairs", require "eddy.base.sorted_pairs")
end

---@type eddy.ClockBackend
return {
  now = now,
  epoch = function() return started_epoch_ms + now() end,
  from_epoch = function(epoch_ms) return math.max(epoch_ms - started_epoch_ms, 0) end,
  outside = function() return math.huge end,
  idle_pause_ms = 2000,
  first_jitter = 0,
  install = make_library_repeatable,
  restart = function() zero_ms = C.cell_time_ms(cell.handle) end,
}
