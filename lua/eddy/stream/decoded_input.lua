-- Reads the messages of a queue or a broker in a format, so that a message may hold any number of events.
--
--   the connector's input ──messages──> this input ──events──> the loop
--
-- A message is taken along with its first event, and is settled once all of its events are. An event that fails is
-- tried again where it is, since delivering the message again would repeat the others.
local Batch = require "eddy.stream.batch"
local contract = require "eddy.stream.contract"
local ffi = require "ffi"
local C = require("eddy.base.host").bind "stream/batch"

local MOST_MESSAGES, MOST_EVENTS = 512, 4096
-- A larger position of a leased message is a hash, which has no room for a fraction.
local MOST_COUNTED_POSITION = 2 ^ 32
---A message gets the highest-ranking outcome among its events.
local RANKS = { done = 0, failed = 1, poisoned = 2, released = 3 }

---@class eddy.DecodedMessage
---@field batch eddy.Batch the connector's
---@field index integer in that
---@field first integer the index of its first event
---@field count integer
---@field unsettled integer
---@field outcome eddy.Outcome
---@field detail any
---@field waiters { left: integer, callback: eddy.OnStored }[]|false

---@class eddy.DecodedInput: eddy.Input
---@field private inner eddy.Input|table
---@field private decoder eddy.Decoder
---@field private has_text_in_strings boolean
---@field private batch eddy.Batch|false its payload has each event's message, by index + 1
---@field private partly_settled table<eddy.DecodedMessage, true>
local DecodedInput = {}

---@param self eddy.DecodedInput
---@param name string
---@return any # whatever it does not have itself, such as `is_revoked`, is the connector's
function DecodedInput.__index(self, name) return DecodedInput[name] or rawget(self, "inner")[name] end

---@param batch eddy.Batch
---@param index integer
---@return table
local function details_of(batch, index)
  local message = batch.payload[index + 1]
  return message.batch:details(message.index)
end

---@param batch eddy.Batch
---@param index integer
---@return number
local function mark_of(batch, index)
  local message = batch.payload[index + 1]
  return contract.mark(("%.17g %d"):format(message.batch:mark(message.index), index - message.first), "")
end

---The last event has the message's own position, and the others lie just below it.
---@private
---@param handle any `struct batch *`
---@param message eddy.DecodedMessage
function DecodedInput:set_positions(handle, message)
  local whole = message.batch.events[message.index]
  local is_hash = self.inner.settles == "lease" and whole.position >= MOST_COUNTED_POSITION
  for later = 0, message.count - 1 do
    local event = handle.events[message.first + message.count - 1 - later]
    event.line, event.position = whole.line, whole.position - (is_hash and later or later / message.count)
  end
end

