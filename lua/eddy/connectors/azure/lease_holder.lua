-- Holds the leases of Azure messages, from their fetch to their outcome. It runs on a cell of its own that loads no
-- app, so a script that computes delays no renewal.
--
-- Each change to a message needs the receipt that the last one gave, so one fiber at a time tends it.
local Queue = require "eddy.connectors.azure.queue"
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local guard = require "eddy.runtime.guard"
local log = require "eddy.runtime.log"
local mail = require "eddy.runtime.mail"
local work = require("eddy.runtime.service").work

local RENEWALS_A_LEASE, FORBIDDEN = 3, 403

---@class eddy.AzureLease
---@field keeper eddy.AzureKeeper
---@field id string
---@field receipt string
---@field text string
---@field outcome eddy.LeaseOutcome|false
---@field delay_ms number
---@field alarm eddy.Alarm|false
---@field is_tended boolean

---@class eddy.AzureKeeper
---@field tell eddy.Tell its broker
---@field name string
---@field queue eddy.AzureQueue
---@field poison eddy.AzureQueue
---@field lease_s integer
---@field drains boolean
---@field leases table<string, eddy.AzureLease> by message id
---@field back_at number when the last message that it deferred is due
---@field has_warned boolean
local Keeper = {}
Keeper.__index = Keeper

---@type fun(lease: eddy.AzureLease)
local tend_soon

---@param lease eddy.AzureLease
local function ring(lease)
  lease.alarm = false
  tend_soon(lease)
end

---@param lease eddy.AzureLease
local function plan_renewal(lease)
  if lease.alarm then clock.clear(lease.alarm) end
  lease.alarm = clock.alarm(lease.keeper.lease_s * 1000 / RENEWALS_A_LEASE, ring, lease, true)
end

---@param lease eddy.AzureLease
---@param outcome eddy.LeaseOutcome|false false renews it
---@return boolean was_held
local function change(lease, outcome)
  local self, receipt = lease.keeper, lease.receipt
  if outcome == "poisoned" then
    self.poison:send(lease.text)
    outcome, lease.outcome = "done", "done"
  end
  if outcome == "done" then return self.queue:delete(lease.id, receipt) end
  local hidden_s = outcome and math.ceil(lease.delay_ms / 1000) or self.lease_s
  local next_receipt = self.queue:hide(lease.id, receipt, hidden_s)
  if lease.receipt == receipt then lease.receipt = next_receipt or receipt end
  if outcome then self.back_at = math.max(self.back_at, clock.real() + hidden_s * 1000) end
  return next_receipt ~= nil
end

---@param lease eddy.AzureLease
local function tend(lease)
  local self = lease.keeper
  local outcome, ok, was_held
  repeat
    local receipt = lease.receipt
    outcome = lease.outcome
    ok, was_held =
      guard.call_vital(self.name .. ": message " .. lease.id .. " could not be updated", change, lease, outcome)
  -- A fetch may have brought a newer receipt meanwhile.
  until (outcome or not lease.outcome) and (not ok or was_held or lease.receipt == receipt)
  lease.is_tended = false
  if not outcome then return ok and was_held and plan_renewal(lease) end
  if not was_held then
    log.warn(("%s: the lease of message %s was lost, so it may be delivered again"):format(self.name, lease.id))
  end
  if lease.alarm then clock.clear(lease.alarm) end
  if self.leases[lease.id] == lease then self.leases[lease.id] = nil end
  self.tell("confirm", 1)
end

function tend_soon(lease)
  if lease.is_tended then return end
  lease.is_tended = true
  work(tend, lease)
end

---@param message table as the service gives it
---@return eddy.KeptMessage? # nil if it is in hand already, its lease having run out during an outage
function Keeper:hold(message)
  local id, text = message.MessageId, message.MessageText or ""
  local lease = self.leases[id]
  local is_new = not lease or lease.outcome == "released" or lease.outcome == "deferred"
  if is_new then
    lease = {
      keeper = self,
      id = id,
      text = text,
      receipt = "",
      outcome = false,
      delay_ms = 0,
      alarm = false,
      is_tended = false,
    }
  end
  self.leases[id], lease.receipt = lease, message.PopReceipt
  plan_renewal(lease)
  return is_new and { id = id, text = text, fetches = tonumber(message.DequeueCount) } or nil
end

---@param on_delay fun()
---@return boolean
function Keeper:is_empty(on_delay)
  if next(self.leases) then return false end
  local ok, count = pcall(self.queue.count, self.queue, on_delay)
  if ok then return count == 0 end
  -- A signature may allow processing and not reading. Then only its own hidden messages are known.
  if rawget(errors.capture(count), "status") ~= FORBIDDEN then error(count, 0) end
  return clock.real() > self.back_at + 1000
end

---@param count integer
function Keeper:receive(count)
  local function on_delay() self.tell("delayed") end
  local received, messages = self.queue:receive(count, self.lease_s, on_delay), {}
  if not received and not self.has_warned then
    log.warn(self.name .. " does not exist; it counts as empty until it is made")
    self.has_warned = true
  end
  for _, message in ipairs(received or {}) do
    messages[#messages + 1] = self:hold(message)
  end
  local empty = self.drains and #messages == 0 and self:is_empty(on_delay)
  self.tell("fetched", messages, #(received or {}) == count, empty)
end

---@param count integer
function Keeper:fetch(count)
  work(function() self:receive(count) end, nil, function(_, err) self.tell("fail", mail.portable(err)) end)
end

---@param id string
---@param outcome eddy.LeaseOutcome
---@param delay_ms? number
function Keeper:settle(id, outcome, delay_ms)
  local lease = self.leases[id]
  lease.outcome, lease.delay_ms = outcome, delay_ms or 0
  tend_soon(lease)
end

function Keeper.close() end

---@class eddy.AzureSettings
---@field account eddy.AzureAccount
---@field name string
---@field poison string
---@field lease_ms number
---@field drains boolean

---@param tell eddy.Tell
---@param settings eddy.AzureSettings
---@return eddy.AzureKeeper
function Keeper.new(tell, settings)
  return setmetatable({
    tell = tell,
    name = "azure:" .. settings.name,
    queue = Queue.new(settings.account, settings.name),
    poison = Queue.new(settings.account, settings.poison),
    lease_s = math.ceil(settings.lease_ms / 1000),
    drains = settings.drains,
    leases = {},
    back_at = -math.huge,
    has_warned = false,
  }, Keeper)
end

return Keeper
