-- All that an operator may do with its loop. None of these methods waits.
local callbacks = require "eddy.loop.callbacks"
local fiber = require "eddy.runtime.fiber"
local hooks = require "eddy.loop.hooks"

---@class eddy.OperatorPort
---@field name string the loop's
---@field what string names the loop in messages
---@field private loop eddy.Loop
local Port = {}
Port.__index = Port

---@param loop eddy.Loop
---@return eddy.OperatorPort
function Port.new(loop) return setmetatable({ loop = loop, name = loop.name, what = loop.what }, Port) end

---@return eddy.LoopSettings # as the latest reload has left them
function Port:options() return self.loop.plan.options end

---Raises, and writes nothing, if the value is not JSON.
---@param value any
function Port:write(value)
  local plan = self.loop.plan
  plan.put_result(plan.sink.buffer, value)
  plan.sink:flush()
  self.loop.meter:count_results(1)
end

local scratch = require("string.buffer").new()

---Raises if the value is not JSON.
---@param value any
---@return string # for `write_lines`
function Port:encode(value)
  self.loop.plan.put_result(scratch:reset(), value)
  return scratch:get()
end

---@param partition integer|false
---@return eddy.OperatorTap|false # false if no loop reads this one
function Port:tap_for(partition) return self.loop.plan.tap and self.loop.plan.tap:of_operators(partition) end

---@param lines string|string.buffer as for `write_lines`
---@return string|false # the same as other loops read them, if any does
function Port:for_readers(lines) return self.loop.plan.tap and self.loop.plan:without_routes(tostring(lines)) end

---@param lines string|string.buffer what the loop's `plan.put_result` has written, on any cell
---@param count integer
function Port:write_lines(lines, count)
  local sink = self.loop.plan.sink
  sink.buffer:put(lines)
  sink:flush()
  self.loop.meter:count_results(count)
end

---Whether the destinations can take no more for now. The operator's `on_room` is called when they can.
---@return boolean
function Port:is_full() return self.loop.outlets:are_full() end

---For a failure that belongs to no slice in hand, such as that of a rule's instance.
---@param place string such as "line 3 of orders.jsonl"
---@param err eddy.Error
---@param record eddy.FailureRecord
---@param input { defaults?: table } may have a place for failures of its own
---@param event any as the operator had it
function Port:fail(place, err, record, input, event)
  local plan = self.loop.plan
  if hooks.failed.notify then hooks.failed.notify(self.loop, place, err, function() return record end) end
  self.loop.outlets:record_failure(place, err, record, input)
  if plan.options.on_failure then fiber.spawn(function() callbacks.call(plan, err, event) end) end
end

---Calls back once all that has been written, results and failures, is stored and synced.
---@param callback fun(err?: eddy.Error)
function Port:when_synced(callback) self.loop.outlets:when_synced(callback) end

---The loop takes no events until the function that this gives is called.
---@return fun() release
function Port:hold_intake()
  local loop = self.loop
  loop.intake_holds = loop.intake_holds + 1
  return function()
    loop.intake_holds = loop.intake_holds - 1
    loop:wake()
  end
end

function Port:wake() self.loop:wake() end

return Port
