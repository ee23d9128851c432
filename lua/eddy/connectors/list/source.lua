-- `source.list`
local ValueInput = require "eddy.stream.value_input"
local contract = require "eddy.stream.contract"
local options = require "eddy.base.options"

local BATCH_EVENTS = 256

local list = {}

---@param events any[]
---@return eddy.Source
function list.new(events)
  options.argument("source.list: the argument", options.list, events)
  local function open(_, intake)
    local given = 0
    local function next_values()
      local values = {}
      while #values < BATCH_EVENTS and events[given + 1] ~= nil do
        values[#values + 1], given = events[given + 1], given + 1
      end
      return #values > 0 and values or contract.ENDED
    end
    return ValueInput.new("list", next_values):open(intake)
  end
  return contract.source { name = "list", open = open }
end

return list
