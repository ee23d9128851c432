-- What the `map` of a partitioned loop emits. That runs in the loop's intake, before an event has a partition.
local Chunk = require "eddy.connectors.chain.chunk"
local cell = require "eddy.runtime.cell"
local contract = require "eddy.stream.contract"

---@class eddy.EmitProducer: eddy.ResultProducer
---@field private feed eddy.ResultFeed
---@field private count integer of its results so far
local Producer = { is_passive = true, settles = "callback" }
Producer.__index = Producer

---@param feed eddy.ResultFeed
---@return eddy.EmitProducer
function Producer.new(feed) return setmetatable({ feed = feed, name = feed.name .. "/map", count = 0 }, Producer) end

function Producer:status() return self.feed:is_input_over() and contract.ENDED or contract.EMPTY end

function Producer.on_settled() end

function Producer.when_stored(_, callback) callback() end

---@param lines string
---@param count integer
---@return eddy.Future? # as a chunk's `finished`; nil if no loop reads them
function Producer:add(lines, count)
  local chunk = Chunk.new(self, { first = self.count + 1, settles = self.settles, series = ("%.17g"):format(cell.run) })
  chunk:append(lines, count)
  self.count = self.count + count
  return self.feed:publish(chunk, count) and chunk.finished or nil
end

return Producer
