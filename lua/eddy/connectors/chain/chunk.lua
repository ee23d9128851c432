-- Consecutive results of one producer. Each reader gets them as a batch of its own.
local Batch = require "eddy.stream.batch"
local future = require "eddy.runtime.future"
local new_buffer = require("string.buffer").new
local C = require("eddy.base.host").bind "stream/batch"

local MOST_RESULTS, MOST_BYTES = 1024, 128 * 1024

---The lists go by a result's index + 1.
---@class eddy.ResultChunk
---@field producer eddy.ResultProducer
---@field lines string.buffer
---@field count integer
---@field first number the id and the position of its first result, unless it has lists of them
---@field ids? any[]
---@field has_text_ids? boolean
---@field positions? number[]
---@field marks? number[]
---@field times? number[]
---@field earliest number of those
---@field settles? string as its events' input does
---@field series? string
---@field may_repeat? boolean
---@field slices? eddy.Slice[] those of a script whose events are settled once the readers have stored these results
---@field on_taken? fun(slice: eddy.Slice, cancellation?: eddy.Error, refusal?: eddy.Error) is called for each of them
---@field is_sealed boolean a reader has it, so it cannot grow
---@field unsettled integer results times readers
---@field errors? table<integer, eddy.Error|false> of results that a reader has not stored; false if it gave them up
---@field finished eddy.Future every reader has settled it; the value is whether any result was given up
local Chunk = {}
Chunk.__index = Chunk

---@param producer eddy.ResultProducer
---@param fields table
---@return eddy.ResultChunk
function Chunk.new(producer, fields)
  fields.producer, fields.lines, fields.count, fields.earliest = producer, new_buffer(), 0, math.huge
  fields.is_sealed, fields.unsettled, fields.finished = false, 0, future.pending()
  return setmetatable(fields, Chunk)
end

---@return boolean
function Chunk:has_room() return not self.is_sealed and self.count < MOST_RESULTS and #self.lines < MOST_BYTES end

---@param lines string|string.buffer
---@param count integer
---@param time? number|number[] one for all, or for each
function Chunk:append(lines, count, time)
  self.lines:put(lines)
  self.times = self.times or time and {}
  for number = 1, time and count or 0 do
    ---@cast time -nil
    local own = type(time) == "number" and time or time[number]
    self.times[self.count + number], self.earliest = own, math.min(self.earliest, own)
  end
  self.count = self.count + count
end

---@param batch eddy.Batch
---@param index integer
---@return number
local function mark_of(batch, index) return batch.payload.marks[index + 1] end

---@param input eddy.Input
---@return eddy.Batch
function Chunk:batch_for(input)
  self.is_sealed = true
  local handle, ids, positions = C.batch_of_lines(self.lines:ref()), self.ids, self.positions
  assert(handle.count == self.count, "a result is not one line of JSON")
  for index = 0, self.count - 1 do
    local event = handle.events[index]
    event.line = ids and not self.has_text_ids and ids[index + 1] or self.first + index
    event.position = positions and positions[index + 1] or self.first + index
  end
  return Batch.new(input, handle, {
    unit = "result",
    ids = self.has_text_ids and ids or nil,
    series = self.series,
    has_fractions = self.producer.has_fractions,
    received = self.times,
    mark = self.marks and mark_of,
    may_repeat = self.may_repeat,
    payload = self,
  })
end

---One reader has settled these results.
---@param first integer
---@param count integer
---@param outcome eddy.Outcome
---@param err? eddy.Error
function Chunk:settle(first, count, outcome, err)
  for number = first + 1, (outcome == "released" or outcome == "poisoned") and first + count or 0 do
    self.errors = self.errors or {}
    self.errors[number] = outcome == "poisoned" and self.errors[number] ~= false and err
  end
  self.unsettled = self.unsettled - count
  if self.unsettled > 0 then return end
  local is_given_up = false
  for _, each in pairs(self.errors or {}) do
    is_given_up = is_given_up or not each
  end
  self.producer:on_settled(self, is_given_up)
  future.succeed(self.finished, is_given_up)
end

return Chunk
