-- What an operator does with a queue's stored messages: look at them, and put failed events back.
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local ffi = require "ffi"
local json = require "eddy.json"
local queue = require "eddy.store.queue"
local store = require "eddy.store"
local C = require("eddy.base.host").bind()

local stored = {}

local PAGE = 4096

---@alias eddy.StoredQueueMessage { id: number, state: string, attempts: integer, pushed: number, body: string }

---@param answer any
---@return eddy.StoredQueueMessage[]
local function copy_messages(answer)
  local messages = {}
  for index = 0, answer.row_count - 1 do
    local row = answer.rows[index]
    local id, state = row.first_id, queue.STATES[tonumber(row.state)]
    for body in ffi.string(answer.text + row.offset, row.size):gmatch "([^\n]*)\n" do
      messages[#messages + 1] = { id = id, state = state, attempts = row.attempts, pushed = row.pushed_ms, body = body }
      id = id + 1
    end
  end
  return messages
end

---@param name string
---@param after number an id, or 0
---@param count integer
---@return eddy.StoredQueueMessage[]
function stored.peek(name, after, count)
  return store.read(function(batch) return C.store_peek(batch, name, after, count, clock.epoch()) end, copy_messages)
end

---@param message { id: number, body: string } from a queue of failures
---@param address string
---@param is_wanted fun(record: eddy.FailureRecord, id: number): boolean
---@return string? event as JSON, if it is the record of a failed event from that address
---@return eddy.FailureRecord? parked that record, if the event's instance is parked
local function event_from(message, address, is_wanted)
  local body = message.body
  local record = json.decode(body)
  if type(record) ~= "table" then return nil end
  -- The results on which a reading loop has failed belong to its own queue, `loop.NAME`.
  local is_result = address:find "^queue:loop%." and tostring(record.source):find "^loop:"
  if record.source ~= address and not is_result or not is_wanted(record, message.id) then return nil end
  -- A window's row is no event, and would be counted as one.
  if record.row_of ~= nil then return nil end
  if type(record.parked) == "string" then return nil, record end
  if record.event == nil and not json.is_null(record, "event") then return nil end
  if type(record.each) == "string" then
    -- The event goes back alone, where its loop will look for it.
    local opening, steps = record.each:gsub("([^.]+)%.?", function(step) return "{" .. json.encode(step) .. ":" end)
    return ("%s[%s]%s"):format(opening, json.encode(record.event), ("}"):rep(steps))
  end
  -- A loop writes the message's own bytes last.
  local text = body:match ',"event":(.*)}$'
  return text and pcall(json.decode, text) and text or json.encode(record.event)
end

---@param consumer ffi.cdata* of the queue of failures
---@param name string
---@param failures string
---@param is_wanted fun(record: eddy.FailureRecord, id: number): boolean
---@param again? boolean as for resuming a parked instance
---@return integer retried
---@return integer left
local function move_back(consumer, name, failures, is_wanted, again)
  local unseen, retried, left, address = queue.count(failures).ready, 0, {}, queue.address(name)
  while unseen > 0 do
    local function ask(batch) return C.store_take(batch, consumer, math.min(unseen, PAGE), clock.epoch(), nil) end
    local messages, lines = store.read(ask, copy_messages), require("string.buffer").new()
    for _, message in ipairs(messages) do
      local event, parked = event_from(message, address, is_wanted)
      if parked then require("eddy.rule.workflow.retries").request(parked, again or false) end
      if event then lines:put(event, "\n") end
      if event or parked then
        C.store_settle(store.changes(), consumer, message.id, 1, C.MESSAGE_DONE, 0)
        retried = retried + 1
      else
        left[#left + 1] = message.id
      end
    end
    C.store_push(store.changes(), name, clock.epoch(), lines:ref())
    unseen = #messages > 0 and unseen - #messages or 0
  end
  for _, id in ipairs(left) do
    C.store_settle(store.changes(), consumer, id, 1, C.MESSAGE_RELEASED, 0)
  end
  store.commit()
  return retried, #left
end

---Each record leaves in the transaction that pushes its event. Those that fail again meanwhile are left for next time.
---@param name string
---@param failures string the queue that holds the records
---@param is_wanted fun(record: eddy.FailureRecord, id: number): boolean
---@param again? boolean as for resuming a parked instance
---@return integer retried
---@return integer left
function stored.retry(name, failures, is_wanted, again)
  local consumer = C.consumer_open(store.handle, failures, require("eddy.stream.lease").DEFAULT_MS, cell.handle, 0)
  -- If that raises, a transaction may still name the consumer, which must then stay open.
  local retried, left = move_back(consumer, name, failures, is_wanted, again)
  C.consumer_close(consumer)
  queue.announce_push(name)
  return retried, left
end

return stored
