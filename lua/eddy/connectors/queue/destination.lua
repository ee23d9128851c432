-- `queue:NAME` as a destination. Every store is synced.
local options = require "eddy.base.options"
local queue = require "eddy.store.queue"
local store = require "eddy.store"
local C = require("eddy.base.host").bind()

---@param name string
---@param given? table
---@return eddy.Target
local function new(name, given)
  local address = queue.address(name)
  options.check(address, given, {})
  local destination = {
    store = function(_, buffer)
      if #buffer > 0 then C.store_push(store.changes(), name, queue.now(), buffer:ref()) end
      buffer:reset()
      store.commit()
      queue.announce_push(name)
    end,
  }
  return { name = address, open = function() return destination end }
end

return { new = new }
