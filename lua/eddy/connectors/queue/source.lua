-- `queue:NAME` as a source: the broker for the embedded store. A message's id is its event's `line` and `position`.
local Batch = require "eddy.stream.batch"
local cell = require "eddy.runtime.cell"
local clock = require "eddy.runtime.clock"
local ffi = require "ffi"
local lease = require "eddy.stream.lease"
local lifecycle = require "eddy.runtime.lifecycle"
local options = require "eddy.base.options"
local queue = require "eddy.store.queue"
local store = require "eddy.store"
local C = require("eddy.base.host").bind "stream/batch"

local PARSE = ffi.cast("store_preparation *", C.batch_of_lines)
local OUTCOMES = {
  done = C.MESSAGE_DONE,
  poisoned = C.MESSAGE_DONE,
  released = C.MESSAGE_RELEASED,
  deferred = C.MESSAGE_DEFERRED,
}

---@class eddy.QueueBroker: eddy.Broker
---@field private tracker eddy.LeaseTracker
---@field private poison string
---@field private consumer ffi.cdata*|false false once it is closed
---@field private token number
---@field private recheck fun()
---@field private transaction ffi.cdata*|false the open one, if it settles any message
---@field private tally { count: integer } how many
---@field private next_due_ms number
---@field private series? string in a cluster, where the queues of other machines have the same name and the same ids
local Broker = { most_fetched = 4096, is_watched = true, most_unconfirmed = 8192 }
Broker.__index = Broker

---@private
---@param handle any `struct batch *`
---@param rows any the `struct store_row`s of its messages, which share their attempts
---@param row_count integer
---@param skipped integer how many messages of the first row come before it
function Broker:deliver(handle, rows, row_count, skipped)
  local received, index = {}, 0
  for number = 0, row_count - 1 do
    local row, pushed_ms = rows[number], clock.from_epoch(rows[number].pushed_ms)
    for id = row.first_id + skipped, row.first_id + math.min(row.count, skipped + handle.count) - 1 do
      local event = handle.events[index]
      event.line, event.position, received[index + 1], index = id, id, pushed_ms, index + 1
    end
  end
  local facts = {
    unit = "message",
    attempt = rows.attempts + 1,
    series = self.series,
    received = received,
    record_raw = true,
    mark = Batch.id,
    payload = rows.first_turn + skipped,
  }
  self.tracker:receive(Batch.new(self.tracker, handle, facts), rows.interrupted, rows.had_ended)
end

---Messages that are all on the same attempt, as is usual, are one batch, which the store's thread has parsed already.
---@private
---@param answer any `struct store_answer`
function Broker:receive(answer)
  local whole = ffi.cast("struct batch *", answer.prepared) --[[@as any]]
  local rows, is_uniform = answer.rows, true
  for number = 0, answer.row_count - 1 do
    is_uniform = is_uniform and rows[number].attempts == rows.attempts and not rows[number].interrupted
  end
  if is_uniform then return self:deliver(whole, rows, answer.row_count, 0) end
  local index = 0
  for number = 0, answer.row_count - 1 do
    local size = rows[number].interrupted and 1 or rows[number].count
    for skipped = 0, rows[number].count - 1, size do
      local first, last = whole.events[index].text_start, whole.events[index + size - 1]
      self:deliver(
        C.batch_of_lines(answer.text + first, last.text_start + last.text_size + 1 - first),
        rows + number,
        1,
        skipped
      )
      index = index + size
    end
  end
  C.batch_release(whole)
end

---@param count integer
function Broker:fetch(count)
  local tracker = self.tracker
  if not self.series and require("eddy.runtime.invocation").value "cluster" then
    return require("eddy.runtime.service").work(function()
      self.series = store.id()
      if self.consumer then return self:fetch(count) end
      tracker:fetched(false, false)
    end, tracker, tracker.fail)
  end
  local function ask(transaction) return C.store_take(transaction, self.consumer, count, clock.epoch(), PARSE) end
  store.ask(ask, function(answer, err)
    if err then return tracker:fail(err) end
    if answer.row_count > 0 then self:receive(answer) end
    self.next_due_ms = answer.next_due_ms
    tracker:fetched(answer.more, answer.empty)
  end, function() tracker:delayed() end)
end

function Broker:watch()
  C.consumer_watch(self.consumer)
  self.tracker:recheck_after(self.next_due_ms > 0 and self.next_due_ms - clock.epoch() or nil)
end

---@private
---@param batch eddy.Batch
---@param first integer
---@param count integer
---@param outcome integer one of `enum message_outcome`
---@param due_ms number
function Broker:put_outcome(batch, first, count, outcome, due_ms)
  local transaction, events = store.changes(), batch.events
  if not rawequal(transaction, self.transaction) then self:join(transaction) end
  local size = events[first + count - 1].line - events[first].line == count - 1 and count or 1
  for index = first, first + count - 1, size do
    C.store_settle(transaction, self.consumer, events[index].line, size, outcome, due_ms)
  end
end

---@private
---@param transaction ffi.cdata*
function Broker:join(transaction)
  local tally = { count = 0 }
  self.transaction, self.tally = transaction, tally
  store.when_committed(function(err)
    if self.tally == tally then self.transaction = false end
    if err then lifecycle.fail(self.tracker.name .. ": acknowledgements cannot be stored", err) end
    -- Virtual time would not wait for the store's own notice.
    self.tracker:recheck()
    self.tracker:confirm(tally.count)
  end)
end

---@param batch eddy.Batch whose payload is the turn of its first message
---@param first integer
---@param count integer
---@param progress eddy.Progress
function Broker:note(batch, first, count, progress)
  if progress == "taken" then
    C.consumer_begin(self.consumer, batch.payload + first + count - 1)
  elseif progress == "retried" then
    self:put_outcome(batch, first, count, C.MESSAGE_RETRIED, 0)
  elseif self.consumer then
    C.consumer_end(self.consumer, batch.payload + first)
  end
end

---@param batch eddy.Batch
---@param first integer
---@param count integer
---@param outcome eddy.LeaseOutcome
---@param delay_ms? number
function Broker:settle(batch, first, count, outcome, delay_ms)
  self:put_outcome(batch, first, count, OUTCOMES[outcome], delay_ms and clock.epoch() + math.ceil(delay_ms) or 0)
  if outcome == "poisoned" then
    queue.push(self.poison, batch:raw(first) --[[@as string]])
  end
  self.tally.count = self.tally.count + count
end

function Broker:close()
  queue.watch(self.recheck, nil)
  cell.unlisten(self.token)
  C.consumer_close(self.consumer)
  self.consumer = false
end

---@param name string
---@param given? { drain?: boolean, lease?: eddy.Duration }
---@return eddy.Source
local function new(name, given)
  local address = queue.address(name)
  local checked = options.check(address, given, lease.SCHEMA)
  local function connect(tracker)
    local function recheck() tracker:recheck() end
    local token = cell.listen(recheck)
    queue.watch(recheck, name)
    return setmetatable({
      tracker = tracker,
      poison = name .. queue.POISON_SUFFIX,
      consumer = C.consumer_open(store.handle, name, checked.lease or lease.DEFAULT_MS, cell.handle, token),
      token = token,
      recheck = recheck,
      next_due_ms = 0,
    }, Broker)
  end
  local function open(_, intake)
    return lease.open(intake, address, address .. queue.POISON_SUFFIX, checked.drain, connect)
  end
  return lease.source(address, checked, open, true)
end

return { new = new }
