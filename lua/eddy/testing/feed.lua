-- `testing.feed`: a real loop between a list and two destinations in memory.
local Keepalive = require "eddy.runtime.keepalive"
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local destination = require "eddy.stream.destinations"
local errors = require "eddy.base.errors"
local idle = require "eddy.testing.idle"
local json = require "eddy.json"
local lifecycle = require "eddy.runtime.lifecycle"
local source = require "eddy.source"
local wait = require "eddy.runtime.wait"
local C = require("eddy.base.host").bind()

local WHAT = "testing.feed"

local target_count = 0

---@param values any[] gains each that is stored
---@return eddy.Target
local function collecting_in(values)
  target_count = target_count + 1
  local function store(_, buffer)
    for line in buffer:get():gmatch "[^\n]+" do
      local value = json.decode(line)
      values[#values + 1] = value == nil and json.null or value
    end
  end
  return destination.target { name = "test " .. target_count, open = function() return { store = store } end }
end

local function let_time_pass()
  local delay_ms = C.cell_next_timer_ms(cell.handle) - clock.steady()
  if delay_ms < math.huge then return wait.sleep(delay_ms, WHAT) end
  if not lifecycle.run_hooks "unstick" then errors.raise("deadlock", "%s waits for what can never happen", WHAT) end
end

---@param script any
---@param events any[]
---@param given table
---@return any[] results
---@return eddy.TestFailure[] failures
return function(script, events, given)
  local results, failures = json.array(), json.array()
  local options = { script = script, from = source.list(events) }
  options.to, options.failed = collecting_in(results), collecting_in(failures)
  for name, value in pairs(given) do
    options[name] = value
  end
  -- Scripts, call-outs and writes in progress all count here.
  local work_before = Keepalive.count_held "work"
  local loop = require("eddy.loop").declare("feed", options, true)
  idle.await(WHAT)
  while loop:has_source() or Keepalive.count_held "work" > work_before do
    let_time_pass()
    idle.await(WHAT)
  end
  for _, failure in ipairs(failures) do
    failure.kind, failure.message = failure.error.kind, failure.error.message
  end
  return results, failures
end
