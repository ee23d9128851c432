-- Where a loop with durable state has come to in each partition. It is kept in the same file as that state, and
-- written after the checkpoint that covers it. So it is right for the state whatever the group's offsets are, as
-- after a restore from a backup. The checkpoint itself passes over the events that lie between the two.
local json = require "eddy.json"
local store = require "eddy.store"

local positions = {}

---@class eddy.KafkaPosition
---@field offset number of the next message
---@field restarts integer how often the partition's offsets have begun again

---@param loop string
---@param topic string
---@param cluster string another cluster's offsets mean nothing here
---@return string
function positions.space(loop, topic, cluster) return ("kafka:%s of %s in loop %s"):format(topic, cluster, loop) end

---Waits.
---@param space string
---@return table<integer, eddy.KafkaPosition> # by partition
function positions.load(space)
  local found = {}
  for number, text in pairs(store.list(space)) do
    found[tonumber(number)] = json.decode(text)
  end
  return found
end

---Waits.
---@param space string
---@param number integer
---@param position eddy.KafkaPosition
function positions.save(space, number, position)
  store.put(space, tostring(number), json.encode(position))
  store.commit()
end

return positions