---A source that can hold only JSON has the text of another format as a string. Any other value is an event already, as
---one is that `eddy queue retry` has put back.
---@private
---@param handle any `struct batch *`
---@param text any `const char *`
---@param size integer
---@return integer count
function DecodedInput:append_events(handle, text, size)
  if not self.has_text_in_strings then return C.batch_append_message(handle, text, size, self.decoder.handle, nil) end
  local is_json, value = pcall(require("eddy.json").decode, ffi.string(text, size))
  if is_json and type(value) == "string" then
    return C.batch_append_message(handle, value, #value, self.decoder.handle, nil)
  end
  C.batch_append_json(handle, text, size)
  return 1
end

---Decodes the next messages, up to one that has no event.
---@private
---@param from eddy.Batch
---@param available integer
---@return eddy.Batch
function DecodedInput:decode(from, available)
  local handle, times = C.batch_new(), type(from.received) == "table" and from.received
  local messages, ids, received = {}, from.ids and {}, times and {} or from.received
  for index = from.taken, from.taken + math.min(available, MOST_MESSAGES) - 1 do
    local whole, first = from.events[index], handle.count
    local count = self:append_events(handle, from.handle.text + whole.text_start, whole.text_size)
    local message = {
      batch = from,
      index = index,
      first = first,
      count = count,
      unsettled = count,
      outcome = "done",
      waiters = false,
    }
    self:set_positions(handle, message)
    for place = first + 1, first + count do
      messages[place] = message
      if ids then ids[place] = from.ids[index + 1] end
      if times then received[place] = times[index + 1] end
    end
    if count == 0 or handle.count >= MOST_EVENTS then break end
  end
  return Batch.new(self, handle, {
    source = from.source,
    unit = from.unit,
    attempt = from.attempt,
    defaults = from.defaults,
    spent = from.spent,
    runs_alone = from.runs_alone,
    series = from.series,
    has_fractions = true,
    each = self.decoder.each,
    ids = ids,
    received = received,
    details = from.details and details_of,
    mark = from.mark and mark_of,
    payload = messages,
  })
end

---@return eddy.PollStatus, eddy.Batch?, integer?
function DecodedInput:poll()
  local batch = self.batch
  local message = batch and batch.payload[batch.taken + 1]
  if batch and message and batch.taken > message.first then
    return contract.READY, batch, message.first + message.count - batch.taken
  end
  local status, from, available = self.inner:poll()
  if status ~= contract.READY then return status end
  ---@cast from eddy.Batch
  ---@cast available integer
  if not (batch and message and message.batch == from and message.index == from.taken) then
    self:release()
    batch = self:decode(from, available)
    self.batch = batch
  end
  if batch.count == 0 then
    from:settle(from:take(1), 1, "done")
    return self:poll()
  end
  local limit = batch.count
  while batch.payload[limit].index >= from.taken + available do
    limit = batch.payload[limit].first
  end
  return contract.READY, batch, limit - batch.taken
end

---@param batch eddy.Batch
---@param first integer
---@param count integer
---@param progress eddy.Progress
function DecodedInput:note(batch, first, count, progress)
  local last = batch.payload[first + count]
  if progress == "taken" then
    local untaken = last.index + 1 - last.batch.taken
    if untaken > 0 and last.first >= first then last.batch:take(untaken) end
  elseif first + count == last.first + last.count and self.inner.note then
    self.inner:note(last.batch, last.index, 1, progress)
  end
end

---@private
---@param waiter { left: integer, callback: fun() }
function DecodedInput:count_down(waiter)
  waiter.left = waiter.left - 1
  if waiter.left > 0 then return end
  if self.inner.when_stored then return self.inner:when_stored(waiter.callback) end
  waiter.callback()
end

---@param batch eddy.Batch
---@param first integer
---@param count integer
---@param outcome eddy.Outcome
---@param detail any
function DecodedInput:settle(batch, first, count, outcome, detail)
  local limit = first + count
  while first < limit do
    local message = batch.payload[first + 1]
    local own = math.min(limit, message.first + message.count) - first
    first, message.unsettled = first + own, message.unsettled - own
    if RANKS[outcome] > RANKS[message.outcome] then
      message.outcome, message.detail = outcome, detail
    end
    self.partly_settled[message] = message.unsettled > 0 or nil
    if message.unsettled == 0 then message.batch:settle(message.index, 1, message.outcome, message.detail) end
    for _, waiter in ipairs(message.unsettled == 0 and message.outcome ~= "released" and message.waiters or {}) do
      self:count_down(waiter)
    end
  end
end

---@param callback fun() called once no event that has been settled so far can be delivered again
function DecodedInput:when_stored(callback)
  local waiter = { left = 1, callback = callback }
  for message in pairs(self.partly_settled) do
    message.waiters, waiter.left = message.waiters or {}, waiter.left + 1
    table.insert(message.waiters, waiter)
  end
  self:count_down(waiter)
end

---Gives up the events that have not been taken. A message that has been begun goes back whole.
---@package
function DecodedInput:release()
  local batch = self.batch
  if not batch then return end
  self.batch = false
  local message = batch.payload[batch.taken + 1]
  if message and batch.taken > message.first then
    self:settle(batch, batch.taken, message.first + message.count - batch.taken, "released")
  end
  batch:abandon()
end

---@param reader eddy.Reader
---@param inputs table<eddy.DecodedInput, true>
---@return eddy.Reader
local function reader_around(reader, inputs)
  local around = {}
  for _, name in ipairs { "pause", "resume", "close", "update", "progress" } do
    around[name] = reader[name]
      and function(_, ...)
        for input in pairs((name == "pause" or name == "close") and inputs or {}) do
          input:release()
        end
        return reader[name](reader, ...)
      end
  end
  return around
end

---For a source whose events are whole messages.
---@param open fun(source: eddy.Source, intake: eddy.Intake): eddy.Reader
---@param decoder eddy.Decoder
---@param holds_json? boolean its messages are always JSON, whatever the decoder reads
---@return function open whose inputs give what the decoder finds in the messages
function DecodedInput.around(open, decoder, holds_json)
  return function(source, intake)
    local inputs = setmetatable({}, { __mode = "k" })
    local function add_input(inner)
      local settles = inner.settles == "lease" and "callback" or inner.settles
      local input = { inner = inner, decoder = decoder, batch = false, partly_settled = {}, settles = settles }
      input.has_text_in_strings = holds_json == true and decoder.kind ~= "json"
      inputs[setmetatable(input, DecodedInput)] = true
      intake.add_input(input)
    end
    -- The loop's selection is for the events, not for the messages.
    local for_messages = setmetatable({ add_input = add_input, selection = false }, { __index = intake })
    return reader_around(open(source, for_messages), inputs)
  end
end

return DecodedInput
