-- The results of one set of a loop's operators, with their times and the set's clock.
--
-- A durable set may give other results after a crash than it gave before. So its results are committed with the state
-- that gave them, and only then go to the readers, who know a repeat by its position. Its rows in the checkpoint:
--
--   "results"                 the series of the positions, and the last one that was given out
--   "results/" a position     a chunk, until every reader has settled it
local Chunk = require "eddy.connectors.chain.chunk"
local cell = require "eddy.runtime.cell"
local contract = require "eddy.stream.contract"
local message = require "eddy.value.message"
local sorted_pairs = require "eddy.base.sorted_pairs"

local EMPTY, LOADING, STALLED, ENDED = contract.EMPTY, contract.LOADING, contract.STALLED, contract.ENDED
local HEAD_KEY, CHUNK_PREFIX, CHUNK_KEY = "results", "results/", "results/%016d"
local min, max, huge = math.min, math.max, math.huge

---@class eddy.OperatorProducer: eddy.ResultProducer, eddy.OperatorTap
---@field private feed eddy.ResultFeed
---@field private set eddy.OperatorSet|false
---@field private is_restored boolean
---@field private series string
---@field private last number the position of its last result
---@field private latest number the greatest finite time that a reader has been told
---@field private awaited number the time that a reader is waiting for
---@field private uncut eddy.ResultChunk[] of the next checkpoint
---@field private covered eddy.ResultChunk[] of the one in progress
---@field private spent table<string, false> the rows that the next checkpoint deletes
---@field private waiting fun()[] for the next checkpoint
---@field private confirming fun()[] for the one in progress
local Producer = {}
Producer.__index = Producer

---@param feed eddy.ResultFeed
---@param partition integer|false
---@return eddy.OperatorProducer
function Producer.new(feed, partition)
  local name = partition and ("%s/partition %d"):format(feed.name, partition) or feed.name
  local self = { feed = feed, name = name, live = feed.loop.plan.options.from.live, is_shared = partition and true }
  self.latest, self.awaited = -huge, huge
  setmetatable(self, Producer):leave()
  return self
end

function Producer:join(set)
  self.set, self.is_standby = set, false
end

function Producer:leave()
  self.set, self.is_standby, self.is_restored, self.last = false, self.is_shared, false, 0
  self.series = ("%.17g"):format(cell.run)
  self.uncut, self.covered, self.spent, self.waiting, self.confirming = {}, {}, {}, {}, {}
end

function Producer:on_progress() self.feed:wake_readers() end

function Producer:is_at_rest() return not (self.uncut[1] or self.covered[1] or self.set and not self.set:is_at_rest()) end

function Producer:status()
  local set, loop = self.set, self.feed.loop
  local source = loop.inlet:first_with_poison()
  self.defaults = source and source.defaults
  if not self:is_at_rest() then return LOADING end
  local has_finished = not set or set.partition or set:has_finished()
  if has_finished and self.feed:is_input_over() then return ENDED end
  if not set or loop.last_poll == STALLED then return STALLED end
  return (loop.last_poll == EMPTY or loop.last_poll == ENDED) and EMPTY or LOADING
end

function Producer:clock()
  if not self.set then return -huge, -huge end
  local floor, clock = self.set:result_clock()
  for _, chunks in ipairs { self.covered, self.uncut } do
    for _, chunk in ipairs(chunks) do
      floor, clock = min(floor, chunk.earliest), min(clock, chunk.earliest)
    end
  end
  self.latest = max(self.latest, clock < huge and clock or floor)
  return floor, clock
end

function Producer:await_time(time)
  local _, clock = self:clock()
  if not self.set or time <= clock or self.awaited > clock and self.awaited <= time then return end
  self.awaited = time
  -- A window's results are a millisecond before its end.
  self.set:await_time(time + 1)
end

---A result with no time of its own, as at the end of the input, takes the latest.
---@private
---@param times? number|number[]
---@param count integer
---@return number[]
function Producer:finite(times, count)
  local list = {}
  for number = 1, count do
    local time = type(times) == "number" and times or times and times[number] or huge
    if not (time < huge and time > -huge) then
      self:clock()
      time = self.latest > -huge and self.latest or 0
    end
    list[number], self.latest = time, max(self.latest, time)
  end
  return list
end

function Producer:add(lines, count, times, is_covered)
  times = self:finite(times, count)
  if not (self.set and self.set.checkpoint) then
    local chunk = self.feed:open_chunk_of(self) or Chunk.new(self, { first = self.last + 1 })
    chunk:append(lines, count, times)
    self.last = self.last + count
    return self.feed:publish(chunk, count)
  end
  local chunks = is_covered and self.covered or self.uncut
  if not (chunks[1] and chunks[#chunks]:has_room()) then
    chunks[#chunks + 1] = Chunk.new(self, { settles = "offset" })
  end
  chunks[#chunks]:append(lines, count, times)
end

---@private
---@param chunk eddy.ResultChunk one that is stored
function Producer:give_out(chunk)
  chunk.is_sealed = true
  if not self.feed:publish(chunk, chunk.count) then self:on_settled(chunk, false) end
end

function Producer:restore(state)
  if self.is_restored then return end
  local head, rows = state:get(HEAD_KEY), state:list(CHUNK_PREFIX, CHUNK_PREFIX .. "\255")
  head = head and message.from_string(head) or { series = self.series, last = self.last }
  self.is_restored, self.series, self.last, self.settles = true, head.series, head.last, "offset"
  self:status()
  for key, packed in sorted_pairs(rows) do
    local stored = message.from_string(packed)
    local chunk = Chunk.new(self, { settles = "offset", series = self.series, first = tonumber(key:match "%d+") })
    chunk:append(stored.lines, #stored.times, stored.times)
    self:give_out(chunk)
  end
end

function Producer:cut()
  self.covered, self.uncut, self.confirming, self.waiting = self.uncut, {}, self.waiting, {}
end

function Producer:seal()
  local rows = self.spent --[[@as table<string, string|false>]]
  for _, chunk in ipairs(self.covered) do
    chunk.first, chunk.series, self.last = self.last + 1, self.series, self.last + chunk.count
    rows[CHUNK_KEY:format(chunk.first)] = message.to_string { lines = chunk.lines:tostring(), times = chunk.times }
  end
  if self.covered[1] then rows[HEAD_KEY] = message.to_string { series = self.series, last = self.last } end
  self.spent = {}
  return rows
end

function Producer:confirm()
  local covered, confirming = self.covered, self.confirming
  self.covered, self.confirming = {}, {}
  for _, chunk in ipairs(covered) do
    self:give_out(chunk)
  end
  for _, callback in ipairs(confirming) do
    callback()
  end
end

function Producer:on_settled(chunk, is_given_up)
  if is_given_up or not (chunk.settles and self.set) then return end
  self.spent[CHUNK_KEY:format(chunk.first)] = false
  self.set.checkpoint:request()
end

function Producer:when_stored(callback)
  if not self.set then return end
  self.waiting[#self.waiting + 1] = callback
  self.set.checkpoint:request()
end

return Producer
