-- The totals of a window's folds. They are Lua values, so they stay here, under the ids of the host's groups.
--
-- A function may change its total in place and then raise, or a later fold's may. So the totals are recorded before an
-- event. To record a large total each time would make a growing list quadratic. Its record is kept for as many events
-- as pay for it, and after an undo those events are folded again.
local UndoLog = require "eddy.window.undo_log"
local errors = require "eddy.base.errors"
local message = require "eddy.value.message"
local readers = require "eddy.stream.operator.readers"

local MOST_SMALL_ENTRIES, ENTRIES_PAID_BY_AN_EVENT = 32, 8

---A record of one group's totals, and in its list part the events that have been folded since, packed.
---@class eddy.FoldHistory: { [integer]: string }
---@field log eddy.UndoLog

---@class eddy.Folds
---@field private what string
---@field private folds eddy.WindowColumn[]
---@field private steps function[]
---@field private totals table<number, any[]> for each fold
---@field private histories table<number, eddy.FoldHistory> of the groups whose totals are large
---@field private spare_log eddy.UndoLog for all the others
---@field private changed table<number, true>|false since the last cut, if it is durable
local Folds = {}
Folds.__index = Folds

---@param what string names the window
---@param folds eddy.WindowColumn[]
---@param is_durable boolean
---@return eddy.Folds
function Folds.new(what, folds, is_durable)
  local self = setmetatable({ what = what, totals = {}, histories = {}, changed = is_durable and {} }, Folds)
  self.spare_log = UndoLog.new()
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

---@private
---@param totals any[]
---@param event any
---@return eddy.Error?
function Folds:apply(totals, event)
  for number, step in ipairs(self.steps) do
    local value, err = step(totals[number], event)
    if err then return err end
    totals[number] = value
  end
end

---@private
---@param id number
---@param event any the group's first
---@return eddy.Error?
function Folds:begin(id, event)
  local totals = {}
  for number, fold in ipairs(self.folds) do
    totals[number] = message.copy(fold.initial)
  end
  -- A total that the store cannot hold should fail an event rather than a commit, but to try each would be slow.
  local err = self:apply(totals, event) or self.changed and select(2, self:pack(totals))
  if err then return err end
  self.totals[id] = totals
end

---@private
---@param id number
---@return eddy.FoldHistory? # nil if the totals are small, and the spare log has them
function Folds:record(id)
  local history = self.histories[id]
  if history and #history * ENTRIES_PAID_BY_AN_EVENT < history.log.entry_count then return history end
  self.spare_log:record(self.totals[id])
  if self.spare_log.entry_count <= MOST_SMALL_ENTRIES then
    if history then self.histories[id] = nil end
    return nil
  end
  self.histories[id], self.spare_log = { log = self.spare_log }, UndoLog.new()
  return self.histories[id]
end

---@private
---@param id number
---@param history eddy.FoldHistory
function Folds:undo(id, history)
  history.log:undo()
  for _, packed in ipairs(history) do
    local err = self:apply(self.totals[id], message.from_string(packed))
    local subject = "a fold's total may be wrong, since its function now fails on an event that it took before"
    if err then require("eddy.runtime.report").error(subject, err) end
  end
  if history[1] then self.histories[id] = nil end
end

---@private
---@param id number
---@param event any
---@return eddy.Error?
function Folds:extend(id, event)
  local history = self:record(id)
  -- Before the functions see it, since a total may keep a part of the event and change that.
  local packed = history and message.to_string(event)
  local err = self:apply(self.totals[id], event)
  if not err then
    if history then history[#history + 1] = packed end
  elseif history then
    self:undo(id, history)
  else
    self.spare_log:undo()
  end
  return err
end

---@param id number
---@param event any
---@return eddy.Error? # no total has then changed
function Folds:add(id, event)
  local err = (self.totals[id] and self.extend or self.begin)(self, id, event)
  if self.changed and not err then self.changed[id] = true end
  return err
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
  self.totals[id], self.histories[id] = nil, nil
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
