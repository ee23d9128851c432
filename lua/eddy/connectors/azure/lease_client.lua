-- Fetches, renews and settles an Azure queue's messages for a lease holder. A lease's handle is its pop receipt.
local Queue = require "eddy.connectors.azure.queue"
local bytes = require "eddy.base.bytes"
local clock = require "eddy.runtime.clock"
local errors = require "eddy.base.errors"
local flow = require "eddy.flow"
local json = require "eddy.json"
local log = require "eddy.runtime.log"
local C = require("eddy.base.host").bind "value/time_text"

local FORBIDDEN = 403
-- Azure's times are in whole seconds, and its clock is not ours.
local SKEW_MS, MOST_DOUBTS = 60000, 1000

---@class eddy.AzureClient: eddy.LeaseClient
---@field private queue eddy.AzureQueue
---@field private poison eddy.AzureQueue
---@field private lease_s integer
---@field private back_at number when the last message that it has hidden is visible again
---@field private doubts number[] the epoch milliseconds of the fetches that may have taken effect without an answer
---@field private has_warned boolean
local Client = {}
Client.__index = Client

---@param settings { account: eddy.AzureAccount, name: string, poison: string, lease_ms: number }
---@return eddy.AzureClient
function Client.new(settings)
  return setmetatable({
    name = "azure:" .. settings.name,
    lease_ms = settings.lease_ms,
    lease_s = math.ceil(settings.lease_ms / 1000),
    queue = Queue.new(settings.account, settings.name),
    poison = Queue.new(settings.account, settings.poison),
    back_at = -math.huge,
    doubts = {},
  }, Client)
end

---No JSON text is also the base64 of one, so the two cannot be confused.
---@param body string
---@return string
local function decode(body)
  -- The base64 command and MIME encoders add line breaks.
  local decoded = not body:find '^%s*[{["]' and bytes.from_base64((body:gsub("[\r\n]", "")))
  if not decoded then return body end
  local is_plain = pcall(json.decode, body) and not pcall(json.decode, decoded) or not bytes.is_utf8(decoded)
  return is_plain and body or decoded
end

---Azure counts a fetch whose answer was lost as a delivery, though no script saw its messages.
---@private
---@param inserted_ms? number
---@return integer
function Client:count_doubts_since(inserted_ms)
  local count = 0
  for _, at_ms in ipairs(self.doubts) do
    count = count + (at_ms > (inserted_ms or 0) - SKEW_MS and 1 or 0)
  end
  return count
end

---@param count integer
---@param on_delay fun()
---@return eddy.LeasedMessage[] messages
---@return boolean more
function Client:receive(count, on_delay)
  local received = self.queue:receive(count, self.lease_s, function(may_have_acted)
    if #self.doubts == MOST_DOUBTS then table.remove(self.doubts, 1) end
    if may_have_acted then
      self.doubts[#self.doubts + 1], self.back_at = Queue.real_now(), clock.real() + self.lease_ms
    end
    on_delay()
  end)
  if not received and not self.has_warned then
    log.warn(self.name .. " does not exist; it counts as empty until it is made")
    self.has_warned = true
  end
  local messages = {}
  for index, fields in ipairs(received or {}) do
    local body, inserted = fields.MessageText or "", fields.InsertionTime or ""
    local inserted_ms = C.time_parse(inserted, #inserted, nil, 0)
    inserted_ms = inserted_ms == inserted_ms and inserted_ms or nil
    messages[index] = {
      id = fields.MessageId,
      text = decode(body),
      body = body,
      deliveries = tonumber(fields.DequeueCount),
      excused = self:count_doubts_since(inserted_ms),
      received = inserted_ms and math.min(inserted_ms, clock.now()),
      handle = fields.PopReceipt,
    }
  end
  return messages, #messages == count
end

---@param on_delay fun()
---@return boolean
function Client:is_empty(on_delay)
  local ok, count = pcall(self.queue.count, self.queue, on_delay)
  if ok then return count == 0 end
  -- A signature may allow processing and not reading. Then only this process's hidden messages are known.
  if rawget(errors.capture(count), "status") ~= FORBIDDEN then error(count, 0) end
  return clock.real() > self.back_at + 1000
end

---@private
---@param lease eddy.Lease
---@param hidden_s? integer nil deletes it
---@return boolean was_held
function Client:change(lease, hidden_s)
  local receipt = lease.handle
  local answer
  if hidden_s then
    answer = self.queue:hide(lease.id, receipt, hidden_s)
  else
    answer = self.queue:delete(lease.id, receipt) and receipt
  end
  -- A fetch may have brought a newer receipt meanwhile.
  if lease.handle ~= receipt then return answer and true or self:change(lease, hidden_s) end
  lease.handle = answer or receipt
  return answer and true or false
end

---@param leases eddy.Lease[]
function Client:renew(leases)
  flow.map(leases, function(lease) return self:change(lease, self.lease_s) end, Queue.MOST_REQUESTS)
end

---@param leases eddy.Lease[]
function Client:settle(leases)
  flow.map(leases, function(lease)
    local hidden_s = (lease.outcome == "released" or lease.outcome == "deferred") and math.ceil(lease.delay_ms / 1000)
      or nil
    if lease.outcome == "poisoned" then self.poison:send(rawget(lease, "body")) end
    if not self:change(lease, hidden_s) then
      log.warn(("%s: the lease of message %s was lost, so it may be delivered again"):format(self.name, lease.id))
    end
    if hidden_s then self.back_at = math.max(self.back_at, clock.real() + hidden_s * 1000) end
  end, Queue.MOST_REQUESTS)
end

return Client
