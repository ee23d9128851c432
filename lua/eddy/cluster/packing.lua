-- Packs values for another process, and groups them into NATS messages.
local errors = require "eddy.base.errors"
local message = require "eddy.value.message"

-- The server's default limit, less room for the rest of the NATS message.
local MOST_BYTES = 1000 * 1000

local packing = {}

---Raises if the value cannot be a message.
---@param value any
---@return string
function packing.pack(value)
  local packed = message.to_string(value)
  if #packed > MOST_BYTES then errors.raise("full", "a message to another process may not pass 1 MB") end
  return packed
end

---Takes as many items from the front of the queue as fit in one NATS message.
---@generic T: { packed: string }
---@param queue eddy.Deque of T
---@return T[]
function packing.take_batch(queue)
  local taken, size = {}, 0
  while queue.count > 0 and (size == 0 or size + #queue:peek().packed <= MOST_BYTES) do
    taken[#taken + 1] = queue:pop()
    size = size + #taken[#taken].packed
  end
  return taken
end

return packing
