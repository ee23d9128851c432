-- What the embedded queue's source, destination and commands share.
local clock = require "eddy.runtime.clock"
local options = require "eddy.base.options"
local store = require "eddy.store"
local C = require("eddy.base.host").bind()

local LONGEST_NAME = 255

local queue = {
  STATES = { [C.MESSAGE_READY] = "ready", [C.MESSAGE_DELAYED] = "delayed", [C.MESSAGE_LEASED] = "leased" },
  POISON_SUFFIX = "-poison",
}

---The name of the queue that each of this cell's consumers reads, by the function that makes it look again.
---@type table<function, string>
local watchers = {}

---Tells a consumer of this cell's pushes at once, since virtual time would not wait for the store's own notice.
---@param on_push fun()
---@param name? string nil ends it
function queue.watch(on_push, name) watchers[on_push] = name end

---@param name string
function queue.announce_push(name)
  for on_push, watched in pairs(watchers) do
    if watched == name then on_push() end
  end
end

---@return table<string, true> # the names of the queues that this cell consumes
function queue.watched()
  local names = {}
  for _, name in pairs(watchers) do
    names[name] = true
  end
  return names
end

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

---Adds one message to the store's open transaction.
---@param name string
---@param body string JSON on one line
function queue.push(name, body) C.store_push(store.changes(), name, clock.epoch(), body .. "\n", #body + 1) end

---@param answer any `struct store_answer`
---@return table
local function copy_counts(answer)
  local counts = { total = 0, oldest = answer.oldest_ms > 0 and answer.oldest_ms or require("eddy.json").null }
  for state, word in pairs(queue.STATES) do
    counts[word], counts.total = answer.totals[state], counts.total + answer.totals[state]
  end
  return counts
end

---How many messages are in each state. It waits for the store.
---@param name string
---@return table
function queue.count(name)
  local function ask(transaction) return C.store_count(transaction, name, clock.epoch()) end
  return rawset(store.read(ask, copy_counts), "queue", name)
end

---Removes every message. It waits for the store.
---@param name string
---@return number count
function queue.purge(name)
  return store.read(function(transaction) return C.store_purge(transaction, name) end, copy_counts).total
end

---As `count`, with the total of its poison queue as `poison`.
---@param name string
---@return table
function queue.stats(name) return rawset(queue.count(name), "poison", queue.count(name .. queue.POISON_SUFFIX).total) end

return queue
