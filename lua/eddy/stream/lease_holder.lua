-- Holds the leases of a remote queue's messages, from their fetch until the queue has their outcome. It runs on the
-- service cell, which loads no app, so a script that computes delays no renewal.
--
-- Renewals and outcomes each go to the queue in rounds. A message is never in both at once, since a change to it may
-- need the receipt that the last change gave.
local GroupCommit = require "eddy.runtime.group_commit"
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local guard = require "eddy.runtime.guard"
local mail = require "eddy.runtime.mail"
local service = require "eddy.runtime.service"

-- As fractions of a lease: how often the leases are looked at, and how old one must be to be renewed.
local CHECK_EVERY, RENEW_AFTER = 1 / 8, 1 / 4

---@class eddy.LeasedMessage
---@field id any
---@field position? number never the same for two messages; default: a hash of the id
---@field text string
---@field deliveries integer as the queue counts them, this one included
---@field excused? integer how many of the earlier ones may never have reached a consumer
---@field received? number epoch milliseconds
---@field details? any for `eddy.event()`
---@field handle any what the client needs to change the message; replaced if it is delivered again while it is held
---@field interrupted? boolean set on the main cell

---@class eddy.Lease: eddy.LeasedMessage
---@field outcome? eddy.LeaseOutcome
---@field delay_ms number
---@field renewed_at number
---@field is_busy? boolean it is in a round

---What a connector provides, on the service cell. Each method but `close` waits out an outage, and may raise.
---@class eddy.LeaseClient
---@field name string
---@field lease_ms number
---@field receive fun(self: any, count: integer, on_delay: fun()): eddy.LeasedMessage[], boolean and whether it has more
---@field is_empty? fun(self: any, on_delay: fun()): boolean whether it has no message in any state
---@field renew fun(self: any, leases: eddy.Lease[])
---@field settle fun(self: any, leases: eddy.Lease[])
---@field close? fun(self: any)

---@class eddy.LeaseHolder
---@field private tell eddy.Tell its broker
---@field private client eddy.LeaseClient
---@field private drains boolean
---@field private leases table<any, eddy.Lease> by id
---@field private settled eddy.Lease[] those whose outcome is yet to be sent
---@field private is_fetching boolean
---@field private alarm eddy.Alarm|false
---@field private renewals eddy.GroupCommit
---@field private outcomes eddy.GroupCommit
local Holder = {}
Holder.__index = Holder

---@param tell eddy.Tell
---@param queue { client: string, settings: table, drains: boolean }
---@return eddy.LeaseHolder
function Holder.new(tell, queue)
  local client = require(queue.client).new(queue.settings)
  local self = setmetatable({ tell = tell, client = client, drains = queue.drains, leases = {}, settled = {} }, Holder)
  self.renewals, self.outcomes = GroupCommit.new(self.renew, self), GroupCommit.new(self.send_outcomes, self)
  return self
end

---@private
function Holder:plan_renewal()
  if self.alarm or next(self.leases) == nil then return end
  self.alarm = clock.alarm(self.client.lease_ms * CHECK_EVERY, function()
    self.alarm = false
    self.renewals:request()
  end, nil, true)
end

---@private
function Holder:renew()
  local due, now = {}, clock.steady()
  for _, lease in pairs(self.leases) do
    if not lease.is_busy and now - lease.renewed_at >= self.client.lease_ms * RENEW_AFTER then
      due[#due + 1], lease.is_busy, lease.renewed_at = lease, true, now
    end
  end
  if #due > 0 then
    guard.call_vital(self.client.name .. ": leases cannot be renewed", self.client.renew, self.client, due)
  end
  for _, lease in ipairs(due) do
    lease.is_busy = false
  end
  self:plan_renewal()
  self.outcomes:request()
end

---@private
function Holder:send_outcomes()
  local leases = self.settled
  for _, lease in ipairs(leases) do
    -- A fetch in progress would bring a released message straight back, and the queue would count that delivery.
    if lease.is_busy or self.is_fetching and lease.outcome == "released" then return end
  end
  if #leases == 0 then return end
  self.settled = {}
  for _, lease in ipairs(leases) do
    lease.is_busy = true
  end
  guard.call_vital(self.client.name .. ": messages cannot be settled", self.client.settle, self.client, leases)
  for _, lease in ipairs(leases) do
    if self.leases[lease.id] == lease then self.leases[lease.id] = nil end
  end
  self.tell("confirm", #leases)
end

---@private
---@param count integer
function Holder:receive(count)
  local function on_delay() self.tell "delayed" end
  local messages, more = self.client:receive(count, on_delay)
  local fresh, now = {}, clock.steady()
  for _, message in ipairs(messages) do
    ---@cast message eddy.Lease
    local held = self.leases[message.id]
    -- A message that is in hand comes again if its lease ran out during an outage.
    if held and held.outcome ~= "released" and held.outcome ~= "deferred" then
      held.handle, held.renewed_at = message.handle, now
    else
      self.leases[message.id], message.renewed_at = message, now
      fresh[#fresh + 1] = {
        id = message.id,
        position = message.position,
        text = message.text,
        deliveries = message.deliveries,
        excused = message.excused,
        received = message.received,
        details = message.details,
      }
    end
  end
  self:plan_renewal()
  self.tell("fetched", fresh, more, self.drains and next(self.leases) == nil and self.client:is_empty(on_delay))
end

---@param count integer
function Holder:fetch(count)
  self.is_fetching = true
  service.work(function()
    local ok, err = xpcall(self.receive, errors.capture, self, count)
    self.is_fetching = false
    self.outcomes:request()
    if not ok then self.tell("fail", mail.portable(errors.capture(err))) end
  end)
end

---@param ids any[]
---@param outcome eddy.LeaseOutcome
---@param delay_ms? number
function Holder:settle(ids, outcome, delay_ms)
  for _, id in ipairs(ids) do
    local lease = self.leases[id]
    self.settled[#self.settled + 1], lease.outcome, lease.delay_ms = lease, outcome, delay_ms or 0
  end
  self.outcomes:request()
end

function Holder:close()
  if self.alarm then clock.clear(self.alarm) end
  if self.client.close then self.client:close() end
end

return Holder
