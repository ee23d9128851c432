-- Values on their way to another process.
local errors = require "eddy.base.errors"
local message = require "eddy.value.message"
local settings = require "eddy.cluster.settings"

-- What a server takes by default, less room for what goes around a value.
local MOST_BYTES = 1000 * 1000

local parcel = {}

---@param number integer
---@return string subject on which the partition's owner takes messages for its actors
function parcel.door(number) return settings.live_prefix .. "actors." .. number end

---@param link_id string
---@return string subject
function parcel.answers(link_id) return settings.live_prefix .. "answers." .. link_id end

---Raises for what is no message.
---@param value any
---@return string
function parcel.pack(value)
  local packed = message.to_string(value)
  if #packed > MOST_BYTES then errors.raise("full", "a message to another process may not pass 1 MB") end
  return packed
end

---Takes texts from the front of the queue, as many as fit in one NATS message.
---@generic T: { packed: string }
---@param queue eddy.Deque of T
---@return T[]
function parcel.fill(queue)
  local taken, size = {}, 0
  while queue.count > 0 and (size == 0 or size + #queue:peek().packed <= MOST_BYTES) do
    taken[#taken + 1] = queue:pop()
    size = size + #taken[#taken].packed
  end
  return taken
end

return parcel
