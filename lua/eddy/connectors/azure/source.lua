-- `azure:QUEUE` as a source.
local Queue = require "eddy.connectors.azure.queue"
local account = require "eddy.connectors.azure.account"
local clock = require "eddy.runtime.clock"
local format = require "eddy.format"
local lease = require "eddy.stream.lease"
local options = require "eddy.base.options"
local remote_lease = require "eddy.stream.remote_lease"

-- Each request is paid for, so a queue that stays empty is asked less and less often.
local FIRST_PAUSE_MS, LONGEST_PAUSE_MS = 25, 2000
local LONGEST_NAME, MOST_UNCONFIRMED = 63, 256

local SCHEMA =
  format.extend { drain = lease.SCHEMA.drain, lease = lease.SCHEMA.lease, connection = account.check_variable }
-- These values of `encoding` are the destination's, so that one address serves for both ends. Either is read.
local WRAPPINGS = { base64 = "base64", text = "text" }

---@param name string
---@param given? { drain?: boolean, lease?: eddy.Duration, connection?: string }
---@return eddy.Source
local function new(name, given)
  local address = account.address(name)
  local checked = options.check(address, given, SCHEMA)
  local wrapping = WRAPPINGS[checked.encoding]
  if wrapping then checked.encoding = nil end
  local settings = {
    account = account.from_environment(address, checked.connection),
    name = name,
    poison = name:sub(1, LONGEST_NAME - #lease.POISON_SUFFIX):gsub("%-$", "") .. lease.POISON_SUFFIX,
    lease_ms = checked.lease or lease.DEFAULT_MS,
  }
  local poison = ("azure:%s?encoding=%s"):format(settings.poison, wrapping or "base64")
  if checked.connection then poison = poison .. "&connection=" .. checked.connection end
  local remote = {
    client = "eddy.connectors.azure.lease_client",
    settings = settings,
    most_fetched = Queue.MOST_FETCHED,
    most_unconfirmed = MOST_UNCONFIRMED,
    pause_ms = function(misses) return clock.backoff(FIRST_PAUSE_MS, misses, LONGEST_PAUSE_MS) end,
  }
  local function connect(tracker) return remote_lease.start(tracker, remote) end
  local function open(_, intake) return lease.open(intake, address, poison, checked.drain, connect) end
  return lease.source(address, checked, open)
end

return { new = new }
