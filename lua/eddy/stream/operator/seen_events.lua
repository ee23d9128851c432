-- Which events a durable timeline has taken in, for as long as their input might deliver them again.
--
-- An "offset" input repeats from a position on, so the highest position tells. A "lease" input repeats any message, so
-- the *marks* of its recent events are kept: no input has nearly MOST_MARKS unconfirmed acknowledgements out, nor
-- delivers for KEPT_MS while it cannot store one. An event that was refused does not count as taken, since its failure
-- may not have been stored.
--
--   "p" an input's name   { at, series, positions }: the time, and the highest position in each of its last series
--   "m" a number          the marks of one commit: by name, the first mark of each run of them and its length
local Deque = require "eddy.base.deque"
local clock = require "eddy.runtime.clock"
local message = require "eddy.value.message"

local MOST_MARKS, KEPT_MS = 32768, 10 * 60 * 1000
local MOST_SERIES, POSITION_KEPT_MS = 256, 30 * 24 * 3600 * 1000

---@alias eddy.MarkRuns table<string, number[]>

---@alias eddy.MarkIndex table<string, table<number, true>>

---@class eddy.SeenEvents
---@field private inputs table<string, { at: number, series: string[], positions: number[] }>
---@field private unstored table<string, string|false> rows for the next cut
---@field private changed table<string, true> the inputs whose row is out of date
---@field private fresh eddy.MarkRuns since the last cut
---@field private rows eddy.Deque of `{ key, runs, count, since_ms }`
---@field private count integer of the marks in those
---@field private last_row integer
---@field private index eddy.MarkIndex|false of this run's marks, made when a message first comes again
---@field private inherited table<string, eddy.MarkRuns> the rows from before it was made, by key
---@field private inherited_index eddy.MarkIndex|false
---@field private since_ms number
---@field private refused table<integer, true>|false among the events in hand
local Seen = {}
Seen.__index = Seen

---@param former? eddy.SeenEvents|false one to begin as a copy of
---@return eddy.SeenEvents
function Seen.new(former)
  local self = setmetatable({ inputs = {}, unstored = {}, changed = {}, fresh = {}, rows = Deque.new() }, Seen)
  self.count, self.last_row, self.index, self.refused = 0, 0, false, false
  self.inherited, self.inherited_index, self.since_ms = {}, false, clock.real()
  if not former then return self end
  for name, input in pairs(former.inputs) do
    self.inputs[name], self.changed[name] = message.copy(input), true
  end
  for _, list in ipairs { former.inherited, former:own_runs() } do
    for _, runs in pairs(list) do
      self:inherit(message.copy(runs))
    end
  end
  return self
end

