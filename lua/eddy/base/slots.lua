-- Values that come and go, each known by a ticket that is not given again.
--
-- A Lua table would do, but one that is nearly full rehashes at almost every new key however many old ones have gone,
-- and limits such as `concurrency = 1024` keep it just so.
local MOST_SLOTS, MOST_TICKETS = 2 ^ 26, 2 ^ 53

---@class eddy.Slots
---@field values any[] by slot; false in a free one
---@field private tickets number[] by slot
---@field private free integer[]
---@field private free_count integer
local Slots = {}
Slots.__index = Slots

---@return eddy.Slots
function Slots.new() return setmetatable({ values = {}, tickets = {}, free = {}, free_count = 0 }, Slots) end

---@param value any not false or nil
---@return number ticket above 0
function Slots:add(value)
  local free_count = self.free_count
  if free_count == 0 then
    local slot = #self.values + 1
    self.values[slot], self.tickets[slot] = value, slot
    return slot
  end
  local slot = self.free[free_count]
  self.values[slot], self.free_count = value, free_count - 1
  return self.tickets[slot]
end

---@param ticket number
---@return any # nil once it is removed
function Slots:get(ticket)
  local slot = ticket % MOST_SLOTS
  return self.tickets[slot] == ticket and self.values[slot] or nil
end

---@param ticket number
---@return any # the value, or nil if it was removed before
function Slots:remove(ticket)
  local slot = ticket % MOST_SLOTS
  if self.tickets[slot] ~= ticket then return nil end
  local value, free_count = self.values[slot], self.free_count + 1
  self.values[slot], self.tickets[slot] = false, (ticket + MOST_SLOTS) % MOST_TICKETS
  self.free[free_count], self.free_count = slot, free_count
  return value
end

return Slots
