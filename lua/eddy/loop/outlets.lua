-- A loop's ties to its destinations: where results go, and the records of failures.
local destination = require "eddy.stream.destinations"
local errors = require "eddy.base.errors"
local hooks = require "eddy.loop.hooks"
local lifecycle = require "eddy.runtime.lifecycle"

---@class eddy.Outlets: eddy.SinkUser
---@field private loop eddy.Loop
---@field sinks table<string, eddy.Sink> by the destination's name
---@field private poison table<string, eddy.Target> sources' own places for failures, by address
---@field private other_awaited eddy.Sink|false the sink of the latest failure, or one that a reload has left
---@field private latest? eddy.Sink the one for results
---@field private routed table<eddy.Sink, true> those of its `routes`
---@field private took_results table<eddy.Sink, true>
---@field private refusal_count integer of results that belong to no event
local Outlets = {}
Outlets.__index = Outlets

---@param loop eddy.Loop
---@return eddy.Outlets
function Outlets.new(loop)
  return setmetatable(
    { loop = loop, sinks = {}, poison = {}, other_awaited = false, routed = {}, took_results = {}, refusal_count = 0 },
    Outlets
  )
end

---@private
---@param target eddy.Target
---@return eddy.Sink
function Outlets:connect(target)
  if self.sinks[target.name] then return self.sinks[target.name] end
  local sink = destination.keep_open(target)
  sink:add_user(self)
  self.sinks[target.name] = sink
  return sink
end

function Outlets:on_room()
  self.loop:wake()
  if self.loop.operator then self.loop.operator:on_room() end
end

---For a loop that a reload has removed, once it has no events left.
function Outlets:disconnect()
  for _, sink in pairs(self.sinks) do
    sink:remove_user(self)
  end
end

---@private
---@param target eddy.Target
---@return eddy.Sink
function Outlets:connect_for_results(target)
  local sink = self:connect(target)
  sink:give_refusals_to(function(refusal) self:record_refusal(refusal, sink) end)
  return sink
end

---@param options eddy.LoopSettings
---@return eddy.Sink
function Outlets:results(options)
  local sink, former = self:connect_for_results(options.to), self.latest
  self.latest, self.took_results[sink] = sink, true
  -- If its results are to move here, they go before those of later events.
  if former and former ~= sink and former.destination.outage then
    self.other_awaited = former
    former.destination.outage:hurry()
  end
  if not options.route then return sink end
  local sinks = { [0] = sink }
  for number, route in ipairs(options.routes) do
    sinks[number] = self:connect_for_results(route.target)
    self.routed[sinks[number]] = true
  end
  return require("eddy.loop.routes").sink(sinks)
end

---@param sink eddy.Sink
---@return eddy.Sink? # the one that a reload has put in its place
function Outlets:successor_of(sink)
  local failed = self:failures()
  if sink == self.latest or sink == failed or self.routed[sink] then return nil end
  if self.took_results[sink] then return self.latest end
  return failed
end

---@param input? { defaults?: table } the input of the failed event, which may have a place for failures of its own
---@return eddy.Sink?
function Outlets:failures(input)
  local target = self.loop.plan.options.failed
  local address = input and input.defaults and input.defaults.failed
  if not target and address then
    target = self.poison[address] or destination.resolve(address)
    self.poison[address] = target
  end
  return target and self:connect(target)
end

---@return boolean
function Outlets:are_full()
  local plan = self.loop.plan
  return plan.sink:is_full() or self.other_awaited and self.other_awaited:is_full() or plan.tap and plan.tap:is_full()
end

---Raises, and appends nothing, if the memory limit leaves no room.
---@param buffer string.buffer
---@param record table
---@param err eddy.Error
---@param keeps_raw? boolean
---@return integer size
local function put_record(buffer, record, err, keeps_raw)
  local text = require "eddy.stream.failure_record"(record, err, keeps_raw)
  buffer:reserve(#text + 1)
  buffer:put(text, "\n")
  return #text + 1
end

---@param subject string
---@param err eddy.Error
---@param level "warn"|"error"
function Outlets:report(subject, err, level)
  if not self.loop.plan.options.is_quiet then
    require("eddy.runtime.report").error(self.loop.what .. ": " .. subject, err, level)
  end
end

---Logs a failure and writes its record to `failed`. With no such address, the exit status becomes 1.
---@param place string such as "line 3 of orders.jsonl"
---@param err eddy.Error
---@param record? table see `eddy.stream.failure_record`; nil if none is needed, or there was no room for it
---@param input? { defaults?: table }
---@param keeps_raw? boolean
---@return eddy.Sink? sink the one that it went to
---@return integer? size of the record there
function Outlets:record_failure(place, err, record, input, keeps_raw)
  local sink = self:failures(input)
  self.loop.meter:count_failure()
  self:report(place .. " failed", err, sink and "warn" or "error")
  if not sink then return lifecycle.mark_failed() end
  local is_put, size = false, nil
  if record then
    is_put, size = pcall(put_record, sink.buffer, record, err, keeps_raw)
  end
  if not is_put then
    local cause = errors.bare("memory", "no room under --memory-limit for its record")
    return lifecycle.fail(self.loop.what .. ": the failure of " .. place .. " was not stored", cause)
  end
  sink:flush()
  self.other_awaited = sink
  return sink, size
end

---For a result that belongs to no event any more, such as a rule's.
---@private
---@param refusal eddy.Refusal
---@param sink eddy.Sink the one that refused it
function Outlets:record_refusal(refusal, sink)
  local loop, source = self.loop, self.loop.inlet:first_with_poison()
  -- The record of a refused record would be refused in its turn.
  if self:failures(source) == sink then return lifecycle.fail(loop.what .. ": a result failed", refusal.err) end
  self.refusal_count = self.refusal_count + 1
  local record = { source = loop.name, attempts = 1, raw = refusal.line }
  if hooks.failed.notify then hooks.failed.notify(loop, "a result", refusal.err, function() return record end) end
  self:record_failure("a result", refusal.err, record, source)
end

---@private
---@param callback fun(err?: eddy.Error)
function Outlets:sync_all(callback)
  local unsynced, first_error = 0, nil
  local function on_synced(_, err)
    unsynced, first_error = unsynced - 1, first_error or err
    if unsynced == 0 then callback(first_error) end
  end
  for _, sink in pairs(self.sinks) do
    unsynced = unsynced + 1
    sink:when_stored(true, on_synced, self)
  end
end

---Calls back once all that has been written is stored and synced, with the records of any results that were refused.
---@param callback fun(err?: eddy.Error)
function Outlets:when_synced(callback)
  local earlier_count = self.refusal_count
  self:sync_all(function(err)
    if err or self.refusal_count == earlier_count then return callback(err) end
    self:sync_all(callback)
  end)
end

return Outlets
