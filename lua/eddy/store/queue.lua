-- What the embedded queue's source, destination and commands share.
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local options = require "eddy.base.options"
local store = require "eddy.store"
local C = require("eddy.base.host").bind()

local LONGEST_NAME = 255

local queue = {
  STATES = { [C.MESSAGE_READY] = "ready", [C.MESSAGE_DELAYED] = "delayed", [C.MESSAGE_LEASED] = "leased" },
  POISON_SUFFIX = require("eddy.stream.lease").POISON_SUFFIX,
  ---This cell's feeds, which hear of its pushes at once: virtual time would not wait for the store's own notice.
  ---@type table<eddy.LeasedFeed, boolean>
  feeds = {},
}

local is_name = options.satisfying(
  ("up to %d bytes of UTF-8 with no spaces, control characters or question marks"):format(LONGEST_NAME),
  function(value)
    local stem = options.name(value) and value:gsub("%-poison$", "")
    return stem and #stem <= LONGEST_NAME and not stem:find "[%c ?]" and require("eddy.base.bytes").is_utf8(stem)
  end
)

---@param name any
---@return string address
function queue.address(name) return "queue:" .. options.argument("the name of a queue", is_name, name) end

local started_ms = math.floor(C.clock_epoch_ms())

---Epoch milliseconds. Virtual time counts from the real start, so that what is stored makes sense to others.
---@return number
function queue.now() return cell.is_virtual and started_ms + clock.now() or clock.now() end

---Adds one message to the store's open batch.
---@param name string
---@param body string JSON on one line
function queue.push(name, body) C.store_push(store.changes(), name, queue.now(), body .. "\n", #body + 1) end

---How many messages are in each state. It waits for the store.
---@param name string
---@return table
function queue.count(name)
  return store.read(function(batch) return C.store_count(batch, name, queue.now()) end, function(answer)
    local counts =
      { queue = name, total = 0, oldest = answer.oldest_ms > 0 and answer.oldest_ms or require("eddy.json").null }
    for state, word in pairs(queue.STATES) do
      counts[word], counts.total = answer.totals[state], counts.total + answer.totals[state]
    end
    return counts
  end)
end

---As `count`, with the total of its poison queue as `poison`.
---@param name string
---@return table
function queue.stats(name) return rawset(queue.count(name), "poison", queue.count(name .. queue.POISON_SUFFIX).total) end

return queue
