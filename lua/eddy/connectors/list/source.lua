-- `source.list`
local contract = require "eddy.stream.contract"
local options = require "eddy.base.options"

local list = {}

---@param events any[]
---@return eddy.Source
function list.new(events)
  options.argument("source.list: the argument", options.list, events)
  return contract.source {
    name = "list",
    open = function()
      local origin, taken = contract.value_origin "list", 0
      return {
        poll = function()
          if events[taken + 1] == nil then return contract.ENDED end
          taken = taken + 1
          return contract.offer_copy(origin, { value = events[taken], id = taken })
        end,
      }
    end,
  }
end

return list
