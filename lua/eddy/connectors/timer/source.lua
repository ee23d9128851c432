-- `source.timer`. Ticks that pass while the loop is busy or stopped count as one.
local ValueInput = require "eddy.stream.value_input"
local clock = require "eddy.runtime.clock"
local contract = require "eddy.stream.contract"
local options = require "eddy.base.options"

local timer = {}

---@param interval_ms number
---@param intake eddy.Intake
---@return eddy.Reader
local function open(interval_ms, intake)
  local count = 0
  ---@type number?, eddy.Alarm?
  local due, alarm

  local function ring()
    alarm = nil
    intake.wake()
  end

  local function pause()
    if alarm then clock.clear(alarm) end
    due, alarm = nil, nil
  end

  local function next_values()
    due = due or clock.steady() + interval_ms
    if clock.steady() < due then
      alarm = alarm or clock.alarm_at(due, ring)
      return contract.EMPTY
    end
    due, count = clock.next_tick(due, interval_ms), count + 1
    return { { time = clock.now(), count = count } }
  end

  return ValueInput.new("timer", next_values, { live = true, pause = pause, close = pause }):open(intake)
end

---@param interval eddy.Duration
---@return eddy.Source
function timer.new(interval)
  local interval_ms = options.argument("source.timer: the interval", options.interval, interval)
  return contract.source {
    name = "timer",
    live = true,
    open = function(_, intake) return open(interval_ms, intake) end,
  }
end

return timer
