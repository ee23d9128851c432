-- The failed events of embedded queues, by cause. They are read from the store, so they outlast the host, and a retry
-- moves them back as `eddy queue retry` does.
local causes = require "eddy.inspect.causes"
local declarations = require "eddy.runtime.declarations"
local json = require "eddy.json"
local shown = require "eddy.inspect.shown"

local queued_failures = {}

-- Each listing reads the records anew on the main cell, so it stops at the oldest ones.
local PAGE, MOST_READ, MOST_READ_BYTES, MOST_EXAMPLES = 100, 2000, 4 * 1024 * 1024, 5

---@alias eddy.FailureQueue { loop: string, queue: string, failures: string }

---@return table<string, eddy.FailureQueue> # by a text that names the queue and its queue of failures
local function failure_queues()
  local found = {}
  for name, loop in pairs(declarations.all "loop") do
    local failed = loop.plan.options.failed
    for _, source in ipairs(loop:sources()) do
      local queue = source.name:match "^queue:([^?]*)"
      local usual = queue and "queue:" .. queue .. require("eddy.store.queue").POISON_SUFFIX
      local failures = queue and (failed and failed.name or usual):match "^queue:([^?%c]*)"
      if failures then found[queue .. "\n" .. failures] = { loop = name, queue = queue, failures = failures } end
    end
  end
  return found
end

---@param scope string
---@param record any anyone may have pushed it
---@return string
local function cause_of(scope, record)
  return causes.identify(scope, type(record.error) == "table" and record.error or {})
end

---@param scope string
---@param place eddy.FailureQueue
---@param message eddy.StoredQueueMessage
---@param groups table<string, table>
local function add(scope, place, message, groups)
  local _, record = pcall(json.decode, message.body)
  if type(record) ~= "table" or record.source ~= "queue:" .. place.queue or type(record.error) ~= "table" then
    return
  end
  local id, kind = cause_of(scope, record), shown.excerpt(tostring(record.error.kind))
  local group = groups[id]
    or { cause = id, loop = place.loop, queue = place.failures, kind = kind, count = 0, retriable = 0, examples = {} }
  groups[id], group.count, group.last = group, group.count + 1, message.pushed
  if record.event ~= nil then group.retriable = group.retriable + 1 end
  if #group.examples == MOST_EXAMPLES then return end
  local text = record.event ~= nil and shown.text_of(record.event) or record.raw and tostring(record.raw)
  local where = ("message %s of %s"):format(tostring(record.id), record.source)
  table.insert(
    group.examples,
    causes.example(where, message.pushed, kind .. ": " .. tostring(record.error.message), text)
  )
end

---@return table[] # `is_partial` marks those whose queue has more records than were read
function queued_failures.list()
  local listed = {}
  for scope, place in pairs(failure_queues()) do
    local groups, after, count, size, is_whole = {}, 0, 0, 0, false
    while not is_whole and count < MOST_READ and size < MOST_READ_BYTES do
      local messages = require("eddy.connectors.queue.stored").peek(place.failures, after, PAGE)
      for _, message in ipairs(messages) do
        add(scope, place, message, groups)
        after, size = message.id, size + #message.body
      end
      count, is_whole = count + #messages, #messages == 0
    end
    for _, group in pairs(groups) do
      listed[#listed + 1], group.is_partial = group, not is_whole
    end
  end
  return listed
end

---@param id string a cause's
---@return integer count
function queued_failures.retry(id)
  local count = 0
  for scope, place in pairs(failure_queues()) do
    local function is_wanted(record) return cause_of(scope, record) == id end
    count = count + require("eddy.connectors.queue.stored").retry(place.queue, place.failures, is_wanted)
  end
  return count
end

return queued_failures
