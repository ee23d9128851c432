-- `queue:NAME` as a source: the broker for the embedded store.
local Batch = require "eddy.stream.legacy_batch"
local Delivery = require "eddy.stream.delivery"
local cell = require "eddy.runtime.cell"
local ffi = require "ffi"
local leased = require "eddy.stream.lease"
local lifecycle = require "eddy.runtime.lifecycle"
local options = require "eddy.base.options"
local queue = require "eddy.store.queue"
local store = require "eddy.store"
local C = require("eddy.base.host").bind()

local PARSE = ffi.cast("store_preparation *", C.batch_of_lines)
local OUTCOMES = {
  done = C.MESSAGE_DONE,
  poisoned = C.MESSAGE_DONE,
  released = C.MESSAGE_RELEASED,
  deferred = C.MESSAGE_DEFERRED,
  retried = C.MESSAGE_RETRIED,
}

---@class eddy.QueueBroker: eddy.Broker
---@field feed eddy.LeasedFeed
---@field poison string
---@field consumer ffi.cdata*|false false once it is closed
---@field token number
---@field batch ffi.cdata*|false the open one, if it settles any message
---@field tally { count: integer } how many
---@field next_due_ms number
local Broker = { most_fetched = 4096, most_unconfirmed = 8192 }
Broker.__index = Broker

---A delivery whose messages are a part of a parsed batch, which gives them the loop's quick ways to read one.
---@class eddy.ParsedDelivery: eddy.Delivery
---@field events eddy.Batch
---@field offset integer
local Parsed = {}
for name, value in pairs(Delivery) do
  Parsed[name] = value
end
Parsed.__index = Parsed

---@param place integer
---@return integer
function Parsed:raw_size(place) return self.events:raw_size(self.offset + place) end

---@param place integer
---@param buffer string.buffer
function Parsed:put_raw(place, buffer) self.events:put_raw(self.offset + place, buffer) end

---@param place integer
---@param buffer string.buffer
function Parsed:put_packed(place, buffer) self.events:put_packed(self.offset + place, buffer) end

function Parsed:on_ended()
  local broker = self.feed.broker --[[@as eddy.QueueBroker]]
  if self.runs_alone and broker.consumer then C.consumer_end(broker.consumer, self.first_turn) end
end

---@private
---@param answer any `struct store_answer`
function Broker:receive(answer)
  local events, offset = Batch.new(ffi.cast("struct batch *", answer.prepared), self.feed.name), 0
  for index = 0, answer.row_count - 1 do
    local row = answer.rows[index]
    local size = row.interrupted and 1 or row.count
    for first = 0, row.count - 1, size do
      local delivery = Delivery.new(self.feed, size, row.attempts + 1, row.interrupted)
      delivery.events, delivery.offset, delivery.had_ended = events, offset + first, row.had_ended
      delivery.first_id, delivery.first_turn = row.first_id + first, row.first_turn + first
      self.feed:receive(setmetatable(delivery, Parsed))
    end
    offset = offset + row.count
  end
end

---@param count integer
function Broker:fetch(count)
  local feed = self.feed
  local function ask(batch) return C.store_take(batch, self.consumer, count, queue.now(), PARSE) end
  store.ask(ask, function(answer, err)
    if err then return feed:fail(err) end
    if answer.row_count > 0 then self:receive(answer) end
    self.next_due_ms = answer.next_due_ms
    feed:fetched(answer.more, answer.empty)
  end, function() feed:delayed() end)
end

function Broker:watch()
  C.consumer_watch(self.consumer)
  self.feed:cancel_stir()
  if self.next_due_ms > 0 then self.feed:stir_after(self.next_due_ms - queue.now()) end
end

---@param delivery eddy.Delivery
---@param place integer
---@return eddy.PollStatus, any
function Broker:begin(delivery, place)
  C.consumer_begin(self.consumer, delivery.first_turn + place)
  local status, event = delivery.events:take()
  return status, event
end

---@param delivery eddy.Delivery
---@param place integer
---@param most integer besides that message
---@return ffi.cdata* batch
---@return integer first
---@return integer count
function Broker:claim(delivery, place, most)
  local batch, first = delivery.events, delivery.offset + place
  local count = 1 + batch:claim(math.min(most, delivery.count - place - 1))
  for index = 0, count - 1 do
    batch.handle.events[first + index].line = delivery.first_id + place + index
  end
  batch:end_claim(0, 0)
  C.consumer_begin(self.consumer, delivery.first_turn + place + count - 1)
  return batch.handle, first, count
end

---@param delivery eddy.Delivery
---@param place integer
---@return number
function Broker.id(delivery, place) return delivery.first_id + place end

---@param delivery eddy.Delivery
---@param place integer
---@return string
function Broker.text(delivery, place) return delivery.events:describe(delivery.offset + place).raw end

---@param delivery eddy.Delivery
---@param place integer
---@return any
function Broker.original(delivery, place) return delivery.events:original(delivery.offset + place) end

---@private
---@param batch ffi.cdata*
function Broker:join(batch)
  local tally = { count = 0 }
  self.batch, self.tally = batch, tally
  store.when_committed(function(err)
    if self.tally == tally then self.batch = false end
    if err then lifecycle.fail(self.feed.name .. ": acknowledgements cannot be stored", err) end
    -- Virtual time would not wait for the store's own notice.
    self.feed:stir()
    self.feed:confirm(tally.count)
  end)
end

---@param delivery eddy.Delivery
---@param place integer
---@param outcome eddy.LeaseOutcome
---@param delay_ms? number
function Broker:settle(delivery, place, outcome, delay_ms)
  local batch = store.changes()
  if not rawequal(batch, self.batch) then self:join(batch) end
  local due_ms = delay_ms and queue.now() + math.ceil(delay_ms) or 0
  C.store_settle(batch, self.consumer, delivery.first_id + place, 1, OUTCOMES[outcome], due_ms)
  if outcome == "retried" then return end
  if outcome == "poisoned" then queue.push(self.poison, self.text(delivery, place)) end
  self.tally.count = self.tally.count + 1
  delivery.events:ack(delivery.offset + place)
end

function Broker:close()
  self.feed:cancel_stir()
  queue.watch(self.stir, nil)
  cell.unlisten(self.token)
  C.consumer_close(self.consumer)
  self.consumer = false
end

---@param name string
---@param given? { drain?: boolean, lease?: eddy.Duration }
---@return eddy.Source
local function new(name, given)
  local address = queue.address(name)
  local checked = options.check(address, given, leased.SCHEMA)
  return leased.source(address, address .. queue.POISON_SUFFIX, checked.drain, function(feed)
    local function stir() feed:stir() end
    local token = cell.listen(stir)
    local consumer = C.consumer_open(store.handle, name, checked.lease or leased.DEFAULT_LEASE_MS, cell.handle, token)
    queue.watch(stir, name)
    return setmetatable({
      feed = feed,
      poison = name .. queue.POISON_SUFFIX,
      consumer = consumer,
      token = token,
      stir = stir,
      batch = false,
      tally = {},
      next_due_ms = 0,
    }, Broker)
  end)
end

return { new = new }
