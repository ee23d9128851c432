-- Numbers the sources of events, so that an event which outlives its batch can still say where it came from.
local contract = require "eddy.stream.contract"

---@class eddy.EventOrigin what a failure's record needs to know of a source. It is a message
---@field name string
---@field unit? string
---@field durable? boolean
---@field defaults? table

---@class eddy.Origins
---@field list eddy.EventOrigin[]
---@field private numbers table<string, integer> by name
local Origins = {}
Origins.__index = Origins

---@param list? eddy.EventOrigin[] a stored `list`
---@return eddy.Origins
function Origins.new(list)
  local self = setmetatable({ list = {}, numbers = {} }, Origins)
  for _, origin in ipairs(list or {}) do
    self:add(origin)
  end
  return self
end

---@param origin eddy.EventOrigin
---@return integer number that of an earlier one with its name, if there is one
function Origins:add(origin)
  local number = self.numbers[origin.name] or #self.list + 1
  self.numbers[origin.name], self.list[number] = number, self.list[number] or origin
  return number
end

---@param batch eddy.Batch
---@return integer
function Origins:number(batch)
  local number, input = self.numbers[batch.source], batch.input
  if number then return number end
  local durable, defaults = contract.is_durable(input), batch.defaults or input.defaults
  return self:add { name = batch.source, unit = batch.unit, durable = durable, defaults = defaults }
end

return Origins
