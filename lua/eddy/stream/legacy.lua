-- Adapts a source that still gives one event at a time, with an origin and a ticket, to batches of one.
local Batch = require "eddy.stream.batch"
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local message = require "eddy.value.message"
local C = require("eddy.base.host").bind()

local function settle(input, batch, _, _, outcome, detail)
  local origin, ticket = input.origin, batch.payload
  if outcome == "done" and detail then origin:take_results(ticket, detail) end
  if outcome == "done" then return origin:ack(ticket) end
  origin[({ failed = "ack", poisoned = "nack", deferred = "defer", released = "release" })[outcome]](
    origin,
    ticket,
    detail
  )
end

local function note(input, batch, _, _, progress)
  if progress == "retried" and input.origin.retry then input.origin:retry(batch.payload) end
  if progress == "ended" and input.origin.on_ended then input.origin:on_ended() end
end

local function mark(batch) return batch.input.origin:mark(batch.payload) end

local Revocable = {}
function Revocable.__index(input, name) return name == "is_revoked" and input.origin:is_revoked(input.ticket) or nil end

local function batch_of(status, event, origin, ticket)
  local info, handle = origin:describe(ticket), C.batch_new()
  local settles = origin.defer and "lease" or origin.durable and "offset" or "reply"
  local input =
    { name = info.source, origin = origin, ticket = ticket, settles = settles, settle = settle, note = note }
  input.defaults, input.partition, input.live = origin.defaults, origin.partition, true
  local is_broken = status == contract.BROKEN
  local packed = message.to_string(is_broken and errors.capture(event).message or not is_broken and event)
  local added = C.batch_append(handle, info.raw, #info.raw, packed, #packed)
  added.is_broken, added.line = is_broken, tonumber(info.id) or 0
  added.position = origin.mark and origin:mark(ticket) or 0
  return Batch.new(setmetatable(input, origin.is_revoked and Revocable or nil), handle, {
    unit = origin.unit,
    ids = type(info.id) ~= "number" and { info.id } or nil,
    attempt = origin.attempt and origin:attempt(ticket),
    spent = origin.spent and origin:spent(ticket) or nil,
    runs_alone = origin.runs_alone,
    series = origin.series,
    record_raw = tostring(info.source):find "^queue:" ~= nil,
    mark = origin.mark and mark,
    payload = ticket,
  })
end

return function(feed, name)
  local batch
  local function poll()
    if batch and batch.taken == 0 then return contract.READY, batch, 1 end
    local status, event, origin, ticket = feed:poll()
    if not origin then return status end
    batch = batch_of(status, event, origin, ticket)
    return contract.READY, batch, 1
  end
  return { name = name, poll = poll, live = true }
end
