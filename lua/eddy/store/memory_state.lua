-- State for specs and the REPL, which touches no file. They have one cell, and a partition lasts until it is closed.
local fiber = require "eddy.runtime.fiber"

---@class eddy.MemoryPartition: eddy.StatePartition
---@field private values table<string, string>
local Partition = {}
Partition.__index = Partition

function Partition:get(key) return self.values[key] end

function Partition:list(first, last)
  local found = {}
  for key, value in pairs(self.values) do
    if key >= (first or "") and key <= (last or key) then found[key] = value end
  end
  return found
end

function Partition:put(key, value) self.values[key] = value end

function Partition.when_committed(_, callback)
  fiber.spawn_internal(function() callback() end)
end

function Partition.close() end

---@type eddy.StateBackend
return {
  open = function() return setmetatable({ values = {} }, Partition) end,
  survey = function() end,
  manage = function() end,
}
