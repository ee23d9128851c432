-- A loop's ties to its destinations: where results go, and the records of failures.
local destination = require "eddy.stream.destinations"
local errors = require "eddy.base.errors"
local lifecycle = require "eddy.runtime.lifecycle"

---@class eddy.Outlets: eddy.OutboxUser
---@field is_quiet? boolean failures are expected, and not logged
---@field private loop eddy.Loop
---@field outboxes table<string, eddy.Outbox> by the destination's name
---@field private poison table<string, eddy.Target> sources' own places for failures, by address
---@field private pressed eddy.Outbox|false the one that the latest failure went to, or that a reload has left
---@field private latest? eddy.Outbox the one for results
---@field private took_results table<eddy.Outbox, true>
local Outlets = {}
Outlets.__index = Outlets

---@param loop eddy.Loop
---@return eddy.Outlets
function Outlets.new(loop)
  return setmetatable({ loop = loop, outboxes = {}, poison = {}, pressed = false, took_results = {} }, Outlets)
end

---@private
---@param target eddy.Target
---@return eddy.Outbox
function Outlets:connect(target)
  if self.outboxes[target.name] then return self.outboxes[target.name] end
  local outbox = destination.keep_open(target)
  outbox.users[#outbox.users + 1] = self
  self.outboxes[target.name] = outbox
  return outbox
end

function Outlets:on_room()
  self.loop:wake()
  if self.loop.rules then self.loop.rules:on_room() end
end

---For a loop that a reload has removed, once it has no events left.
function Outlets:disconnect()
  for _, outbox in pairs(self.outboxes) do
    for index = #outbox.users, 1, -1 do
      if outbox.users[index] == self then table.remove(outbox.users, index) end
    end
  end
end

---@param target eddy.Target
---@return eddy.Outbox
function Outlets:results(target)
  local outbox = self:connect(target)
  local former = self.latest
  outbox.on_refusal = function(refusal) self:record_refusal(refusal) end
  self.latest, self.took_results[outbox] = outbox, true
  -- If its results are to move here, they go before those of later events.
  if former and former ~= outbox and former.destination.outage then
    self.pressed = former
    former.destination.outage:hurry()
  end
  return outbox
end

---@param outbox eddy.Outbox
---@return eddy.Outbox? # the one that a reload has put in its place
function Outlets:heir_of(outbox)
  local failed = self:failures()
  if outbox == self.latest or outbox == failed then return nil end
  if self.took_results[outbox] then return self.latest end
  return failed
end

---@param origin? eddy.Origin the source of the failed event, which may have a place for failures of its own
---@return eddy.Outbox?
function Outlets:failures(origin)
  local target = self.loop.plan.options.failed
  local address = origin and origin.defaults and origin.defaults.failed
  if not target and address then
    target = self.poison[address] or destination.resolve(address)
    self.poison[address] = target
  end
  return target and self:connect(target)
end

---@return boolean
function Outlets:are_full() return self.loop.plan.outbox:is_full() or self.pressed and self.pressed:is_full() end

---Raises, and appends nothing, if the memory limit leaves no room.
---@param buffer string.buffer
---@param record table
---@param err eddy.Error
---@return integer size
local function put_record(buffer, record, err)
  local text = require "eddy.stream.failure_record"(record, err)
  buffer:reserve(#text + 1)
  buffer:put(text, "\n")
  return #text + 1
end

---Logs a failure and writes its record to `failed`. With no such address, the exit status becomes 1.
---@param place string such as "line 3 of orders.jsonl"
---@param err eddy.Error
---@param record? table see `eddy.stream.failure_record`; nil if none is needed, or there was no room for it
---@param origin? eddy.Origin
---@return eddy.Outbox? outbox the one that it went to
---@return integer? size of the record there
function Outlets:record_failure(place, err, record, origin)
  local outbox = self:failures(origin)
  self.loop.meter.failures[0] = self.loop.meter.failures[0] + 1
  if not self.is_quiet then
    require("eddy.runtime.report").error(
      self.loop.what .. ": " .. place .. " failed",
      err,
      outbox and "warn" or "error"
    )
  end
  if not outbox then return lifecycle.mark_failed() end
  local is_put, size = false, nil
  if record then
    is_put, size = pcall(put_record, outbox.buffer, record, err)
  end
  if not is_put then
    local cause = errors.bare("memory", "no room under --memory-limit for its record")
    return lifecycle.fail(self.loop.what .. ": the failure of " .. place .. " was not stored", cause)
  end
  outbox:flush()
  self.pressed = outbox
  return outbox, size
end

---For a result that belongs to no event any more, such as a rule's.
---@private
---@param refusal eddy.Refusal
function Outlets:record_refusal(refusal)
  local loop = self.loop
  if self:failures() == loop.plan.outbox then return lifecycle.fail(loop.what .. ": a result failed", refusal.err) end
  self:record_failure("a result", refusal.err, { source = loop.name, attempts = 1, raw = refusal.line })
end

return Outlets
