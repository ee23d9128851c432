-- The last stretch of a loop: a finished slice's results and failures are stored, and then its events are settled.
--
--   deliver ──> the sinks of `to` and `failed` ──> stored, and synced for a durable input ──> Input:settle
local contract = require "eddy.stream.contract"
local future = require "eddy.runtime.future"
local hooks = require "eddy.loop.hooks"
local lifecycle = require "eddy.runtime.lifecycle"

---@class eddy.SliceDelivery
---@field unacknowledged integer events that wait for a store
---@field released integer events that a shutdown has cut short
---@field private loop eddy.Loop
---@field private awaited_round integer|false the round of the sink that a durable slice last began to wait for
local Delivery = {}
Delivery.__index = Delivery

Delivery.MOST_UNACKNOWLEDGED = 65536
local NONE = {}

---@param loop eddy.Loop
---@return eddy.SliceDelivery
function Delivery.new(loop)
  return setmetatable({ loop = loop, unacknowledged = 0, released = 0, awaited_round = false }, Delivery)
end

---@param slice eddy.Slice
---@return integer[] # the indexes of its events that have failed, in order
local function failed_indexes(slice)
  if not slice.errors then return NONE end
  local indexes = {}
  for index in next, slice.errors do
    indexes[#indexes + 1] = index
  end
  if indexes[2] then table.sort(indexes) end
  return indexes
end

---@param slice eddy.Slice
local function announce_outcome(slice)
  if slice.on_outcome then
    slice.on_outcome(slice.is_lost and lifecycle.cancellation() or slice:error_of(slice.first))
  end
end

---@param slice eddy.Slice
local function settle(slice)
  local first, limit, reply = slice.first, slice.first + slice.count, slice.reply
  if slice.is_lost then return slice:settle(first, slice.count, "released") end
  for _, index in ipairs(failed_indexes(slice)) do
    if index > first then slice:settle(first, index - first, "done") end
    slice:settle(index, 1, slice.outcomes[index], slice.errors[index])
    first = index + 1
  end
  if first < limit then slice:settle(first, limit - first, "done", reply) end
end

---@param awaited eddy.Future|false
---@param slice eddy.Slice
local function acknowledge(awaited, slice)
  if awaited and select(2, future.outcome(awaited)) then slice.is_lost = true end
  local self = slice.plan.loop.delivery
  local was_full = self.unacknowledged >= Delivery.MOST_UNACKNOWLEDGED
  self.unacknowledged = self.unacknowledged - slice.count
  settle(slice)
  if was_full then slice.plan.loop:wake() end
end

---@param slice eddy.Slice
---@param store_error? eddy.Error
local function on_stored(slice, store_error)
  slice.unstored, slice.is_lost = slice.unstored - 1, slice.is_lost or store_error and true
  if slice.unstored > 0 then return end
  announce_outcome(slice)
  if slice.awaited then return future.watch(slice.awaited, acknowledge, slice) end
  acknowledge(false, slice)
end

---@param slice eddy.Slice
---@param index integer
---@return eddy.FailureRecord
local function record_of(slice, index)
  local batch = slice.batch
  local record = { source = batch.source, id = batch:id(index), attempts = slice.attempt, raw = batch:raw(index) }
  if batch.events[index].is_broken then return record end
  record.each = batch.each
  local is_built, event = pcall(batch.original, batch, index)
  if is_built then record.event = event == nil and require("eddy.json").null or event end
  return record
end

---@param sink eddy.Sink
---@param slice eddy.Slice
---@param index integer
---@param size? integer of the record, which is the last in the sink's buffer
local function await_record(sink, slice, index, size)
  local batch = slice.batch
  slice.unstored = slice.unstored + 1
  sink:when_stored(contract.is_durable(batch.input), function(_, store_error, refusal)
    if refusal then
      lifecycle.fail(slice.plan.loop.what .. ": the failure of " .. batch:place(index) .. " was not stored", refusal)
      slice.outcomes[index] = "poisoned"
    end
    on_stored(slice, store_error)
  end, slice, size)
end

---@package
---@param slice eddy.Slice
---@param index integer
function Delivery:store_failure(slice, index)
  local loop, batch, err = self.loop, slice.batch, slice.errors[index]
  slice.outcomes = slice.outcomes or {}
  if lifecycle.caused(err) then
    slice.outcomes[index], self.released = "released", self.released + 1
    return
  end
  local has_record, record = false, nil
  if loop.outlets:failures(batch) then
    has_record, record = pcall(record_of, slice, index)
  end
  local place = batch:place(index)
  if hooks.failed.notify then hooks.failed.notify(loop, place, err, record_of, slice, index) end
  local sink, size = loop.outlets:record_failure(place, err, has_record and record or nil, batch, batch.record_raw)
  slice.outcomes[index] = sink and "failed" or "poisoned"
  if sink and (batch.input.settles or sink.may_refuse) then await_record(sink, slice, index, size) end
end

---@param slice eddy.Slice
---@param store_error? eddy.Error
---@param refusal? eddy.Error the first; without `refusals`, the slice has one event
---@param refusals? eddy.Refusal[] with offsets in the slice's results
local function on_results_stored(slice, store_error, refusal, refusals)
  local self = slice.plan.loop.delivery
  if store_error and slice.plan.may_be_refused and not slice.errors then self.released = self.released + slice.count end
  if refusal and not store_error and not slice.errors then
    for _, each in ipairs(refusals or { { offset = 0, err = refusal } }) do
      slice:fail(slice:event_at(each.offset), each.err)
    end
    for _, index in ipairs(failed_indexes(slice)) do
      self:store_failure(slice, index)
    end
  end
  on_stored(slice, store_error)
end

---@private
---@param slice eddy.Slice
---@return boolean
function Delivery:must_await_results(slice)
  local input, round = slice.batch.input, slice.plan.sink.round
  if not contract.is_durable(input) then
    return slice.has_results and (input.settles ~= nil or slice.plan.may_be_refused)
  end
  -- One with no results keeps its place behind the others, since an unbroken range is cheap to acknowledge.
  if slice.has_results then self.awaited_round = round end
  return self.awaited_round == round
end

---@param slice eddy.Slice one that is complete, and whose turn has come
function Delivery:deliver(slice)
  local loop, input, sink = self.loop, slice.batch.input, slice.plan.sink
  if hooks.finished.notify then hooks.finished.notify(loop, slice) end
  loop.meter:count_results(slice.result_count)
  loop.meter:time(slice.began_ms, slice.count)
  slice.is_lost = input.is_revoked
  if slice.is_lost then
    announce_outcome(slice)
    return settle(slice)
  end
  local size = slice.lines and #slice.lines or 0
  local tap, is_read = slice.plan.tap, false
  if size > 0 then
    is_read = tap and tap:add(slice, slice.plan:without_routes(slice.lines:tostring()), on_results_stored)
    if input.settles == "reply" then slice.reply = slice.plan:without_routes(slice.lines:tostring()) end
    sink.buffer:put(slice.lines)
    slice.has_results = true
  end
  slice:drop_lines()
  if slice.has_results then sink:flush() end
  if slice.delay_ms then return slice:settle(slice.first, 1, "deferred", slice.delay_ms) end
  slice.unstored, self.unacknowledged = is_read and 2 or 1, self.unacknowledged + slice.count
  if self:must_await_results(slice) then
    slice.unstored = slice.unstored + 1
    sink:when_stored(contract.is_durable(input), on_results_stored, slice, size)
  end
  for _, index in ipairs(failed_indexes(slice)) do
    self:store_failure(slice, index)
  end
  on_stored(slice)
end

---An attempt has failed, and another will follow.
---@param batch eddy.Batch
---@param index integer
---@param attempt integer
---@param err eddy.Error
function Delivery:report_retry(batch, index, attempt, err)
  self.loop.meter:count_retry()
  self.loop.outlets:report(
    ("%s failed attempt %d, and will be tried again"):format(batch:place(index), attempt),
    err,
    "warn"
  )
end

return Delivery
