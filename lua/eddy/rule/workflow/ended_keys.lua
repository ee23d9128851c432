-- For a rule with `unique`: the keys whose instance has ended so recently that they start no other. A durable rule has
-- a row for each: "rule/ended/", its name, "/" and the packed key, with the time of the end.
local Deque = require "eddy.base.deque"
local clock = require "eddy.runtime.clock"
local message = require "eddy.value.message"
local native = require "eddy.rule.native"

---@class eddy.EndedKeys
---@field private engine eddy.Engine
---@field private number integer the rule's
---@field private rule eddy.Rule
---@field private prefix string
---@field private times table<any, number?> by key, as the host gives it
---@field private order eddy.Deque a key and then its time, for each end in turn
---@field private changes table<any, number|false> since the last cut
local EndedKeys = {}
EndedKeys.__index = EndedKeys

---@param engine eddy.Engine
---@param number integer
---@return eddy.EndedKeys
function EndedKeys.new(engine, number)
  local rule = engine.rule_states[number].rule
  local self = { engine = engine, number = number, rule = rule, times = {}, order = Deque.new(), changes = {} }
  self.prefix = ("rule/ended/%q/"):format(rule.name)
  return setmetatable(self, EndedKeys)
end

---@private
---@param key any
---@param time number|false
function EndedKeys:set(key, time)
  self.times[key] = time or nil
  if self.engine.journal then self.changes[key] = time end
  if time then self.order:push { key, time } end
end

---@param slot integer an instance that is about to end
function EndedKeys:note(slot)
  local handle = self.engine.handle
  local time = native.now(handle, slot)
  -- A wait with no limit ends at infinity when the input does.
  if not self.rule.timing.time or time == math.huge then time = clock.now() end
  if self.rule.unique then self:set((native.key_of(handle, slot)), time) end
end

---Also forgets the keys that have been free for a while.
---@param key any
---@param time number of an event that would start an instance
---@return boolean
function EndedKeys:has(key, time)
  local span, order = self.rule.unique, self.order
  while order.count > 0 and order:peek()[2] + span <= time do
    local oldest = order:pop()
    if self.times[oldest[1]] == oldest[2] then self:set(oldest[1], false) end
  end
  return self.times[key] ~= nil and time < self.times[key] + span
end

---Waits.
---@param state eddy.StatePartition
function EndedKeys:restore(state)
  local found = {}
  for row, time in pairs(state:list(self.prefix, self.prefix .. "\255")) do
    local packed = row:sub(#self.prefix + 1)
    if native.slots_of(self.engine.handle, self.number, packed) then
      found[#found + 1] = { message.from_string(packed), tonumber(time) }
    end
  end
  table.sort(found, function(one, other) return one[2] < other[2] end)
  for _, ended in ipairs(found) do
    self.times[ended[1]] = ended[2]
    self.order:push(ended)
  end
end

---@param rows table<string, string|false> gains those that have changed
function EndedKeys:cut(rows)
  for key, time in pairs(self.changes) do
    rows[self.prefix .. message.to_string(key)] = time and ("%.17g"):format(time)
  end
  self.changes = {}
end

return EndedKeys
