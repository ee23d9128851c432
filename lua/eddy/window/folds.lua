-- The totals of a window's folds. They are Lua values, so they stay here, under the ids of the host's groups.
local errors = require "eddy.base.errors"
local message = require "eddy.value.message"
local readers = require "eddy.stream.operator.readers"

---@class eddy.Folds
---@field private what string
---@field private folds eddy.WindowColumn[]
---@field private steps function[]
---@field private totals table<number, any[]> for each fold
---@field private spare any[]
---@field private changed table<number, true>|false since the last cut, if it is durable
local Folds = {}
Folds.__index = Folds

---@param what string names the window
---@param folds eddy.WindowColumn[]
---@param is_durable boolean
---@return eddy.Folds
function Folds.new(what, folds, is_durable)
  local self = setmetatable({ what = what, totals = {}, spare = {}, changed = is_durable and {} }, Folds)
  self:redefine(folds)
  return self
end

---@param folds eddy.WindowColumn[] with the same names
function Folds:redefine(folds)
  self.folds, self.steps = folds, {}
  for number, fold in ipairs(folds) do
    self.steps[number] = readers.contained(self.what, fold.source)
  end
end

---@private
---@param totals any[]
---@return string? packed
---@return eddy.Error? err
function Folds:pack(totals)
  local ok, packed = pcall(message.to_string, totals)
  if ok then return packed end
  return nil, errors.about(self.what .. ": a fold's total", errors.capture(packed))
end

---@param id number
---@param event any
---@return eddy.Error? # no total has then been replaced
function Folds:add(id, event)
  local totals, fresh = self.totals[id], self.spare
  for number, step in ipairs(self.steps) do
    local total = totals and totals[number]
    if not totals then total = message.copy(self.folds[number].initial) end
    local value, err = step(total, event)
    if err then return err end
    fresh[number] = value
  end
  -- A total that the store cannot hold should fail an event rather than a commit, but to try each would be slow.
  local err = self.changed and not totals and select(2, self:pack(fresh))
  if err then return err end
  self.totals[id], self.spare = fresh, totals or {}
  if self.changed then self.changed[id] = true end
end

---Puts the totals into a row, which has the group's id in their place.
---@param row table
---@param is_last boolean the window has closed; otherwise the row gets copies
function Folds:fill(row, is_last)
  local id = row[self.folds[1].name]
  local totals = self.totals[id]
  for number, fold in ipairs(self.folds) do
    row[fold.name] = totals[number]
    if not is_last then row[fold.name] = select(2, pcall(message.copy, totals[number])) end
  end
  if not is_last then return end
  self.totals[id] = nil
  if self.changed then self.changed[id] = true end
end

---@param prefix string
---@param rows table<string, string|false> gains a row for each group that has changed
function Folds:cut(prefix, rows)
  for id in pairs(self.changed or {}) do
    local packed, err
    if self.totals[id] then
      packed, err = self:pack(self.totals[id])
    end
    if err then error(err) end
    rows[("%s%d"):format(prefix, id)] = packed or false
  end
  self.changed = {}
end

---@param id number
---@param packed string
function Folds:restore(id, packed) self.totals[id] = message.from_string(packed) end

return Folds
