-- Puts a failed event in the poison topic as it is, when its record is too large for the topic.
local destination = require "eddy.connectors.kafka.destination"
local errors = require "eddy.base.errors"
local ffi = require "ffi"
local C = require("eddy.base.host").bind()

local poison = {}

---Waits, and raises if the topic refuses one.
---@param topic string
---@param texts string[]
function poison.store(topic, texts)
  local publisher = destination.publisher(topic, error)
  local outgoing = ffi.gc(C.outgoing_new(), C.outgoing_release) --[[@as any]]
  for _, text in ipairs(texts) do
    C.outgoing_add(outgoing, nil, 0, text, #text)
  end
  publisher:send(outgoing)
  publisher:close()
  for index = 0, outgoing.count - 1 do
    local refusal = outgoing.messages[index].refusal
    if refusal ~= nil then
      local text = "kafka:%s refused a failed message of %d bytes: %s; give the loop a `failed` that can take it"
      errors.raise("io", text, topic, #texts[index + 1], ffi.string(refusal))
    end
  end
end

return poison