---@package
---@return eddy.MarkRuns[]
function Seen:own_runs()
  local list = { self.fresh }
  for _, row in self.rows:each() do
    list[#list + 1] = row.runs
  end
  return list
end

---@param index eddy.MarkIndex|false
---@param by_name eddy.MarkRuns
---@return eddy.MarkIndex
local function add_to_index(index, by_name)
  index = index or {}
  for name, runs in pairs(by_name) do
    local marks = index[name] or {}
    index[name] = marks
    for at = 1, #runs, 2 do
      for mark = runs[at], runs[at] + runs[at + 1] - 1 do
        marks[mark] = true
      end
    end
  end
  return index
end

---@param runs eddy.MarkRuns of events that were taken before it was made
---@param key? string that of their row, if they have one
function Seen:inherit(runs, key)
  if not key then
    self.last_row = self.last_row + 1
    key = "m" .. self.last_row
    self.unstored[key] = message.to_string(runs)
  end
  self.inherited[key], self.inherited_index = runs, add_to_index(self.inherited_index, runs)
end

---@private
---@param name string
---@param mark number
---@param may_be_own boolean whether it may have been taken in this run
---@return boolean
function Seen:has_mark(name, mark, may_be_own)
  local inherited = self.inherited_index and self.inherited_index[name]
  if inherited and inherited[mark] or not may_be_own then return inherited and inherited[mark] or false end
  for _, runs in ipairs(self.index and {} or self:own_runs()) do
    self.index = add_to_index(self.index, runs)
  end
  return self.index[name] and self.index[name][mark] or false
end

---@private
---@param name string
---@param mark number
function Seen:add_mark(name, mark)
  local runs = self.fresh[name] or {}
  local last = #runs
  self.fresh[name] = runs
  if last > 0 and runs[last - 1] + runs[last] == mark then
    runs[last] = runs[last] + 1
  else
    runs[last + 1], runs[last + 2] = mark, 1
  end
  if self.index then add_to_index(self.index, { [name] = { mark, 1 } }) end
end

---@param batch eddy.Batch
---@return boolean
local function is_by_position(batch) return batch.input.settles == "offset" end

---@param batch eddy.Batch of an "offset" input
---@return string # under which the positions of its refused events are marks
local function refusals_of(batch) return ("%s\0%s"):format(batch.input.name, batch.series or "") end

---@private
---@param batch eddy.Batch
---@return number highest
---@return integer? place of its series
function Seen:position_in(batch)
  local input = is_by_position(batch) and self.inputs[batch.input.name]
  if not input then return -math.huge end
  for place = #input.series, 1, -1 do
    if input.series[place] == (batch.series or "") then return input.positions[place], place end
  end
  return -math.huge
end

---@param batch eddy.Batch
---@param from integer
---@param limit integer
---@return integer first the next run of events that are no repeats; `limit` if there is none
---@return integer limit
function Seen:next_new(batch, from, limit)
  local highest, events = self:position_in(batch), batch.events
  local may_be_own = batch.attempt > 1 or batch.may_repeat or false
  local mark = (self.inherited_index or may_be_own) and batch.mark
  if not mark and events[from].position > highest then return from, limit end
  local refusals, first = refusals_of(batch), nil
  for index = from, limit - 1 do
    local position = events[index].position
    local is_repeat = position <= highest and not self:has_mark(refusals, position, true)
      or mark and self:has_mark(batch.source, mark(batch, index), may_be_own)
    if is_repeat and first then return first, index end
    first = first or not is_repeat and index or nil
  end
  return first or limit, limit
end

---@param index integer of an event in hand
function Seen:note_refused(index)
  self.refused = self.refused or {}
  self.refused[index] = true
end

---@param batch eddy.Batch
---@param first integer
---@param count integer
function Seen:note_taken(batch, first, count)
  local refused, name, last = self.refused, batch.input.name, first + count - 1
  self.refused = false
  if not is_by_position(batch) then
    for index = first, batch.mark and last or -1 do
      if not (refused and refused[index]) then self:add_mark(batch.source, batch.mark(batch, index)) end
    end
    return
  end
  for index in pairs(refused or {}) do
    self:add_mark(refusals_of(batch), batch.events[index].position)
  end
  local highest, place = self:position_in(batch)
  local input = self.inputs[name] or { series = {}, positions = {} }
  if place or #input.series == MOST_SERIES then
    table.remove(input.series, place or 1)
    table.remove(input.positions, place or 1)
  end
  table.insert(input.series, batch.series or "")
  table.insert(input.positions, math.max(highest, batch.events[last].position))
  input.at, self.inputs[name], self.changed[name] = clock.now(), input, true
end

---@param rows table<string, string> those with other keys are passed over
function Seen:restore(rows)
  for key, packed in pairs(rows) do
    local letter, name = key:sub(1, 1), key:sub(2)
    if letter == "p" then
      local input = message.from_string(packed)
      local is_stale = input.at < clock.now() - POSITION_KEPT_MS
      self.inputs[name], self.changed[name] = not is_stale and input or nil, is_stale or nil
    elseif letter == "m" then
      self:inherit(message.from_string(packed), key)
      self.last_row = math.max(self.last_row, tonumber(name) or 0)
    end
  end
end

---@param settled? "own"|"all" whose marks are no longer needed: those of this run, or of earlier ones too
---@return table<string, string|false> rows that have changed
function Seen:cut(settled)
  local rows, count, now = self.unstored, 0, clock.real()
  for name in pairs(self.changed) do
    rows["p" .. name] = self.inputs[name] and message.to_string(self.inputs[name]) or false
  end
  for _, runs in pairs(self.fresh) do
    for at = 2, #runs, 2 do
      count = count + runs[at]
    end
  end
  if count > 0 then
    self.last_row, self.count = self.last_row + 1, self.count + count
    self.rows:push { key = "m" .. self.last_row, runs = self.fresh, count = count, since_ms = now }
    rows["m" .. self.last_row] = message.to_string(self.fresh)
  end
  -- Marks age only while events flow, as a repeat may wait for any time in an input that is down.
  local oldest_ms, row = (count > 0 or next(self.changed)) and now - KEPT_MS or -math.huge, self.rows:peek()
  while row and (settled or self.count - row.count >= MOST_MARKS or row.since_ms < oldest_ms) do
    rows[self.rows:pop().key], self.count, self.index = false, self.count - row.count, false
    row = self.rows:peek()
  end
  for key in pairs((settled == "all" or self.since_ms < oldest_ms) and self.inherited or {}) do
    rows[key], self.inherited[key], self.inherited_index = false, nil, false
  end
  self.unstored, self.changed, self.fresh = {}, {}, {}
  return rows
end

return Seen
