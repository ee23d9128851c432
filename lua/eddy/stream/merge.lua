-- `source.merge` and `source.priority`.
local contract = require "eddy.stream.contract"

local READY, BROKEN, EMPTY, LOADING, ENDED =
  contract.READY, contract.BROKEN, contract.EMPTY, contract.LOADING, contract.ENDED

local merge = {}

---@class eddy.MergedFeed: eddy.Feed
---@field open eddy.Feed[] those that have not ended
---@field takes_turns boolean
---@field first integer which of the open ones to ask first, from 0
local Feed = {}
Feed.__index = Feed

---@return eddy.PollStatus, any, eddy.Origin?, any
function Feed:poll()
  local open, offset = self.open, 0
  while offset < #open do
    local index = (self.first + offset) % #open
    local status, event, origin, ticket = open[index + 1]:poll()
    if status == READY or status == BROKEN then
      if self.takes_turns then self.first = index + 1 end
      return status, event, origin, ticket
    elseif status == LOADING then
      -- It keeps its turn, so that which of two files comes first does not depend on the disk.
      return LOADING
    elseif status == ENDED then
      table.remove(open, index + 1)
      self.first, offset = self.takes_turns and index or 0, 0
    else
      offset = offset + 1
    end
  end
  return #open == 0 and ENDED or EMPTY
end

---@param kind "merge"|"priority"
---@param parts eddy.Source[]
---@return eddy.Source
function merge.new(kind, parts)
  local source = { name = kind, parts = parts }
  for _, part in ipairs(parts) do
    source.durable, source.live = source.durable or part.durable, source.live or part.live
  end
  function source.combine(_, feeds)
    return setmetatable({ open = feeds, takes_turns = kind == "merge", first = 0 }, Feed)
  end
  return contract.source(source)
end

return merge
