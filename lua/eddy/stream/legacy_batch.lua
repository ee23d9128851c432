-- Events that the host has read and parsed together. A batch is their origin, and a ticket is an event's place in it.
-- Its memory is freed once each event has been settled or abandoned.
local contract = require "eddy.stream.contract"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local native = require("eddy.value.codec").native
local C = require("eddy.base.host").bind "stream/batch"

local READY, BROKEN = contract.READY, contract.BROKEN
-- Tables are built some at a time: compiled code cannot call the builder, and more would leave the processor's cache.
local BUILT_AT_ONCE, BUILT_BYTES_AT_ONCE = 128, 32 * 1024
-- Only so large an event needs a block that the memory limit may refuse.
local LARGE_BYTES = 128 * 1024

---@class eddy.LegacyBatch: eddy.Origin
---@field source string
---@field count integer
---@field taken integer
---@field refusal string|false set if the whole input is refused; completes "the input ..."
---@field handle any `struct batch *`
---@field private events any
---@field private unsettled integer
---@field private is_abandoned? boolean
---@field private built any[] the values of the events after `built_from`, up to `built_to`
---@field private built_from integer
---@field private built_to integer
local Batch = { unit = "line" }
Batch.__index = Batch

---@type table<string, integer>
Batch.FORMATS = { json = C.INPUT_JSON, text = C.INPUT_TEXT }

---@param handle any `struct batch *`, which it takes over
---@param source string
---@return eddy.LegacyBatch
function Batch.new(handle, source)
  local self = setmetatable({
    source = source,
    count = handle.count,
    taken = 0,
    refusal = handle.refusal ~= nil and ffi.string(handle.refusal),
    handle = handle,
    events = handle.events,
    unsettled = handle.count,
    built = {},
    built_from = 0,
    built_to = 0,
  }, Batch)
  if self.count == 0 then self:settle(0) end
  return self
end

local kept_parser = ffi.new "struct json_parser *[1]"

---Reads a text as a file of the same bytes would be read.
---@param text string
---@param source string
---@param format? "json"|"text"
---@return eddy.LegacyBatch
function Batch.of_text(text, source, format)
  return Batch.new(C.batch_of_text(text, #text, Batch.FORMATS[format or "json"], kept_parser), source)
end

---@private
---@param count integer
function Batch:settle(count)
  self.unsettled = self.unsettled - count
  if self.unsettled > 0 or not self.handle then return end
  C.batch_release(self.handle)
  self.handle, self.events = false, false
end

---@private
---@param from integer
---@param to integer
---@return ffi.cdata* pointer
---@return integer size
function Batch:packed(from, to)
  local start = self.events[from].packed_start
  return self.handle.packed + start, self.events[to].packed_start - start
end

---@private
function Batch:build_more()
  local from, events = self.taken, self.events
  -- Whoever takes the first may claim the rest.
  local to = math.min(from == 0 and 1 or from + BUILT_AT_ONCE, self.count)
  while to > from + 1 and events[to].packed_start - events[from].packed_start > BUILT_BYTES_AT_ONCE do
    to = from + math.floor((to - from) / 2)
  end
  local pointer, size = self:packed(from, to)
  self.built_from, self.built_to = from, to
  if events[from].text_size < LARGE_BYTES then return native.unpack_all(pointer, size, self.built) end
  local is_built, err = pcall(native.unpack_all, pointer, size, self.built)
  if not is_built then
    self.built[1], self.built_to, events[from].is_broken = errors.capture(err), from + 1, true
  end
end

---Whether there is a next event, and `take` is sure to give it as READY.
---@return boolean
function Batch:has_sound_event()
  if self.taken == self.count then return false end
  local event = self.events[self.taken]
  return not event.is_broken and event.text_size < LARGE_BYTES
end

---The next event, as `poll` gives it. Only while `taken` is below `count`.
---@return eddy.PollStatus, any, eddy.LegacyBatch, integer
function Batch:take()
  local ticket = self.taken
  if ticket == self.built_to then self:build_more() end
  self.taken = ticket + 1
  local slot = ticket + 1 - self.built_from
  local value = self.built[slot]
  self.built[slot] = false
  if not self.events[ticket].is_broken then return READY, value, self, ticket end
  return BROKEN, errors.is(value) and value or errors.bare("invalid", value), self, ticket
end

---What is wrong with the input or its first broken event, if anything is. Only before any event is settled.
---@return string?
function Batch:first_fault()
  if self.refusal then return "the input " .. self.refusal end
  local ticket = self.count > 0 and C.batch_first_broken(self.handle) or -1
  if ticket >= 0 then return ("line %d: %s"):format(self.events[ticket].line, self:original(ticket)) end
end

---Settles the event just taken and the good ones that follow it, and appends the text of each as one line.
---@param ticket integer
---@param lines string.buffer
---@return integer count
function Batch:copy_texts(ticket, lines)
  local room = self.events[self.count - 1].text_start + self.events[self.count - 1].text_size + self.count
  local size = ffi.new "size_t[1]"
  local count = C.batch_copy_texts(self.handle, ticket, lines:reserve(room), size)
  lines:commit(tonumber(size[0]) --[[@as integer]])
  self.taken, self.built_to = ticket + count, ticket + count
  self:settle(count)
  return count
end

---Takes the events up to the next broken one, without building them, until `end_claim`.
---@param most? integer
---@return integer count
function Batch:claim(most)
  local from, to, events = self.taken, self.taken, self.events
  local limit = most and from + most or self.count
  while to < limit and not events[to].is_broken do
    to = to + 1
  end
  self.taken = to
  return to - from
end

---Settles the claimed events, but for the last few, which are as if they had not been taken.
---@param count integer
---@param untaken integer
function Batch:end_claim(count, untaken)
  if self.is_abandoned then untaken = 0 end
  self.taken = self.taken - untaken
  self.built_to = math.max(self.built_to, self.taken)
  self:settle(count - untaken)
end

---Gives up the events that have not been taken.
function Batch:abandon()
  local untaken = self.count - self.taken
  self.taken, self.is_abandoned = self.count, true
  self:settle(untaken)
end

---@param ticket integer
---@return eddy.EventInfo
function Batch:describe(ticket)
  local event = self.events[ticket]
  return {
    source = self.source,
    id = event.line,
    raw = ffi.string(self.handle.text + event.text_start, event.text_size),
  }
end

---@param ticket integer
---@return integer
function Batch:raw_size(ticket) return self.events[ticket].text_size end

---@param ticket integer
---@return string source
---@return integer line
function Batch:locate(ticket) return self.source, self.events[ticket].line end

---@param ticket integer
---@param buffer string.buffer
function Batch:put_raw(ticket, buffer)
  local event = self.events[ticket]
  buffer:encode(event.text_size):putcdata(self.handle.text + event.text_start, event.text_size)
end

---@param ticket integer
---@param buffer string.buffer
function Batch:put_packed(ticket, buffer) buffer:putcdata(self:packed(ticket, ticket + 1)) end

---Where in the stream the event ends.
---@param ticket integer
---@return number
function Batch:end_offset(ticket) return self.events[ticket].end_offset end

---@param ticket integer
---@return any
function Batch:original(ticket) return (native.unpack(self:packed(ticket, ticket + 1))) end

function Batch:ack() self:settle(1) end

Batch.nack, Batch.release = Batch.ack, Batch.ack

return Batch
