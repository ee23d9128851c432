-- `azure:QUEUE` as a source: the broker for Azure Storage, which leaves the requests to a keeper.
local Kept = require "eddy.stream.remote_broker"
local account = require "eddy.connectors.azure.account"
local bytes = require "eddy.base.bytes"
local clock = require "eddy.runtime.clock"
local json = require "eddy.json"
local leased = require "eddy.stream.lease"
local options = require "eddy.base.options"

-- Each request is paid for, so a queue that stays empty is asked less and less often.
local FIRST_PAUSE_MS, LONGEST_PAUSE_MS = 25, 2000
local LONGEST_NAME = 63

local SCHEMA = {
  drain = leased.SCHEMA.drain,
  lease = leased.SCHEMA.lease,
  connection = account.check_variable,
  -- So that one address serves for both ends. Either encoding is read.
  encoding = options.one_of("base64", "text"),
}

---@class eddy.AzureBroker: eddy.KeptBroker
---@field misses integer how many fetches in a row have found nothing
local Broker = Kept.extend()
Broker.most_fetched, Broker.most_unconfirmed = require("eddy.connectors.azure.queue").MOST_FETCHED, 256

---No JSON text is also the base64 of one, so the two cannot be confused.
---@param delivery eddy.Delivery
---@return any
function Broker.original(delivery)
  local body = delivery.text
  -- The base64 command and MIME encoders add line breaks.
  local decoded = not body:find '^%s*[{["]' and bytes.from_base64((body:gsub("[\r\n]", "")))
  if not decoded then return json.decode(body) end
  local ok, event = pcall(json.decode, decoded)
  if ok then return event end
  local is_plain, plain = pcall(json.decode, body)
  if is_plain then return plain end
  error(event, 0)
end

---@param count integer
function Broker:fetch(count)
  self.feed:cancel_stir()
  Kept.fetch(self, count)
end

---@param messages eddy.KeptMessage[]
---@param more boolean
---@param empty boolean
function Broker:fetched(messages, more, empty)
  self.misses = #messages > 0 and 1 or self.misses + 1
  Kept.fetched(self, messages, more, empty)
end

function Broker:watch() self.feed:stir_after(clock.backoff(FIRST_PAUSE_MS, self.misses, LONGEST_PAUSE_MS)) end

function Broker:close()
  self.feed:cancel_stir()
  Kept.close(self)
end

---@param name string
---@param given? { drain?: boolean, lease?: eddy.Duration, connection?: string }
---@return eddy.Source
local function new(name, given)
  local address = account.address(name)
  local checked = options.check(address, given, SCHEMA)
  local settings = {
    account = account.from_environment(address, checked.connection),
    name = name,
    poison = name:sub(1, LONGEST_NAME - #leased.POISON_SUFFIX):gsub("%-$", "") .. leased.POISON_SUFFIX,
    lease_ms = checked.lease or leased.DEFAULT_LEASE_MS,
    drains = checked.drain or false,
  }
  local poison = ("azure:%s?encoding=%s"):format(settings.poison, checked.encoding or "base64")
  if checked.connection then poison = poison .. "&connection=" .. checked.connection end
  return leased.source(address, poison, checked.drain, function(feed)
    local self = Kept.start(Broker, feed, "eddy.connectors.azure.lease_holder", settings)
    self.misses = 0
    return self
  end)
end

return { new = new }
