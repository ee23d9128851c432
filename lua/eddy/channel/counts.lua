-- How many calls were published, consumed and failed. Each cell counts its own, so that counting costs nothing.
local declarations = require "eddy.runtime.declarations"
local registry = require "eddy.metrics.registry"

local counts = {}

---@class eddy.SubscriberCounts
---@field consumed any calls that have ended, well or not
---@field failed any

---@param ... string as for `registry.series`
---@return any
local function series(...)
  local numbers = registry.series(...)
  -- One spec must not see the calls of another.
  if declarations.immediate then numbers[0] = 0 end
  return numbers
end

---@param channel string
---@return any
function counts.published(channel) return series("channel_published_total", channel) end

---@param channel string
---@param name string
---@return eddy.SubscriberCounts
function counts.of_subscriber(channel, name)
  local consumed = series("subscriber_consumed_total", channel, name)
  return { consumed = consumed, failed = series("subscriber_failures_total", channel, name) }
end

---@alias eddy.CallCounts { consumed: integer, failed: integer }

---The sums over all cells.
---@param channel eddy.Channel
---@return { published: integer, consumed: integer, failed: integer, subscribers: table<string, eddy.CallCounts> }
function counts.gather(channel)
  local published = registry.read("channel_published_total", channel.name)
  local total = { published = published, consumed = 0, failed = 0, subscribers = {} }
  for name in pairs(channel.named) do
    local consumed = registry.read("subscriber_consumed_total", channel.name, name)
    local failed = registry.read("subscriber_failures_total", channel.name, name)
    total.subscribers[name] = { consumed = consumed, failed = failed }
    total.consumed, total.failed = total.consumed + consumed, total.failed + failed
  end
  return total
end

return counts
