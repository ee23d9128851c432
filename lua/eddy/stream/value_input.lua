-- An input whose events are Lua values, such as those of a list or of `loop:push`. It is its own reader.
local Batch = require "eddy.stream.batch"
local contract = require "eddy.stream.contract"

-- Positions count from 1 in every run.
local SERIES = ("%.17g"):format(require("eddy.runtime.cell").run)

---@class eddy.ValueInput: eddy.TimedInput, eddy.Reader
---@field private next_values fun(): any[]|eddy.PollStatus
---@field private batch eddy.Batch|false
---@field private count integer of the events so far
---@field private details? fun(batch: eddy.Batch, index: integer): table a batch's `payload` is its values
local ValueInput = {}
ValueInput.__index = ValueInput

---@param name string
---@param next_values fun(): any[]|eddy.PollStatus gives some values, or why there is none
---@param members? table further members of `eddy.Input` and `eddy.Reader`
---@return eddy.ValueInput
function ValueInput.new(name, next_values, members)
  local self = members or {}
  self.name, self.next_values, self.batch, self.count = name, next_values, false, 0
  return setmetatable(self, ValueInput)
end

---Makes it a source's only input.
---@param intake eddy.Intake
---@return eddy.Reader
function ValueInput:open(intake)
  intake.add_input(self)
  intake.finish()
  return self
end

---@return integer # how many events it has been given and the loop has not taken
function ValueInput:count_untaken() return self.batch and self.batch.count - self.batch.taken or 0 end

---@return eddy.PollStatus, eddy.Batch?, integer?
function ValueInput:poll()
  if self:count_untaken() == 0 then
    local values = self.next_values()
    if type(values) ~= "table" then return values end
    local facts = { payload = values, series = SERIES, details = self.details }
    self.batch = Batch.of_values(self, values, self.count + 1, facts)
    self.count = self.count + self.batch.count
  end
  return contract.READY, self.batch or nil, self:count_untaken()
end

function ValueInput:abandon()
  if self.batch then self.batch:abandon() end
end

ValueInput.close = ValueInput.abandon

return ValueInput
