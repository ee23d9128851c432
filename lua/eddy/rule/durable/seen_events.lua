-- Which events a durable rule has taken in, for as long as their source might deliver them again.
--
-- Each commit stores the marks of its events. Nothing says when an acknowledgement has become safe, but no source has
-- nearly MOST_KEPT unsafe ones out, nor delivers for KEPT_MS while it cannot store one. Only the marks that an earlier
-- owner left are looked at, since this one's events are not delivered again.
local Deque = require "eddy.base.deque"
local clock = require "eddy.runtime.clock"
local message = require "eddy.value.message"

local MOST_KEPT, KEPT_MS = 32768, 10 * 60 * 1000

---One value in the store.
---@class eddy.MarkRow
---@field log eddy.RuleLog
---@field key string
---@field count integer
---@field since_ms number

---By the source's name: the first mark of a run of consecutive ones, its length, and so on.
---@alias eddy.MarkRuns table<string, number[]>

---@class eddy.Marks
---@field suspects table<string, table<number, boolean>> by the source's name
---@field private fresh table<eddy.RuleLog, eddy.MarkRuns> since the last cut
---@field private rows eddy.Deque
---@field private count integer of the marks in those
---@field private inherited eddy.MarkRow[]
local Marks = {}
Marks.__index = Marks

---@return eddy.Marks
function Marks.new()
  return setmetatable({ suspects = {}, fresh = {}, rows = Deque.new(), count = 0, inherited = {} }, Marks)
end

---@param name string a source's
---@param mark number
function Marks:suspect(name, mark)
  self.suspects[name] = self.suspects[name] or {}
  self.suspects[name][mark] = true
end

---@param log eddy.RuleLog
---@param stored table<string, string>
function Marks:inherit(log, stored)
  for key, packed in pairs(stored) do
    table.insert(self.inherited, { log = log, key = key, count = 0, since_ms = clock.real() })
    for name, runs in pairs(message.from_string(packed)) do
      for at = 1, #runs, 2 do
        for mark = runs[at], runs[at] + runs[at + 1] - 1 do
          self:suspect(name, mark)
        end
      end
    end
  end
end

---@param log eddy.RuleLog
---@param name string
---@param mark number
---@param count integer of consecutive ones
function Marks:add(log, name, mark, count)
  local by_name = self.fresh[log] or {}
  local runs = by_name[name] or {}
  self.fresh[log], by_name[name] = by_name, runs
  local last = #runs
  if last > 0 and runs[last - 1] + runs[last] == mark then
    runs[last] = runs[last] + count
  else
    runs[last + 1], runs[last + 2] = mark, count
  end
end

---@return table<eddy.RuleLog, eddy.MarkRuns> # for `put`
function Marks:cut()
  local fresh = self.fresh
  self.fresh = {}
  return fresh
end

---@param rows eddy.MarkRow[]
---@param written table<eddy.RuleLog, boolean> gains those that lose a row
local function remove(rows, written)
  for _, row in ipairs(rows) do
    row.log.partition:put(row.key, nil)
    written[row.log] = true
  end
end

---Removes the marks of events that are known to be acknowledged for good.
---@param written table<eddy.RuleLog, boolean> gains those that it changes
---@param inherited_too boolean
function Marks:remove_all(written, inherited_too)
  while self.rows.count > 0 do
    remove({ self.rows:pop() }, written)
  end
  self.count = 0
  if not inherited_too then return end
  remove(self.inherited, written)
  self.inherited, self.suspects = {}, {}
end

---@private
---@param written table<eddy.RuleLog, boolean>
function Marks:remove_old(written)
  local oldest_ms, row = clock.real() - KEPT_MS, self.rows:peek()
  while row and (self.count - row.count >= MOST_KEPT or row.since_ms < oldest_ms) do
    remove({ self.rows:pop() }, written)
    self.count, row = self.count - row.count, self.rows:peek()
  end
  if #self.inherited == 0 or self.inherited[#self.inherited].since_ms >= oldest_ms then return end
  remove(self.inherited, written)
  self.inherited, self.suspects = {}, {}
end

---@param fresh table<eddy.RuleLog, eddy.MarkRuns>
---@param written table<eddy.RuleLog, boolean> gains those that it changes
function Marks:put(fresh, written)
  if next(fresh) then self:remove_old(written) end
  for log, by_name in pairs(fresh) do
    local row = { log = log, key = log:new_key "m", count = 0, since_ms = clock.real() }
    for _, runs in pairs(by_name) do
      for at = 2, #runs, 2 do
        row.count = row.count + runs[at]
      end
    end
    log.partition:put(row.key, message.to_string(by_name))
    self.rows:push(row)
    self.count, written[log] = self.count + row.count, true
  end
end

---Leaves the partition's marks to its next owner.
---@param log eddy.RuleLog
function Marks:forget(log)
  local rows, inherited = Deque.new(), {}
  for row in self.rows.pop, self.rows do
    if row.log == log then
      self.count = self.count - row.count
    else
      rows:push(row)
    end
  end
  for _, row in ipairs(self.inherited) do
    if row.log ~= log then inherited[#inherited + 1] = row end
  end
  self.rows, self.inherited, self.fresh[log] = rows, inherited, nil
end

return Marks
