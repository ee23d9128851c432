-- A lookup that follows a live source serves the rest of the app, so it must not keep the process alive by itself.
-- Once no loop runs, the readings pause for a moment now and then. If nothing else is left, the run ends then.
local Keepalive = require "eddy.runtime.keepalive"
local clock = require "eddy.runtime.clock"
local declarations = require "eddy.runtime.declarations"

local CHECK_MS, PAUSE_MS = 200, 20

local standby = {}

---@type table<eddy.LookupReading, true>
local readings = {}
local is_checking = false
---How many services there were when a pause last showed that some are not the lookups'.
local count_with_others = -1

---@return boolean
local function any_loop_runs()
  for _, loop in pairs(declarations.all "loop") do
    if loop:is_started() and not loop:is_spent() then return true end
  end
  return false
end

---@param is_paused boolean
local function set_paused(is_paused)
  for reading in pairs(readings) do
    reading:set_paused(is_paused)
  end
end

local function check()
  is_checking = next(readings) ~= nil
  if not is_checking then return end
  clock.alarm(CHECK_MS, check, nil, true)
  local count = Keepalive.count_held "service"
  if count == count_with_others or any_loop_runs() then return end
  set_paused(true)
  if Keepalive.count_held "service" > 0 then count_with_others = count end
  clock.alarm(PAUSE_MS, set_paused, false, true)
end

---@param reading eddy.LookupReading
function standby.add(reading)
  readings[reading] = true
  if not is_checking then clock.alarm(CHECK_MS, check, nil, true) end
  is_checking = true
end

---@param reading eddy.LookupReading
function standby.remove(reading) readings[reading] = nil end

return standby
